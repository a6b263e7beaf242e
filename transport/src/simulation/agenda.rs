//! Virtual time: what is to happen, and when.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use fastrand::Rng;
use rustc_hash::FxHasher;

/// Nanoseconds since the simulation began.
pub(super) type Time = u64;

pub(super) fn nanoseconds(duration: Duration) -> Time {
    duration.as_nanos() as Time
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Event {
    /// The rank makes progress until it has nothing to do.
    Turn { rank: u32 },
    /// The oldest piece that the rank has sent on a link arrives.
    Landing { rank: u32, link: u32 },
    /// The rank's dial is answered.
    Answer { rank: u32, peer: u32, dialled: u32 },
    /// The rank hears that its oldest read or write on a link is done.
    Completion { rank: u32, link: u32 },
    /// The rank's link has waited long enough for an answer.
    Impatience { rank: u32, link: u32 },
    /// The rank tries to reach the other over a rail.
    Attempt { rank: u32, rail: usize },
    /// The handshake for a link ends at the rank.
    Attachment { rank: u32, link: u32 },
}

pub(super) struct Agenda {
    pub now: Time,
    /// Events of the same time come in the order of a random number.
    events: BinaryHeap<Reverse<(Time, u32, Event)>>,
    jitter: Time,
    random: Rng,
    trace: FxHasher,
}

impl Agenda {
    pub fn new(jitter: Duration, random: Rng) -> Self {
        let (now, events, trace) = Default::default();
        Self { now, events, jitter: nanoseconds(jitter), random, trace }
    }

    /// Has `event` happen at `time`, or as much later as the jitter allows.
    pub fn add(&mut self, time: Time, event: Event) {
        let jitter = if self.random.u8(..32) == 0 { 16 * self.jitter } else { self.jitter };
        let time = time + self.random.u64(..=jitter);
        self.events.push(Reverse((time, self.random.u32(..), event)));
    }

    /// Moves the clock to the next event, unless that comes after `limit`.
    pub fn advance(&mut self, limit: Time) -> Option<Event> {
        let Reverse((time, _, event)) = *self.events.peek().filter(|next| next.0.0 <= limit)?;
        self.events.pop();
        self.now = time;
        (time, event).hash(&mut self.trace);
        Some(event)
    }

    /// Gives each event the time that `time_of` returns for it.
    pub fn reschedule(&mut self, time_of: impl Fn(Time, Event) -> Time) {
        let events = self.events.drain();
        self.events = events
            .map(|Reverse((time, order, event))| Reverse((time_of(time, event), order, event)))
            .collect();
    }

    pub fn trace(&self) -> u64 {
        self.trace.finish()
    }
}
