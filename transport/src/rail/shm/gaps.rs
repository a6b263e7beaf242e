//! The unused parts of a file. Taking and adding one cost the logarithm of their number.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Gaps {
    lengths_by_offset: BTreeMap<usize, usize>,
    /// Each is a length and an offset.
    shortest_first: BTreeSet<(usize, usize)>,
}

impl Gaps {
    /// The offset of `len` bytes from the shortest gap that has them.
    pub fn take(&mut self, len: usize) -> Option<usize> {
        let &(gap, offset) = self.shortest_first.range((len, 0)..).next()?;
        self.remove(offset);
        if gap > len {
            self.add(offset + len, gap - len);
        }
        Some(offset)
    }

    /// It joins the gaps that it touches.
    pub fn add(&mut self, mut offset: usize, mut len: usize) {
        len += self.remove(offset + len);
        if let Some((&before, &gap)) = self.lengths_by_offset.range(..offset).next_back()
            && before + gap == offset
        {
            (offset, len) = (before, self.remove(before) + len);
        }
        self.lengths_by_offset.insert(offset, len);
        self.shortest_first.insert((len, offset));
    }

    /// Returns the length of the gap that started there, or 0.
    fn remove(&mut self, offset: usize) -> usize {
        let len = self.lengths_by_offset.remove(&offset).unwrap_or(0);
        self.shortest_first.remove(&(len, offset));
        len
    }
}

#[cfg(test)]
mod tests {
    use super::Gaps;

    #[test]
    fn the_shortest_gap_that_fits_is_taken_and_neighbours_join() {
        let mut gaps = Gaps::default();
        [(0, 5), (10, 1), (20, 3)].into_iter().for_each(|(offset, len)| gaps.add(offset, len));
        assert_eq!([6, 2, 2].map(|len| gaps.take(len)), [None, Some(20), Some(0)]);
        gaps.add(5, 5);
        assert_eq!([9, 1, 1].map(|len| gaps.take(len)), [Some(2), Some(22), None]);
    }
}
