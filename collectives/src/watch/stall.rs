//! What a rank does once its collective has stopped moving.
//!
//! It tells the ranks that it waits for where it is. That finds every difference that holds it up: a rank that made the
//! same calls has either served it, or waits in turn, and equal calls cannot wait in a circle. Only a rank that
//! differs answers, and no link is made or memory taken.

use std::time::{Duration, Instant};

use fishplate_transport::raw::{Driver, STALL_TIME, STALL_WARNING_TIME};
use fishplate_transport::{Error, ErrorKind};

use super::inquiry::Purpose;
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
pub(super) struct OtherStall {
    from: u32,
    sequence: u64,
    digest: u32,
    until: Instant,
}

impl OtherStall {
    pub fn new(from: u32, sequence: u64, digest: u32, now: Instant) -> Self {
        Self { from, sequence, digest, until: now + REPEAT_TIME + 2 * STALL_TIME }
    }
}

impl Watch {
    pub(super) fn handle_stalled(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        new: OtherStall,
    ) {
        if new.sequence <= at.begun {
            return self.compare(driver, new, at.call(new.sequence).map(|own| own.digest));
        }
        // Two ranks that wait for us may differ from each other.
        let is_alike = |it: &Option<OtherStall>| it.is_some_and(|it| it.sequence == new.sequence);
        let alike = self.other_stalls.iter().position(is_alike);
        self.compare(driver, new, alike.and_then(|place| Some(self.other_stalls[place]?.digest)));
        if let Some(place) = alike.or_else(|| self.other_stalls.iter().position(Option::is_none)) {
            self.other_stalls[place] = Some(new);
        }
    }

    pub(super) fn check_other_stalls(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        now: Instant,
    ) {
        for place in 0..self.other_stalls.len() {
            let is_due = |it: &mut OtherStall| it.sequence <= at.begun || it.until <= now;
            if let Some(due) = self.other_stalls[place].take_if(is_due) {
                self.compare(driver, due, at.call(due.sequence).map(|own| own.digest));
            } else if self.other_stalls[place].is_some() {
                driver.attend_by(now + STALL_TIME);
            }
        }
    }

    /// The rank that has stalled is the one to act, since this one's program may be about to end.
    fn compare(&self, driver: &mut Driver, other: OtherStall, digest: Option<u32>) {
        if digest.is_some_and(|digest| digest != other.digest) {
            let note = Note::Differs(other.sequence);
            driver.send_memo(self.channels[other.from as usize], note.to_memo());
        }
    }

    pub(super) fn check_dispute(&mut self) -> Option<Fault> {
        let sequence = self.disputed.take()?;
        let message = format_args!("some rank has made other calls, up to collective {sequence}");
        Some(Fault {
            error: Error::new(ErrorKind::Mismatch, message),
            culprit: self.directory.rank,
        })
    }

    /// A death fails a collective only once that has stalled, since the rank may have done its part.
    pub(super) fn check_stall(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        now: Instant,
    ) -> Option<Fault> {
        let since =
            at.request.filter(|_| at.failure.is_none()).and_then(|id| driver.quiet_since(id));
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
                    driver.send_memo(
                        channel,
                        Note::Stalled { sequence, digest: own.digest }.to_memo(),
                    );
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

    /// Whether a collective that has just timed out was ended by a deadline of its own.
    pub(super) fn was_hurried(&self, driver: &mut Driver, at: &Position<'_>) -> bool {
        let Some(id) = at.request else { return false };
        driver.interruption(id).is_some()
            && self.stall.as_ref().is_none_or(|stall| stall.since.elapsed() < self.timeout / 2)
    }
}
