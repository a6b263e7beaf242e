//! A queue whose work is followed by counting.

use std::collections::VecDeque;

use super::{Context, Event, Queue};
use crate::{Error, Result};

/// Stands for all the work that a lane had been given at some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(u64);

/// Its queue never waits for a caller's stream, so any position is reached soon. That holds after a failure too.
pub(crate) struct Lane {
    queue: Queue,
    /// One for each position after `reached`.
    marks: VecDeque<Event>,
    spare_events: Vec<Event>,
    reached: Position,
    /// It has had work since the last mark.
    is_unmarked: bool,
    pub failures: u64,
    pub last_failure: Option<Error>,
}

impl Lane {
    pub fn new(context: Context) -> Result<Self> {
        let (marks, spare_events, reached, is_unmarked, failures, last_failure) =
            Default::default();
        let queue = Queue::new(context)?;
        Ok(Self { queue, marks, spare_events, reached, is_unmarked, failures, last_failure })
    }

    pub fn start(&mut self, work: impl FnOnce(&Queue) -> Result<()>) {
        self.is_unmarked = true;
        if let Err(cause) = work(&self.queue) {
            self.fail(cause);
        }
    }

    /// Where its work so far ends.
    pub fn mark(&mut self) -> Position {
        if std::mem::take(&mut self.is_unmarked) {
            let event =
                self.spare_events.pop().map_or_else(|| Event::new(self.queue.context()), Ok);
            match event.and_then(|event| self.queue.record(&event).map(|()| event)) {
                Ok(event) => self.marks.push_back(event),
                Err(cause) => self.fail(cause),
            }
        }
        Position(self.reached.0 + self.marks.len() as u64)
    }

    /// As of the last `poll`.
    pub fn has_reached(&self, position: Position) -> bool {
        position <= self.reached
    }

    pub fn poll(&mut self) {
        while self.pass(Event::is_done) {}
    }

    /// Blocks until it is there.
    pub fn reach(&mut self, position: Position) {
        while !self.has_reached(position) && self.pass(|event| event.synchronize().map(|()| true)) {
        }
    }

    fn pass(&mut self, is_done: impl FnOnce(&Event) -> Result<bool>) -> bool {
        match self.marks.front().map_or(Ok(false), is_done) {
            Ok(false) => return false,
            Ok(true) => {
                self.spare_events.extend(self.marks.pop_front());
                self.reached.0 += 1;
            }
            Err(cause) => self.fail(cause),
        }
        true
    }

    #[cold]
    fn fail(&mut self, cause: Error) {
        // This fails only where the context does no more work.
        let _ = self.queue.synchronize();
        self.reached.0 += self.marks.len() as u64;
        self.marks.clear();
        (self.failures, self.last_failure) = (self.failures + 1, Some(cause));
    }
}
