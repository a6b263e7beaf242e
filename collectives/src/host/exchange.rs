//! Any collective by copying: each rank posts what the others need of its input, and takes what it needs of theirs.
//!
//! Short data takes one round, in which a rank waits only for those that it reads. Long data takes one round for
//! each column of the shares. A rank writes what it gives once, and reads what it gets once.

use fishplate_transport::Result;
use fishplate_transport::raw::Span;

use super::board::{Board, Place, RING_PART_BYTES_MAX};
use super::{Operands, grain};
use crate::call::{Call, Operation};

/// What a rank posts in one round should fit in the second-level cache beside its source and its target.
const COLUMNS_BYTES_MAX: usize = 256 << 10;
/// Where data flows one way, the reader starts only after the first column, and the writer rests during the last.
/// That balances with the rounds, each of which costs as much as copying this much, at the geometric mean.
const ROUND_COST_BYTES: usize = 6 << 10;
const STREAM_COLUMN_BYTES_MIN: usize = 16 << 10;

/// The same bytes of every share.
#[derive(Clone, Copy)]
pub(super) struct Column {
    pub offset: usize,
    pub bytes: usize,
}

impl Column {
    #[inline(always)]
    pub fn whole(call: &Call<'_>) -> Self {
        Self { offset: 0, bytes: call.share_bytes() }
    }

    /// The first of those that go through `place`.
    pub fn first(board: &Board, call: &Call<'_>, place: Place, is_crowded: bool) -> Self {
        let share = call.share_bytes();
        let longest = match place {
            Place::Ring if is_crowded => RING_PART_BYTES_MAX,
            Place::Ring => share
                .saturating_mul(ROUND_COST_BYTES)
                .isqrt()
                .clamp(STREAM_COLUMN_BYTES_MIN, RING_PART_BYTES_MAX),
            _ if is_crowded => board.draft(place).len,
            _ => COLUMNS_BYTES_MAX,
        };
        let (grain, shares) = (grain(call), posted_shares(board, call));
        let longest = (longest / shares / grain).max(1) * grain;
        Self { offset: 0, bytes: share.div_ceil(share.div_ceil(longest)).next_multiple_of(grain) }
    }

    pub fn next(self, call: &Call<'_>) -> Option<Self> {
        Some(Self { offset: self.offset + self.bytes, ..self })
            .filter(|next| next.offset < call.share_bytes())
    }

    #[inline(always)]
    pub fn of(self, share: Span) -> Span {
        share.part(self.offset, self.bytes)
    }
}

/// How many shares a rank posts.
#[inline(always)]
pub(super) fn posted_shares(board: &Board, call: &Call<'_>) -> usize {
    if call.operation.splits_input() { board.size() - 1 } else { 1 }
}

/// The part of what `from` posted that is for `to`.
#[inline(always)]
fn part_for(posted: Span, call: &Call<'_>, column: Column, from: usize, to: usize) -> Span {
    let index = if call.operation.splits_input() { to - usize::from(to > from) } else { 0 };
    posted.part(index * column.bytes, column.bytes)
}

#[inline(always)]
pub(super) fn posted_for_us(
    board: &Board,
    call: &Call<'_>,
    place: Place,
    column: Column,
    from: usize,
) -> Span {
    part_for(board.posted(from, place), call, column, from, board.rank)
}

#[inline(always)]
pub(super) fn draft(board: &Board, call: &Call<'_>, place: Place, column: Column) {
    let (draft, targets) = (board.draft(place), call.targets(board.rank, board.size()));
    let is_split = call.operation.splits_input();
    let has_readers = targets.len() > usize::from(targets.contains(&board.rank));
    let has_data = has_readers && call.operation != Operation::Barrier;
    for to in if is_split { targets } else { 0..usize::from(has_data) } {
        if !is_split || to != board.rank {
            // SAFETY: see the parent module.
            unsafe {
                part_for(draft, call, column, board.rank, to)
                    .overwrite_from(column.of(call.sent(to)))
            };
        }
    }
}

/// Copies what a rank sends to itself.
#[inline(always)]
pub(super) fn keep_own(board: &Board, call: &Call<'_>, column: Column) {
    let moves_shares = !call.operation.reduces()
        && !matches!(call.operation, Operation::Barrier | Operation::Broadcast);
    let (input, output) = (call.sent(board.rank), call.received(board.rank));
    if moves_shares
        && call.sources(board.rank, board.size()).contains(&board.rank)
        && input.at != output.at
    {
        // SAFETY: see the parent module. Our own shares are the same bytes, or apart.
        unsafe { column.of(output).fill_part_from(column.of(input), call.output.len) };
    }
}

/// A rank that is nobody's target gets zeros.
#[inline(always)]
pub(super) fn zero_if_unreached(call: &Call<'_>, column: Column) {
    let output = column.of(call.output);
    if call.operation == Operation::Permute && call.route.source.is_none() && output.len > 0 {
        // SAFETY: see the parent module.
        unsafe { output.at.write_bytes(0, output.len) };
    }
}

/// Writes the rest of the output, from the column that each other rank has for us.
#[inline(always)]
pub(super) fn take(
    board: &Board,
    call: &Call<'_>,
    operands: &mut Operands,
    column: Column,
    theirs: impl Fn(usize) -> Span,
) -> Result<()> {
    let sources = call.sources(board.rank, board.size());
    if call.operation.reduces() && !sources.is_empty() {
        // What we posted has been pulled away by its readers, and the input is still in our cache.
        let ours = column.of(call.sent(board.rank));
        let output = call.output.after(call.elements_in(column.offset) * call.width_of(call.into));
        // SAFETY: see the parent module. The output is our operand, or apart from all.
        return unsafe {
            operands.reduce(
                call,
                #[inline(always)]
                |rank| if rank == board.rank { ours } else { theirs(rank) },
                [output],
                ours.len,
            )
        };
    }
    zero_if_unreached(call, column);
    if call.operation != Operation::Barrier {
        for from in sources.filter(|from| *from != board.rank) {
            // SAFETY: see the parent module.
            unsafe { column.of(call.received(from)).fill_part_from(theirs(from), call.output.len) };
        }
    }
    Ok(())
}
