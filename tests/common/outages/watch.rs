//! What counters and the log show of the rails to a rank's partner.

use std::time::{Duration, Instant};

use fishplate::{Counters, Group};

use super::Site;
use crate::common::data::KIB;
use crate::common::own_log;

/// Far more than probes and acknowledgements come to.
const PAYLOAD_BYTES_MIN: u64 = 256 * KIB as u64;

pub struct Watch<'a> {
    pub site: &'a Site<'a>,
    pub group: &'a Group,
}

impl<'a> Watch<'a> {
    pub fn new(site: &'a Site, group: &'a Group) -> Self {
        Self { site, group }
    }

    /// What should take a second must not take this long, even on a busy machine.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(if self.site.is_emulated { 12 } else { 4 })
    }

    pub fn all(&self) -> Vec<Counters> {
        self.group.counters(self.site.peer())
    }

    /// One counter of `rail`, which is 0 until the rail has been up.
    pub fn count(&self, rail: &str, counter: impl Fn(&Counters) -> u64) -> u64 {
        self.all().iter().filter(|counters| counters.rail == rail).map(counter).sum()
    }

    pub fn is_up(&self, rail: &str) -> bool {
        self.count(rail, |counters| counters.is_up.into()) > 0
    }

    pub fn bytes_sent(&self, rail: &str) -> u64 {
        self.count(rail, |counters| counters.bytes_sent)
    }

    pub fn failovers(&self, rail: &str) -> u64 {
        self.count(rail, |counters| counters.failovers)
    }

    fn warnings(&self) -> Vec<String> {
        own_log().lines().filter(|line| line.contains("WARN")).map(Into::into).collect()
    }

    #[track_caller]
    pub fn await_that(&self, what: &str, condition: impl Fn() -> bool) {
        let deadline = Instant::now() + 3 * self.patience();
        while !condition() {
            assert!(Instant::now() < deadline, "waited in vain until {what}: {:#?}", self.all());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits until `rail` has carried more payload in each direction.
    #[track_caller]
    pub fn await_carrying(&self, rail: &str) {
        let received = || self.count(rail, |counters| counters.bytes_received);
        let before = (self.bytes_sent(rail), received());
        self.await_that(&format!("{rail} carries data"), || {
            let bytes = (self.bytes_sent(rail) - before.0).min(received() - before.1);
            self.is_up(rail) && bytes >= PAYLOAD_BYTES_MIN
        });
    }

    /// Waits until the rails on the first `links` links all carry data, as seen by every rank.
    #[track_caller]
    pub fn await_striping(&self, links: usize) {
        (0..links).for_each(|link| self.await_carrying(&self.site.rail_on(link)));
        self.site.meet();
    }

    /// Fails unless the rail on each link has failed over so often, with one warning each time.
    #[track_caller]
    pub fn assert_failovers(&self, expected: &[u64]) {
        let (warnings, peer) = (self.warnings(), &self.all()[0].peer);
        for (link, &expected) in expected.iter().enumerate() {
            let rail = self.site.rail_on(link);
            assert_eq!(self.failovers(&rail), expected, "{rail} in {:#?}", self.all());
            let lines = warnings.iter().filter(|line| line.contains(&format!("{rail} to {peer}")));
            assert_eq!(lines.count() as u64, expected, "{rail} in {warnings:#?}");
        }
    }

    /// Plays ping-pong, and returns the rail that took most of it. All ranks must call this.
    pub fn rail_of_small_messages(&self) -> String {
        const TAG: u64 = 1;
        let (before, peer) = (self.all(), self.site.peer());
        for _ in 0..20 {
            self.group.send(&[0u8; 64], peer, TAG).unwrap();
            self.group.recv(&mut [0u8; 64], peer, TAG).unwrap();
        }
        let growth = |now: &Counters| {
            let earlier = before.iter().find(|counters| counters.rail == now.rail);
            now.bytes_sent - earlier.map_or(0, |counters| counters.bytes_sent)
        };
        self.all().into_iter().max_by_key(growth).unwrap().rail
    }
}
