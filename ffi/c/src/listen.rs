//! Listening for peers, accepting them, and receiving from any of them.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use fishplate::ListenComm;

use crate::argument::{required, required_text, span, write_name};
use crate::comm::fishplate_recv_comm;
use crate::domain::{OnDomain, fishplate_domain};
use crate::handle::{Handle, Slot, end, handle, live, pinned, viewed};
use crate::request::{fishplate_received, fishplate_request, receive};
use crate::status::{boundary, fishplate_status};

/// Takes connections from any number of peers.
pub struct fishplate_listen_comm(Slot<OnDomain<ListenComm>>);
handle!(fishplate_listen_comm(OnDomain<ListenComm>), "listener");

/// All that a peer needs to connect to a listener, its secret included. Pass it by a way that you trust.
#[repr(C)]
pub struct fishplate_listen_handle {
    /// They may be copied freely.
    pub bytes: [u8; 128],
}

/// Listens for peers that are given the listener's handle, on every interface that the rails allow. The caller
/// ends `listener` with `fishplate_listen_comm_destroy`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_listen(
    domain: Option<&fishplate_domain>,
    listener: Option<&mut MaybeUninit<*mut fishplate_listen_comm>>,
) -> fishplate_status {
    boundary(|| {
        let home = &live(domain)?.home;
        fishplate_listen_comm::create_in(listener, || Ok(home.keep(home.domain.listen()?)))
    })
}

/// As `fishplate_listen`, at `host:port`, and also for peers that know the domain's secret and job. Port 0 takes
/// a free one. The text is copied. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_listen_at(
    domain: Option<&fishplate_domain>,
    address: *const c_char,
    listener: Option<&mut MaybeUninit<*mut fishplate_listen_comm>>,
) -> fishplate_status {
    boundary(|| {
        let home = &live(domain)?.home;
        // SAFETY: the caller's text ends in a zero.
        let address = unsafe { required_text(address, "address") }?;
        fishplate_listen_comm::create_in(
            listener,
            || Ok(home.keep(home.domain.listen_at(address)?)),
        )
    })
}

/// Writes what a peer passes to `fishplate_connect` into the caller's `handle`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_listen_comm_handle(
    listener: Option<&fishplate_listen_comm>,
    handle: Option<&mut MaybeUninit<fishplate_listen_handle>>,
) -> fishplate_status {
    boundary(|| {
        let bytes = live(listener)?.value.handle().to_bytes();
        required(handle, "handle")?.write(fishplate_listen_handle { bytes });
        Ok(())
    })
}

/// The TCP port that it listens on, or 0 if it has none. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_listen_comm_port(
    listener: Option<&fishplate_listen_comm>,
    port: Option<&mut MaybeUninit<u16>>,
) -> fishplate_status {
    boundary(|| {
        let address = live(listener)?.value.local_address();
        required(port, "port")?.write(address.map_or(0, |address| address.port()));
        Ok(())
    })
}

/// Writes where it listens on TCP, such as `10.0.0.7:4711`, into the caller's `name`. That is empty if it does not. Any
/// thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_listen_comm_address(
    listener: Option<&fishplate_listen_comm>,
    name: *mut c_char,
    capacity: usize,
) -> fishplate_status {
    boundary(|| {
        let address = live(listener)?.value.local_address().map(|address| address.to_string());
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { write_name(&address.unwrap_or_default(), name, capacity) }
    })
}

/// Blocks until a peer has connected, or the listener is closed. The caller ends `comm` with
/// `fishplate_recv_comm_destroy`, before or after the listener. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_accept(
    listener: Option<&fishplate_listen_comm>,
    comm: Option<&mut MaybeUninit<*mut fishplate_recv_comm>>,
) -> fishplate_status {
    boundary(|| {
        let OnDomain { value: listener, home } = live(listener)?;
        fishplate_recv_comm::create_in(comm, || Ok(home.keep(listener.accept()?)))
    })
}

/// As `fishplate_accept`, but sets `comm` to null if no peer is there after one round of progress. Any thread may
/// call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_try_accept(
    listener: Option<&fishplate_listen_comm>,
    comm: Option<&mut MaybeUninit<*mut fishplate_recv_comm>>,
) -> fishplate_status {
    boundary(|| {
        let (OnDomain { value: listener, home }, comm) = (live(listener)?, required(comm, "comm")?);
        comm.write(listener.try_accept()?.map_or(std::ptr::null_mut(), |accepted| {
            fishplate_recv_comm::create(home.keep(accepted)).as_ptr()
        }));
        Ok(())
    })
}

/// As `fishplate_recv_comm_recv`, from whichever of the listener's peers sends first. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_listen_comm_recv(
    listener: Option<&fishplate_listen_comm>,
    out: *mut c_void,
    capacity: usize,
    tag: u64,
    received: *mut fishplate_received,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let ((OnDomain { value: listener, .. }, stream), buffer) =
            (viewed(listener)?, span(out, capacity)?);
        // SAFETY: the caller keeps the buffer.
        unsafe {
            receive(listener.engine(), (listener.source(), tag, buffer), stream, received, request)
        }
    })
}

/// Stops listening, turns away peers that were not accepted, and cancels the listener's own receives. The caller
/// must still destroy it. Any thread may call it, even while another is blocked on the listener or destroys it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_listen_comm_close(
    listener: Option<&fishplate_listen_comm>,
) -> fishplate_status {
    boundary(|| pinned(listener, |listener| listener.value.close()))
}

/// Closes the listener and ends the handle, which no other thread may be using. Its requests keep their buffers
/// until they are consumed, or the domain has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_listen_comm_destroy(
    listener: *mut fishplate_listen_comm,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other thread is using it.
    boundary(|| unsafe { end(listener) }.map(drop))
}
