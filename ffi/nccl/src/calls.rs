//! The functions of the interface in their newest form. They turn NCCL's pointers into references.
//!
//! # Safety
//! Each trusts NCCL that a pointer is null or valid, and that an object is not closed while it is in use.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::{null, null_mut};

use fishplate_transport::raw::Span;
use fishplate_transport::{Error, Result};

use crate::abi::{Config, GROUP_MAX, Logger, Properties, Unused};
use crate::comm::Comm;
use crate::memory::{Buffer, Memory};
use crate::request::Request;
use crate::session::{HandleBytes, Listener, Session, traffic_class};
use crate::status::{Status, boundary};
use crate::versions::ncclNetPlugin_v11;
use crate::{devices, log, reload};

/// Where NCCL wants a result. It holds nothing yet.
pub type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

#[inline(always)]
fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Error::invalid(format_args!("the argument `{name}` is null")))
}

/// Leaves what `make` yields with NCCL, or null if that is nothing or an error.
fn hand_over<T>(out: Out<'_, *mut T>, make: impl FnOnce() -> Result<Option<T>>) -> Status {
    boundary(|| {
        let out = given(out, "result")?.write(null_mut());
        *out = make()?.map_or(null_mut(), |made| Box::into_raw(Box::new(made)));
        Ok(())
    })
}

#[inline(always)]
fn lend<'a>(
    out: Out<'_, *const Request>,
    start: impl FnOnce() -> Result<Option<&'a Request>>,
) -> Status {
    boundary(|| {
        let out = given(out, "request")?.write(null());
        *out = start()?.map_or(null(), std::ptr::from_ref);
        Ok(())
    })
}

pub fn set_up(logger: Option<Logger>) -> Result<()> {
    log::use_logger(logger);
    devices::find()
}

pub extern "C" fn init(
    session: Out<'_, *mut Session>,
    _communicator: u64,
    config: Option<&Config>,
    logger: Option<Logger>,
    _profiler: Unused,
) -> Status {
    hand_over(session, || {
        set_up(logger)?;
        if !reload::answer_to_default_name((&raw const ncclNetPlugin_v11).cast()) {
            log::info("NCCL 2.28 and 2.29 need NCCL_NET_PLUGIN_REF_COUNT=1 to keep this plugin");
        }
        Ok(Some(Session::new(traffic_class(config)?)))
    })
}

/// Serves as `finalize` and the three `close` functions. NCCL finalizes null after a failed `init`.
pub extern "C" fn close<T>(object: Option<Box<T>>) -> Status {
    boundary(|| {
        drop(object);
        Ok(())
    })
}

pub extern "C" fn count_devices(count: Out<'_, c_int>) -> Status {
    boundary(|| {
        given(count, "ndev")?.write(devices::all().len() as c_int);
        Ok(())
    })
}

pub extern "C" fn get_properties<const MEMBERS: usize, Later: Default>(
    device: c_int,
    properties: Out<'_, Properties<MEMBERS, Later>>,
) -> Status {
    boundary(|| {
        given(properties, "props")?.write(devices::get(device)?.properties());
        Ok(())
    })
}

pub extern "C" fn listen(
    session: Option<&Session>,
    device: c_int,
    handle: Out<'_, HandleBytes>,
    listener: Out<'_, *mut Listener>,
) -> Status {
    hand_over(listener, || {
        let (handle, listener) = (given(handle, "handle")?, given(session, "ctx")?.listen(device)?);
        handle.write(listener.handle());
        Ok(Some(listener))
    })
}

pub extern "C" fn connect(
    session: Option<&Session>,
    device: c_int,
    handle: Option<&HandleBytes>,
    comm: Out<'_, *mut Comm>,
    _offload: Unused,
) -> Status {
    connect_with(session, device, None, handle, comm)
}

pub fn connect_with(
    session: Option<&Session>,
    device: c_int,
    config: Option<&Config>,
    handle: Option<&HandleBytes>,
    comm: Out<'_, *mut Comm>,
) -> Status {
    hand_over(comm, || {
        given(session, "ctx")?.connect(device, traffic_class(config)?, given(handle, "handle")?)
    })
}

pub extern "C" fn accept(
    listener: Option<&Listener>,
    comm: Out<'_, *mut Comm>,
    _offload: Unused,
) -> Status {
    hand_over(comm, || given(listener, "listenComm")?.accept())
}

