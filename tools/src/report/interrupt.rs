//! Delays SIGINT and SIGTERM until a report is complete.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{mem, ptr};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

const SIGNALS: [i32; 2] = [libc::SIGINT, libc::SIGTERM];

/// The signal that has come, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);
static DOORBELL: OnceLock<Option<OwnedFd>> = OnceLock::new();
/// Handlers belong to the process, so there is one watcher at most.
static IS_WATCHED: AtomicBool = AtomicBool::new(false);
static IS_STOPPING: AtomicBool = AtomicBool::new(false);

/// Whether a signal has asked for the end. It is one load, so a timed loop may ask.
pub fn is_interrupted() -> bool {
    signal().is_some()
}

pub fn signal() -> Option<i32> {
    Some(RECEIVED.load(Ordering::Relaxed)).filter(|&signal| signal != 0)
}

/// Acts as if this process had had the signal too, which another of its job has.
pub fn share(signal: i32) {
    note(signal);
}

/// A shell stops its loop or script only if the program has died of the signal.
pub fn die_of(signal: i32) -> ! {
    set_action(signal, Some(&action(libc::SIG_DFL)));
    // SAFETY: the call takes no pointers.
    unsafe { libc::raise(signal) };
    // The first process of a container outlives that.
    std::process::exit(128 + signal)
}

/// Has the signals, and a thread, until it is dropped.
pub struct Watcher {
    thread: Option<JoinHandle<()>>,
    replaced: Vec<(i32, libc::sigaction)>,
}

impl Watcher {
    /// Calls `tick` at each `interval`, and `end` when `grace` has passed since a signal. Without a
    /// watcher, the signals end the process as usual.
    pub fn start(
        interval: Option<Duration>,
        tick: impl Fn() + Send + 'static,
        grace: Duration,
        end: impl FnOnce() + Send + 'static,
    ) -> Option<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let doorbell = DOORBELL.get_or_init(|| eventfd(0, flags).ok()).as_ref()?;
        if IS_WATCHED.swap(true, Ordering::SeqCst) {
            return None;
        }
        IS_STOPPING.store(false, Ordering::SeqCst);
        let watch = move || {
            while !is_interrupted() {
                if IS_STOPPING.load(Ordering::SeqCst) {
                    return;
                }
                if !wait_for(doorbell, interval) {
                    tick();
                }
            }
            std::thread::sleep(grace);
            // Should a full pipe hold `end` up, another signal now works.
            SIGNALS
                .into_iter()
                .for_each(|signal| _ = set_action(signal, Some(&action(libc::SIG_DFL))));
            end();
        };
        let thread = std::thread::Builder::new().name("report".into()).spawn(watch).ok()?;
        let ours = action(note as extern "C" fn(i32) as libc::sighandler_t);
        // A shell has its background jobs ignore SIGINT.
        let heeded =
            SIGNALS.into_iter().filter(|&it| set_action(it, None).sa_sigaction != libc::SIG_IGN);
        let replaced = heeded.map(|signal| (signal, set_action(signal, Some(&ours)))).collect();
        Some(Self { thread: Some(thread), replaced })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.replaced.iter().for_each(|(signal, action)| _ = set_action(*signal, Some(action)));
        IS_STOPPING.store(true, Ordering::SeqCst);
        ring();
        let _ = self.thread.take().map(JoinHandle::join);
        IS_WATCHED.store(false, Ordering::SeqCst);
    }
}

extern "C" fn note(signal: i32) {
    RECEIVED.store(signal, Ordering::SeqCst);
    ring();
}

/// Safe in a signal handler: the write cannot fail, so it leaves `errno` alone.
fn ring() {
    if let Some(Some(doorbell)) = DOORBELL.get() {
        let _ = rustix::io::write(doorbell, &1u64.to_ne_bytes());
    }
}

/// Returns whether it has rung.
fn wait_for(doorbell: &OwnedFd, limit: Option<Duration>) -> bool {
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    let _ = poll(&mut [PollFd::new(doorbell, PollFlags::IN)], limit.as_ref());
    rustix::io::read(doorbell, &mut [0u8; 8]).is_ok()
}

fn action(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESTART);
    action
}

/// Returns the action that the signal had. With `None`, that stays.
fn set_action(signal: i32, new: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = action(libc::SIG_DFL);
    // SAFETY: the pointers outlive the call, and a handler is `note` or one that was there before.
    unsafe { libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old) };
    old
}
