//! Allreduce and reduce of private buffers, through the board in chunks.
//!
//! Each rank reduces one slice of every chunk. In a round it posts the others' slices of one chunk and its
//! result for the chunk before, so there is one round for each chunk and one more. A rank copies about S in
//! and S out, and reduces S / n from n operands.

use fishplate_transport::Result;
use fishplate_transport::raw::Span;

use super::board::{Board, Place};
use super::{Operands, grain};
use crate::call::Call;

/// The bytes of one rank's slice of a chunk.
fn slice_bytes(board: &Board, call: &Call<'_>) -> usize {
    let (bytes, grain) = (call.input.len.div_ceil(board.size()), grain(call));
    let longest = board.draft(Place::Area).len / board.size() / grain * grain;
    bytes.div_ceil(bytes.div_ceil(longest)).next_multiple_of(grain)
}

/// The slice of `chunk` that `rank` reduces. Past the end of `buffer` it is empty.
fn slice(board: &Board, buffer: Span, bytes: usize, chunk: usize, rank: usize) -> Span {
    buffer.part((chunk * board.size() + rank) * bytes, bytes)
}

pub(super) fn draft(board: &Board, call: &Call<'_>, chunk: usize) {
    let bytes = slice_bytes(board, call);
    for rank in board.others() {
        let input = slice(board, call.input, bytes, chunk, rank);
        // SAFETY: see the parent module.
        unsafe { slice(board, board.draft(Place::Area), bytes, 0, rank).overwrite_from(input) };
    }
}

/// Works on the round in which `chunk` was posted, and drafts the next. Returns whether there is none.
pub(super) fn finish_round(
    board: &Board,
    operands: &mut Operands,
    call: &Call<'_>,
    chunk: usize,
) -> Result<bool> {
    let bytes = slice_bytes(board, call);
    // Each part of the draft is written only after the same part of what was posted has been read.
    let posted =
        |by: usize, rank: usize| slice(board, board.posted(by, Place::Area), bytes, 0, rank);
    for rank in board.others().filter(|_| chunk > 0) {
        // SAFETY: see the parent module.
        unsafe {
            slice(board, call.output, bytes, chunk - 1, rank)
                .fill_part_from(posted(rank, rank), call.output.len)
        };
    }
    if slice(board, call.input, bytes, chunk, 0).len == 0 {
        return Ok(true);
    }
    let [input, output] =
        [call.input, call.output].map(|buffer| slice(board, buffer, bytes, chunk, board.rank));
    let operand = |rank| if rank == board.rank { input } else { posted(rank, board.rank) };
    let result = slice(board, board.draft(Place::Area), bytes, 0, board.rank);
    // SAFETY: see the parent module. A target is an operand, or apart from all.
    unsafe {
        if call.output.len == 0 {
            operands.reduce(call, operand, [result], input.len)?;
        } else if call.operation.has_root() {
            operands.reduce(call, operand, [output], input.len)?;
        } else if board.size() == 2 {
            operands.reduce(call, operand, [output, result], input.len)?;
        } else {
            // Others have the draft's lines, and ordinary stores would fetch each.
            operands.reduce(call, operand, [output], input.len)?;
            result.overwrite_from(output);
        }
    }
    draft(board, call, chunk + 1);
    Ok(false)
}
