//! Collectives. The core checks their arguments, and the rules that they share head the header.

mod bytes;
mod custom;
mod moving;
mod permute;
mod prepared;
mod reducing;
mod variable;

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::raw::{Arguments, Items};
use fishplate::{Operation, Result};

use crate::cuda::calls;
use crate::group::{Caller, caller_of, fishplate_group};
use crate::request::{fishplate_request, wait_or_yield};
use crate::status::{boundary, fishplate_status};

#[inline(always)]
fn arguments<'a>(
    operation: Operation,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    items: Items<'a>,
) -> Arguments<'a> {
    Arguments::new(operation, input.cast(), output.cast(), count, items)
}

/// Inlined, so that the caller's constant operation folds away.
///
/// # Safety
/// The caller of the exported function keeps the collective's buffers.
#[inline(always)]
unsafe fn run_or_start(
    group: Caller,
    arguments: &Arguments,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        if let Some(stream) = group.stream {
            // The copy keeps a host call's arguments out of memory.
            let id = calls::collective(&group, &{ *arguments }, stream)?;
            return wait_or_yield(group.engine(), id, request);
        }
        let Some(request) = request else { return group.run_raw(arguments) };
        request.write(group.start_raw(arguments)?.0);
    }
    Ok(())
}

/// One copy of `run_or_start`, for the forms that have too much else to do to gain from their own.
///
/// # Safety
/// As for `run_or_start`.
#[inline(never)]
unsafe fn run_or_start_any(
    group: Caller,
    arguments: &Arguments,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe { run_or_start(group, arguments, request) }
}

/// A collective that ends once every rank has entered it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_barrier(
    g: Option<&fishplate_group>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    // SAFETY: it has no buffers.
    boundary(|| unsafe { run_or_start(caller_of(g)?, &Arguments::barrier(), request) })
}
