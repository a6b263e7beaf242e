//! What a rank keeps for the others: the last checkpoint, and a log of collectives.
//!
//! Collectives and checkpoints are numbered through the whole job. The log has the *preamble*, which is all before the
//! program first loads, and all since the checkpoint.

use bytemuck::{Pod, Zeroable};
use fishplate_transport::raw::Span;
use fishplate_transport::{Error, ErrorKind, Result};

use super::Checkpoint;
use super::collective::Run;
use super::memory::Arena;
use crate::algorithm::Overrides;
use crate::call::{Signature, Summary};

pub(super) struct Record {
    pub signature: Signature,
    pub outcome: Outcome,
}

pub(super) enum Outcome {
    /// The result of all ranks.
    Shared(Span),
    /// The result differs by rank. Once this rank has run it, this runs it again, given room for an output.
    Personal(Option<Box<Run>>),
}

#[derive(Default)]
struct Section {
    records: Vec<Record>,
    arena: Arena,
    /// It has outgrown the limit, and holds no records.
    is_dropped: bool,
}

impl Section {
    fn clear(&mut self) {
        self.records.clear();
        self.arena.clear();
    }
}

#[derive(Default)]
pub(super) struct Journal {
    pub checkpoint: Option<Checkpoint>,
    /// The length of the preamble, once that is known.
    pub preamble_len: Option<u64>,
    /// The number of the first collective after that, or after the checkpoint.
    pub start: u64,
    /// The number of the first collective that has no record yet.
    pub known: u64,
    preamble: Section,
    recent: Section,
}

/// Heads an index, which lists what one rank hands to another.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Heading {
    pub version: u64,
    pub is_lazy: u64,
    pub overrides: Overrides,
    preamble_len: u64,
    start: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    summary: u64,
    rest: u64,
    result_bytes: u64,
}

/// Stands for `None` in an index.
const NONE: u64 = u64::MAX;

/// An index's records, with room for results that have yet to come.
pub(super) struct Addition {
    pub heading: Heading,
    pub records: Vec<Record>,
}

impl Journal {
    pub fn version(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, Checkpoint::version)
    }

    fn is_in_preamble(&self, number: u64) -> bool {
        self.preamble_len.is_none_or(|len| number < len)
    }

    fn section_of(&mut self, number: u64) -> &mut Section {
        if self.is_in_preamble(number) { &mut self.preamble } else { &mut self.recent }
    }

    pub fn record(&mut self, number: u64) -> Option<&mut Record> {
        let place =
            if self.is_in_preamble(number) { number } else { number.checked_sub(self.start)? };
        self.section_of(number).records.get_mut(place as usize)
    }

    /// Those from the number `first` on.
    pub fn records_from(&self, first: u64) -> impl Iterator<Item = (u64, &Record)> {
        let all = (0..).zip(&self.preamble.records).chain((self.start..).zip(&self.recent.records));
        all.skip_while(move |(number, _)| *number < first)
    }

    /// Adds the record of the collective `known`.
    pub fn push(&mut self, record: Record) {
        let section = self.section_of(self.known);
        if !section.is_dropped {
            section.records.push(record);
        }
        self.known += 1;
    }

    /// Memory for the collective `number`.
    pub fn alloc(&mut self, number: u64, bytes: usize) -> Result<Span> {
        self.section_of(number).arena.alloc(bytes)
    }

    /// Before the collective `known` takes `bytes`: drops its section if that would outgrow `limit`. Returns whether
    /// that has happened just now.
    pub fn keep_within(&mut self, limit: usize, bytes: usize) -> bool {
        const RECORD_BYTES: usize = size_of::<Record>() + size_of::<Run>();
        let held = [&self.preamble, &self.recent]
            .map(|section| section.arena.bytes + section.records.len() * RECORD_BYTES);
        let section = self.section_of(self.known);
        let is_news = !section.is_dropped && bytes.saturating_add(held[0] + held[1]) > limit;
        if is_news {
            *section = Section { is_dropped: true, ..Section::default() };
        } else if section.is_dropped {
            section.clear();
        }
        is_news
    }

    /// Whether the preamble has been dropped, and whether all since the checkpoint has.
    pub fn dropped(&self) -> [bool; 2] {
        [self.preamble.is_dropped, self.recent.is_dropped]
    }

    pub fn close_preamble(&mut self) {
        (self.preamble_len, self.start) = (Some(self.known), self.known);
    }

    /// The checkpoint takes the number `known`.
    pub fn commit(&mut self, checkpoint: Checkpoint) {
        self.recent.clear();
        (self.recent.is_dropped, self.checkpoint) = (false, Some(checkpoint));
        self.known += 1;
        self.start = self.known;
    }

    /// For a rank whose first missing record is `first`.
    pub fn index_from(&self, first: u64) -> Vec<u8> {
        let checkpoint = self.checkpoint.as_ref();
        let heading = Heading {
            version: self.version(),
            is_lazy: checkpoint.is_some_and(|it| it.is_lazy).into(),
            overrides: checkpoint.map(|it| it.overrides).unwrap_or_default(),
            preamble_len: self.preamble_len.unwrap_or(NONE),
            start: self.start,
        };
        let mut index = bytemuck::bytes_of(&heading).to_vec();
        for (_, Record { signature, outcome }) in self.records_from(first) {
            let result_bytes = match outcome {
                Outcome::Shared(result) => result.len as u64,
                Outcome::Personal(_) => NONE,
            };
            let entry = Entry { summary: signature.summary.0, rest: signature.rest, result_bytes };
            index.extend_from_slice(bytemuck::bytes_of(&entry));
        }
        index
    }

    /// Makes room for what `index` lists, and changes nothing else.
    pub fn expect(&mut self, index: &[u8]) -> Result<Addition> {
        let parts = index.split_at_checked(size_of::<Heading>());
        let Some((heading, entries)) =
            parts.filter(|(_, rest)| rest.len() % size_of::<Entry>() == 0)
        else {
            return Err(Error::new(ErrorKind::Mismatch, "another rank's log makes no sense"));
        };
        let heading: Heading = bytemuck::pod_read_unaligned(heading);
        let entries = entries.chunks(size_of::<Entry>()).map(bytemuck::pod_read_unaligned::<Entry>);
        let in_preamble = heading.preamble_len.saturating_sub(self.known);
        let records = (0..).zip(entries).map(|(place, Entry { summary, rest, result_bytes })| {
            let section = if place < in_preamble { &mut self.preamble } else { &mut self.recent };
            let outcome = match result_bytes {
                NONE => Outcome::Personal(None),
                bytes => Outcome::Shared(section.arena.alloc(bytes as usize)?),
            };
            Ok(Record { signature: Signature { summary: Summary(summary), rest }, outcome })
        });
        Ok(Addition { heading, records: records.collect::<Result<_>>()? })
    }

    /// Once its results have come.
    pub fn add(&mut self, Addition { heading, records }: Addition) {
        if self.preamble_len.is_none() && heading.preamble_len != NONE {
            (self.preamble_len, self.start) = (Some(heading.preamble_len), heading.start);
        }
        let mut records = records.into_iter();
        loop {
            if self.preamble_len == Some(self.known) {
                self.known = self.start;
            }
            let Some(record) = records.next() else { return };
            self.push(record);
        }
    }
}
