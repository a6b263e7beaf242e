//! Ending the program's calls: from the log if they are replayed, and otherwise on the epoch's group.

use std::fmt::Display;

use fishplate_transport::raw::Span;
use fishplate_transport::{Error, ErrorKind, Result};

use super::{Member, Step, Work};
use crate::Operation;
use crate::call::mix;
use crate::recovery::collective::{Collective, Run};
use crate::recovery::journal::{Outcome, Record};
use crate::recovery::memory::Blob;
use crate::recovery::placement::{owners_replicated_at, replicas_of};
use crate::recovery::plan::{Item, Parcel};
use crate::recovery::{Checkpoint, Model};

/// The purposes of recovery's own collectives.
const CHECKPOINT: u64 = 1;
const COMMIT: u64 = 2;
const LEAVE: u64 = 3;
pub(super) const STANDINGS: u64 = 4;

impl Member {
    /// Whether the collective that the program calls next will get its result from the log.
    pub fn replays_next_call(&mut self) -> bool {
        let record = self.journal.record(self.next + self.calls.len() as u64);
        record.is_some_and(|record| matches!(record.outcome, Outcome::Shared(_)))
    }

    /// Does the first call, if that needs no other rank.
    pub(super) fn ends_here(&mut self) -> Result<bool> {
        let (next, version) = (self.next, self.journal.version());
        let is_due_to_load = !self.has_loaded && self.journal.preamble_len == Some(next);
        let call = match self.calls.front().map(|(_, work)| work) {
            None => return Ok(false),
            Some(Work::Join) => return Ok(self.has_journal),
            Some(Work::Load) => return self.load().map(|()| true),
            Some(Work::Collective(collective)) if !is_due_to_load => {
                let Some(Record { signature, outcome }) = self.journal.record(next) else {
                    return Ok(false);
                };
                let (logged, called) = (*signature, collective.signature());
                return match *outcome {
                    _ if logged.summary != called.summary => Err(self.divergence(called.summary)),
                    _ if logged.rest != called.rest => Err(self.divergence(format_args!(
                        "{} with other counts, targets or elements",
                        called.summary
                    ))),
                    Outcome::Shared(result) if result.len != collective.slot_bytes => {
                        Err(self.divergence(format_args!("{} with another length", called.summary)))
                    }
                    Outcome::Shared(result) => {
                        // SAFETY: the call has its buffers, and the journal has the result.
                        unsafe { collective.deliver(result) };
                        Ok(true)
                    }
                    Outcome::Personal(_) => Ok(false),
                };
            }
            Some(Work::Collective(collective)) => collective.signature().summary.to_string(),
            // A handover has committed it.
            Some(Work::Checkpoint(_)) if self.has_loaded && next < self.journal.start => {
                return Ok(true);
            }
            Some(Work::Checkpoint(_)) if next == self.journal.known => {
                return self.load().map(|()| false);
            }
            Some(Work::Leave) if next == self.journal.known => return Ok(false),
            Some(Work::Checkpoint(_)) => format!("checkpoint {}", version + 1),
            Some(Work::Leave) => "leave".to_owned(),
        };
        Err(self.divergence(call))
    }

    /// The first load ends the preamble, and takes a restarted rank to the checkpoint.
    fn load(&mut self) -> Result<()> {
        if self.has_loaded {
            return Ok(());
        }
        if self.next != self.journal.preamble_len.unwrap_or(self.journal.known) {
            return Err(self.divergence("load_checkpoint"));
        }
        if self.journal.preamble_len.is_none() {
            self.journal.close_preamble();
        }
        (self.has_loaded, self.next) = (true, self.journal.start);
        Ok(())
    }

    fn divergence(&mut self, call: impl Display) -> Error {
        let (rank, next, version) = (self.rank, self.next, self.journal.version());
        let is_due_to_load = !self.has_loaded && self.journal.preamble_len == Some(next);
        let original = match self.journal.record(next).filter(|_| !is_due_to_load) {
            Some(record) => record.signature.summary.to_string(),
            None => "load_checkpoint".to_owned(),
        };
        let place = match self.has_loaded {
            true => format!("{} after checkpoint {version}", next - self.journal.start + 1),
            false => format!("{} before loading", next + 1),
        };
        Error::new(
            ErrorKind::Mismatch,
            format_args!(
                "the replay differs from the original calls: rank {rank} calls {call} as call {place}, \
                 where the job called {original}"
            ),
        )
    }

    pub(super) fn begin_call(&mut self) -> Result<Option<Step>> {
        match &self.calls[0].1 {
            Work::Collective(_) => self.begin_collective(),
            Work::Checkpoint(draft) => {
                let purpose = mix(CHECKPOINT + (u64::from(draft.is_lazy) << 8), self.journal.start);
                self.words = vec![draft.local().len() as u64];
                let words = Span::of_mut(&mut self.words);
                self.then(
                    Step::Run(Run::on_words(Operation::Allreduce, 1, words, purpose)),
                    Self::replicate,
                )
            }
            Work::Leave => self.then(barrier(LEAVE), |member| {
                member.then(Step::Depart, |member| Ok(member.finish()))
            }),
            Work::Join | Work::Load => unreachable!("they end here, or with a handover"),
        }
    }