pub unsafe extern "C" fn register(
    comm: Option<&Comm>,
    at: *mut c_void,
    len: usize,
    kind: c_int,
    memory: Out<'_, *mut Memory>,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { register_dma_buf(comm, at, len, kind, 0, -1, memory) }
}

pub unsafe extern "C" fn register_dma_buf(
    comm: Option<&Comm>,
    at: *mut c_void,
    len: usize,
    kind: c_int,
    offset: u64,
    file: c_int,
    memory: Out<'_, *mut Memory>,
) -> Status {
    hand_over(memory, || {
        let (opened, span) = (&given(comm, "comm")?.opened, Span { at: at.cast(), len });
        given((!at.is_null() || len == 0).then_some(()), "data")?;
        // SAFETY: NCCL keeps the descriptor open during the call, and the memory until `deregister`.
        unsafe {
            let dma_buf = (file >= 0).then(|| (BorrowedFd::borrow_raw(file), offset));
            Memory::register(opened, span, kind, dma_buf).map(Some)
        }
    })
}

pub extern "C" fn deregister(comm: Option<&Comm>, memory: Option<Box<Memory>>) -> Status {
    boundary(|| {
        let comm = given(comm, "comm")?;
        memory.inspect(|memory| comm.deregister(memory));
        Ok(())
    })
}

/// # Safety
/// Unless `span` is empty, `memory` must be null or registered. With no bytes, NCCL passes any handle.
#[inline(always)]
unsafe fn buffer(memory: *const Memory, span: Span) -> Result<Buffer> {
    // SAFETY: passed on from the caller.
    if span.len == 0 { Ok(Buffer::EMPTY) } else { Buffer::within(unsafe { memory.as_ref() }, span) }
}

pub unsafe extern "C" fn send(
    comm: Option<&Comm>,
    at: *mut c_void,
    len: usize,
    tag: c_int,
    memory: *const Memory,
    _profiler: Unused,
    request: Out<'_, *const Request>,
) -> Status {
    let span = Span { at: at.cast(), len };
    // SAFETY: NCCL leaves the data alone until the request is done or its memory has been deregistered.
    lend(request, || unsafe {
        given(comm, "sendComm")?.send(buffer(memory, span)?.as_all_of(span)?, tag)
    })
}

/// NCCL may hint in `request` that it needs no completion. But it then posts the buffer anew, and after a
/// failover the end of the last message may still be on its way there.
pub unsafe extern "C" fn receive(
    comm: Option<&Comm>,
    count: c_int,
    addresses: *const *mut c_void,
    lengths: *const usize,
    tags: *const c_int,
    memories: *const *const Memory,
    _profiler: Unused,
    request: Out<'_, *const Request>,
) -> Status {
    lend(request, || {
        let mut group = [(Buffer::EMPTY, 0); GROUP_MAX];
        let group = group.get_mut(..count as usize).filter(|group| !group.is_empty());
        let group = group.ok_or_else(|| {
            Error::invalid(format_args!("a group has 1 to {GROUP_MAX} receives, and not {count}"))
        })?;
        let has_lists = !(addresses.is_null() || lengths.is_null() || tags.is_null());
        given(has_lists.then_some(()), "data, sizes or tags")?;
        // SAFETY: each list has `count` entries, and NCCL lends the buffers as it does for a send.
        unsafe {
            for (index, entry) in group.iter_mut().enumerate() {
                let span =
                    Span { at: addresses.add(index).read().cast(), len: lengths.add(index).read() };
                let memory = if memories.is_null() { null() } else { memories.add(index).read() };
                *entry = (buffer(memory, span)?, tags.add(index).read());
            }
            given(comm, "recvComm")?.receive(group)
        }
    })
}

/// A receive into GPU memory ends only after its flush, so this one is done already.
pub extern "C" fn flush(
    _comm: Unused,
    _count: c_int,
    _addresses: Unused,
    _lengths: Unused,
    _memories: Unused,
    request: Out<'_, *const Request>,
) -> Status {
    lend(request, || Ok(None))
}

pub unsafe extern "C" fn test(
    request: Option<&Request>,
    done: Out<'_, c_int>,
    sizes: *mut c_int,
) -> Status {
    boundary(|| {
        let done = given(done, "done")?.write(0);
        let report = |place: usize, bytes| {
            if !sizes.is_null() {
                // SAFETY: there is room for a size for each part of the request.
                unsafe { sizes.add(place).write(bytes) };
            }
        };
        *done = given(request, "request")?.test(report)?.into();
        Ok(())
    })
}
