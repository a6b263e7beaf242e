//! Algorithms that work by messages. They do no I/O: each turns a segment of the data into steps.
//!
//! Costs are for `n` ranks and `S` bytes. The order of reduction depends only on the call and the
//! `Layout`.

mod doubling;
mod ring;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

use crate::collective::Collective;
use crate::reduce::Form;

/// The size of each scratch buffer, and so of the longest message.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

/// What the ranks of a group agreed on at join.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub rank: u32,
    pub size: u32,
    /// On some machine, ranks outnumber cores.
    pub is_crowded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Place {
    Input,
    Output,
    /// Scratch for what this rank has reduced so far.
    Partial,
    /// Scratch for what a peer has sent.
    Incoming(Form),
}

/// Some elements of the data. In scratch they start at the beginning.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub place: Place,
    pub start: usize,
    pub count: usize,
}

impl Place {
    fn part(self, elements: &Range<usize>) -> Part {
        Part { place: self, start: elements.start, count: elements.len() }
    }

    pub fn form(self) -> Form {
        match self {
            Self::Input | Self::Output => Form::Element,
            Self::Partial => Form::Partial,
            Self::Incoming(form) => form,
        }
    }

    /// Where a rank's contribution is, before and after its first reduction.
    fn contribution(has_reduced: bool) -> Self {
        if has_reduced { Self::Partial } else { Self::Input }
    }

    /// Where a reduction goes.
    fn result(is_final: bool) -> Self {
        if is_final { Self::Output } else { Self::Partial }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Send {
        to: u32,
        part: Part,
    },
    Receive {
        from: u32,
        part: Part,
    },
    /// Until all earlier sends and receives have ended.
    Wait,
    /// `into = first op second`, or with no `second` a conversion.
    Reduce {
        first: Part,
        second: Option<Part>,
        into: Part,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Algorithm {
    Doubling,
    Tree { radix: u32 },
    Ring,
}

impl Algorithm {
    /// The one place that chooses.
    pub fn choose(layout: Layout, collective: &Collective) -> Self {
        let bytes = collective.input.len;
        match layout.size {
            1 => Self::Tree { radix: 2 },
            // Between two ranks, the ring saves no bytes. It only halves the arithmetic.
            2 if bytes <= 2 * CHUNK_BYTES => Self::Doubling,
            // When ranks take turns on the cores, the number of messages counts and not their depth.
            3.. if layout.is_crowded && bytes <= CHUNK_BYTES / 8 => Self::Tree { radix: 8 },
            // A wide tree would leave most of the copying to its root.
            3.. if layout.is_crowded && bytes <= 16 * CHUNK_BYTES => Self::Tree { radix: 2 },
            size if bytes <= (8 << 10) * size.ilog2() as usize => Self::Doubling,
            _ => Self::Ring,
        }
    }

    /// How many elements one plan covers.
    pub fn segment_count(self, layout: Layout, collective: &Collective) -> usize {
        let chunk = CHUNK_BYTES / collective.kernel.bytes(Form::Partial);
        if self == Self::Ring { chunk * layout.size as usize } else { chunk }
    }

    /// Appends the steps that allreduce `segment`. They end with nothing under way.
    pub fn plan(self, layout: Layout, segment: Range<usize>, steps: &mut Vec<Step>) {
        match self {
            Self::Doubling => doubling::plan(layout, &segment, steps),
            Self::Tree { radix } => tree::plan(layout, radix, &segment, steps),
            Self::Ring => ring::plan(layout, &segment, steps),
        }
    }

    /// No plan is longer.
    pub fn steps_max(size: u32) -> usize {
        8 * size as usize + 8
    }
}
