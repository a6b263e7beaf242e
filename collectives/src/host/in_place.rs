//! Allreduce of `alloc` buffers, with no copy: each rank reduces its share of all inputs into all outputs.
//!
//! Two rounds. A rank reads S and writes S.
//!
//! A failed rank must be able to cut the others off from its output, and only whole pages can be taken back.
//! So the results for the ragged ends of the outputs go through the board.

use std::ops::Range;

use fishplate_transport::ErrorKind;
use fishplate_transport::raw::{Driver, LINE, Span, whole_pages};

use super::board::{Board, Slot};
use super::{Reducer, reduce};
use crate::collective::Collective;
use crate::fault::Fault;

/// How much one step reduces, so that progress returns in good time.
const PIECE_BYTES: usize = 4 << 20;
/// A result is copied to the other outputs while it is still in the first-level cache.
const BLOCK_BYTES: usize = 16 << 10;

/// Where a rank's input and output are in its heap, or zeros.
type Offer = [u64; 2];

fn offer_in(slot: Slot) -> Offer {
    // SAFETY: see the parent module. The note is aligned, and long enough.
    unsafe { slot.note().at.cast::<Offer>().read() }
}

/// Drafts where our buffers are. Returns whether the others can reach them.
pub(super) fn offer(board: &Board, driver: &Driver, collective: &Collective) -> bool {
    let offer = driver
        .heap_offset(collective.input)
        .and_then(|input| Some([input, driver.heap_offset(collective.output)?]));
    // SAFETY: as in `offer_in`.
    unsafe { board.draft().note().at.cast::<Offer>().write(offer.unwrap_or_default()) };
    offer.is_some()
}

pub(super) fn has_offered(board: &Board) -> bool {
    offer_in(board.posted(board.rank)) != Offer::default()
}

/// Maps the buffers that were offered, and returns how many ranks did.
pub(super) fn take_offers(
    board: &Board,
    reducer: &mut Reducer,
    collective: &Collective,
) -> Result<usize, Fault> {
    let mut offers = 0;
    for (rank, member) in board.members.iter().enumerate() {
        let [input, output] = offer_in(board.posted(rank));
        if input == 0 {
            continue;
        }
        offers += 1;
        reducer.buffers[rank] = match &member.heap {
            None => (collective.input, collective.output),
            Some(heap) => {
                let map = |offset| {
                    heap.resolve(offset, collective.input.len).map_err(|error| {
                        let culprit =
                            if error.kind() == ErrorKind::System { board.rank } else { rank };
                        Fault { error, culprit: culprit as u32 }
                    })
                };
                (map(input)?, map(output)?)
            }
        };
    }
    Ok(offers)
}

/// The whole elements that lie on whole pages of every output.
fn middle(reducer: &Reducer, collective: &Collective) -> Range<usize> {
    let (mut start, mut end) = (0, collective.output.len);
    for (_, output) in &reducer.buffers {
        let pages = whole_pages(*output);
        let offset = pages.at.addr() - output.at.addr();
        (start, end) = (start.max(offset), end.min(offset + pages.len));
    }
    let start = start.next_multiple_of(collective.element_bytes());
    start..(end - end % collective.element_bytes()).max(start)
}

/// The bytes before and after the middle, each with the rank that reduces them.
fn ends(
    board: &Board,
    middle: &Range<usize>,
    collective: &Collective,
) -> [(usize, Range<usize>); 2] {
    [(0, 0..middle.start), (board.size() - 1, middle.end..collective.output.len)]
}

/// Reduces the next piece of our share. Returns how much of it is done then, or `None` if all is.
pub(super) fn reduce_piece(
    board: &Board,
    reducer: &mut Reducer,
    collective: &Collective,
    done: usize,
) -> Option<usize> {
    let middle = middle(reducer, collective);
    let Reducer { operands, buffers } = reducer;
    let share_bytes = middle.len().div_ceil(board.size()).next_multiple_of(LINE);
    let share = |buffer: Span| {
        buffer.part(middle.start, middle.len()).part(board.rank * share_bytes, share_bytes)
    };
    let bytes = share(collective.input).part(done, PIECE_BYTES).len;
    for offset in (done..done + bytes).step_by(BLOCK_BYTES) {
        let block = |buffer: Span| share(buffer).part(offset, BLOCK_BYTES);
        let result = block(collective.output);
        // SAFETY: every rank lent its buffers, and only we use this share of them.
        unsafe {
            reduce(operands, collective, |rank| block(buffers[rank].0), [result]);
            board.others().for_each(|rank| block(buffers[rank].1).overwrite_from(result));
        }
    }
    if done + bytes < share(collective.input).len {
        return Some(done + bytes);
    }
    for (_, end) in
        ends(board, &middle, collective).into_iter().filter(|(rank, _)| *rank == board.rank)
    {
        let target = collective.output.part(end.start, end.len());
        // SAFETY: as above. An end is shorter than two pages, so it fits in the draft.
        unsafe {
            reduce(operands, collective, |rank| buffers[rank].0.after(end.start), [target]);
            board.draft().payload().fill_from(target);
        }
    }
    None
}

/// Once all have done their shares.
pub(super) fn finish(board: &Board, reducer: &Reducer, collective: &Collective) {
    for (rank, end) in ends(board, &middle(reducer, collective), collective)
        .into_iter()
        .filter(|(rank, _)| *rank != board.rank)
    {
        // SAFETY: see the parent module.
        unsafe {
            collective.output.part(end.start, end.len()).fill_from(board.posted(rank).payload())
        };
    }
}
