//! The test binary's allocator, which counts what every thread asks of it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static COUNT: AtomicUsize = AtomicUsize::new(0);
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);
static REPORTS_NEXT: AtomicBool = AtomicBool::new(false);

fn note(bytes: usize) {
    COUNT.fetch_add(1, SeqCst);
    HELD_BYTES.fetch_add(bytes, SeqCst);
    if REPORTS_NEXT.swap(false, SeqCst) {
        eprintln!("{bytes} bytes were allocated at\n{}", Backtrace::force_capture());
    }
}

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size());
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(layout.size());
        // SAFETY: passed on from the caller.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, at: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        note(bytes);
        HELD_BYTES.fetch_sub(layout.size(), SeqCst);
        // SAFETY: passed on from the caller.
        unsafe { System.realloc(at, layout, bytes) }
    }

    unsafe fn dealloc(&self, at: *mut u8, layout: Layout) {
        HELD_BYTES.fetch_sub(layout.size(), SeqCst);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(at, layout) }
    }
}

/// What is allocated now, touched or not.
pub fn held_bytes() -> usize {
    HELD_BYTES.load(SeqCst)
}

/// Fails if any thread allocates during `action`, and shows where the first did.
#[track_caller]
pub fn assert_none_during<R>(action: impl FnOnce() -> R) -> R {
    let before = COUNT.load(SeqCst);
    REPORTS_NEXT.store(true, SeqCst);
    let result = action();
    REPORTS_NEXT.store(false, SeqCst);
    assert!(COUNT.load(SeqCst) == before, "something allocated");
    result
}
