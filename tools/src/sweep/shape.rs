//! How one rank's buffers are laid out for a call, and where each part of its output comes from.

use std::ops::Range;

use fishplate::Operation;

use super::Call;

/// nccl-tests rounds a share down to a multiple of this.
const SHARE_ALIGNMENT_BYTES: usize = 16;
/// The proportions of variable shares, which repeat over the ranks. One of them is empty.
const UNEVEN_WEIGHTS: [usize; 4] = [1, 3, 0, 2];

#[derive(Default)]
pub struct Shape {
    /// Those of the larger buffer, on the rank that has it.
    pub elements: usize,
    /// For the column of that name: the mean share, or else `elements`.
    pub count: usize,
    /// Where the input and the output lie in a buffer of `elements`. Either may be empty.
    pub input: Range<usize>,
    pub output: Range<usize>,
    /// What the output should hold, in order.
    pub pieces: Vec<Piece>,
    /// The counts that split the input and the output, where the collective splits them.
    pub sent_shares: Vec<usize>,
    pub received_shares: Vec<usize>,
    /// Those of a permute.
    pub targets: Vec<Option<u32>>,
}

pub struct Piece {
    /// `None` for the reduction over all ranks.
    pub from: Option<u32>,
    /// Where it lies in that rank's buffer.
    pub range: Range<usize>,
}

impl Shape {
    /// For a size of at most `elements`.
    pub fn new(call: &Call, elements: usize, element_bytes: usize) -> Self {
        let ranks = call.group.size() as usize;
        if !call.collective.splits() {
            return Self::whole(call, elements);
        }
        let step = SHARE_ALIGNMENT_BYTES / element_bytes;
        let count = elements / ranks / step * step;
        let weight = |rank: usize| match call.is_variable {
            true => UNEVEN_WEIGHTS[rank % UNEVEN_WEIGHTS.len()],
            false => 1,
        };
        let shares = divide(count * ranks, (0..ranks).map(weight));
        Self { elements: count * ranks, count, ..Self::split(call, &shares) }
    }

    /// The one buffer of a call in place.
    pub fn in_place(&self) -> Range<usize> {
        if self.input.len() > self.output.len() { &self.input } else { &self.output }.clone()
    }

    fn whole(call: &Call, elements: usize) -> Self {
        let (rank, ranks) = (call.group.rank(), call.group.size());
        let all = 0..elements;
        let from = |from| vec![Piece { from, range: all.clone() }];
        let shape = Self {
            elements,
            count: elements,
            input: all.clone(),
            output: all.clone(),
            ..Self::default()
        };
        let shape = match call.collective.operation {
            Operation::Broadcast => Self { pieces: from(Some(call.root)), ..shape },
            Operation::Permute => Self {
                pieces: from(Some((rank + ranks - 1) % ranks)),
                targets: (0..ranks).map(|rank| Some((rank + 1) % ranks)).collect(),
                ..shape
            },
            _ => Self { pieces: from(None), ..shape },
        };
        shape.without_what_only_the_root_has(call)
    }

    fn split(call: &Call, shares: &[Range<usize>]) -> Self {
        let (rank, ranks) = (call.group.rank() as usize, shares.len());
        let (all, own) = (0..shares[ranks - 1].end, shares[rank].clone());
        let counts: Vec<_> = shares.iter().map(Range::len).collect();
        let piece = |from: usize, range| Piece { from: Some(from as u32), range };
        let shape = match call.collective.operation {
            Operation::Allgather | Operation::Gather => Self {
                input: own,
                output: all,
                pieces: (0..ranks).map(|from| piece(from, shares[from].clone())).collect(),
                received_shares: counts,
                ..Self::default()
            },
            Operation::Alltoall => {
                // A count depends on the distance round the ring, so all totals are the same.
                let between = |from: usize, to: usize| counts[(to + ranks - from) % ranks];
                let sent_here = |from| {
                    let start = (0..rank).map(|to| between(from, to)).sum();
                    piece(from, start..start + between(from, rank))
                };
                Self {
                    input: all.clone(),
                    output: all,
                    pieces: (0..ranks).map(sent_here).collect(),
                    sent_shares: (0..ranks).map(|to| between(rank, to)).collect(),
                    received_shares: (0..ranks).map(|from| between(from, rank)).collect(),
                    ..Self::default()
                }
            }
            _ => Self {
                input: all,
                output: own.clone(),
                pieces: vec![Piece {
                    from: call.collective.has_root().then_some(call.root),
                    range: own,
                }],
                sent_shares: counts,
                ..Self::default()
            },
        };
        shape.without_what_only_the_root_has(call)
    }

    fn without_what_only_the_root_has(self, call: &Call) -> Self {
        match call.collective.operation {
            _ if call.group.rank() == call.root => self,
            Operation::Broadcast | Operation::Scatter => Self { input: 0..0, ..self },
            Operation::Reduce | Operation::Gather => Self { output: 0..0, pieces: vec![], ..self },
            _ => self,
        }
    }
}

/// Cuts `0..elements` in the proportions of `weights`, which must not all be 0.
fn divide(elements: usize, weights: impl Iterator<Item = usize> + Clone) -> Vec<Range<usize>> {
    let total: usize = weights.clone().sum();
    let mut passed = 0;
    let next = |weight| {
        let start = elements * passed / total;
        passed += weight;
        start..elements * passed / total
    };
    weights.map(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uneven_shares_cover_the_buffer() {
        assert_eq!(divide(16, UNEVEN_WEIGHTS.into_iter()), [0..2, 2..10, 10..10, 10..16]);
    }
}
