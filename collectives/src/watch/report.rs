//! What a rank says of itself when it is asked.

use std::collections::BTreeMap;
use std::time::Instant;

use fishplate_transport::raw::{Driver, STALL_TIME, Silence};

use super::codec::{Wire, wire_struct};
use super::logbook::CALLS_KEPT;
use super::question::AskerState;
use super::{Position, RailStatus, Watch};
use crate::call::Summary;
use crate::host::Mark;

/// For how many ranks that have left one speaks.
const DEPARTED_MAX: usize = 1024;

pub(super) type Reply = Result<Report, Silence>;

#[derive(Clone, Default)]
pub(super) struct Report {
    pub begun: u64,
    pub last_call: Option<Summary>,
    /// That call has not ended, or has failed.
    pub is_inside: bool,
    /// For how long it has not moved, in milliseconds, and the first few ranks that it waits for.
    pub stalled: Option<u64>,
    pub awaited: Vec<u32>,
    /// Whatever else has not moved for longest.
    pub other_wait: Option<OtherWait>,
    pub failure: Option<String>,
    /// It saw the cause of that itself.
    pub saw_cause: bool,
    /// Its own, and those of ranks that have left it their last calls.
    pub comparisons: Vec<Comparison>,
    pub rails: Vec<RailStatus>,
}
wire_struct!(Report {
    begun,
    last_call,
    is_inside,
    stalled,
    awaited,
    other_wait,
    failure,
    saw_cause,
    comparisons,
    rails
});
wire_struct!(RailStatus { name, peers, peers_down, failovers });

#[derive(Clone)]
pub(super) struct OtherWait {
    pub description: String,
    pub rank: Option<u32>,
    pub milliseconds: u64,
}
wire_struct!(OtherWait { description, rank, milliseconds });

/// How a rank's calls compare with the asker's.
#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub rank: u32,
    pub begun: u64,
    /// The first that differs, with its number.
    pub difference: Option<(u64, Mark)>,
}
wire_struct!(Comparison { rank, begun, difference });

const SILENCES: [Silence; 4] = [Silence::Left, Silence::Ended, Silence::Mute, Silence::OutOfReach];

impl Wire for Reply {
    fn put(&self, bytes: &mut Vec<u8>) {
        let silence = SILENCES.iter().position(|silence| self.as_ref().err() == Some(silence));
        silence.map(|index| index as u8).put(bytes);
        self.iter().for_each(|report| report.put(bytes));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        match <Option<u8> as Wire>::take(bytes)? {
            Some(index) => SILENCES.get(usize::from(index)).copied().map(Err),
            None => Report::take(bytes).map(Ok),
        }
    }
}

/// An answer that makes no sense counts as none.
pub(super) fn read_reply(answer: Result<Vec<u8>, Silence>) -> Reply {
    Report::from_bytes(&answer?).ok_or(Silence::Mute)
}

impl Watch {
    pub(super) fn report(
        &self,
        driver: &mut Driver,
        at: &Position<'_>,
        asker: &AskerState,
        now: Instant,
    ) -> Report {
        let waited =
            |since: Instant| (since + STALL_TIME <= now).then(|| (now - since).as_millis() as u64);
        let other_wait = driver.longest_wait(self.context(), at.request).and_then(|wait| {
            let milliseconds = waited(wait.since)?;
            Some(OtherWait { description: wait.description, rank: wait.rank, milliseconds })
        });
        let difference =
            (at.begun.saturating_sub(CALLS_KEPT) + 1..=at.begun).find_map(|sequence| {
                let (ours, theirs) = at.call(sequence).zip(asker.call(sequence))?;
                (ours != theirs).then_some((sequence, ours))
            });
        let own = Comparison { rank: self.directory.rank, begun: at.begun, difference };
        Report {
            begun: at.begun,
            last_call: at.call(at.begun).map(|call| call.summary),
            is_inside: at.is_inside,
            stalled: at.request.and_then(|id| driver.quiet_since(id)).and_then(waited),
            awaited: at.awaited.ranks().to_vec(),
            other_wait,
            failure: at.failure.map(ToString::to_string),
            saw_cause: self.explanation.as_ref().is_some_and(|explanation| explanation.saw_cause),
            comparisons: [own].into_iter().chain(self.comparisons_of_the_departed(asker)).collect(),
            rails: self.rails(driver),
        }
    }

    pub(super) fn comparisons_of_the_departed(
        &self,
        asker: &AskerState,
    ) -> impl Iterator<Item = Comparison> {
        self.parting_calls.iter().take(DEPARTED_MAX).map(|(&rank, calls)| {
            let differences = calls.iter().filter_map(|&(sequence, summary)| {
                (asker.call(sequence)?.summary != summary)
                    .then_some((sequence, Mark { summary, digest: 0 }))
            });
            Comparison {
                rank,
                begun: calls.iter().map(|(sequence, _)| *sequence).max().unwrap_or(0),
                difference: differences.min_by_key(|(sequence, _)| *sequence),
            }
        })
    }

    fn rails(&self, driver: &Driver) -> Vec<RailStatus> {
        let mut rails = BTreeMap::<String, RailStatus>::new();
        let others = (0..).zip(&self.channels).filter(|(rank, _)| *rank != self.directory.rank);
        for counters in others.flat_map(|(_, channel)| driver.counters_of(*channel)) {
            let rail = rails.entry(counters.rail.clone()).or_default();
            (rail.name, rail.failovers) = (counters.rail, rail.failovers + counters.failovers);
            *if counters.is_up { &mut rail.peers } else { &mut rail.peers_down } += 1;
        }
        rails.into_values().collect()
    }
}
