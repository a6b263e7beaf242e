//! Collectives that reduce with a user's reducer.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null;

use fishplate::Operation;
use fishplate::raw::Arguments;

use super::variable::run_agreed;
use super::{arguments, run_or_start_any};
use crate::group::{caller_of, fishplate_group};
use crate::reducer::{combined, fishplate_reducer};
use crate::request::fishplate_request;
use crate::status::{boundary, fishplate_status};

/// As `fishplate_allreduce`, over the elements of `reducer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_allreduce_with(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    reducer: Option<&fishplate_reducer>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Allreduce, r#in, out, count, combined(reducer)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start_any(caller_of(g)?, &call, request) }
    })
}

/// As `fishplate_reduce`, over the elements of `reducer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reduce_with(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    reducer: Option<&fishplate_reducer>,
    root: u32,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Reduce, r#in, out, count, combined(reducer)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start_any(caller_of(g)?, &Arguments { root, ..call }, request) }
    })
}

/// As `fishplate_reduce_scatter`, over the elements of `reducer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reduce_scatter_with(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    reducer: Option<&fishplate_reducer>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::ReduceScatter, r#in, out, count, combined(reducer)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start_any(caller_of(g)?, &call, request) }
    })
}

/// As `fishplate_reduce_scatterv`, over the elements of `reducer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reduce_scatterv_with(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    counts: *const usize,
    reducer: Option<&fishplate_reducer>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    // SAFETY: passed on from the caller.
    unsafe { fishplate_reduce_scatterv_at_with(g, r#in, out, counts, null(), reducer, request) }
}

/// As `fishplate_reduce_scatterv_at`, over the elements of `reducer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reduce_scatterv_at_with(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    counts: *const usize,
    offsets: *const usize,
    reducer: Option<&fishplate_reducer>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::ReduceScatter, r#in, out, 0, combined(reducer)?);
        // SAFETY: the caller keeps the buffers, and its lists have an entry for each rank.
        unsafe { run_agreed(caller_of(g)?, call, counts, offsets, request) }
    })
}
