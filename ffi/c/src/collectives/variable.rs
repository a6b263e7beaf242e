//! Collectives whose shares differ in length.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null;

use fishplate::raw::{Arguments, Lists};
use fishplate::{Operation, Result, Shares};

use super::{arguments, run_or_start_any};
use crate::argument::list;
use crate::element::{fishplate_op, fishplate_type, moved, reduced};
use crate::group::{Caller, caller_of, fishplate_group};
use crate::request::fishplate_request;
use crate::status::{boundary, fishplate_status};

/// The caller's lists, and this rank's count.
///
/// # Safety
/// Each list must be null, or have an entry for each rank and outlive the result.
unsafe fn shares<'a>(
    group: Caller,
    (counts, name): (*const usize, &str),
    offsets: *const usize,
) -> Result<(Shares<'a>, usize)> {
    // SAFETY: passed on from the caller.
    let read = |at| unsafe { list(at, group.size() as usize, name) };
    let counts = read(counts)?;
    let shares = if offsets.is_null() { counts.into() } else { Shares::at(counts, read(offsets)?) };
    Ok((shares, counts[group.rank() as usize]))
}

/// For an operation that splits one of its buffers, and so reads only that side's list.
fn split_by<'a>(shares: Shares<'a>, call: Arguments<'a>) -> Arguments<'a> {
    Arguments { lists: Some(Lists { inputs: shares, outputs: shares }), ..call }
}

/// Runs or starts an operation whose counts all ranks know.
///
/// # Safety
/// As for `shares` and `run_or_start_any`.
pub(super) unsafe fn run_agreed(
    group: Caller,
    call: Arguments,
    counts: *const usize,
    offsets: *const usize,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        let (shares, count) = shares(group, (counts, "counts"), offsets)?;
        run_or_start_any(group, &split_by(shares, Arguments { count, ..call }), request)
    }
}

/// Runs or starts an operation whose lists only the root has.
///
/// # Safety
/// As for `run_agreed`.
unsafe fn run_rooted(
    group: Caller,
    call: Arguments,
    counts: *const usize,
    offsets: *const usize,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    let shares = if group.rank() == call.root {
        // SAFETY: passed on from the caller.
        unsafe { shares(group, (counts, "counts"), offsets) }?.0
    } else {
        Shares::from(&[])
    };
    // SAFETY: passed on from the caller.
    unsafe { run_or_start_any(group, &split_by(shares, call), request) }
}

/// As `fishplate_allgather`, with `counts[r]` elements from rank r. All ranks pass the same counts, and each its own
/// offsets into `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_allgatherv(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    counts: *const usize,
    offsets: *const usize,
    r#type: fishplate_type,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Allgather, r#in, out, 0, moved(r#type)?);
        // SAFETY: the caller keeps the buffers, and its lists have an entry for each rank.
        unsafe { run_agreed(caller_of(g)?, call, counts, offsets, request) }
    })
}

/// As `fishplate_reduce_scatter`, with `counts[r]` elements for rank r. All ranks pass the same counts, and the
/// shares of `in` are packed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reduce_scatterv(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    counts: *const usize,
    r#type: fishplate_type,
    op: fishplate_op,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    // SAFETY: passed on from the caller.
    unsafe { fishplate_reduce_scatterv_at(g, r#in, out, counts, null(), r#type, op, request) }
}

/// As `fishplate_reduce_scatterv`, with this rank's own offsets into `in`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reduce_scatterv_at(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    counts: *const usize,
    offsets: *const usize,
    r#type: fishplate_type,
    op: fishplate_op,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::ReduceScatter, r#in, out, 0, reduced(r#type, op)?);
        // SAFETY: the caller keeps the buffers, and its lists have an entry for each rank.
        unsafe { run_agreed(caller_of(g)?, call, counts, offsets, request) }
    })
}

/// As `fishplate_alltoall`, sending `in_counts[r]` elements to rank r and receiving `out_counts[r]` from it. A
/// receiver whose count is not its sender's gets `FISHPLATE_MISMATCH`. It has no form in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_alltoallv(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    in_counts: *const usize,
    in_offsets: *const usize,
    out: *mut c_void,
    out_counts: *const usize,
    out_offsets: *const usize,
    r#type: fishplate_type,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let group = caller_of(g)?;
        let call = arguments(Operation::Alltoall, r#in, out, 0, moved(r#type)?);
        // SAFETY: the caller keeps the buffers, and its lists have an entry for each rank.
        unsafe {
            let (inputs, _) = shares(group, (in_counts, "in_counts"), in_offsets)?;
            let (outputs, _) = shares(group, (out_counts, "out_counts"), out_offsets)?;
            let lists = Some(Lists { inputs, outputs });
            run_or_start_any(group, &Arguments { lists, ..call }, request)
        }
    })
}

/// As `fishplate_gather`, with `count` elements from this rank. Only the root's lists are read, and elsewhere they
/// may be null. If `counts[r]` is not rank r's `count`, the root gets `FISHPLATE_MISMATCH`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_gatherv(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    count: usize,
    out: *mut c_void,
    counts: *const usize,
    offsets: *const usize,
    r#type: fishplate_type,
    root: u32,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Gather, r#in, out, count, moved(r#type)?);
        // SAFETY: the caller keeps the buffers, and its lists have an entry for each rank.
        unsafe { run_rooted(caller_of(g)?, Arguments { root, ..call }, counts, offsets, request) }
    })
}

/// As `fishplate_scatter`, with `count` elements for this rank. Only the root's lists are read, and elsewhere they
/// may be null. If `counts[r]` is not rank r's `count`, that rank gets `FISHPLATE_MISMATCH`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_scatterv(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    counts: *const usize,
    offsets: *const usize,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    root: u32,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Scatter, r#in, out, count, moved(r#type)?);
        // SAFETY: the caller keeps the buffers, and its lists have an entry for each rank.
        unsafe { run_rooted(caller_of(g)?, Arguments { root, ..call }, counts, offsets, request) }
    })
}
