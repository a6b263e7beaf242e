//! Finds the paths that have gone silent, and gives up on a peer that no path reaches.
//!
//! A busy peer is silent on all paths alike. So a path has failed only if another answers meanwhile, or if its own
//! rail says that packets are not getting through. Only the answer to a probe shows that the peer runs: its kernel
//! and its devices go on without it. Time is counted in ticks, of which a suspended process has none.

use std::time::Duration;

use super::path::{Path, Probe};
use super::speed::ROUND_TRIPS;
use super::{Bond, Bonds, Client};
use crate::rail::{LinkId, Network};
use crate::{Error, ErrorKind};

pub(super) const TICK: Duration = Duration::from_millis(60);
/// Longer than TCP takes to repeat one lost packet.
const SILENT_TICKS: u32 = 7;
const WITNESSES: u32 = 4;
/// How often we compare the paths while they are in use.
const SURVEY_TICKS: u32 = 32;
/// How long a peer may be out of reach on every rail.
pub(crate) const OUTAGE_TIME: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Health {
    /// Where the stream was acknowledged up to, and where it ended, at the last tick.
    seen: (u64, u64),
    /// For how many ticks it has not been acknowledged any further.
    stall: u32,
    /// Something that we sent is overdue. If it was lost on a path that we still hear, only the peer can tell
    /// that path from a slow one, so our probes warn it.
    pub is_in_doubt: bool,
    pub is_warned: bool,
    ticks: u32,
    early_surveys: usize,
    /// For how many ticks there has been no path.
    outage: u32,
}

impl Health {
    pub fn survey_soon(&mut self) {
        self.early_surveys = ROUND_TRIPS + 1;
    }
}

impl Path {
    /// Whether something that we sent has been seen to arrive since the last tick.
    fn has_delivered(&self) -> bool {
        self.has_answered || self.was_served
    }
}

impl Bonds {
    /// The peer's host has answered for it, so the peer is only too busy to make a new path.
    pub fn handle_sign_of_life(&mut self, id: LinkId) {
        self.all[id.0 as usize].health.outage = 0;
    }

    /// The peer has no path left, so ours are dead though they may look well.
    pub fn handle_knock(&mut self, id: LinkId) {
        self.all[id.0 as usize].paths.iter_mut().for_each(|(_, path)| path.ask());
        self.mark_busy(id.0 as usize);
    }

    /// If there is no path, why the last of them broke.
    pub fn outage(&self, id: LinkId) -> Option<Error> {
        let bond = &self.all[id.0 as usize];
        let cause = bond.tallies.iter().find_map(|tally| tally.last_failure.clone());
        cause.filter(|_| bond.open_paths().next().is_none())
    }
}

impl Bond {
    /// Whether we expect anything of the peer.
    pub(super) fn is_waiting(&self) -> bool {
        self.outstream.acknowledged < self.outstream.end
            || !self.stripes.is_empty()
            || self.primary.is_none()
            || self.health.early_surveys > 0
            || self.health.is_warned
            || self.open_paths().any(|(_, path)| path.probe != Probe::None || path.is_unwatched)
    }

    /// Returns whether it needs another.
    pub(super) fn tick(&mut self, network: &Network, client: &mut impl Client) -> bool {
        let now_seen = (self.outstream.acknowledged, self.outstream.end);
        let (acknowledged, end) = std::mem::replace(&mut self.health.seen, now_seen);
        let is_stalled = acknowledged < end && acknowledged == now_seen.0;
        self.health.stall = if is_stalled { self.health.stall + 1 } else { 0 };
        self.judge_paths(network);
        self.survey();
        self.health.outage = if self.primary.is_none() { self.health.outage + 1 } else { 0 };
        if TICK * self.health.outage >= OUTAGE_TIME {
            let cause = |tally: &crate::counters::Tally| {
                tally
                    .last_failure
                    .as_ref()
                    .map_or(tally.rail.clone(), |cause| format!("{} ({cause})", tally.rail))
            };
            let rails = self.tallies.iter().map(cause).collect::<Vec<_>>().join(", ");
            let message = format_args!("no rail has reached it for {OUTAGE_TIME:?}: {rails}");
            client.handle_failure(self.peer, Error::new(ErrorKind::PeerFailed, message));
        }
        self.is_waiting() || end < now_seen.1
    }

    fn judge_paths(&mut self, network: &Network) {
        let has_witness = self.open_paths().any(|(_, path)| path.has_answered);
        self.health.is_in_doubt = self.health.stall >= 2
            || self.open_paths().any(|(_, path)| path.stall > 0 && !path.has_delivered());
        let asks_all = std::mem::take(&mut self.health.is_warned) | self.health.is_in_doubt;
        for (slot, path) in self.paths.iter_mut().filter(|(_, path)| path.retirement.is_none()) {
            let holds_stream_up = self.primary == Some(slot) && self.health.stall > 0;
            let is_awaited =
                holds_stream_up || path.probe != Probe::None || path.pieces_under_way() > 0;
            (path.silence, path.witnesses) = match path.was_heard || path.was_served {
                false if is_awaited => (path.silence + 1, path.witnesses + u32::from(has_witness)),
                _ => (0, 0),
            };
            path.stall = if is_awaited && !path.has_delivered() { path.stall + 1 } else { 0 };
            (path.was_heard, path.has_answered, path.was_served) = (false, false, false);
            if asks_all || holds_stream_up || path.stall > 0 {
                path.ask();
            }
            // A rail finds that it is cut off only while it has something to deliver, and the probe may have arrived.
            path.owes_report |= path.silence % SILENT_TICKS == SILENT_TICKS - 1;
            if path.silence >= SILENT_TICKS
                && (path.witnesses >= WITNESSES || network.is_cut_off(path.link))
            {
                let cause = format_args!("it was silent for {:?}", TICK * path.silence);
                path.failure.get_or_insert(Error::new(ErrorKind::PeerFailed, cause));
                self.has_changed = true;
            }
        }
    }

    /// Measures the round trips, where there is a choice of path.
    fn survey(&mut self) {
        self.health.ticks = self.health.ticks.wrapping_add(1);
        let is_regular = self.health.ticks.is_multiple_of(SURVEY_TICKS);
        let is_due = is_regular || self.health.early_surveys > 0;
        self.health.early_surveys = self.health.early_surveys.saturating_sub(1);
        let serving = self.serving_paths().next().map(|(_, path)| path.is_direct());
        let has_choice = self.serving_paths().count() > 1;
        // The stream may also be waiting for a quiet moment to move.
        self.has_changed |= self.paths.len() > 1
            && (is_due || self.primary.map(|slot| self.paths[slot].is_direct()) != serving);
        for (_, path) in self.paths.iter_mut().filter(|(_, path)| is_regular && path.is_unwatched) {
            path.ask();
        }
        for (_, path) in self.paths.iter_mut().filter(|_| is_due && has_choice) {
            if path.is_usable() && Some(path.is_direct()) == serving {
                path.ask();
                path.speed.is_stale |= is_regular && !std::mem::take(&mut path.speed.was_used);
            }
        }
    }
}
