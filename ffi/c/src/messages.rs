//! Messages between the ranks of a group.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::raw::Span;
use fishplate::{Error, Result};

use crate::group::fishplate_group;
use crate::request::{fishplate_received, fishplate_request, run_or_start};
use crate::status::{boundary, fishplate_status, required};

/// As `from`, receives from whichever rank sends first.
pub const FISHPLATE_ANY_RANK: u32 = 0xffff_ffff;

#[inline(always)]
pub(crate) fn span(at: *const c_void, len: usize) -> Result<Span> {
    if (at.is_null() && len > 0) || len > isize::MAX as usize {
        return Err(Error::invalid(format_args!("there is no buffer of {len} bytes at {at:p}")));
    }
    Ok(Span { at: at.cast_mut().cast(), len })
}

/// Sends `bytes` to a rank, which may be this one. `in` must stay unchanged until the send has ended, which may
/// wait for the matching receive. A null `request` makes the call block.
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
        let (group, data) = (&required(g, "g")?.group, span(r#in, bytes)?);
        group.check_rank(to)?;
        // SAFETY: the caller keeps the buffer.
        run_or_start(group.engine(), request, |driver| unsafe {
            group.send_raw(driver, data, to, tag)
        })
    })
}

/// Receives the next message with `tag` from a rank, or from `FISHPLATE_ANY_RANK`. A longer message fills `out`
/// and gives `FISHPLATE_TRUNCATED`. `received` may be null. It is filled when the request is consumed, and like
/// `out` must stay valid until then. A null `request` makes the call block.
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
        let (group, buffer) = (&required(g, "g")?.group, span(out, capacity)?);
        let from = (from != FISHPLATE_ANY_RANK).then_some(from);
        from.map_or(Ok(()), |rank| group.check_rank(rank))?;
        run_or_start(group.engine(), request, |driver| {
            // SAFETY: the caller keeps the buffer.
            let id = unsafe { group.recv_raw(driver, buffer, from, tag) };
            if !received.is_null() {
                driver.set_cookie(id, received.expose_provenance());
            }
            id
        })
    })
}
