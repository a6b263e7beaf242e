//! Cuts a collective into segments, so that its scratch does not grow with it and its stages overlap.

use std::ops::Range;

use super::tree::Tree;
use super::{Algorithm, Strategy, in_order};
use crate::call::{Call, Operation};
use crate::reduce::Form;
use crate::topology::Topology;

/// A message that is reduced or passed on as soon as it has come.
const CHUNK_BYTES: usize = 256 << 10;
/// Beyond this, waiting for an answer takes next to none of a segment's time.
const BROADCAST_CHUNK_BYTES_MAX: usize = 4 << 20;
/// A buffer that holds something for every rank.
const STAGE_BYTES: usize = 512 << 10;
/// No plan holds more buffers of `STAGE_BYTES` at once, or twice as many chunks.
const STAGES: usize = 5;
const ALIGNMENT_SLACK: usize = 4096;
pub(crate) const SCRATCH_BYTES: usize = STAGES * STAGE_BYTES + ALIGNMENT_SLACK;
/// A step on a GPU costs as much as moving megabytes.
pub(crate) const GPU_SCRATCH_BYTES: usize = 32 << 20;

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
    /// The buffers are on a GPU. If the strategy has work for a board, so are those of all ranks of this host, and
    /// they do it by messages.
    pub is_on_gpus: bool,
    /// Our host has lost its board, so its ranks do that work by messages.
    pub lacks_board: bool,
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
            (Operation::Broadcast, _) if topology.has_rdma_between_hosts() => {
                fitting(broadcast_chunk_bytes(call, topology, strategy), 1)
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
            // With many partners at once, chunks that go eagerly come before their receives and are copied twice.
            (Operation::Alltoall, _) if size > 2 => fitting((STAGES - 1) * STAGE_BYTES, 1),
            (Operation::ReduceScatter | Operation::Alltoall, _) => fitting(CHUNK_BYTES, 1),
            _ => usize::MAX,
        };
        // A segment has at least one element, however large.
        let scratch_bytes = SCRATCH_BYTES.max(STAGES * held * width + ALIGNMENT_SLACK);
        Self { strands: strands as u32, scratch_bytes, ..Self::of_at_most(call, strategy, longest) }
    }

    /// For GPU buffers in a group that is all on one board. No rank with host buffers has to cut alike.
    pub fn shared_on_gpus(call: &Call<'_>, topology: &Topology) -> Self {
        let size = topology.size() as usize;
        let block_bytes = (GPU_SCRATCH_BYTES - ALIGNMENT_SLACK) / in_order::scratch_blocks(size);
        let block = block_bytes / call.width_of(Form::Partial) / in_order::GRAIN * in_order::GRAIN;
        let block = block.max(in_order::GRAIN);
        let longest = match call.operation {
            Operation::Allreduce | Operation::Reduce | Operation::Broadcast => size * block,
            Operation::ReduceScatter | Operation::Alltoall | Operation::Permute => block,
            _ => usize::MAX,
        };
        Self::of_at_most(call, Strategy::SHARED, longest)
    }

    /// The same segments and bits, on a host that has lost its board.
    pub fn without_board(self, call: &Call<'_>, topology: &Topology) -> Self {
        let grains = in_order::scratch_blocks(topology.largest_host as usize) * in_order::GRAIN;
        let more = GPU_SCRATCH_BYTES + grains * call.width_of(Form::Partial);
        Self { lacks_board: true, scratch_bytes: self.scratch_bytes + more, ..self }
    }

    /// Equal segments: a short last one would cost as many steps as a long one.
    fn of_at_most(call: &Call<'_>, strategy: Strategy, longest: usize) -> Self {
        let segments = call.count.div_ceil(longest).max(1);
        let segment_count =
            if longest == usize::MAX { longest } else { call.count.div_ceil(segments) };
        Self {
            strategy,
            segments,
            segment_count,
            strands: 1,
            scratch_bytes: 0,
            is_on_gpus: false,
            lacks_board: false,
        }
    }

    pub fn elements(&self, segment: usize) -> Range<usize> {
        segment * self.segment_count..(segment + 1) * self.segment_count
    }
}

/// Each segment waits for its answer as long as a fast card takes for a chunk, and the first is copied again and again
/// before the last rank has anything. This length makes the sum of those losses least.
fn broadcast_chunk_bytes(call: &Call<'_>, topology: &Topology, strategy: Strategy) -> usize {
    let size = if strategy.is_two_level { topology.host_count() } else { topology.size() };
    let tree = Tree { shape: strategy.algorithm.shape(), size, root: 0 };
    let copies = tree.cost(1).path_bytes as usize + usize::from(strategy.is_two_level);
    let best = (call.share_bytes() / copies).saturating_mul(CHUNK_BYTES).isqrt();
    best.clamp(CHUNK_BYTES, BROADCAST_CHUNK_BYTES_MAX)
}

/// Whether an operation on shares moves them in scratch, where they are packed and equally long.
pub(super) fn is_staged(call: &Call<'_>, strategy: Strategy) -> bool {
    strategy.is_two_level
        || match (call.operation, strategy.algorithm) {
            (Operation::Allgather, Algorithm::Bruck) => call.is_variable,
            (_, algorithm) => matches!(algorithm, Algorithm::Bruck | Algorithm::Tree),
        }
}
