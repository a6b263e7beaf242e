//! Collectives that reduce equal shares with a built-in operation.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::Operation;
use fishplate::raw::Arguments;

use super::{arguments, run_or_start};
use crate::element::{fishplate_op, fishplate_type, reduced};
use crate::group::{caller_of, fishplate_group};
use crate::request::fishplate_request;
use crate::status::{boundary, fishplate_status};

/// A collective that sets `out` on every rank to `op` over all ranks' `in`, element by element. All get the same
/// bits. In place, `in` is `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_allreduce(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    op: fishplate_op,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Allreduce, r#in, out, count, reduced(r#type, op)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(caller_of(g)?, &call, request) }
    })
}

/// As `fishplate_allreduce`, but only the root gets the result. Elsewhere `out` is ignored, and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reduce(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    op: fishplate_op,
    root: u32,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Reduce, r#in, out, count, reduced(r#type, op)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(caller_of(g)?, &Arguments { root, ..call }, request) }
    })
}

/// A collective that sets rank r's `out` to `op` over share r of all ranks' `in`. In place, `out` is this rank's
/// share of `in`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reduce_scatter(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    op: fishplate_op,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::ReduceScatter, r#in, out, count, reduced(r#type, op)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(caller_of(g)?, &call, request) }
    })
}
