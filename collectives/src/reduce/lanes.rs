//! Treats a vector register as an array of lanes.
//!
//! Values stay in a register type between these calls, so the compiler meets each loop over lanes
//! alone, between a vector and a vector. That is the shape it turns into vector instructions
//! reliably; with plain arrays it gives up on longer chains.

use std::{ptr, slice};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

/// Applies `function` to as many leading lanes as the wider of `From` and `To` has.
#[inline(always)]
pub(super) fn map<From: Pod, To: Pod, Register: Pod>(
    register: Register,
    function: impl Fn(From) -> To,
) -> Register {
    let mut result = Register::zeroed();
    let from: &[From] = cast_slice(slice::from_ref(&register));
    let to: &mut [To] = cast_slice_mut(slice::from_mut(&mut result));
    for lane in 0..from.len().min(to.len()) {
        to[lane] = function(from[lane]);
    }
    result
}

/// Applies `function` to each pair of lanes.
#[inline(always)]
pub(super) fn zip<Lane: Pod, Register: Pod>(
    left: Register,
    right: Register,
    function: impl Fn(Lane, Lane) -> Lane,
) -> Register {
    let mut result = Register::zeroed();
    let left: &[Lane] = cast_slice(slice::from_ref(&left));
    let right: &[Lane] = cast_slice(slice::from_ref(&right));
    let to: &mut [Lane] = cast_slice_mut(slice::from_mut(&mut result));
    for lane in 0..to.len() {
        to[lane] = function(left[lane], right[lane]);
    }
    result
}

/// Fills the first `lanes` lanes from memory, and the rest with zeros.
///
/// # Safety
///
/// The lanes must fit in the register, and `base` be readable for them from lane `start` on.
#[inline(always)]
pub(super) unsafe fn read<Lane, Register: Pod>(
    base: *const u8,
    start: usize,
    lanes: usize,
) -> Register {
    debug_assert!(lanes * size_of::<Lane>() <= size_of::<Register>());
    let mut register = Register::zeroed();
    // SAFETY: the caller's promise; any bytes make a valid register.
    unsafe {
        let from = base.add(start * size_of::<Lane>());
        ptr::copy_nonoverlapping(from, (&raw mut register).cast(), lanes * size_of::<Lane>());
    }
    register
}

/// Stores the first `lanes` lanes.
///
/// # Safety
///
/// The lanes must fit in the register, and `base` be writable for them from lane `start` on.
#[inline(always)]
pub(super) unsafe fn write<Lane, Register: Pod>(
    base: *mut u8,
    start: usize,
    lanes: usize,
    register: Register,
) {
    debug_assert!(lanes * size_of::<Lane>() <= size_of::<Register>());
    // SAFETY: the caller's promise.
    unsafe {
        let to = base.add(start * size_of::<Lane>());
        ptr::copy_nonoverlapping((&raw const register).cast(), to, lanes * size_of::<Lane>());
    }
}
