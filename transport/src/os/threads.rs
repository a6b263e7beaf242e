//! The library's own threads, and its way with a poisoned lock.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use crate::Result;
use crate::error::During;

/// Starts a thread that takes none of the application's signals. The kernel keeps 15 bytes of `name`.
pub fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    without_signals(|| std::thread::Builder::new().name(name.to_owned()).spawn(run))
        .during(format_args!("start the thread {name}"))
}

/// A thread that is started within `action` takes none of the application's signals.
pub fn without_signals<T>(action: impl FnOnce() -> T) -> T {
    let mut sets = [std::mem::MaybeUninit::<libc::sigset_t>::uninit(); 2];
    let [all, before] = sets.each_mut().map(std::mem::MaybeUninit::as_mut_ptr);
    // SAFETY: `sigfillset` fills the first set, and `pthread_sigmask` the second.
    unsafe {
        libc::sigfillset(all);
        libc::pthread_sigmask(libc::SIG_SETMASK, all, before);
    }
    let result = action();
    // SAFETY: the set was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before, std::ptr::null_mut()) };
    result
}

/// Locks `mutex`, even if a holder has panicked.
#[inline]
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
