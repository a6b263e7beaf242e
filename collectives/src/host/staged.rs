//! Allreduce of private buffers, through the board in chunks.
//!
//! Each rank reduces one slice of every chunk. In a round it posts the others' slices of one chunk and its
//! result for the chunk before, so there is one round for each chunk and one more. A rank copies about S in
//! and S out, and reduces S / n from n operands.

use fishplate_transport::raw::{LINE, Span};

use super::board::Board;
use super::{Reducer, reduce};
use crate::collective::Collective;

/// The bytes of one rank's slice of a chunk.
fn slice_bytes(board: &Board, collective: &Collective) -> usize {
    let (bytes, longest) = (
        collective.input.len.div_ceil(board.size()),
        board.draft().payload().len / board.size() / LINE * LINE,
    );
    bytes.div_ceil(bytes.div_ceil(longest)).next_multiple_of(LINE)
}

/// The slice of `chunk` that `rank` reduces. Past the end of `buffer` it is empty.
fn slice(board: &Board, buffer: Span, bytes: usize, chunk: usize, rank: usize) -> Span {
    buffer.part((chunk * board.size() + rank) * bytes, bytes)
}

pub(super) fn draft(board: &Board, collective: &Collective, chunk: usize) {
    let bytes = slice_bytes(board, collective);
    for rank in board.others() {
        // SAFETY: see the parent module.
        unsafe {
            slice(board, board.draft().payload(), bytes, 0, rank).overwrite_from(slice(
                board,
                collective.input,
                bytes,
                chunk,
                rank,
            ))
        };
    }
}

/// Works on the round in which `chunk` was posted, and drafts the next. Returns whether there is none.
pub(super) fn finish_round(
    board: &Board,
    reducer: &mut Reducer,
    collective: &Collective,
    chunk: usize,
) -> bool {
    let bytes = slice_bytes(board, collective);
    // Each part of the draft is written only after the same part of what was posted has been read.
    let posted = |by: usize, rank: usize| slice(board, board.posted(by).payload(), bytes, 0, rank);
    for rank in board.others().filter(|_| chunk > 0) {
        // SAFETY: see the parent module.
        unsafe {
            slice(board, collective.output, bytes, chunk - 1, rank).fill_from(posted(rank, rank))
        };
    }
    if slice(board, collective.input, bytes, chunk, 0).len == 0 {
        return true;
    }
    let [input, output] = [collective.input, collective.output]
        .map(|buffer| slice(board, buffer, bytes, chunk, board.rank));
    let operand = |rank| if rank == board.rank { input } else { posted(rank, board.rank) };
    let result = slice(board, board.draft().payload(), bytes, 0, board.rank);
    // SAFETY: see the parent module. A target is an operand, or apart from all.
    unsafe {
        if board.size() == 2 {
            reduce(&mut reducer.operands, collective, operand, [output, result]);
        } else {
            // Others have the draft's lines, and ordinary stores would fetch each.
            reduce(&mut reducer.operands, collective, operand, [output]);
            result.overwrite_from(output);
        }
    }
    draft(board, collective, chunk + 1);
    false
}
