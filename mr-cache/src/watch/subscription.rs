//! One cache's place in the watcher's log.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use super::Watcher;
use super::source::Source;
use crate::WatchError;
use crate::ranges::EVERYTHING;

/// How far a cache has applied the log. Hits read it without a lock.
///
/// Its owner must stop using it before the [`Subscription`] is dropped.
#[derive(Default)]
pub(crate) struct Cursor {
    source: AtomicPtr<Source>,
    /// A count of events.
    applied: AtomicU64,
}

impl Cursor {
    /// Whether every unmap that has taken effect is applied. This is a system call.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        let end = self.source().and_then(|source| source.settled_end().ok()?);
        end.is_some_and(|end| end.events() == self.applied.load(Acquire))
    }

    #[inline]
    fn source(&self) -> Option<&Source> {
        // SAFETY: the subscription holds the watcher, and so its source, until the cache is
        // dropped. An inherited watcher, which it lets go earlier, never frees its source.
        unsafe { self.source.load(Acquire).as_ref() }
    }
}

/// Keeps the watcher alive and moves the cursor, under the cache's lock.
pub(crate) struct Subscription {
    cursor: Arc<Cursor>,
    /// Empty until a watcher is first needed.
    watcher: Option<Result<Arc<Watcher>, WatchError>>,
}

impl Subscription {
    pub(crate) fn new(cursor: Arc<Cursor>, enabled: bool) -> Self {
        Self { cursor, watcher: (!enabled).then_some(Err(WatchError::Disabled)) }
    }

    /// Starts or joins the process's watcher on first use.
    pub(crate) fn watcher(&mut self) -> Result<&Watcher, WatchError> {
        // A shortage of descriptors or threads may have passed.
        self.watcher.take_if(|outcome| matches!(outcome, Err(WatchError::System { .. })));
        let outcome = self.watcher.get_or_insert_with(|| {
            let watcher = Watcher::shared()?;
            // An earlier unmap that is logged late would cost us our first region.
            let start = watcher.source.settle().unwrap_or_else(|| watcher.source.log.position());
            self.cursor.applied.store(start.events(), Release);
            self.cursor.source.store(Arc::as_ptr(&watcher.source).cast_mut(), Release);
            Ok(watcher)
        });
        let watcher = outcome.as_deref().map_err(|error| *error)?;
        if watcher.source.log.has_failed() {
            return Err(WatchError::System { action: "read unmap events", errno: libc::EBADF });
        }
        Ok(watcher)
    }

    /// Passes on each range that went away since the last call, and returns whether that was all.
    pub(crate) fn catch_up(&mut self, mut on_gone: impl FnMut(Range<usize>)) -> bool {
        let Some(Ok(watcher)) = &self.watcher else { return true };
        let log = &watcher.source.log;
        let settled = watcher.source.settle();
        if log.has_failed() {
            on_gone(EVERYTHING);
            return false;
        }
        let start = self.cursor.applied.load(Relaxed);
        let end = settled.unwrap_or_else(|| log.position()).events();
        log.replay(start..end, on_gone);
        self.cursor.applied.store(end, Release);
        settled.is_some()
    }

    /// Lets go of a watcher inherited through a fork. The next use starts another.
    pub(crate) fn abandon(&mut self) {
        self.cursor.source.store(ptr::null_mut(), Release);
        self.watcher.take_if(|outcome| outcome.is_ok());
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(Ok(watcher)) = self.watcher.take() {
            watcher.release();
        }
    }
}
