//! Allreduce in one round: every rank posts its input, and reduces all of them.
//!
//! A rank writes S and reads n S. Up to 48 bytes travel in the cache line of the stamp.

use fishplate_transport::raw::{PREFETCH_BYTES_MAX, Span};

use super::board::{Board, NOTE_BYTES, Slot};
use super::{Reducer, reduce};
use crate::collective::Collective;

#[inline(always)]
fn place(slot: Slot, collective: &Collective) -> Span {
    match collective.input.len {
        ..=NOTE_BYTES => slot.note(),
        bytes if bytes <= PREFETCH_BYTES_MAX => slot.short_payload(),
        _ => slot.payload(),
    }
}

#[inline(always)]
pub(super) fn prefetched_bytes(collective: &Collective) -> usize {
    Some(collective.input.len)
        .filter(|bytes| (NOTE_BYTES + 1..=PREFETCH_BYTES_MAX).contains(bytes))
        .unwrap_or(0)
}

#[inline(always)]
pub(super) fn draft(board: &Board, collective: &Collective) {
    // SAFETY: see the parent module.
    unsafe { place(board.draft(), collective).overwrite_from(collective.input) };
}

#[inline(always)]
pub(super) fn finish(board: &Board, reducer: &mut Reducer, collective: &Collective) {
    let Collective { input, output, .. } = *collective;
    if input.len > 0 {
        // Our own slot has been pulled away by its readers, and the input is still in our cache.
        let operand =
            |rank| if rank == board.rank { input } else { place(board.posted(rank), collective) };
        // SAFETY: see the parent module. The output is the input, or apart from it.
        unsafe { reduce(&mut reducer.operands, collective, operand, [output]) };
    }
}
