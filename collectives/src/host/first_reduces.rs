//! Allreduce in one round, for ranks that take turns on the cores.
//!
//! Every rank posts its input. Whoever finds no result yet reduces all inputs and posts that too, and those
//! who get a core later only copy it. A rank writes S and reads S, and about one for each core reads n S.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use fishplate_transport::raw::Span;

use super::board::{Board, Slot};
use super::{Reducer, reduce};
use crate::collective::Collective;

/// Below this, reducing costs no more than looking for a result.
pub(super) const BYTES_MIN: usize = 512;
/// Above this, sharing the reduction out is worth a second round. An input and a result fit in one payload.
pub(super) const BYTES_MAX: usize = 32 << 10;

fn result_in(slot: Slot) -> Span {
    slot.payload().after(BYTES_MAX)
}

pub(super) fn draft(board: &Board, collective: &Collective) {
    board.draft().flag().store(0, Relaxed);
    // SAFETY: see the parent module.
    unsafe { board.draft().payload().overwrite_from(collective.input) };
}

pub(super) fn finish(board: &Board, reducer: &mut Reducer, collective: &Collective) {
    let Collective { input, output, .. } = *collective;
    if let Some(slot) =
        board.others().map(|rank| board.posted(rank)).find(|slot| slot.flag().load(Acquire) != 0)
    {
        // SAFETY: see the parent module.
        return unsafe { output.fill_from(result_in(slot)) };
    }
    let own = board.posted(board.rank);
    let operand = |rank| if rank == board.rank { input } else { board.posted(rank).payload() };
    // SAFETY: see the parent module. Nobody reads our result before the flag is set.
    unsafe {
        reduce(&mut reducer.operands, collective, operand, [output]);
        result_in(own).overwrite_from(output);
    }
    own.flag().store(1, Release);
}
