//! Who holds each rank's place, and when an epoch begins and ends. It does no I/O.
//!
//! Nothing here is needed to recover, so ranks can carry on with a tracker that has been started again.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fishplate_transport::{Error, ErrorKind, Result};

use super::message::{Table, ToRank, ToTracker};
use crate::RANKS_MAX;
use crate::join::{Profile, check_overrides, loads_of, names_of};
use crate::recovery::member::Holdings;
use crate::recovery::plan::lost;

/// A process that is silent for this long loses its place to one that claims it.
const PROBE_TIME: Duration = Duration::from_secs(10);

/// The number of a rank's connection.
pub(super) type ConnectionId = u32;

pub(super) enum Output {
    Tell(ConnectionId, ToRank),
    Print(String),
    Note(String),
}

struct Entrant {
    connection: ConnectionId,
    profile: Box<Profile>,
    attempt: u32,
    holdings: Holdings,
    layout: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Enrolled,
    Running,
    Leaving,
    Recalled,
}

#[derive(Default)]
pub(super) struct Coordinator {
    /// 0 until the first rank has come.
    size: u32,
    is_hosted: bool,
    restarts: Option<u32>,
    deaths: u32,
    places: BTreeMap<u32, (Entrant, Phase)>,
    ranks: HashMap<ConnectionId, u32>,
    /// Those that want a place whose holder may be alive, with when they get it.
    claims: BTreeMap<u32, (Entrant, Instant)>,
    enrolled: u32,
    leaving: u32,
    has_begun: bool,
    has_locals: bool,
    has_warned: bool,
    /// Why no further epoch can begin.
    fatal_error: Option<Error>,
    pub outcome: Option<Result<()>>,
    pub outbox: Vec<Output>,
}

impl Coordinator {
    pub fn new(size: Option<u32>, restarts: Option<u32>, is_hosted: bool) -> Self {
        Self { size: size.unwrap_or(0), restarts, is_hosted, ..Self::default() }
    }

