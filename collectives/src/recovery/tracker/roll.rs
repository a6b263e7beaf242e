//! Who holds each rank's place, and when an epoch begins and ends. It does no I/O.
//!
//! Nothing here is needed to recover, so ranks can carry on with a tracker that has been started again.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fishplate_transport::{Error, ErrorKind, Result};

use super::message::{Notice, Petition, Table};
use crate::RANKS_MAX;
use crate::join::{Card, check_overrides, loads_of, names_of};
use crate::recovery::member::Stake;
use crate::recovery::plan::lost;

/// A process that is silent for this long loses its place to one that claims it.
const PROBE_TIME: Duration = Duration::from_secs(10);

/// The number of a rank's connection.
pub(super) type Line = u32;

pub(super) enum Output {
    Tell(Line, Notice),
    Print(String),
    Note(String),
}

struct Applicant {
    line: Line,
    card: Box<Card>,
    attempt: u32,
    stake: Stake,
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
pub(super) struct Roll {
    /// 0 until the first rank has come.
    size: u32,
    is_hosted: bool,
    restarts: Option<u32>,
    deaths: u32,
    places: BTreeMap<u32, (Applicant, Phase)>,
    ranks: HashMap<Line, u32>,
    /// Those that want a place whose holder may be alive, with when they get it.
    claims: BTreeMap<u32, (Applicant, Instant)>,
    enrolled: u32,
    leaving: u32,
    has_begun: bool,
    has_locals: bool,
    has_warned: bool,
    /// Why no further epoch can begin.
    doom: Option<Error>,
    pub outcome: Option<Result<()>>,
    pub outbox: Vec<Output>,
}

impl Roll {
    pub fn new(size: Option<u32>, restarts: Option<u32>, is_hosted: bool) -> Self {
        Self { size: size.unwrap_or(0), restarts, is_hosted, ..Self::default() }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn handle(&mut self, line: Line, petition: Petition, now: Instant) {
        match (petition, self.ranks.get(&line).copied()) {
            (Petition::Enrol { card, attempt, stake, layout }, _) => {
                let applicant = Applicant { line, card, attempt, stake, layout };
                if let Err(error) = self.enrol(applicant, now) {
                    self.tell(line, Notice::Failed(error));
                }
            }
            (Petition::WhoIsMissing, _) => self.tell(line, Notice::Missing(self.facts())),
            (Petition::Print(text), Some(_)) => self.outbox.push(Output::Print(text)),
            (Petition::Warn(text), Some(_)) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    self.outbox.push(Output::Note(text));
                }
            }
            (Petition::Alive, Some(rank)) => self.refuse_claim(rank),
            (Petition::HasLocals, Some(_)) => self.has_locals = true,
            (Petition::Leaving, Some(rank)) => {
                if let Some((_, phase @ Phase::Running)) = self.places.get_mut(&rank) {
                    (*phase, self.leaving) = (Phase::Leaving, self.leaving + 1);
                }
            }
            (Petition::Resign(error), Some(rank)) if self.outcome.is_none() => {
                self.end(Err(Error::new(
                    error.kind(),
                    format_args!("rank {rank} gave up: {error}"),
                )));
            }
            // It waits for an answer.
            (Petition::Resign(error), _) => self.tell(line, Notice::Failed(error)),
            (_, None) => {}
        }
    }

    pub fn handle_loss(&mut self, line: Line) {
        self.claims.retain(|_, (claimant, _)| claimant.line != line);
        if let Some(&rank) = self.ranks.get(&line) {
            self.vacate(rank);
        }
    }

    /// A launcher knows before the line does. This keeps the job from finishing without the rank.
    pub fn handle_death(&mut self, rank: u32) {
        let is_in_epoch =
            matches!(self.places.get(&rank), Some((_, Phase::Running | Phase::Leaving)));
        if is_in_epoch && self.outcome.is_none() {
            self.recall(&format!("rank {rank} has died"));
        }
    }

