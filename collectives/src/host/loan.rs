//! Lending `alloc` buffers to the other ranks, which then work on them with no copy through the board.

use fishplate_transport::raw::{Driver, Span};
use fishplate_transport::{Error, ErrorKind};

use super::board::{Board, NOTE_BYTES, Place};
use super::lent_exchange;
use crate::call::{Call, Operation};
use crate::fault::Fault;

/// One rank's buffers, as this process sees them. The output is empty unless other ranks write it.
#[derive(Clone, Copy)]
pub(super) struct Loan {
    pub input: Span,
    pub output: Span,
}

impl Loan {
    pub const NOTHING: Self = Self { input: Span::EMPTY, output: Span::EMPTY };
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Offer {
    is_made: u64,
    /// The offset in the rank's heap and the length, of its input and its output.
    buffers: [[u64; 2]; 2],
}

const _: () = assert!(size_of::<Offer>() <= NOTE_BYTES);

/// Drafts where our buffers are. Returns them if the others can reach them.
pub(super) fn offer(board: &Board, driver: &Driver, call: &Call<'_>) -> Option<Loan> {
    let has_writers = matches!(call.operation, Operation::Allreduce | Operation::Reduce)
        || lent_exchange::pushes(call);
    let is_written =
        has_writers && board.others_in(call.sources(board.rank, board.size())).next().is_some();
    let loan =
        Loan { input: call.input, output: if is_written { call.output } else { Span::EMPTY } };
    let locate = |span: Span| {
        Some([if span.len == 0 { 0 } else { driver.heap_offset(span)? }, span.len as u64])
    };
    // Others could not find their shares in an input with a list.
    let can_lend = !call.swaps_in_place() && call.inputs.is_empty();
    let offer = can_lend
        .then(|| Some(Offer { is_made: 1, buffers: [locate(loan.input)?, locate(loan.output)?] }))
        .flatten();
    // SAFETY: see the parent module. The note is aligned, and long enough.
    unsafe { board.draft(Place::Note).at.cast::<Offer>().write(offer.unwrap_or_default()) };
    offer.map(|_| loan)
}

fn offer_of(board: &Board, rank: usize) -> Offer {
    // SAFETY: as above.
    unsafe { board.posted(rank, Place::Note).at.cast::<Offer>().read() }
}

pub(super) fn has_offered(board: &Board, rank: usize) -> bool {
    offer_of(board, rank).is_made != 0
}

/// Maps the other ranks' buffers, once all have offered theirs.
pub(super) fn take_all(board: &Board, call: &Call<'_>, loans: &mut [Loan]) -> Result<(), Fault> {
    for (position, member) in board.members.iter().enumerate() {
        let Some(heap) = &member.heap else { continue };
        let [input, output] = offer_of(board, position).buffers.map(|[offset, len]| {
            if len == 0 {
                return Ok(Span::EMPTY);
            }
            heap.resolve(offset, len as usize).map_err(|error| {
                let culprit = if error.kind() == ErrorKind::System {
                    &board.members[board.rank]
                } else {
                    member
                };
                Fault { error, culprit: culprit.rank }
            })
        });
        loans[position] = Loan { input: input?, output: output? };
        // A reduction reads as much of each input as of our own.
        if call.operation.reduces() && loans[position].input.len != call.input.len {
            let message = format_args!(
                "rank {} lent a buffer of another length than its call has",
                member.rank
            );
            return Err(Fault {
                error: Error::new(ErrorKind::PeerFailed, message),
                culprit: member.rank,
            });
        }
    }
    Ok(())
}
