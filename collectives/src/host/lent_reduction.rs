//! Allreduce and reduce of lent buffers, with no copy: each rank reduces its share of all inputs into all outputs.
//!
//! Two rounds. A rank reads S, and writes S / n to each output.
//!
//! A failed rank must be able to cut the others off from its output, and only whole pages can be taken back.
//! So the results for the ragged ends of the outputs go through the board.

use std::ops::Range;

use fishplate_transport::Result;
use fishplate_transport::raw::{Span, whole_pages};

use super::board::{Board, Place};
use super::loan::Loan;
use super::{Operands, grain};
use crate::call::Call;

/// A result is copied to the other outputs while it is still in this core's own caches.
const BLOCK_BYTES: usize = 32 << 10;
/// How many of them one step reduces, so that progress returns in good time.
const PIECE_BLOCKS: usize = 128;

/// The whole elements that lie on whole pages of every output.
fn middle(loans: &[Loan], call: &Call<'_>) -> Range<usize> {
    let (mut start, mut end) = (0, call.input.len);
    for Loan { output, .. } in loans.iter().filter(|loan| loan.output.len > 0) {
        let pages = whole_pages(*output);
        let offset = pages.at.addr() - output.at.addr();
        (start, end) = (start.max(offset), end.min(offset + pages.len));
    }
    let start = start.next_multiple_of(call.width);
    start..(end - end % call.width).max(start)
}

/// The bytes before and after the middle, each with the rank that reduces them.
fn ends(board: &Board, middle: &Range<usize>, call: &Call<'_>) -> [(usize, Range<usize>); 2] {
    let owners = call.targets(board.rank, board.size());
    [(owners.start, 0..middle.start), (owners.end - 1, middle.end..call.input.len)]
}

/// Reduces the next piece of our share. Returns how much of it is done then, or `None` if all is.
pub(super) fn reduce_piece(
    board: &Board,
    operands: &mut Operands,
    loans: &[Loan],
    call: &Call<'_>,
    done: usize,
) -> Result<Option<usize>> {
    let (middle, owners) = (middle(loans, call), call.targets(board.rank, board.size()));
    let [share_bytes, block_bytes] = [middle.len().div_ceil(board.size()), BLOCK_BYTES]
        .map(|bytes| bytes.next_multiple_of(grain(call)));
    let share = |buffer: Span| {
        buffer.part(middle.start, middle.len()).part(board.rank * share_bytes, share_bytes)
    };
    let bytes = share(call.input).part(done, PIECE_BLOCKS * block_bytes).len;
    for offset in (done..done + bytes).step_by(block_bytes) {
        let block = |buffer: Span| share(buffer).part(offset, block_bytes);
        let input = block(call.input);
        // Ordinary stores into another rank's output would fetch each of its lines.
        let result = if call.output.len > 0 {
            block(call.output)
        } else {
            board.draft(Place::Area).part(0, input.len)
        };
        // SAFETY: every rank lent its buffers, and only we use this share of them. A block fits in the draft.
        unsafe {
            operands.reduce(call, |rank| block(loans[rank].input), [result], result.len)?;
            board.others_in(owners.clone()).for_each(|owner| {
                block(loans[owner].output).overwrite_part_from(result, call.input.len)
            });
        }
    }
    if done + bytes < share(call.input).len {
        return Ok(Some(done + bytes));
    }
    for (_, end) in ends(board, &middle, call).into_iter().filter(|(rank, _)| *rank == board.rank) {
        let target = call.output.part(end.start, end.len());
        // SAFETY: as above. An end is shorter than two pages and an element, so it fits in the draft.
        unsafe {
            operands.reduce(
                call,
                |rank| loans[rank].input.after(end.start),
                [target],
                target.len,
            )?;
            board.draft(Place::Area).fill_from(target);
        }
    }
    Ok(None)
}

/// Once all have done their shares.
pub(super) fn finish(board: &Board, loans: &[Loan], call: &Call<'_>) {
    for (rank, end) in
        ends(board, &middle(loans, call), call).into_iter().filter(|(rank, _)| *rank != board.rank)
    {
        // SAFETY: see the parent module.
        unsafe {
            call.output.part(end.start, end.len()).fill_from(board.posted(rank, Place::Area))
        };
    }
}
