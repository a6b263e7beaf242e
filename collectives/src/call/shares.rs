//! How a variable-count form splits a buffer.

use std::ops::Range;

use fishplate_transport::raw::Span;
use fishplate_transport::{Error, Result};

use super::arguments::BYTES_MAX;
use super::signature::mix;

/// One part of a buffer for each rank, in elements. A list of counts converts into parts that follow each other.
///
/// On each of two ranks:
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # on_ranks(2, |group| {
/// let own = vec![group.rank(); group.rank() as usize + 1];
/// let mut all = [9; 4];
/// group.allgatherv_into(&own, &mut all, &[1, 2])?;
/// assert_eq!(all, [0, 1, 1, 9]);
/// group.allgatherv_into(&own, &mut all, Shares::at(&[1, 2], &[3, 0]))?;
/// assert_eq!(all, [1, 1, 1, 0]);
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Shares<'a> {
    counts: &'a [usize],
    offsets: Option<&'a [usize]>,
}

impl<'a> Shares<'a> {
    /// Parts that start at `offsets`, in any order. Those of an output must not overlap.
    pub fn at(counts: &'a [usize], offsets: &'a [usize]) -> Self {
        Self { counts, offsets: Some(offsets) }
    }

    /// Each rank's elements. Before `check`, they may be nonsense.
    pub(crate) fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        self.counts.iter().enumerate().scan(0, move |end, (rank, &count)| {
            let start = self.offsets.and_then(|offsets| offsets.get(rank)).map_or(*end, |at| *at);
            *end = start.saturating_add(count);
            // A part that would run off the end of the numbers must not look empty.
            Some(if count == 0 { 0..0 } else { *end - count..*end })
        })
    }

    /// Returns the elements from the start of the first part to the end of the last.
    pub(super) fn check(self, size: u32, width: usize) -> Result<Range<usize>> {
        for (list, name) in [(Some(self.counts), "counts"), (self.offsets, "offsets")] {
            if let Some(list) = list.filter(|list| list.len() != size as usize) {
                let len = list.len();
                return Err(Error::invalid(format_args!(
                    "there are {len} {name} for {size} ranks"
                )));
            }
        }
        let parts = self.ranges().filter(|part| !part.is_empty());
        let extent = parts.reduce(|all, part| all.start.min(part.start)..all.end.max(part.end));
        match extent.unwrap_or_default() {
            extent if extent.end <= BYTES_MAX / width => Ok(extent),
            _ => Err(Error::invalid(format_args!(
                "the shares reach beyond the limit of {BYTES_MAX} bytes"
            ))),
        }
    }

    pub(super) fn count_of(self, rank: u32) -> usize {
        self.counts[rank as usize]
    }

    pub(super) fn longest(self) -> usize {
        self.counts.iter().copied().max().unwrap_or(0)
    }

    pub(super) fn hash(self) -> u64 {
        self.counts.iter().fold(1, |hash, count| mix(hash, *count as u64))
    }

    /// The parts of the buffer that starts at `base`.
    pub(super) fn spans(self, base: *const u8, width: usize) -> impl Iterator<Item = Span> {
        self.ranges().map(move |part| span_of(base, part, width))
    }
}

pub(super) fn span_of(base: *const u8, elements: Range<usize>, width: usize) -> Span {
    Span { at: base.cast_mut().wrapping_add(elements.start * width), len: elements.len() * width }
}

impl<'a, L: AsRef<[usize]> + ?Sized> From<&'a L> for Shares<'a> {
    fn from(counts: &'a L) -> Self {
        Self { counts: counts.as_ref(), offsets: None }
    }
}

/// The shares of a variable-count form. Only those of a buffer that this rank splits are read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lists<'a> {
    /// Of the input.
    pub inputs: Shares<'a>,
    /// Of the output.
    pub outputs: Shares<'a>,
}