    fn collective(&self) -> &Collective {
        match &self.calls[0].1 {
            Work::Collective(collective) => collective,
            _ => unreachable!("a call stays first until it ends"),
        }
    }

    fn begin_collective(&mut self) -> Result<Option<Step>> {
        let (bytes, limit) = (self.collective().slot_bytes, self.options.log_bytes_max);
        let is_new = self.slot.is_none();
        if is_new && self.next == self.journal.known && self.journal.keep_within(limit, bytes) {
            let until = if self.has_loaded { "until its next checkpoint" } else { "any more" };
            return Ok(Some(Step::Warn(format!(
                "the log of rank {} has outgrown its limit of {limit} bytes (FISHPLATE_REPLAY_MEMORY), \
                 so the job cannot recover {until}",
                self.rank
            ))));
        }
        let slot = self.slot.map_or_else(|| self.journal.alloc(self.next, bytes), Ok)?;
        self.slot = Some(slot);
        let collective = self.collective();
        // A try that has failed may have spoilt a shared slot, or else the program's own input.
        if is_new || collective.is_shared {
            // SAFETY: the call has its buffers, and nothing else uses the slot.
            unsafe { collective.fill(slot) };
        }
        let mut run = collective.run_with(slot);
        if !collective.is_shared && collective.needs_delivery() {
            run.output = self.fresh_scratch(collective.output_bytes())?;
        }
        self.then(Step::Run(run), Self::end_collective)
    }

    fn end_collective(&mut self) -> Result<Option<Step>> {
        let (collective, slot) = (self.collective(), self.slot.expect("it has begun"));
        let outcome = if collective.is_shared {
            // SAFETY: the call has its buffers, and the slot has been written.
            unsafe { collective.deliver(slot) };
            Outcome::Shared(slot)
        } else {
            if let Some(packed) = &self.scratch {
                // SAFETY: the call has its buffers.
                unsafe { collective.deliver(Span::of(packed)) };
            }
            let output = Span { len: collective.output_bytes(), ..Span::EMPTY };
            Outcome::Personal(Some(Box::new(Run { output, ..collective.run_with(slot) })))
        };
        let signature = collective.signature();
        match self.journal.record(self.next) {
            Some(record) => record.outcome = outcome,
            None => self.journal.push(Record { signature, outcome }),
        }
        Ok(self.finish())
    }

    pub(super) fn rerun(&mut self, number: u64) -> Result<Option<Step>> {
        let Some(Record { outcome: Outcome::Personal(Some(run)), .. }) =
            self.journal.record(number)
        else {
            unreachable!("an encore has run here before");
        };
        let run = Run::clone(run);
        Ok(Some(Step::Run(Run { output: self.fresh_scratch(run.output.len)?, ..run })))
    }

    fn fresh_scratch(&mut self, bytes: usize) -> Result<Span> {
        Ok(Span::of_mut(self.scratch.insert(Blob::zeroed(bytes)?)))
    }

    /// The checkpoint that is the first call.
    pub(super) fn draft(&mut self) -> Option<&mut Checkpoint> {
        match self.calls.front_mut() {
            Some((_, Work::Checkpoint(draft))) => Some(draft),
            _ => None,
        }
    }

    /// All ranks are in the checkpoint, and `words` has the length of the longest local model.
    fn replicate(&mut self) -> Result<Option<Step>> {
        if self.words[0] == 0 {
            self.commit(false);
            return Ok(self.finish());
        }
        let (topology, rank, count) = (self.topology(), self.rank, self.options.replicas);
        let parcel = |from, to| Parcel { from, to, item: Item::Local(from) };
        let ours = replicas_of(topology, rank, count).map(|to| parcel(rank, to));
        let parcels = Vec::from_iter(
            ours.chain(owners_replicated_at(topology, rank, count).map(|from| parcel(from, rank))),
        );
        let local = self.draft().map(|draft| draft.locals[&rank].clone()).expect("it is under way");
        self.ship(
            &parcels,
            |_, _| local.clone(),
            |member| {
                let arrived = member.shipment.take_arrivals();
                let locals = &mut member.draft().expect("it is under way").locals;
                locals.extend(
                    arrived.into_iter().map(|(parcel, blob)| (parcel.from, Model::of(blob))),
                );
                member.then(barrier(COMMIT), |member| {
                    member.commit(true);
                    Ok(member.finish())
                })
            },
        )
    }

    pub(super) fn commit(&mut self, has_locals: bool) {
        let mut checkpoint = self.draft().expect("it is under way").clone();
        checkpoint.version = self.journal.version() + 1;
        if !has_locals {
            checkpoint.locals.clear();
        }
        self.journal.commit(checkpoint);
    }
}

fn barrier(purpose: u64) -> Step {
    Step::Run(Run::on_words(Operation::Barrier, 0, Span::EMPTY, purpose))
}
