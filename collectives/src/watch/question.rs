//! What one watch can ask another.

use fishplate_transport::Error;

use super::Position;
use super::codec::{Wire, wire_struct};
use super::logbook::CALLS_KEPT;
use crate::fault::Fault;
use crate::host::Mark;

pub(super) enum Question {
    /// May this rank be the one to ask all? The answer is a `(bool, Option<Diagnosis>)`.
    Claim(Claim),
    /// The answer is a [`Report`](super::report::Report).
    Report(AskerState),
    /// Any answer will do.
    Accept(Diagnosis),
    /// The answer is a list of [`Entry`](super::status::Entry).
    Status,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Claim {
    pub rank: u32,
    /// For a warning, the collective that it is about, or 0. `None` once the group has failed.
    pub stall: Option<u64>,
}
wire_struct!(Claim { rank, stall });

#[derive(Default)]
pub(super) struct AskerState {
    /// That of the asker, if its group has failed.
    pub farewell: Option<u64>,
    /// The asker's latest calls, and the number of the first.
    pub first: u64,
    pub calls: Vec<Mark>,
}
wire_struct!(AskerState { farewell, first, calls });

/// Why the group has failed, for all ranks to report.
#[derive(Clone)]
pub(super) struct Diagnosis {
    pub farewell: u64,
    pub text: String,
    /// Otherwise the text is only what some rank saw, and one that saw something itself keeps to that.
    pub is_conclusive: bool,
}
wire_struct!(Diagnosis { farewell, text, is_conclusive });

impl Diagnosis {
    pub fn error(&self) -> Option<Error> {
        let fault =
            Fault::of_farewell(self.farewell, u64::MAX).filter(|_| !self.text.is_empty())?;
        Some(Error::new(fault.error.kind(), &self.text))
    }
}

impl AskerState {
    pub fn new(at: &Position<'_>, farewell: Option<u64>) -> Self {
        let first = at.begun.saturating_sub(CALLS_KEPT) + 1;
        let calls = (first..=at.begun).filter_map(|sequence| at.call(sequence)).collect();
        Self { farewell, first, calls }
    }

    pub fn call(&self, sequence: u64) -> Option<Mark> {
        self.calls.get(usize::try_from(sequence.checked_sub(self.first)?).ok()?).copied()
    }
}

impl Wire for Question {
    fn put(&self, bytes: &mut Vec<u8>) {
        let (kind, body) = match self {
            Self::Claim(claim) => (0, claim.to_bytes()),
            Self::Report(asker) => (1, asker.to_bytes()),
            Self::Accept(diagnosis) => (2, diagnosis.to_bytes()),
            Self::Status => (3, Vec::new()),
        };
        bytes.push(kind);
        bytes.extend(body);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        match u8::take(bytes)? {
            0 => Wire::take(bytes).map(Self::Claim),
            1 => Wire::take(bytes).map(Self::Report),
            2 => Wire::take(bytes).map(Self::Accept),
            3 => Some(Self::Status),
            _ => None,
        }
    }
}
