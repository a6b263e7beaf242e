//! The engine: what makes requests advance.

#[cfg(feature = "cuda")]
mod device;
mod driver;
mod hogs;
mod linger;
mod lock;
mod neighbours;
mod request;
pub(crate) mod shared;
mod task;
mod wait;
mod watching;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

pub use driver::Driver;
use linger::Linger;
use lock::Guard;
pub use neighbours::Looks;
pub use request::{Canceller, Outcome, Request};
use shared::{Core, Shared};
pub use task::{Task, TaskHandle};
pub use watching::Question;

use crate::control::ControlThread;
use crate::os::fork::{self, Maker};
use crate::os::poller::{Bell, Poller};
use crate::protocol::{ChannelId, Completion, Label, RequestId, Source};
use crate::{Error, Received, Result, Span};

/// How often a blocking receive looks at its own link alone, before it makes general progress.
const LOOKS_AT_ONE_LINK: u32 = 200;
/// A longer receive is likely to get a message in several pieces, and is better posted before that comes.
const AT_ONCE_BYTES_MAX: usize = 16 << 10;

/// Makes the requests of one [`Domain`](crate::Domain) advance. Clones are the same engine.
///
/// It belongs to no thread. Any may call it, and one at a time gets in.
///
/// To drive it from your own event loop, watch its descriptor ([`AsFd`]) for input, and go round:
/// [`progress`](Self::progress), then if [`arm`](Self::arm) allows, sleep until
/// [`next_deadline`](Self::next_deadline).
///
/// The simplest such loop never sleeps:
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let (sender, receiver) = comms()?;
/// let (done, results) = std::sync::mpsc::channel();
/// receiver.start_recv(vec![0u8; 2], 0).on_complete(move |_, buffer| done.send(buffer).unwrap());
/// sender.send(b"hi", 0)?;
///
/// let buffer = loop {
///     receiver.engine().progress();
///     if let Ok(buffer) = results.try_recv() {
///         break buffer;
///     }
/// };
/// assert_eq!(buffer, b"hi");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Engine {
    /// The same as the owner's, one step nearer.
    shared: Arc<Shared>,
    owner: Arc<Owner>,
}

/// Shuts the engine down when the application has let go of it.
struct Owner {
    shared: Arc<Shared>,
    control: ControlThread,
    /// What a host's event loop watches: the engine's poller and `host_bell`.
    host_poller: Poller,
    host_bell: Arc<Bell>,
    maker: Maker,
}

impl Engine {
    pub(crate) fn new(
        driver: Driver,
        start_control: impl FnOnce(Arc<Shared>) -> Result<ControlThread>,
    ) -> Result<Self> {
        let shared = Arc::new(Shared::new(driver, Bell::new()?));
        fork::watch(Arc::<Shared>::downgrade(&shared));
        let (host_poller, host_bell) = (Poller::new()?, Arc::new(Bell::new()?));
        let control = start_control(shared.clone())?;
        let owner = Owner {
            shared: shared.clone(),
            control,
            host_poller,
            host_bell,
            maker: Maker::this_process(),
        };
        Ok(Self { shared, owner: Arc::new(owner) })
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Polls each rail once, steps the collectives and runs the callbacks that are due. It never blocks.
    /// Returns whether anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        let mut core = self.shared.enter();
        self.shared.progress(&mut core) | self.run_callbacks(core)
    }

    /// Sees to it that the descriptor becomes readable when [`progress`](Self::progress) next has work, or
    /// when another thread has ended a request. If this returns false, there is work now: do not sleep.
    ///
    /// A request may end during any call. So look at your requests after this one, or give them callbacks.
    pub fn arm(&self) -> bool {
        let mut core = self.shared.enter();
        if self.check_process().is_err() {
            return core.driver.protocol.callbacks_due() == 0;
        }
        self.owner.watch_for_host(&mut core);
        self.shared.arm(&mut core, &self.owner.host_bell)
            && core.driver.protocol.callbacks_due() == 0
    }

