//! Cuts a collective into segments, so that its scratch does not grow with it and its stages overlap.

use std::ops::Range;

use super::{Algorithm, Strategy};
use crate::call::{Call, Operation};
use crate::reduce::Form;
use crate::topology::Topology;

/// A message that is reduced or passed on as soon as it has come.
const CHUNK_BYTES: usize = 256 << 10;
/// A buffer that holds something for every rank.
const STAGE_BYTES: usize = 512 << 10;
/// No plan holds more buffers of `STAGE_BYTES` at once, or twice as many chunks.
const STAGES: usize = 5;
const ALIGNMENT_SLACK: usize = 4096;
pub(crate) const SCRATCH_BYTES: usize = STAGES * STAGE_BYTES + ALIGNMENT_SLACK;

/// Less than this is not worth a path of its own between the hosts.
const STRAND_BYTES_MIN: usize = 32 << 10;

/// A strategy applied to one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub strategy: Strategy,
    pub segments: usize,
    /// The elements of each share that one segment covers.
    pub segment_count: usize,
    /// In a two-level allreduce, how many ranks of each host take a slice to the other hosts.
    pub strands: u32,
    pub scratch_bytes: usize,
}

impl Cut {
    pub fn new(call: &Call<'_>, topology: &Topology, strategy: Strategy) -> Self {
        use Algorithm::{Bruck, Direct, Ring};
        let Strategy { algorithm, is_two_level } = strategy;
        let (size, width) = (topology.size() as usize, call.width_of(Form::Partial));
        let fitting = |bytes: usize, shares: usize| (bytes / (shares * width)).max(1);
        let strands = match call.operation {
            Operation::Allreduce if is_two_level => {
                (call.share_bytes() / STRAND_BYTES_MIN).clamp(1, topology.smallest_host as usize)
            }
            _ => 1,
        };
        // How many shares one buffer holds, where the plan collects them.
        let mut held = 1;
        let longest = match (call.operation, algorithm) {
            _ if call.has_private_counts() => usize::MAX,
            (Operation::Barrier | Operation::Allreduce, _) => match algorithm {
                Ring | Bruck if is_two_level => strands * fitting(STAGE_BYTES, 1),
                Ring => size * fitting(CHUNK_BYTES, 1),
                Bruck => fitting(STAGE_BYTES, 1),
                _ => strands * fitting(CHUNK_BYTES, 1),
            },
            (Operation::Broadcast, _) if !is_two_level && (algorithm == Direct || size == 2) => {
                usize::MAX
            }
            // Nothing overlaps here, so only a need for scratch is a reason to cut.
            (Operation::Permute, _) if call.share_bytes() <= STAGE_BYTES => usize::MAX,
            (Operation::Reduce | Operation::Broadcast | Operation::Permute, _) => {
                fitting(CHUNK_BYTES, 1)
            }
            _ if is_staged(call, strategy) => {
                let is_matrix = call.operation == Operation::Alltoall && is_two_level;
                held = size * if is_matrix { topology.largest_host as usize } else { 1 };
                fitting(STAGE_BYTES, held)
            }
            (Operation::ReduceScatter | Operation::Alltoall, _) => fitting(CHUNK_BYTES, 1),
            _ => usize::MAX,
        };
        // Equal segments: a short last one would cost as many steps as a long one.
        let segments = call.count.div_ceil(longest).max(1);
        let segment_count =
            if longest == usize::MAX { longest } else { call.count.div_ceil(segments) };
        // A segment has at least one element, however large.
        let scratch_bytes = SCRATCH_BYTES.max(STAGES * held * width + ALIGNMENT_SLACK);
        Self { strategy, segments, segment_count, strands: strands as u32, scratch_bytes }
    }

    pub fn elements(&self, segment: usize) -> Range<usize> {
        segment * self.segment_count..(segment + 1) * self.segment_count
    }
}

/// Whether an operation on shares moves them in scratch, where they are packed and equally long.
pub(super) fn is_staged(call: &Call<'_>, strategy: Strategy) -> bool {
    strategy.is_two_level
        || match (call.operation, strategy.algorithm) {
            (Operation::Allgather, Algorithm::Bruck) => call.is_variable,
            (_, algorithm) => matches!(algorithm, Algorithm::Bruck | Algorithm::Tree),
        }
}
