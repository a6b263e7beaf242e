//! Send and receive comms: messages between two processes, with no group.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use fishplate::{RecvComm, SendComm};

use crate::argument::{required, span, write_name};
use crate::domain::OnDomain;
use crate::handle::{Handle, Slot, end, handle, live, pinned, viewed};
use crate::request::{fishplate_received, fishplate_request, receive, send};
use crate::status::{boundary, fishplate_status};

/// Sends tagged messages to one peer. Those with the same tag are received in order.
pub struct fishplate_send_comm(Slot<OnDomain<SendComm>>);
handle!(fishplate_send_comm(OnDomain<SendComm>), "comm");

/// Receives tagged messages from one peer.
pub struct fishplate_recv_comm(Slot<OnDomain<RecvComm>>);
handle!(fishplate_recv_comm(OnDomain<RecvComm>), "comm");

/// As `fishplate_send`, to the comm's peer. The request is the domain's. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_send_comm_send(
    comm: Option<&fishplate_send_comm>,
    r#in: *const c_void,
    bytes: usize,
    tag: u64,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let ((OnDomain { value: comm, .. }, stream), data) = (viewed(comm)?, span(r#in, bytes)?);
        // SAFETY: the caller keeps the buffer.
        unsafe { send(comm.engine(), (comm.channel(), tag, data), stream, request) }
    })
}

/// As `fishplate_recv`, from the comm's peer. The request is the domain's. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_recv_comm_recv(
    comm: Option<&fishplate_recv_comm>,
    out: *mut c_void,
    capacity: usize,
    tag: u64,
    received: *mut fishplate_received,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let ((OnDomain { value: comm, .. }, stream), buffer) =
            (viewed(comm)?, span(out, capacity)?);
        // SAFETY: the caller keeps the buffer.
        unsafe { receive(comm.engine(), (comm.source(), tag, buffer), stream, received, request) }
    })
}

/// Makes a comm that receives what the peer sends through `fishplate_recv_comm_replies`. The caller ends it with
/// `fishplate_recv_comm_destroy`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_send_comm_replies(
    comm: Option<&fishplate_send_comm>,
    replies: Option<&mut MaybeUninit<*mut fishplate_recv_comm>>,
) -> fishplate_status {
    boundary(|| {
        let (OnDomain { value: comm, home }, replies) =
            (live(comm)?, required(replies, "replies")?);
        replies.write(fishplate_recv_comm::create(home.keep(comm.replies())).as_ptr());
        Ok(())
    })
}

/// Makes a comm that sends back over the same connection. The caller ends it with `fishplate_send_comm_destroy`.
/// Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_recv_comm_replies(
    comm: Option<&fishplate_recv_comm>,
    replies: Option<&mut MaybeUninit<*mut fishplate_send_comm>>,
) -> fishplate_status {
    boundary(|| {
        let (OnDomain { value: comm, home }, replies) =
            (live(comm)?, required(replies, "replies")?);
        replies.write(fishplate_send_comm::create(home.keep(comm.replies())).as_ptr());
        Ok(())
    })
}

/// What `from` is in the `fishplate_received` of this peer's messages. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_recv_comm_id(
    comm: Option<&fishplate_recv_comm>,
    id: Option<&mut MaybeUninit<u32>>,
) -> fishplate_status {
    boundary(|| {
        required(id, "id")?.write(live(comm)?.value.id());
        Ok(())
    })
}

/// As `fishplate_rail_to`, for the comm's peer. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_send_comm_rail(
    comm: Option<&fishplate_send_comm>,
    name: *mut c_char,
    capacity: usize,
) -> fishplate_status {
    // SAFETY: the caller has room for `capacity` bytes.
    boundary(|| unsafe {
        write_name(&live(comm)?.value.rail().unwrap_or_default(), name, capacity)
    })
}

/// As `fishplate_rail_to`, for the comm's peer. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_recv_comm_rail(
    comm: Option<&fishplate_recv_comm>,
    name: *mut c_char,
    capacity: usize,
) -> fishplate_status {
    // SAFETY: the caller has room for `capacity` bytes.
    boundary(|| unsafe {
        write_name(&live(comm)?.value.rail().unwrap_or_default(), name, capacity)
    })
}

/// Closes both directions of the connection. Pending requests are cancelled, and the peer gets `FISHPLATE_CLOSED`
/// once it has received what was sent. The caller must still destroy the comm. Any thread may call it, even while
/// another is blocked on the comm or destroys it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_send_comm_close(
    comm: Option<&fishplate_send_comm>,
) -> fishplate_status {
    boundary(|| pinned(comm, |comm| comm.value.close()))
}

/// As `fishplate_send_comm_close`. Any thread may call it, even while another is blocked on the comm or destroys it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_recv_comm_close(
    comm: Option<&fishplate_recv_comm>,
) -> fishplate_status {
    boundary(|| pinned(comm, |comm| comm.value.close()))
}

/// Ends the handle, which no other thread may be using. The last comm of a connection closes it. Its requests
/// keep their buffers until they are consumed, or the domain has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_send_comm_destroy(
    comm: *mut fishplate_send_comm,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other thread is using it.
    boundary(|| unsafe { end(comm) }.map(drop))
}

/// As `fishplate_send_comm_destroy`. No other thread may be using the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_recv_comm_destroy(
    comm: *mut fishplate_recv_comm,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other thread is using it.
    boundary(|| unsafe { end(comm) }.map(drop))
}
