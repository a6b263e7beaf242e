//! What a model uses to run, and to say what its world is like.

use std::time::Duration;

use crate::shadow;

/// Runs `model` in every schedule with up to so many preemptions, or as many as `LOOM_MAX_PREEMPTIONS` says.
pub fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5_000;
    let runs = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let count = runs.clone();
    builder.check(move || {
        count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        shadow::begin_run();
        model();
    });
    println!("{runs:?} runs");
}

/// Has plain accesses to these bytes checked for races.
pub fn share(at: *const u8, len: usize) {
    shadow::with(|shadow| shadow.shared.push(at.addr()..at.addr() + len));
}

/// Ends those checks, for memory that is copied while it may be changing, by design.
pub fn share_nothing() {
    shadow::with(|shadow| shadow.shared.clear());
}

/// Makes each `compiler_fence` a real one, as `membarrier` does. Models that never call it are stricter without.
pub fn use_membarrier() {
    shadow::with(|shadow| shadow.has_membarrier = true);
}

/// Without this, no time passes.
pub fn let_sleep_take(time: Duration) {
    shadow::with(|shadow| shadow.sleep_time = time);
}

/// Fills shared bytes, as a plain write.
///
/// # Safety
/// They must be writable.
#[track_caller]
pub unsafe fn write_bytes(at: *mut u8, bytes: &[u8]) {
    // SAFETY: passed on from the caller.
    unsafe { crate::ptr::copy_nonoverlapping(bytes.as_ptr(), at, bytes.len()) }
}

/// Copies shared bytes, as a plain read.
///
/// # Safety
/// They must be readable.
#[track_caller]
pub unsafe fn read_bytes(at: *const u8, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    // SAFETY: passed on from the caller.
    unsafe { crate::ptr::copy_nonoverlapping(at, bytes.as_mut_ptr(), len) };
    bytes
}