    /// When to go round again even if the descriptor stays quiet.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.shared.enter().driver.next_deadline()
    }

    /// Runs `action` under the engine's lock. It must not call the engine in any other way.
    #[doc(hidden)]
    #[inline(always)]
    pub fn drive<R>(&self, action: impl FnOnce(&mut Driver) -> R) -> R {
        let core = &mut *self.shared.enter();
        let result = action(&mut core.driver);
        self.shared.conclude_visit(core);
        result
    }

    /// Starts a request and waits for it.
    #[doc(hidden)]
    #[inline(always)]
    pub fn run(&self, start: impl FnOnce(&mut Driver) -> RequestId) -> Completion {
        self.wait(self.drive(start))
    }

    /// Sends a message, as [`run`](Self::run) of [`Driver::send`] does, but sooner.
    ///
    /// # Safety
    /// `data` must be readable and unchanged during the call.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn send(&self, to: ChannelId, label: Label, data: Span) -> Result<()> {
        let pending = self.drive(
            #[inline(always)]
            // SAFETY: passed on from the caller, and we wait for the request.
            |driver| unsafe { driver.try_send(to, label, data) },
        );
        pending.map_or(Ok(()), |id| self.wait(id).result.map(drop))
    }

    /// Receives a message, as [`run`](Self::run) of [`Driver::recv`] does, but sooner.
    ///
    /// # Safety
    /// `buffer` must be writable, and nothing else may use it during the call.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn recv(&self, from: Source, tag: u64, buffer: Span) -> Result<Received> {
        if let Source::Channel(channel) = from
            && buffer.len <= AT_ONCE_BYTES_MAX
        {
            let looks = if self.shared.neighbours.allow_spinning() { LOOKS_AT_ONE_LINK } else { 0 };
            let core = &mut *self.shared.enter();
            // Collectives and callbacks advance only on the ordinary path.
            if core.tasks.are_idle() && core.driver.protocol.callbacks_due() == 0 {
                // SAFETY: passed on from the caller.
                let received = unsafe { core.driver.recv_at_once(channel, tag, buffer, looks) };
                if let Some(received) = received {
                    self.shared.conclude_visit(core);
                    return Ok(received);
                }
            }
        }
        // SAFETY: passed on from the caller.
        unsafe { self.post_and_wait(from, tag, buffer) }
    }

    /// # Safety
    /// As for `recv`.
    #[inline(never)]
    unsafe fn post_and_wait(&self, from: Source, tag: u64, buffer: Span) -> Result<Received> {
        // SAFETY: passed on from the caller, and `run` returns only once the request has ended.
        self.run(|driver| unsafe { driver.recv(from, tag, buffer) }).result
    }

    /// Waits for a request, and consumes it.
    #[doc(hidden)]
    #[inline(always)]
    pub fn wait(&self, id: RequestId) -> Completion {
        if let Some(completion) = self.shared.enter().driver.take(id) {
            return completion;
        }
        self.await_outcome(id)
    }

    #[inline(never)]
    fn await_outcome(&self, id: RequestId) -> Completion {
        // A callback may panic. The caller's buffer must be free before that unwinds past its owner.
        struct Unfinished<'a>(&'a Engine, RequestId);
        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                self.0.abandon(self.1);
            }
        }
        let unfinished = Unfinished(self, id);
        self.keep_waiting(|driver| (!driver.protocol.is_pending(id)).then_some(()));
        std::mem::forget(unfinished);
        self.shared.enter().driver.take(id).expect("a request that has ended stays so")
    }

    /// Cancels a request and waits until its buffer is free.
    #[cold]
    fn abandon(&self, id: RequestId) {
        if self.is_inherited() {
            return;
        }
        self.drive(|driver| {
            if std::thread::panicking() {
                driver.protocol.stop(id, Error::cancelled_by_panic());
            }
            driver.cancel(id)
        });
        self.wait_until(|driver| driver.take(id));
    }

    /// Consumes a request if it has ended, at the latest after one round of progress.
    #[doc(hidden)]
    #[inline]
    pub fn test(&self, id: RequestId) -> Option<Completion> {
        let ended = self.shared.enter().driver.take(id);
        ended.or_else(|| {
            self.progress();
            self.shared.enter().driver.take(id)
        })
    }

    /// Has `callback` consume a request. It runs exactly once, outside the lock, on a thread that is making
    /// progress or waiting, or else when the engine is dropped.
    ///
    /// # Safety
    /// Nobody else may be waiting for the request to free its buffers.
    #[doc(hidden)]
    pub unsafe fn on_complete(
        &self,
        id: RequestId,
        callback: impl FnOnce(Completion) + Send + 'static,
    ) -> Result<()> {
        let mut core = self.shared.enter();
        core.driver.protocol.await_callback(id)?;
        let (index, mut callback) = (id.index() as usize, Some(callback));
        if core.callbacks.len() <= index {
            core.callbacks.resize_with(index + 1, || None);
        }
        core.callbacks[index] = Some(smallbox::smallbox!(move |completion| {
            callback.take().expect("a callback runs once")(completion);
        }));
        core.driver.wake_sleepers();
        Ok(())
    }

    /// Whether this is a forked child's copy of the engine, which may be dropped, and on which all else fails.
    #[doc(hidden)]
    pub fn is_inherited(&self) -> bool {
        self.owner.maker.has_forked()
    }

    /// Fails in a forked child. It makes no system call.
    #[doc(hidden)]
    #[inline(always)]
    pub fn check_process(&self) -> Result<()> {
        if self.shared.is_inherited.load(Relaxed) { Err(fork::inherited()) } else { Ok(()) }
    }

    /// Says that up to so many ranks outnumber the cores, so that waiting yields at once.
    #[doc(hidden)]
    pub fn set_crowded(&self, ranks: u32) {
        self.shared.neighbours.set_crowded(ranks);
    }

    /// For a blocking call.
    #[doc(hidden)]
    #[inline(always)]
    pub fn looks(&self) -> Looks<'_> {
        self.shared.neighbours.looks()
    }

    /// Gives up the lock, and runs the callbacks that were due. Returns whether there were any.
    #[inline(always)]
    fn run_callbacks(&self, core: Guard<'_, Core>) -> bool {
        let due = core.driver.protocol.callbacks_due();
        drop(core);
        if due > 0 {
            run_callbacks(&self.shared, due);
        }
        due > 0
    }
}

