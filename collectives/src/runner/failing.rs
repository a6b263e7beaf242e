//! How a group's collectives end early, and what its watch is told for that.

use std::time::Instant;

use fishplate_transport::raw::{ContextId, Driver};
use fishplate_transport::{Error, ErrorKind};

use super::Runner;
use crate::fault::Fault;
use crate::watch::{Awaited, Position, Watch};

/// A rank that cancels connects to this many others to tell them. The rest hear from those that they wait for.
const TOLD_RANKS_MAX: usize = 64;

impl Runner {
    /// Of those that have come over the channels, or to the watch.
    #[cold]
    pub(super) fn least_farewell(&self, driver: &Driver) -> Option<u64> {
        let heard = self.watch.as_ref().and_then(|watch| watch.farewell);
        driver.least_farewell(self.roster.context).into_iter().chain(heard).min()
    }

    /// The reason to stop, if the running collective has been cancelled or has timed out. If a later one has, this
    /// ends that and all after it.
    pub(super) fn find_interruption(&mut self, driver: &mut Driver) -> Option<Fault> {
        if !self.is_interrupted(driver) {
            return None;
        }
        let (place, error) = self
            .queue
            .iter()
            .enumerate()
            .find_map(|(place, (id, _))| Some((place, driver.interruption(*id)?.clone())))?;
        if place > 0 {
            for (id, _) in self.queue.drain(place..) {
                // SAFETY: it has not begun.
                unsafe { driver.finish_operation(id, Err(error.clone())) };
            }
            self.doom = Some(Fault { error, culprit: self.rank });
            return None;
        }
        let awaited = self.awaited();
        let (ErrorKind::TimedOut, Some(&culprit)) = (error.kind(), awaited.ranks().first()) else {
            return Some(Fault { error, culprit: self.rank });
        };
        let name = |rank: &u32| {
            let channel = self.roster.channel(driver, *rank);
            driver.name_of(channel)
        };
        let names = Vec::from_iter(awaited.ranks().iter().map(name)).join(", ");
        let more = if awaited.has_more { " and more" } else { "" };
        let message = format!("{error}, waiting for {names}{more}");
        Some(Fault { error: Error::new(ErrorKind::TimedOut, message), culprit })
    }

    /// Whether any operation has been interrupted since we last asked.
    #[inline]
    fn is_interrupted(&mut self, driver: &Driver) -> bool {
        std::mem::replace(&mut self.interruptions_seen, driver.interruptions())
            != driver.interruptions()
    }

    pub fn awaited(&self) -> Awaited {
        let mut awaited = Awaited::default();
        if let Some((_, kept)) = self.queue.front().filter(|_| self.failure.is_none()) {
            self.executor.awaited().for_each(|rank| awaited.add(rank));
            if let Some((on_host, stage)) = self.stage(&kept.call()) {
                on_host.awaited_ranks(&stage).for_each(|rank| awaited.add(rank));
            }
        }
        awaited
    }

    /// What `fail` would tell the other ranks.
    pub fn farewell(&self, fault: &Fault) -> u64 {
        fault.farewell(self.sequence + u64::from(self.running.is_none()))
    }

    /// Ends the group's collectives for good, here and on the other ranks. Their requests may wait while the watch
    /// finds out more, but not once this has been called with a cancellation.
    #[cold]
    pub fn fail(&mut self, driver: &mut Driver, mut fault: Fault) {
        if self.failure.is_some() {
            if let (Some(watch), ErrorKind::Cancelled) = (&mut self.watch, fault.error.kind()) {
                watch.stop_explaining();
            }
            return;
        }
        if let Some(first) = self.with_watch(|watch, at| watch.first_cause(driver, at, &fault)) {
            fault = first.unwrap_or(fault);
        }
        let farewell = self.farewell(&fault);
        let error =
            self.with_watch(|watch, at| watch.start_explaining(driver, at, &fault, farewell));
        self.set_failure(error.unwrap_or_else(|| fault.error.clone()));
        if let Some(on_host) = &mut self.on_host {
            on_host.abandon(driver);
        }
        if fault.error.kind() == ErrorKind::Cancelled && fault.culprit == self.rank {
            let others = self.roster.opened().filter(|(rank, _)| *rank != self.rank);
            others.take(TOLD_RANKS_MAX).for_each(|(_, channel)| driver.connect(channel));
        }
        self.doom = None;
        driver.close_context(self.roster.context, farewell);
    }

