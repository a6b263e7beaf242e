//! What a rank does once its collective has stopped moving.
//!
//! It tells the ranks that it waits for where it is. That finds every difference that holds it up: a rank that made the
//! same calls has either served it, or waits in turn, and equal calls cannot wait in a circle. No answer is needed,
//! and no link is made or memory taken.

use std::time::{Duration, Instant};

use fishplate_transport::raw::{Driver, STALL_TIME, STALL_WARNING_TIME};
use fishplate_transport::{Error, ErrorKind};

use super::inquest::Purpose;
use super::memo::Note;
use super::{Position, Watch};
use crate::fault::Fault;

/// How often a stalled rank repeats its note. Others keep it for a little longer.
const REPEAT_TIME: Duration = Duration::from_secs(5);

pub(super) struct Stall {
    since: Instant,
    next_note: Instant,
    is_warned_of: bool,
}

/// Another rank's note that it has stalled, until we have come as far.
#[derive(Clone, Copy)]
struct Suspicion {
    from: u32,
    sequence: u64,
    digest: u32,
    until: Instant,
}

#[derive(Default)]
pub(super) struct Suspicions([Option<Suspicion>; 8]);

impl Suspicions {
    /// Returns an earlier note that contradicts this one.
    pub fn add(&mut self, from: u32, sequence: u64, digest: u32, now: Instant) -> Option<Note> {
        let is_same = |it: &Suspicion| (it.sequence, it.digest) == (sequence, digest);
        let place = self.0.iter().position(|it| it.as_ref().is_some_and(is_same));
        if let Some(place) = place.or_else(|| self.0.iter().position(Option::is_none)) {
            let until = now + REPEAT_TIME + 2 * STALL_TIME;
            self.0[place] = Some(Suspicion { from, sequence, digest, until });
        }
        let other = self.0.iter().flatten().find(|it| it.sequence == sequence && !is_same(it))?;
        Some(Note::Stalled { sequence, digest: other.digest })
    }
}

impl Watch {
    pub(super) fn check_suspicions(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        now: Instant,
    ) -> Option<Fault> {
        let mut fault = None;
        for place in &mut self.suspicions.0 {
            let is_due = |it: &mut Suspicion| it.sequence <= at.begun || it.until <= now;
            if let Some(Suspicion { from, sequence, digest, .. }) = place.take_if(is_due)
                && at.call(sequence).is_some_and(|own| own.digest != digest)
            {
                let name = self.directory.name(from);
                let message = format_args!("{name} has seen other calls up to collective {sequence}");
                fault = Some(Fault { error: Error::new(ErrorKind::Mismatch, message), culprit: from });
            } else if place.is_some() {
                driver.attend_by(now + STALL_TIME);
            }
        }
        fault
    }

    /// A death fails a collective only once that has stalled, since the rank may have done its part.
    pub(super) fn check_stall(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        now: Instant,
    ) -> Option<Fault> {
        let since = at.request.filter(|_| at.failure.is_none()).and_then(|id| driver.quiet_since(id));
        let Some(since) = since.filter(|since| *since + STALL_TIME <= now) else {
            self.stall = None;
            return None;
        };
        if let Some(casualty) = driver.casualty(self.context()) {
            return Some(Fault { error: casualty.error.clone(), culprit: casualty.rank });
        }
        self.stall.take_if(|stall| stall.since != since);
        let stall = self.stall.get_or_insert(Stall { since, next_note: now, is_warned_of: false });
        let (sequence, own) = (at.begun, at.call(at.begun)?);
        if stall.next_note <= now {
            stall.next_note = now + REPEAT_TIME;
            let next = (self.directory.rank + 1) % self.directory.size();
            for &rank in at.awaited.ranks().iter().chain([&next]) {
                let channel = self.channels[rank as usize];
                if driver.is_linked(channel) {
                    driver.send_memo(channel, Note::Stalled { sequence, digest: own.digest }.to_memo());
                }
            }
        }
        if since + STALL_WARNING_TIME <= now && !std::mem::replace(&mut stall.is_warned_of, true) {
            let warning = format!(
                "collective {sequence}, {}, has made no progress for {STALL_WARNING_TIME:?}, and fails after {:?} (FISHPLATE_TIMEOUT)",
                own.summary, self.timeout
            );
            self.open_warning(warning, Purpose::Collective(sequence));
        }
        None
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    /// Whether a collective that has just timed out was ended by a deadline of its own, which leaves no time to ask.
    pub(super) fn was_hurried(&self, driver: &mut Driver, at: &Position<'_>) -> bool {
        let Some(id) = at.request else { return false };
        driver.interruption(id).is_some()
            && self.stall.as_ref().is_none_or(|stall| stall.since.elapsed() < self.timeout / 2)
    }
}
