//! Allreduce in one round, for ranks that take turns on the cores.
//!
//! Every rank posts its input. Whoever finds no result yet reduces all inputs and posts that too, and those
//! who get a core later only copy it. A rank writes S and reads S, and about one for each core reads n S.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use fishplate_transport::Result;

use super::Operands;
use super::board::{Board, Place};
use crate::call::Call;

/// Below this, reducing costs no more than looking for a result.
pub(super) const BYTES_MIN: usize = 512;
/// Above this, sharing the reduction out is worth a second round. An input and a result fit in one area.
pub(super) const BYTES_MAX: usize = 32 << 10;

pub(super) fn draft(board: &Board, call: &Call<'_>) {
    board.flag(board.draft(Place::Note)).store(0, Relaxed);
    // SAFETY: see the parent module.
    unsafe { board.draft(Place::Area).overwrite_from(call.input) };
}

pub(super) fn finish(board: &Board, operands: &mut Operands, call: &Call<'_>) -> Result<()> {
    let Call { input, output, .. } = *call;
    let has_result = |rank| board.flag(board.posted(rank, Place::Note));
    let result_of = |rank| board.posted(rank, Place::Area).after(BYTES_MAX);
    if let Some(rank) = board.others().find(|rank| has_result(*rank).load(Acquire) != 0) {
        // SAFETY: see the parent module.
        unsafe { output.fill_from(result_of(rank)) };
        return Ok(());
    }
    let operand = |rank| if rank == board.rank { input } else { board.posted(rank, Place::Area) };
    // SAFETY: see the parent module. Nobody reads our result before the flag is set.
    unsafe {
        operands.reduce(call, operand, [output], input.len)?;
        result_of(board.rank).overwrite_from(output);
    }
    has_result(board.rank).store(1, Release);
    Ok(())
}
