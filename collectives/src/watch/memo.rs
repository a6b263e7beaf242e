//! What watches tell each other over their links.

use std::ops::Range;

use fishplate_transport::raw::Memo;

use crate::call::Summary;

/// How many of its last calls a rank leaves behind.
pub(super) const PARTING_CALLS: usize = 8;

/// A memo's first word holds the kind of note, above as many low bits of a number as fit.
const KIND_SHIFT: u32 = 30;
const LOW_BITS: u32 = (1 << KIND_SHIFT) - 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Note {
    /// The sender is stuck in this collective, with this digest of its calls.
    Stalled { sequence: u64, digest: u32 },
    /// The sender leaves, and has made this call.
    Called { sequence: u64, summary: Summary },
    /// Answers `Stalled`: some rank has made other calls up to this one.
    Differs(u64),
    /// These ranks have left in good order.
    Left(Range<u32>),
}

impl Note {
    pub fn to_memo(&self) -> Memo {
        let numbered = |kind: u32, sequence: u64| kind << KIND_SHIFT | sequence as u32 & LOW_BITS;
        match *self {
            Self::Stalled { sequence, digest } => Memo(numbered(0, sequence), digest.into()),
            Self::Called { sequence, summary } => Memo(numbered(1, sequence), summary.0),
            Self::Differs(sequence) => Memo(numbered(2, sequence), 0),
            Self::Left(Range { start, end }) => Memo(3 << KIND_SHIFT, bytemuck::cast([start, end])),
        }
    }

    /// A sequence number is taken to be the one nearest to `own`.
    pub fn from_memo(Memo(head, value): Memo, own: u64) -> Self {
        let spare_bits = u32::BITS - KIND_SHIFT;
        let lead = (head.wrapping_sub(own as u32) << spare_bits) as i32 >> spare_bits;
        let sequence = own.saturating_add_signed(lead.into());
        match head >> KIND_SHIFT {
            0 => Self::Stalled { sequence, digest: value as u32 },
            1 => Self::Called { sequence, summary: Summary(value) },
            2 => Self::Differs(sequence),
            _ => Self::Left(value as u32..(value >> 32) as u32),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_survives_the_wrap_of_its_number() {
        for own in [0u64, 5, (1 << 30) - 1, 1 << 30, (7 << 32) + 3] {
            for sequence in [own.saturating_sub(300), own, own + 300] {
                for note in [
                    Note::Stalled { sequence, digest: u32::MAX },
                    Note::Called { sequence, summary: Summary(u64::MAX) },
                    Note::Differs(sequence),
                    Note::Left(3..1 << 16),
                ] {
                    assert_eq!(Note::from_memo(note.to_memo(), own), note);
                }
            }
        }
    }
}
