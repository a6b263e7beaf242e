//! Users' own reductions.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use fishplate::raw::{Combiner, Items};
use fishplate::{ErrorKind, Result};

use crate::argument::required;
use crate::callback::{Context, succeeded};
use crate::handle::{Handle, Slot, end, handle, live};
use crate::status::{boundary, fishplate_status};

/// A reduction over plain structs, for the collectives whose names end in `_with`. It belongs to no group.
pub struct fishplate_reducer(Slot<Combiner>);
handle!(fishplate_reducer(Combiner), "reducer");

/// Folds each of the `count` elements of `other` into that of `accumulator`, and returns 0. Any other value fails
/// the collective, as `FISHPLATE_REDUCER_FAILED`. Both arrays are aligned, do not overlap, and are lent for this call
/// only.
///
/// It must be associative and commutative, and the same on all ranks. It runs on whichever thread makes progress,
/// which may be the library's own, and on several at once if several domains use it.
/// It must not call fishplate or throw.
pub type fishplate_combine = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        accumulator: *mut c_void,
        other: *const c_void,
        count: usize,
    ) -> c_int,
>;

pub(crate) fn combined(reducer: Option<&fishplate_reducer>) -> Result<Items<'_>> {
    live(reducer).map(Items::Combined)
}

/// Makes a reducer, which the caller ends with `fishplate_reducer_destroy`. `alignment` is a power of two that
/// divides `element_bytes`, as `_Alignof` and `sizeof` give them. `context` stays the caller's, and may be null. It
/// is not collective. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reducer_create(
    element_bytes: usize,
    alignment: usize,
    combine: fishplate_combine,
    context: *mut c_void,
    reducer: Option<&mut MaybeUninit<*mut fishplate_reducer>>,
) -> fishplate_status {
    boundary(|| {
        let (combine, context) = (required(combine, "combine")?, Context::new(context));
        let combine = move |accumulator: &mut [u8], other: &[u8]| {
            let (into, from) = (accumulator.as_mut_ptr().cast(), other.as_ptr().cast());
            // SAFETY: the caller keeps the function and its context usable, from any thread.
            let code = unsafe { combine(context.get(), into, from, other.len() / element_bytes) };
            succeeded(code, "the reducer's `combine`", ErrorKind::Reducer)
        };
        fishplate_reducer::create_in(reducer, || Combiner::new(element_bytes, alignment, combine))
    })
}

/// Ends the handle, which no other thread may be using. Collectives that were started with it go on, and use its
/// function and context until they have ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_reducer_destroy(
    reducer: *mut fishplate_reducer,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other thread is using it.
    boundary(|| unsafe { end(reducer) }.map(drop))
}
