//! The reference for every operation: what lies where in one rank's buffers, before and after.

use std::ops::Range;

use fishplate::{Operation, Shares};

use super::Call;
use crate::common::data::Random;

/// A rank whose input is split has one part for each rank. Any other input is part 0.
#[derive(Clone, Copy, Debug)]
pub enum Content {
    Input { rank: u32, part: u32 },
    Reduced { part: u32 },
    Zeros,
}

/// A buffer of `len` elements. What lies outside the pieces is never written.
#[derive(Clone, Default, Debug)]
pub struct Image {
    pub len: usize,
    pub pieces: Vec<(Range<usize>, Content)>,
}

/// The input or the output of a call that is not in place.
#[derive(Default, Debug)]
pub struct Side {
    pub image: Image,
    counts: Vec<usize>,
    offsets: Option<Vec<usize>>,
}

impl Side {
    /// If `scatter` is given, the shares lie in an order that it draws, with gaps.
    fn new(shares: Vec<(usize, Content)>, scatter: Option<Random>) -> Self {
        let counts = Vec::from_iter(shares.iter().map(|(count, _)| *count));
        let (mut order, mut gaps) = (Vec::from_iter(0..shares.len()), vec![0; shares.len()]);
        let is_scattered = scatter.is_some();
        if let Some(mut random) = scatter {
            order = random.shuffled(order);
            gaps.fill_with(|| random.length(6).min(counts.iter().sum()));
        }
        let (mut offsets, mut len) = (vec![0; shares.len()], 0);
        for share in order {
            offsets[share] = len + gaps[share];
            len = offsets[share] + counts[share];
        }
        let place = |(&at, (count, content))| (at..at + count, content);
        let pieces = offsets.iter().zip(shares).map(place).collect();
        Self { image: Image { len, pieces }, counts, offsets: is_scattered.then_some(offsets) }
    }

    pub fn shares(&self) -> Shares<'_> {
        match &self.offsets {
            Some(offsets) => Shares::at(&self.counts, offsets),
            None => Shares::from(&self.counts),
        }
    }
}

#[derive(Debug)]
pub struct Layout {
    pub call: Call,
    rank: u32,
    pub input: Side,
    pub output: Side,
    pub targets: Vec<Option<u32>>,
}

impl Call {
    /// How many elements go from one rank to another.
    fn count_between(self, from: u32, to: u32) -> usize {
        if !self.form.is_variable {
            return self.count;
        }
        let from = if self.form.splits_output() { from } else { 0 };
        let to = if self.form.splits_input() { to } else { 0 };
        let mut random = Random(self.seed << 16 ^ u64::from(from << 8 | to));
        let between = random.below(self.count + 1);
        random.pick(&[0, self.count.min(3), between, self.count, self.count])
    }

    /// A permutation. For half of the seeds, some ranks send nothing.
    fn targets(self, size: u32) -> Vec<Option<u32>> {
        let mut plan = Random(!self.seed);
        let (targets, is_full) = (plan.shuffled(0..size), plan.one_in(2));
        targets.into_iter().map(|to| (is_full || !plan.one_in(3)).then_some(to)).collect()
    }
}

impl Layout {
    pub fn new(call: Call, rank: u32, size: u32) -> Self {
        let Call { form, root, .. } = call;
        let (targets, mut own) = (call.targets(size), Random(call.seed << 8 | u64::from(rank)));
        let own_part = if form.splits_input() { rank } else { 0 };
        let sent = |part| (call.count_between(rank, part), Content::Input { rank, part });
        let received =
            |from| (call.count_between(from, rank), Content::Input { rank: from, part: own_part });
        let inputs = (0..if form.splits_input() { size } else { 1 }).map(sent).collect();
        let outputs = match form.operation {
            _ if form.splits_output() => (0..size).map(received).collect(),
            _ if form.reduces() => vec![(received(0).0, Content::Reduced { part: own_part })],
            Operation::Permute => {
                match (0..size).find(|from| targets[*from as usize] == Some(rank)) {
                    Some(source) => vec![received(source)],
                    None => vec![(call.count, Content::Zeros)],
                }
            }
            _ => vec![received(root)],
        };
        let mut side = |shares, is_split: bool, is_used: bool| {
            let is_scattered = is_split && form.is_variable && !own.one_in(3);
            let side = Side::new(shares, is_scattered.then_some(Random(own.0)));
            if is_used {
                return side;
            }
            // A buffer that a rank has no use for is left out, or must stay as it is.
            let len = own.pick(&[0, side.image.len]);
            Side { image: Image { len, pieces: Vec::new() }, ..Side::default() }
        };
        let (has_input, has_output) = match form.operation {
            Operation::Barrier => (false, false),
            Operation::Broadcast | Operation::Scatter => (rank == root, true),
            Operation::Reduce | Operation::Gather => (true, rank == root),
            _ => (true, true),
        };
        let input = side(inputs, form.splits_input(), has_input);
        let output = side(outputs, form.splits_output(), has_output);
        Self { call, rank, input, output, targets }
    }

    /// The one buffer of a call in place, before and after.
    pub fn in_place(&self) -> [Image; 2] {
        let (mut before, mut after) = (self.input.image.clone(), self.output.image.clone());
        let own = self.rank as usize;
        match (self.call.form.splits_input(), self.call.form.splits_output()) {
            _ if after.pieces.is_empty() => after = before.clone(),
            _ if before.pieces.is_empty() => before.len = after.len,
            (false, true) => {
                before = Image { len: after.len, pieces: vec![after.pieces[own].clone()] }
            }
            (true, false) => {
                let result = after.pieces[0].1;
                after = before.clone();
                after.pieces[own].1 = result;
            }
            _ => {}
        }
        [before, after]
    }
}
