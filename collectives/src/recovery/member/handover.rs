//! The start of an epoch: ranks compare standings, and hand over checkpoints and results.
//!
//! A rank takes nothing in until all of it has come. So if the epoch ends meanwhile, it stands as it did before.

use std::collections::BTreeMap;
use std::sync::Arc;

use fishplate_transport::Result;
use fishplate_transport::raw::Span;

use super::calls::STANDINGS;
use super::{Member, Step, Transfer, Work};
use crate::Operation;
use crate::recovery::collective::Run;
use crate::recovery::journal::{Addition, Journal, Outcome, Record};
use crate::recovery::memory::Blob;
use crate::recovery::plan::{Item, Plan, Standing};
use crate::recovery::{Checkpoint, Model};

const STANDING_WORDS: usize = size_of::<Standing>() / size_of::<u64>();

pub(super) struct Handover {
    plan: Plan,
    addition: Option<Addition>,
    global: Option<Arc<Model>>,
    locals: BTreeMap<u32, Arc<Model>>,
}

impl Member {
    fn standing(&self) -> Standing {
        let checkpoint = self.checkpoint();
        let is_checkpoint = |(_, work): &(_, Work)| matches!(work, Work::Checkpoint(_));
        let is_unsaved = checkpoint.is_some_and(|it| !it.global.is_saved());
        let [dropped_preamble, dropped_recent] = self.journal.dropped();
        let flags = [
            (Standing::HAS_JOURNAL, self.has_journal),
            (Standing::IS_CHECKPOINTING, self.calls.front().is_some_and(is_checkpoint)),
            (Standing::LACKS_GLOBAL, is_unsaved && self.calls.iter().any(is_checkpoint)),
            (Standing::HAS_LOCALS, checkpoint.is_some_and(|it| !it.locals.is_empty())),
            (Standing::DROPPED_PREAMBLE, dropped_preamble),
            (Standing::DROPPED_RECENT, dropped_recent),
        ];
        Standing {
            replicas: self.options.replicas.into(),
            flags: flags.iter().map(|(flag, is_set)| if *is_set { *flag } else { 0 }).sum(),
            version: self.journal.version(),
            next: self.next,
            known: self.journal.known,
            log_bytes_max: self.options.log_bytes_max as u64,
        }
    }

    pub(super) fn tell_standing(&mut self) -> Result<Option<Step>> {
        if !self.has_journal {
            // An earlier handover may have taken memory.
            self.journal = Journal::default();
        }
        let standings = vec![self.standing(); self.topology().size() as usize];
        self.words = bytemuck::cast_slice(&standings).to_vec();
        let all = Span::of_mut(&mut self.words);
        let run = Run {
            input: all.part(self.rank as usize * size_of::<Standing>(), size_of::<Standing>()),
            ..Run::on_words(Operation::Allgather, STANDING_WORDS, all, STANDINGS)
        };
        self.then(Step::Run(run), Self::agree)
    }

    fn agree(&mut self) -> Result<Option<Step>> {
        let plan = Plan::new(bytemuck::cast_slice(&self.words).to_vec(), self.topology())?;
        if self.has_journal && self.journal.version() < plan.version {
            self.commit(plan.has_locals);
        }
        let gives_global =
            plan.parcels.iter().any(|it| it.from == self.rank && it.item == Item::Global);
        self.handover =
            Some(Handover { plan, addition: None, global: None, locals: BTreeMap::new() });
        match self.checkpoint().map(|it| it.global.clone()) {
            Some(model) if gives_global => self.then(Step::Save(model), Self::send_parcels),
            _ => self.send_parcels(),
        }
    }

    fn send_parcels(&mut self) -> Result<Option<Step>> {
        let parcels = self.handover.as_ref().expect("it is under way").plan.parcels.clone();
        let contents = |member: &Self, item| {
            let checkpoint =
                || member.checkpoint().expect("the plan asks only those that have one");
            match item {
                Item::LogIndex(first) => Model::of(Blob::Heap(member.journal.index_from(first))),
                Item::Global => checkpoint().global.clone(),
                Item::Local(owner) => checkpoint().locals[&owner].clone(),
            }
        };
        self.ship(&parcels, contents, Self::send_results)
    }

    fn send_results(&mut self) -> Result<Option<Step>> {
        let (handover, mut transfers) =
            (self.handover.as_mut().expect("it is under way"), Vec::new());
        for (parcel, blob) in self.shipment.take_arrivals() {
            match parcel.item {
                Item::LogIndex(_) => {
                    let addition = handover.addition.insert(self.journal.expect(&blob)?);
                    transfers.extend(results(addition.records.iter(), parcel.from, false));
                }
                Item::Global => handover.global = Some(Model::of(blob)),
                Item::Local(owner) => drop(handover.locals.insert(owner, Model::of(blob))),
            }
        }
        for parcel in handover.plan.parcels.iter().filter(|parcel| parcel.from == self.rank) {
            if let Item::LogIndex(first) = parcel.item {
                let records = self.journal.records_from(first).map(|(_, record)| record);
                transfers.extend(results(records, parcel.to, true));
            }
        }
        self.then(Step::Transfer(transfers), Self::take_over)
    }

    fn take_over(&mut self) -> Result<Option<Step>> {
        let Handover { plan, addition, global, locals } =
            self.handover.take().expect("it is under way");
        if let Some(addition) = addition {
            let (heading, rank) = (addition.heading, self.rank);
            if let Some(global) = global {
                let (version, is_lazy, overrides) =
                    (heading.version, heading.is_lazy != 0, heading.overrides);
                self.journal.checkpoint =
                    Some(Checkpoint { version, global, is_lazy, rank, locals, overrides });
            }
            self.journal.add(addition);
        }
        self.has_journal = true;
        let ended_here =
            self.journal.records_from(plan.earliest).take_while(|(number, _)| *number < self.next);
        self.reruns = ended_here
            .filter(|(_, record)| matches!(record.outcome, Outcome::Personal(_)))
            .map(|(number, _)| number)
            .collect();
        Ok(None)
    }
}

fn results<'a>(
    records: impl Iterator<Item = &'a Record>,
    rank: u32,
    is_send: bool,
) -> impl Iterator<Item = Transfer> {
    records.filter_map(move |record| match record.outcome {
        Outcome::Shared(bytes) if bytes.len > 0 => Some(Transfer { rank, is_send, bytes }),
        _ => None,
    })
}
