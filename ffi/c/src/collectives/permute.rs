//! The permute, and its list of targets.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::raw::{Arguments, PermuteRoute};
use fishplate::{Error, Group, Operation, Result};

use super::{arguments, run_or_start};
use crate::argument::list;
use crate::element::{fishplate_type, moved};
use crate::group::{caller_of, fishplate_group};
use crate::request::fishplate_request;
use crate::status::{boundary, fishplate_status};

const NOBODY: i32 = -1;

#[inline(always)]
fn route(group: &Group, targets: &[i32]) -> Result<PermuteRoute> {
    if let Some(rank) = targets.iter().position(|target| *target < NOBODY) {
        return Err(Error::invalid(format_args!(
            "the target of rank {rank} is {}, which is neither a rank nor {NOBODY} for nobody",
            targets[rank]
        )));
    }
    let targets = targets.iter().map(|target| u32::try_from(*target).ok());
    PermuteRoute::new(group.rank(), group.size(), targets)
}

/// A collective that copies rank r's `in` to the `out` of rank `targets[r]`, or to nobody if that is -1. A rank that
/// nobody targets gets zeros. All ranks pass the same list, in which no rank may appear twice. In place, `in` is
/// `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_permute(
    g: Option<&fishplate_group>,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: fishplate_type,
    targets: *const i32,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    boundary(|| {
        let group = caller_of(g)?;
        // SAFETY: the caller's list has an entry for each rank.
        let route = route(&group, unsafe { list(targets, group.size() as usize, "targets") }?)?;
        let call = arguments(Operation::Permute, r#in, out, count, moved(r#type)?);
        // SAFETY: the caller keeps the buffers.
        unsafe { run_or_start(group, &Arguments { route, ..call }, request) }
    })
}
