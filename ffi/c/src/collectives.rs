//! Collectives. All ranks must start the same ones in the same order.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::raw::{Arguments, Items};
use fishplate::{Operation, Result};

use crate::element::{data_type, fishplate_op, fishplate_type, reduction};
use crate::group::fishplate_group;
use crate::handle::live;
use crate::request::fishplate_request;
use crate::status::{boundary, fishplate_status};

/// # Safety
/// The caller of the exported function keeps the collective's buffers.
#[inline(always)]
unsafe fn run_or_start(
    g: Option<&fishplate_group>,
    collective: &Arguments<'_>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        let group = &live(g)?.group;
        let Some(request) = request else { return group.run_raw(collective) };
        request.write(group.start_raw(collective)?.0);
    }
    Ok(())
}

/// Ends once every rank has entered the barrier. A null `request` makes the call block. Any thread may call
/// it, but all ranks must start their collectives in the same order.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_barrier(
    g: Option<&fishplate_group>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    // SAFETY: it has no buffers.
    boundary(|| unsafe { run_or_start(g, &Arguments::barrier(), request) })
}

/// Sets `out` on every rank to `op` over all ranks' `in`, element by element. `in` may be `out`, but must not
/// overlap it otherwise. Both are lent until the collective has ended, and may be null if `count` is 0.
/// `request` and threads are as in `fishplate_barrier`.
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
        let (data_type, op) = (data_type(r#type)?, reduction(op)?);
        let collective = Arguments::new(
            Operation::Allreduce,
            r#in.cast(),
            out.cast(),
            count,
            Items::Reduced(data_type, op),
        );
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(g, &collective, request) }
    })
}