    /// It takes effect when a rank next needs an epoch.
    pub fn doom(&mut self, error: Error) {
        self.doom.get_or_insert(error);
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
                Some(error) => self.tell(claimant.line, Notice::Failed(error)),
                None => self.seat(claimant),
            }
        }
        if let Some(doom) =
            self.doom.clone().filter(|_| self.enrolled > 0 && self.outcome.is_none())
        {
            self.end(Err(doom));
        } else if self.is_decisive() && self.leaving == self.size {
            self.end(Ok(()));
        } else if self.is_decisive() {
            self.begin_epoch().unwrap_or_else(|error| self.end(Err(error)));
        }
    }

    fn tell(&mut self, line: Line, notice: Notice) {
        self.outbox.push(Output::Tell(line, notice));
    }

    fn refusal(&self) -> Option<Error> {
        let finished = || lost("all its ranks have left, and it has finished");
        self.outcome.clone().map(|outcome| outcome.err().unwrap_or_else(finished))
    }

    fn taken(&self, rank: u32) -> Error {
        let process = self.places[&rank].0.card.seat.process;
        Error::new(
            ErrorKind::Mismatch,
            format_args!("rank {rank} has joined already, as {process}"),
        )
    }

    fn refuse_claim(&mut self, rank: u32) {
        if let Some((claimant, _)) = self.claims.remove(&rank) {
            self.tell(claimant.line, Notice::Failed(self.taken(rank)));
        }
    }

    fn enrol(&mut self, applicant: Applicant, now: Instant) -> Result<()> {
        self.refusal().map_or(Ok(()), Err)?;
        let Card { rank, size: theirs, .. } = *applicant.card;
        let size = if self.size == 0 { theirs.min(RANKS_MAX) } else { self.size };
        if size != theirs
            || rank >= size
            || self.ranks.get(&applicant.line).is_some_and(|it| *it != rank)
        {
            let message = format!("rank {rank} expects {theirs} ranks, but the job has {size}");
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        self.size = size;
        match self.places.get(&rank).map(|(holder, _)| (holder.line, holder.attempt)) {
            Some((line, attempt)) if line != applicant.line && attempt >= applicant.attempt => {
                if self.claims.contains_key(&rank) {
                    return Err(self.taken(rank));
                }
                self.claims.insert(rank, (applicant, now + PROBE_TIME));
                self.tell(line, Notice::Probe);
            }
            _ => self.seat(applicant),
        }
        Ok(())
    }

    fn seat(&mut self, applicant: Applicant) {
        let (rank, process) = (applicant.card.rank, applicant.card.seat.process);
        let holder = self.places.get(&rank).map(|(holder, _)| holder.line);
        if let Some(line) = holder.filter(|line| *line != applicant.line) {
            let message = format!("rank {rank} was taken for dead, and is now {process}");
            self.tell(line, Notice::Failed(Error::new(ErrorKind::Mismatch, message)));
            self.vacate(rank);
        }
        self.ranks.insert(applicant.line, rank);
        self.has_locals |= applicant.stake.has_locals != 0;
        let before = self.places.insert(rank, (applicant, Phase::Enrolled)).map(|(_, phase)| phase);
        self.refuse_claim(rank);
        self.enrolled += u32::from(before != Some(Phase::Enrolled));
        if matches!(before, Some(Phase::Running | Phase::Leaving)) {
            self.recall(&format!("rank {rank} has lost another rank"));
        }
    }

    fn vacate(&mut self, rank: u32) {
        let Some((holder, phase)) = self.places.remove(&rank) else { return };
        self.ranks.remove(&holder.line);
        self.enrolled -= u32::from(phase == Phase::Enrolled);
        if self.outcome.is_some() {
            return;
        }
        let cause = format!("rank {rank} ({}) has died", holder.card.seat.process);
        if matches!(phase, Phase::Running | Phase::Leaving) {
            self.recall(&cause);
        }
        self.deaths += 1;
        if let Some(restarts) = self.restarts.filter(|restarts| self.deaths > *restarts) {
            self.doom(lost(format_args!("{cause}, and the restarts ({restarts}) are used up")));
        }
    }

    fn recall(&mut self, cause: &str) {
        for (holder, phase) in
            self.places.values_mut().filter(|(_, phase)| *phase != Phase::Enrolled)
        {
            *phase = Phase::Recalled;
            self.outbox.push(Output::Tell(holder.line, Notice::Recall(cause.to_owned())));
        }
        self.leaving = 0;
    }

    fn begin_epoch(&mut self) -> Result<()> {
        let holders = || self.places.values().map(|(holder, _)| holder);
        let cards = Vec::from_iter(holders().map(|holder| *holder.card));
        check_overrides(&cards)?;
        let layout =
            holders().map(|it| &it.layout).find(|it| !it.is_empty()).cloned().unwrap_or_default();
        if self.has_begun && holders().all(|holder| holder.stake.is_veteran == 0) {
            if self.has_locals && self.size > 1 {
                return Err(lost(
                    "all ranks died together, so every local model is lost with all its replicas",
                ));
            }
            self.outbox
                .push(Output::Note("no rank has survived, so the job begins afresh".to_owned()));
        }
        let seats: std::sync::Arc<[_]> = cards.iter().map(|card| card.seat).collect();
        for ((holder, phase), load) in self.places.values_mut().zip(loads_of(&cards)) {
            *phase = Phase::Running;
            let table = Table {
                load,
                is_hosted: self.is_hosted,
                layout: layout.clone(),
                seats: seats.clone(),
            };
            self.outbox.push(Output::Tell(holder.line, Notice::Table(table)));
        }
        (self.enrolled, self.has_begun) = (0, true);
        Ok(())
    }

    fn end(&mut self, outcome: Result<()>) {
        for (holder, _) in self.places.values() {
            let notice = outcome.clone().map_or_else(Notice::Failed, |()| Notice::Finished);
            self.outbox.push(Output::Tell(holder.line, notice));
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
