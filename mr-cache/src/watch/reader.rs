//! The thread that reads unmap events.
//!
//! The thread that waits for it may be inside `free`, holding any lock. So from the first watch
//! until the descriptor is closed, this one does not allocate, free, log or lock.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::source::Source;
use super::userfaultfd::Userfaultfd;
use crate::WatchError;

/// Stops the thread when dropped.
pub(super) struct Reader {
    control: Arc<Control>,
    thread: Option<JoinHandle<()>>,
}

struct Control {
    wake: OwnedFd,
    started: AtomicBool,
    stopping: AtomicBool,
}

impl Reader {
    pub(super) fn start() -> Result<(Self, Arc<Source>), WatchError> {
        let userfaultfd = Userfaultfd::open()?;
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| WatchError::system("create an eventfd", error))?;
        let source = Arc::new(Source::new(userfaultfd));
        let control = Arc::new(Control { wake, started: false.into(), stopping: false.into() });

        let (thread_source, thread_control) = (Arc::clone(&source), Arc::clone(&control));
        let builder = thread::Builder::new().name("fishplate-unmap".into());
        let thread = with_signals_blocked(|| {
            builder.spawn(move || {
                thread_control.started.store(true, Release);
                run(&thread_source, &thread_control);
            })
        })
        .map_err(|error| WatchError::system("start the thread that reads unmap events", error))?;
        // A starting thread allocates, so nothing may be watched before it is past that.
        while !control.started.load(Acquire) {
            thread::sleep(std::time::Duration::from_micros(20));
        }
        Ok((Self { control, thread: Some(thread) }, source))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.control.stopping.store(true, Release);
        // This fails only if the counter is full, and then the thread is awake.
        let _ = rustix::io::write(&self.control.wake, &1u64.to_ne_bytes());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn run(source: &Source, control: &Control) {
    while !control.stopping.load(Acquire) {
        let mut descriptors = [
            PollFd::new(&source.userfaultfd, PollFlags::IN),
            PollFd::new(&control.wake, PollFlags::IN),
        ];
        // Whatever ended the wait, looking for events is harmless.
        let _ = poll(&mut descriptors, None);
        if !source.read_events() {
            return;
        }
    }
}

/// A thread inherits its creator's mask, so the application's handlers never run on ours.
fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `previous`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
    }
    let result = spawn();
    // SAFETY: `previous` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), std::ptr::null_mut()) };
    result
}