    pub fn handle(&mut self, connection: ConnectionId, message: ToTracker, now: Instant) {
        match (message, self.ranks.get(&connection).copied()) {
            (ToTracker::Enrol { profile, attempt, holdings, layout }, _) => {
                let entrant = Entrant { connection, profile, attempt, holdings, layout };
                if let Err(error) = self.enrol(entrant, now) {
                    self.tell(connection, ToRank::Failed(error));
                }
            }
            (ToTracker::WhoIsMissing, _) => self.tell(connection, ToRank::Missing(self.facts())),
            (ToTracker::Print(text), Some(_)) => self.outbox.push(Output::Print(text)),
            (ToTracker::Warn(text), Some(_)) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    self.outbox.push(Output::Note(text));
                }
            }
            (ToTracker::Alive, Some(rank)) => self.refuse_claim(rank),
            (ToTracker::HasLocals, Some(_)) => self.has_locals = true,
            (ToTracker::Leaving, Some(rank)) => {
                if let Some((_, phase @ Phase::Running)) = self.places.get_mut(&rank) {
                    (*phase, self.leaving) = (Phase::Leaving, self.leaving + 1);
                }
            }
            (ToTracker::GiveUp(error), Some(rank)) if self.outcome.is_none() => {
                self.end(Err(Error::new(
                    error.kind(),
                    format_args!("rank {rank} gave up: {error}"),
                )));
            }
            // It waits for an answer.
            (ToTracker::GiveUp(error), _) => self.tell(connection, ToRank::Failed(error)),
            (_, None) => {}
        }
    }

    pub fn handle_loss(&mut self, connection: ConnectionId) {
        self.claims.retain(|_, (claimant, _)| claimant.connection != connection);
        if let Some(&rank) = self.ranks.get(&connection) {
            self.vacate(rank);
        }
    }

    /// A launcher knows before the connection breaks. This keeps the job from finishing without the rank.
    pub fn handle_death(&mut self, rank: u32) {
        let is_in_epoch =
            matches!(self.places.get(&rank), Some((_, Phase::Running | Phase::Leaving)));
        if is_in_epoch && self.outcome.is_none() {
            self.recall(&format!("rank {rank} has died"));
        }
    }

    pub fn fail_at_next_epoch(&mut self, error: Error) {
        self.fatal_error.get_or_insert(error);
    }

    /// Whether `advance` would begin an epoch or end the job, for which all losses must be known.
    pub fn is_decisive(&self) -> bool {
        self.outcome.is_none() && self.size > 0 && self.enrolled.max(self.leaving) == self.size
    }

    pub fn advance(&mut self, now: Instant) {
        let is_due = |(rank, (_, due)): (&u32, &(_, Instant))| {
            (*due <= now || !self.places.contains_key(rank) || self.outcome.is_some())
                .then_some(*rank)
        };
        for rank in Vec::from_iter(self.claims.iter().filter_map(is_due)) {
            let (claimant, _) = self.claims.remove(&rank).expect("it was just found");
            match self.refusal() {
                Some(error) => self.tell(claimant.connection, ToRank::Failed(error)),
                None => self.place(claimant),
            }
        }
        if let Some(fatal_error) =
            self.fatal_error.clone().filter(|_| self.enrolled > 0 && self.outcome.is_none())
        {
            self.end(Err(fatal_error));
        } else if self.is_decisive() && self.leaving == self.size {
            self.end(Ok(()));
        } else if self.is_decisive() {
            self.begin_epoch().unwrap_or_else(|error| self.end(Err(error)));
        }
    }

    fn tell(&mut self, connection: ConnectionId, message: ToRank) {
        self.outbox.push(Output::Tell(connection, message));
    }

    fn refusal(&self) -> Option<Error> {
        let finished = || lost("all its ranks have left, and it has finished");
        self.outcome.clone().map(|outcome| outcome.err().unwrap_or_else(finished))
    }

    fn taken(&self, rank: u32) -> Error {
        let process = self.places[&rank].0.profile.contact.process;
        Error::new(
            ErrorKind::Mismatch,
            format_args!("rank {rank} has joined already, as {process}"),
        )
    }

    fn refuse_claim(&mut self, rank: u32) {
        if let Some((claimant, _)) = self.claims.remove(&rank) {
            self.tell(claimant.connection, ToRank::Failed(self.taken(rank)));
        }
    }

    fn enrol(&mut self, entrant: Entrant, now: Instant) -> Result<()> {
        self.refusal().map_or(Ok(()), Err)?;
        let Profile { rank, size: theirs, .. } = *entrant.profile;
        let size = if self.size == 0 { theirs.min(RANKS_MAX) } else { self.size };
        if size != theirs
            || rank >= size
            || self.ranks.get(&entrant.connection).is_some_and(|it| *it != rank)
        {
            let message = format!("rank {rank} expects {theirs} ranks, but the job has {size}");
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        self.size = size;
        match self.places.get(&rank).map(|(holder, _)| (holder.connection, holder.attempt)) {
            Some((connection, attempt))
                if connection != entrant.connection && attempt >= entrant.attempt =>
            {
                if self.claims.contains_key(&rank) {
                    return Err(self.taken(rank));
                }
                self.claims.insert(rank, (entrant, now + PROBE_TIME));
                self.tell(connection, ToRank::Probe);
            }
            _ => self.place(entrant),
        }
        Ok(())
    }

    fn place(&mut self, entrant: Entrant) {
        let (rank, process) = (entrant.profile.rank, entrant.profile.contact.process);
        let holder = self.places.get(&rank).map(|(holder, _)| holder.connection);
        if let Some(connection) = holder.filter(|connection| *connection != entrant.connection) {
            let message = format!("rank {rank} was taken for dead, and is now {process}");
            self.tell(connection, ToRank::Failed(Error::new(ErrorKind::Mismatch, message)));
            self.vacate(rank);
        }
        self.ranks.insert(entrant.connection, rank);
        self.has_locals |= entrant.holdings.has_locals != 0;
        let before = self.places.insert(rank, (entrant, Phase::Enrolled)).map(|(_, phase)| phase);
        self.refuse_claim(rank);
        self.enrolled += u32::from(before != Some(Phase::Enrolled));
        if matches!(before, Some(Phase::Running | Phase::Leaving)) {
            self.recall(&format!("rank {rank} has lost another rank"));
        }
    }

    fn vacate(&mut self, rank: u32) {
        let Some((holder, phase)) = self.places.remove(&rank) else { return };
        self.ranks.remove(&holder.connection);
        self.enrolled -= u32::from(phase == Phase::Enrolled);
        if self.outcome.is_some() {
            return;
        }
        let cause = format!("rank {rank} ({}) has died", holder.profile.contact.process);
        if matches!(phase, Phase::Running | Phase::Leaving) {
            self.recall(&cause);
        }
        self.deaths += 1;
        if let Some(restarts) = self.restarts.filter(|restarts| self.deaths > *restarts) {
            self.fail_at_next_epoch(lost(format_args!(
                "{cause}, and the restarts ({restarts}) are used up"
            )));
        }
    }

    fn recall(&mut self, cause: &str) {
        for (holder, phase) in
            self.places.values_mut().filter(|(_, phase)| *phase != Phase::Enrolled)
        {
            *phase = Phase::Recalled;
            self.outbox.push(Output::Tell(holder.connection, ToRank::Recall(cause.to_owned())));
        }
        self.leaving = 0;
    }

    fn begin_epoch(&mut self) -> Result<()> {
        let holders = || self.places.values().map(|(holder, _)| holder);
        let profiles = Vec::from_iter(holders().map(|holder| *holder.profile));
        check_overrides(&profiles)?;
        let layout =
            holders().map(|it| &it.layout).find(|it| !it.is_empty()).cloned().unwrap_or_default();
        if self.has_begun && holders().all(|holder| holder.holdings.has_journal == 0) {
            if self.has_locals && self.size > 1 {
                return Err(lost(
                    "all ranks died together, so every local model is lost with all its replicas",
                ));
            }
            self.outbox
                .push(Output::Note("no rank has survived, so the job begins afresh".to_owned()));
        }
        let contacts: std::sync::Arc<[_]> =
            profiles.iter().map(|profile| profile.contact).collect();
        for ((holder, phase), load) in self.places.values_mut().zip(loads_of(&profiles)) {
            *phase = Phase::Running;
            let table = Table {
                load,
                is_hosted: self.is_hosted,
                layout: layout.clone(),
                contacts: contacts.clone(),
            };
            self.outbox.push(Output::Tell(holder.connection, ToRank::Table(table)));
        }
        (self.enrolled, self.has_begun) = (0, true);
        Ok(())
    }

    fn end(&mut self, outcome: Result<()>) {
        for (holder, _) in self.places.values() {
            let message = outcome.clone().map_or_else(ToRank::Failed, |()| ToRank::Finished);
            self.outbox.push(Output::Tell(holder.connection, message));
        }
        if let Err(error) = &outcome {
            self.outbox.push(Output::Note(error.to_string()));
        }
        self.outcome = Some(outcome);
    }

    fn facts(&self) -> String {
        let phase = |rank: &u32| self.places.get(rank).map(|(_, phase)| *phase);
        let absent = Vec::from_iter((0..self.size).filter(|rank| phase(rank).is_none()));
        let busy =
            Vec::from_iter((0..self.size).filter(|rank| phase(rank) != Some(Phase::Enrolled)));
        let (ranks, what) = match (absent.is_empty(), self.has_begun) {
            (true, _) => (busy, "have made no call since a failure"),
            (false, true) => (absent, "have not been started again"),
            (false, false) => (absent, "did not join"),
        };
        format!("{} of {} ranks {what}: {}", ranks.len(), self.size, names_of(ranks.iter()))
    }
}
