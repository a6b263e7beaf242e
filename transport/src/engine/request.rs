//! Requests that own their buffers.

use std::sync::{Arc, Weak};
use std::time::Instant;

use super::Engine;
use super::shared::Shared;
use crate::protocol::{Completion, RequestId};
use crate::{Received, Result};

/// What a request yields besides its buffer: nothing, or what was [`Received`].
pub trait Outcome: Send + 'static {
    #[doc(hidden)]
    fn from_received(received: Received) -> Self;
}

impl Outcome for () {
    #[inline(always)]
    fn from_received(_: Received) {}
}

impl Outcome for Received {
    #[inline(always)]
    fn from_received(received: Received) -> Self {
        received
    }
}

/// An operation under way. It keeps the buffer `B`, and hands it back once nothing can touch it.
///
/// Dropping a request cancels it and waits for that. Forgetting one leaks its buffer.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let (sender, receiver) = comms()?;
/// let request = receiver.start_recv(vec![0u32; 3], 0);
/// sender.send(&[1u32, 2, 3], 0)?;
/// let (received, buffer) = request.wait();
/// assert_eq!((received?.bytes, &buffer[..]), (12, &[1, 2, 3][..]));
///
/// // One that fails hands its buffer back too.
/// let request = receiver.start_recv(buffer, 0).with_deadline(std::time::Instant::now());
/// let (received, buffer) = request.wait();
/// assert_eq!((received.unwrap_err().kind(), buffer.len()), (ErrorKind::TimedOut, 3));
/// # Ok::<(), Error>(())
/// ```
#[must_use = "dropping a request cancels it"]
pub struct Request<'a, B, T = ()> {
    engine: &'a Engine,
    id: RequestId,
    /// Gone once the request has been consumed.
    buffer: Option<B>,
    result: Option<Result<T>>,
}

impl<'a, B, T: Outcome> Request<'a, B, T> {
    /// Ties `buffer` to the request `id` of `engine`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn from_raw(engine: &'a Engine, id: RequestId, buffer: B) -> Self {
        Self { engine, id, buffer: Some(buffer), result: None }
    }

    /// Whether the request has ended, after one round of progress if need be. If so, `wait` returns at once.
    #[inline]
    pub fn test(&mut self) -> bool {
        if self.result.is_none() {
            self.result =
                self.engine.test(self.id).map(|completion| completion.result.map(T::from_received));
        }
        self.result.is_some()
    }

    /// As [`test`](Self::test), after waiting until `time` at most. Unlike a deadline, that stops nothing.
    pub fn test_until(&mut self, time: Instant) -> bool {
        self.test() || {
            self.engine.await_end_or(self.id, time);
            self.test()
        }
    }

    /// Blocks until the request ends.
    #[inline(always)]
    pub fn wait(mut self) -> (Result<T>, B) {
        let result = self
            .result
            .take()
            .unwrap_or_else(|| self.engine.wait(self.id).result.map(T::from_received));
        (result, self.take_buffer())
    }

    #[inline(always)]
    fn take_buffer(&mut self) -> B {
        self.buffer.take().expect("a request is consumed once")
    }

    /// Has `callback` called exactly once when the request ends, from a later [`Engine::progress`] or wait.
    /// Up to 100 bytes of closure and buffer are kept without allocating.
    pub fn on_complete(mut self, callback: impl FnOnce(Result<T>, B) + Send + 'static) -> Canceller
    where
        B: Send + 'static,
    {
        let (buffer, engine) = (self.take_buffer(), self.engine);
        let earlier = self.result.take();
        // After a test has consumed the request, one that is done stands in for it.
        let id = if earlier.is_some() {
            engine.drive(|driver| driver.protocol.done_request())
        } else if let Err(error) = engine.check_process() {
            engine.drive(|driver| driver.refuse(error))
        } else {
            self.id
        };
        let conclude = |completion: Completion| {
            callback(earlier.unwrap_or_else(|| completion.result.map(T::from_received)), buffer);
        };
        // SAFETY: the request is ours, and the callback has its buffer.
        let attached = unsafe { engine.on_complete(id, conclude) };
        debug_assert!(attached.is_ok());
        self.canceller()
    }

    /// Makes the request end as [`Cancelled`](crate::ErrorKind::Cancelled), unless it is done first.
    pub fn cancel(&self) {
        self.engine.drive(|driver| driver.cancel(self.id));
    }

    /// A way to cancel the request from any thread.
    pub fn canceller(&self) -> Canceller {
        Canceller::from_raw(self.engine, self.id)
    }

    /// Makes the request end as [`TimedOut`](crate::ErrorKind::TimedOut) at `deadline`, unless it is done first.
    pub fn with_deadline(self, deadline: Instant) -> Self {
        self.engine.drive(|driver| driver.set_deadline(self.id, deadline));
        self
    }
}

impl<B, T> Drop for Request<'_, B, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.buffer.is_some() && self.result.is_none() {
            // If a callback panics during the wait, the buffer is leaked and not freed early.
            let buffer = std::mem::ManuallyDrop::new(self.buffer.take());
            self.engine.abandon(self.id);
            drop(std::mem::ManuallyDrop::into_inner(buffer));
        }
    }
}

/// Cancels one request, from any thread and at any time.
#[derive(Clone)]
pub struct Canceller {
    shared: Weak<Shared>,
    id: RequestId,
}

impl Canceller {
    pub(crate) fn from_raw(engine: &Engine, id: RequestId) -> Self {
        Self { shared: Arc::downgrade(&engine.shared), id }
    }

    /// As [`Request::cancel`]. It does nothing once the request has ended.
    pub fn cancel(&self) {
        if let Some(shared) = self.shared.upgrade() {
            let driver = &mut shared.enter().driver;
            driver.cancel(self.id);
            driver.wake_sleepers();
        }
    }
}
