//! Allreduces whose input a function fills, unless recovery has the result already.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use fishplate::raw::Arguments;
use fishplate::{ErrorKind, Operation, Result};

use super::{arguments, run_or_start_any};
use crate::callback::succeeded;
use crate::element::{fishplate_op, fishplate_type, reduced};
use crate::group::{Caller, caller_of, fishplate_group};
use crate::reducer::{combined, fishplate_reducer};
use crate::request::fishplate_request;
use crate::status::{boundary, fishplate_status};

/// Fills an allreduce's input and returns 0. Any other value fails that call with `FISHPLATE_INVALID_ARGUMENT`,
/// before it has begun. It runs on the caller's thread before the call returns, even if that only starts a request.
pub type fishplate_prepare = Option<unsafe extern "C" fn(context: *mut c_void) -> c_int>;

/// # Safety
/// As for `run_or_start_any`, and the caller of the exported function vouches for `prepare`.
unsafe fn prepare_and_run(
    group: Caller,
    call: &Arguments,
    (prepare, context): (fishplate_prepare, *mut c_void),
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        if let Some(prepare) = prepare.filter(|_| !group.is_replaying()) {
            succeeded(prepare(context), "`prepare`", ErrorKind::InvalidArgument)?;
        }
        run_or_start_any(group, call, request)
    }
}

/// As the collective `fishplate_allreduce`, where `prepare` first fills `in`. A restarted rank skips it when the result
/// is in the log, so it should have no other effect. `prepare` and `context` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_allreduce_prepared(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    op: fishplate_op,
    prepare: fishplate_prepare,
    context: *mut c_void,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Allreduce, r#in, out, count, reduced(r#type, op)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { prepare_and_run(caller_of(g)?, &call, (prepare, context), request) }
    })
}

/// As the collective `fishplate_allreduce_prepared`, over the elements of `reducer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_allreduce_with_prepared(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    reducer: Option<&fishplate_reducer>,
    prepare: fishplate_prepare,
    context: *mut c_void,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let call = arguments(Operation::Allreduce, r#in, out, count, combined(reducer)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { prepare_and_run(caller_of(g)?, &call, (prepare, context), request) }
    })
}
