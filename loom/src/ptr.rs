//! Plain accesses, of which loom hears.
#![expect(clippy::missing_safety_doc, reason = "each is as in the standard library")]

pub use std::ptr::*;

use crate::shadow;

#[track_caller]
fn note_read(address: usize, len: usize) {
    for cell in shadow::shared_cells(address, len) {
        shadow::with(|shadow| shadow.cells.at(cell)).with(|_| ());
        // A slot's header is read whole, with the stamp that starts it.
        if let Some(word) = shadow::with(|shadow| shadow.atomics.by_address.get(&cell).cloned()) {
            // SAFETY: loom panics if this races with a store.
            unsafe { word.atomic.unsync_load() };
        }
    }
}

#[track_caller]
fn note_write(address: usize, len: usize) {
    for cell in shadow::shared_cells(address, len) {
        shadow::with(|shadow| shadow.cells.at(cell)).with_mut(|_| ());
    }
}

#[track_caller]
pub unsafe fn read<T>(source: *const T) -> T {
    note_read(source.addr(), size_of::<T>());
    // SAFETY: passed on from the caller.
    unsafe { source.read() }
}

#[track_caller]
pub unsafe fn write<T>(target: *mut T, value: T) {
    note_write(target.addr(), size_of::<T>());
    // SAFETY: passed on from the caller.
    unsafe { target.write(value) }
}

#[track_caller]
pub unsafe fn copy_nonoverlapping<T>(source: *const T, target: *mut T, count: usize) {
    note_read(source.addr(), count * size_of::<T>());
    note_write(target.addr(), count * size_of::<T>());
    // SAFETY: passed on from the caller.
    unsafe { target.copy_from_nonoverlapping(source, count) }
}
