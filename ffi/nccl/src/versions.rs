//! The exported tables, and the older forms of the functions.

use std::ffi::{c_int, c_void};
use std::ptr::null;

use crate::abi::{Config, Logger, SinceV11, SinceV12, Unused};
use crate::calls::{self, Out};
use crate::comm::Comm;
use crate::memory::Memory;
use crate::request::Request;
use crate::session::{HandleBytes, Listener, Session};
use crate::status::{Status, boundary};

/// A name and then functions, in the order of NCCL's `ncclNet_t`. Optional ones are null.
#[repr(transparent)]
pub struct Table<const SLOTS: usize>([*const (); SLOTS]);

// SAFETY: it points only to a constant string and to functions.
unsafe impl<const SLOTS: usize> Sync for Table<SLOTS> {}

macro_rules! table {
    ($init:expr, $properties:expr, $listen:expr, $connect:expr, $send:expr, $receive:expr $(, $later:expr)*) => {
        Table([
            c"fishplate".as_ptr().cast(),
            $init as _,
            calls::count_devices as _,
            $properties as _,
            $listen as _,
            $connect as _,
            calls::accept as _,
            calls::register as _,
            calls::register_dma_buf as _,
            calls::deregister as _,
            $send as _,
            $receive as _,
            calls::flush as _,
            calls::test as _,
            calls::close::<Comm> as _,
            calls::close::<Comm> as _,
            calls::close::<Listener> as _,
            // `getDeviceMr` and `irecvConsumed` serve offload to the GPU, and `makeVDevice` the fusing of cards.
            null(),
            null(),
            null(),
            $($later,)*
        ])
    };
}

/// Ends with `finalize`, and no `setNetAttr`.
macro_rules! table_with_sessions {
    ($properties:expr) => {
        table!(
            calls::init,
            $properties,
            calls::listen,
            calls::connect,
            calls::send,
            calls::receive,
            calls::close::<Session> as _,
            null()
        )
    };
}

/// For NCCL 2.24 and 2.25.
#[unsafe(no_mangle)]
pub static ncclNetPlugin_v9: Table<20> =
    table!(init_v9, calls::get_properties::<4, ()>, listen_v9, connect_v9, send_v9, receive_v9);

/// For NCCL 2.26 and 2.27.
#[unsafe(no_mangle)]
pub static ncclNetPlugin_v10: Table<20> = table!(
    init_v10,
    calls::get_properties::<4, ()>,
    listen_v9,
    connect_v10,
    calls::send,
    calls::receive
);

/// For NCCL 2.28 and 2.29.
#[unsafe(no_mangle)]
pub static ncclNetPlugin_v11: Table<22> =
    table_with_sessions!(calls::get_properties::<4, SinceV11>);

/// For NCCL 2.30 and later.
#[unsafe(no_mangle)]
pub static ncclNetPlugin_v12: Table<22> =
    table_with_sessions!(calls::get_properties::<8, SinceV12>);

static ONLY_SESSION: Session = Session::new(None);

extern "C" fn init_v9(logger: Option<Logger>) -> Status {
    boundary(|| calls::set_up(logger))
}

extern "C" fn init_v10(logger: Option<Logger>, _profiler: Unused) -> Status {
    init_v9(logger)
}

extern "C" fn listen_v9(
    device: c_int,
    handle: Out<'_, HandleBytes>,
    listener: Out<'_, *mut Listener>,
) -> Status {
    calls::listen(Some(&ONLY_SESSION), device, handle, listener)
}

extern "C" fn connect_v9(
    device: c_int,
    handle: Option<&HandleBytes>,
    comm: Out<'_, *mut Comm>,
    offload: Unused,
) -> Status {
    connect_v10(device, None, handle, comm, offload)
}

extern "C" fn connect_v10(
    device: c_int,
    config: Option<&Config>,
    handle: Option<&HandleBytes>,
    comm: Out<'_, *mut Comm>,
    _offload: Unused,
) -> Status {
    calls::connect_with(Some(&ONLY_SESSION), device, config, handle, comm)
}

unsafe extern "C" fn send_v9(
    comm: Option<&Comm>,
    at: *mut c_void,
    len: usize,
    tag: c_int,
    memory: *const Memory,
    request: Out<'_, *const Request>,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { calls::send(comm, at, len, tag, memory, null(), request) }
}

unsafe extern "C" fn receive_v9(
    comm: Option<&Comm>,
    count: c_int,
    addresses: *const *mut c_void,
    lengths: *const usize,
    tags: *const c_int,
    memories: *const *const Memory,
    request: Out<'_, *const Request>,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { calls::receive(comm, count, addresses, lengths, tags, memories, null(), request) }
}
