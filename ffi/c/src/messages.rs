//! Messages between the ranks of a group.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use crate::argument::span;
use crate::group::{caller_of, fishplate_group};
use crate::request::{fishplate_received, fishplate_request, receive, send};
use crate::status::{boundary, fishplate_status};

/// As `from`, receives from whichever rank sends first.
pub const FISHPLATE_ANY_RANK: u32 = 0xffff_ffff;

/// Sends `bytes` to a rank, which may be this one. `in` may be null if `bytes` is 0, and must stay unchanged until
/// the send has ended, which may wait for the matching receive. A null `request` makes the call block. Any thread
/// may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_send(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    bytes: usize,
    to: u32,
    tag: u64,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let (group, data) = (caller_of(g)?, span(r#in, bytes)?);
        // SAFETY: the caller keeps the buffer.
        unsafe { send(group.engine(), (group.channel(to)?, tag, data), group.stream, request) }
    })
}

/// Receives the next message with `tag` from a rank, or from `FISHPLATE_ANY_RANK`. A longer message fills `out`
/// and gives `FISHPLATE_TRUNCATED`. `out` may be null if `capacity` is 0. `received` may be null. It is filled
/// when the request is consumed, even if truncated, and like `out` is lent until then. A null `request` makes the
/// call block. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_recv(
    g: Option<&fishplate_group>,
    out: *mut c_void,
    capacity: usize,
    from: u32,
    tag: u64,
    received: *mut fishplate_received,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let (group, buffer) = (caller_of(g)?, span(out, capacity)?);
        let from = group.source((from != FISHPLATE_ANY_RANK).then_some(from))?;
        // SAFETY: the caller keeps the buffer.
        unsafe { receive(group.engine(), (from, tag, buffer), group.stream, received, request) }
    })
}
