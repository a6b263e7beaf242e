//! GPU buffers: views of handles, on which the ordinary functions take them, and exposing and registering them.

pub(crate) mod calls;

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use crate::argument::span;
use crate::comm::{fishplate_recv_comm, fishplate_send_comm};
use crate::domain::fishplate_domain;
use crate::group::fishplate_group;
use crate::handle::{Handle, live, view_of};
use crate::listen::fishplate_listen_comm;
use crate::memory::fishplate_registration;
use crate::region::{expose, fishplate_region, fishplate_region_key};
use crate::remote::fishplate_remote;
use crate::status::{boundary, fishplate_status};

/// The address of a `CUstream`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CallerStream(usize);

impl CallerStream {
    fn new(stream: *mut c_void) -> Self {
        Self(stream.expose_provenance())
    }
}

/// A view of `g` on which buffers are GPU memory, or null if `g` is null or stale. `stream` is a `cudaStream_t` or a
/// `CUstream`, and null is the default stream. Any thread may call it.
///
///     fishplate_allreduce(fishplate_on_stream(g, stream), in, out, count, FISHPLATE_F32, FISHPLATE_SUM, NULL);
///
/// - A view serves for `fishplate_send`, `fishplate_recv`, the collectives that take a `fishplate_type`, the barrier,
///   and for asking rank and size, testing, waiting and cancelling. Other functions refuse it.
/// - An operation starts after the work that is on the stream at the call. Once it has ended, all later work on any
///   stream sees its results. The stream need last only for the call, and must not be capturing a graph.
/// - Other ranks may pass host memory. Lists, `received` and `request` are always host memory.
/// - The view is the group's, and is not ended by itself. Asking again for the same stream is cheap, and gives the same.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_on_stream(
    g: Option<&'static fishplate_group>,
    stream: *mut c_void,
) -> *mut fishplate_group {
    view_of(g, CallerStream::new(stream))
}

/// As `fishplate_on_stream`, for `fishplate_send_comm_send`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_send_comm_on_stream(
    comm: Option<&'static fishplate_send_comm>,
    stream: *mut c_void,
) -> *mut fishplate_send_comm {
    view_of(comm, CallerStream::new(stream))
}

/// As `fishplate_on_stream`, for `fishplate_recv_comm_recv`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_recv_comm_on_stream(
    comm: Option<&'static fishplate_recv_comm>,
    stream: *mut c_void,
) -> *mut fishplate_recv_comm {
    view_of(comm, CallerStream::new(stream))
}

/// As `fishplate_on_stream`, for `fishplate_listen_comm_recv`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_listen_comm_on_stream(
    listener: Option<&'static fishplate_listen_comm>,
    stream: *mut c_void,
) -> *mut fishplate_listen_comm {
    view_of(listener, CallerStream::new(stream))
}

/// As `fishplate_on_stream`, for `fishplate_write`, `fishplate_read` and their batches. The region may be memory of
/// either kind. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_remote_on_stream(
    remote: Option<&'static fishplate_remote>,
    stream: *mut c_void,
) -> *mut fishplate_remote {
    view_of(remote, CallerStream::new(stream))
}

/// As `fishplate_domain_expose`, for GPU memory. It first waits for the work that is on `stream`. Peers wait for no
/// later work. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_expose_device(
    domain: Option<&fishplate_domain>,
    buffer: *mut c_void,
    bytes: usize,
    stream: *mut c_void,
    key: Option<&mut MaybeUninit<fishplate_region_key>>,
    region: Option<&mut MaybeUninit<*mut fishplate_region>>,
) -> fishplate_status {
    // SAFETY: the caller keeps the memory until the region is withdrawn.
    expose(domain, (buffer, bytes), key, region, |domain, memory| unsafe {
        calls::grant(domain, memory, CallerStream::new(stream))
    })
}

/// As `fishplate_domain_register`, for GPU memory, whose transfers then skip the cache's check. It fails if the domain
/// has RDMA devices and none can reach the memory. `dma_buf` is -1, or a descriptor in which the memory starts at
/// `dma_buf_offset`. That stays the caller's, and may be closed after the call. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_register_device(
    domain: Option<&fishplate_domain>,
    buffer: *mut c_void,
    bytes: usize,
    dma_buf: c_int,
    dma_buf_offset: u64,
    registration: Option<&mut MaybeUninit<*mut fishplate_registration>>,
) -> fishplate_status {
    boundary(|| {
        let (home, memory) = (&live(domain)?.home, span(buffer, bytes)?);
        // SAFETY: the caller keeps the descriptor for the call, and the memory until the registration ends.
        fishplate_registration::create_in(registration, || unsafe {
            let dma_buf = (dma_buf >= 0).then(|| (BorrowedFd::borrow_raw(dma_buf), dma_buf_offset));
            Ok(home.keep(calls::register(&home.domain, memory, dma_buf)?))
        })
    })
}

/// Ends the cached registrations of GPU memory that has been freed. Until then, or until other GPU memory is registered,
/// the driver may be unable to use that memory again. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_drop_freed_device_memory(
    domain: Option<&fishplate_domain>,
) -> fishplate_status {
    boundary(|| live(domain).map(|state| calls::drop_freed(&state.home.domain)))
}