    /// Ends the group's collectives, and its messages in `context`, and tells the other ranks.
    pub fn give_up(&mut self, driver: &mut Driver, context: ContextId, reason: &str) {
        let fault = Fault { error: Error::new(ErrorKind::Cancelled, reason), culprit: self.rank };
        // If a death has brought us here, that is what the others should hear of.
        let first = self.known_fault(driver);
        driver.close_context(context, self.farewell(first.as_ref().unwrap_or(&fault)));
        first.into_iter().for_each(|first| self.fail(driver, first));
        self.fail(driver, fault);
    }

    fn set_failure(&mut self, mut error: Error) {
        if let Some((_, kept)) = self.queue.front().filter(|_| self.running.is_some()) {
            let (sequence, summary) = (self.sequence, kept.call().signature.summary);
            error = Error::new(error.kind(), format!("collective {sequence}, {summary}: {error}"));
        }
        self.failure = Some(error);
    }

    /// Ends the requests of a failed group, once it can. Returns whether there were any.
    #[cold]
    pub(super) fn end_failed(&mut self, driver: &mut Driver) -> bool {
        let is_cancelled = self.is_interrupted(driver)
            && self.queue.iter().any(|(id, _)| {
                driver.interruption(*id).is_some_and(|it| it.kind() == ErrorKind::Cancelled)
            });
        if let Some(watch) = self.watch.as_mut().filter(|_| is_cancelled) {
            watch.stop_explaining();
        }
        let is_due = self.executor.lets_go(driver)
            && self.watch.as_ref().is_none_or(|watch| !watch.is_explaining());
        let Some(failure) = self.failure.as_ref().filter(|_| is_due && !self.queue.is_empty())
        else {
            return false;
        };
        for (id, _) in self.queue.drain(..) {
            // SAFETY: its transfers have ended, and the other ranks have been cut off.
            unsafe { driver.finish_operation(id, Err(failure.clone())) };
        }
        true
    }

    /// The death that some call on the group has already failed for.
    pub fn known_fault(&self, driver: &Driver) -> Option<Fault> {
        let casualty = driver.casualty(self.watch.as_ref()?.context())?;
        casualty.is_blamed.then(|| Fault { error: casualty.error.clone(), culprit: casualty.rank })
    }

    /// Why a collective that starts now could not be relied on to succeed.
    pub fn failure(&self, driver: &Driver) -> Option<Error> {
        let known = || self.watch.as_ref()?.bad_news(driver);
        let of_a_channel = || {
            self.roster.opened().find_map(|(rank, channel)| {
                let error = driver.channel_error(channel)?.clone();
                Some(Fault::of_channel(driver, channel, rank, error).error)
            })
        };
        self.failure.clone().or_else(known).or_else(of_a_channel)
    }

    pub(super) fn consult_watch(&mut self, driver: &mut Driver, now: Instant) {
        if let Some(fault) = self.with_watch(|watch, at| watch.attend(driver, at, now)).flatten() {
            self.fail(driver, fault);
        }
        if let Some(error) =
            self.watch.as_mut().and_then(|watch| watch.poll_explanation(driver, now))
        {
            self.set_failure(error);
        }
    }

    pub(super) fn with_watch<R>(
        &mut self,
        action: impl FnOnce(&mut Watch, &Position<'_>) -> R,
    ) -> Option<R> {
        let (awaited, is_inside) = (self.awaited(), self.running.is_some());
        let at = Position {
            logbook: &self.logbook,
            begun: self.sequence,
            is_inside,
            request: self.queue.front().filter(|_| is_inside).map(|(id, _)| *id),
            awaited,
            failure: self.failure.as_ref(),
        };
        let watch = self.watch.as_mut()?;
        let result = action(watch, &at);
        if watch.farewell.is_some() {
            // No count of the engine's, so every collective looks.
            self.farewells_seen = u64::MAX;
        }
        Some(result)
    }
}
