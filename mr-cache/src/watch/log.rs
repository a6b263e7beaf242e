//! The ranges that went away, in a ring with one writer that never waits.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::ranges::EVERYTHING;

/// A cache that falls further behind than this drops all its watched regions.
const CAPACITY: u64 = if cfg!(loom) { 2 } else { 4096 };

/// The number of events logged, doubled, plus one while more may have been read but not logged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Position(u64);

impl Position {
    pub(super) fn events(self) -> u64 {
        self.0 / 2
    }

    pub(super) fn is_complete(self) -> bool {
        self.0 & 1 == 0
    }
}

pub(super) struct Log {
    position: AtomicU64,
    failed: AtomicBool,
    ranges: Box<[[AtomicUsize; 2]]>,
}

impl Log {
    pub(super) fn new() -> Self {
        let ranges = (0..CAPACITY).map(|_| Default::default()).collect();
        Self { position: AtomicU64::new(0), failed: AtomicBool::new(false), ranges }
    }

    #[inline]
    pub(super) fn position(&self) -> Position {
        Position(self.position.load(Acquire))
    }

    /// Call before reading events: the unmapping thread runs on as soon as its event is read.
    pub(super) fn begin(&self) {
        self.position.fetch_or(1, SeqCst);
    }

    pub(super) fn push(&self, gone: Range<usize>) {
        let [start, end] = self.cell(self.position().events());
        start.store(gone.start, Release);
        end.store(gone.end, Release);
        self.position.fetch_add(2, Release);
    }

    pub(super) fn complete(&self) {
        self.position.fetch_and(!1, Release);
    }

    /// In place of `complete`: the log stays incomplete for good.
    pub(super) fn fail(&self) {
        self.failed.store(true, Release);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed.load(Acquire)
    }

    /// Passes on the given events, or the whole address space if some have been overwritten.
    pub(super) fn replay(&self, events: Range<u64>, mut on_gone: impl FnMut(Range<usize>)) {
        for event in events {
            let [start, end] = self.cell(event);
            let gone = start.load(Acquire)..end.load(Acquire);
            if self.position().events() - event >= CAPACITY {
                return on_gone(EVERYTHING);
            }
            on_gone(gone);
        }
    }

    fn cell(&self, event: u64) -> &[AtomicUsize; 2] {
        &self.ranges[(event % CAPACITY) as usize]
    }
}