fn run_callbacks(shared: &Shared, at_most: usize) {
    for _ in 0..at_most {
        let mut core = shared.enter();
        let Some((id, completion)) = core.driver.protocol.take_due() else { break };
        let callback = core.callbacks[id.index() as usize].take();
        drop(core);
        if let Some(mut callback) = callback {
            callback(completion);
        }
    }
    // What a callback has done may be what another thread's event loop is waiting for.
    shared.enter().driver.wake_sleepers();
}

impl AsFd for Engine {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.host_poller.as_fd()
    }
}

impl Owner {
    /// Every packet pays for each poller that its socket is under, so this waits for the first `arm`.
    fn watch_for_host(&self, core: &mut Core) {
        if !std::mem::replace(&mut core.is_watched_by_host, true) {
            for fd in [self.shared.poller.as_fd(), self.host_bell.as_fd()] {
                if let Err(cause) = self.host_poller.add(fd, 0) {
                    tracing::error!("the engine's descriptor will miss events: {cause}");
                }
            }
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.maker.has_forked() {
            // A forked child has no control thread, and the connections are still its parent's.
            std::mem::forget(self.shared.clone());
            return self.control.forget();
        }
        let rest = Linger::briefly(&self.shared);
        self.control.stop();
        {
            let driver = &mut self.shared.enter().driver;
            driver.protocol.shut_down(&mut driver.rails, rest.is_some());
        }
        rest.into_iter().for_each(Linger::in_background);
        run_callbacks(&self.shared, usize::MAX);
    }
}
