//! Any collective but allreduce and reduce, from lent buffer to lent buffer: one copy, in two rounds.
//!
//! Receivers read their shares. Where that would leave a sender idle, it writes part of them instead. A failed
//! rank must be able to cut the others off from its output, so those parts are whole pages.

use std::ops::Range;

use fishplate_transport::Result;
use fishplate_transport::raw::{Span, whole_pages};

use super::board::Board;
use super::exchange::{self, Column};
use super::loan::Loan;
use super::{Operands, grain};
use crate::call::{Call, Operation};

/// A column that goes to several ranks stays in the second-level cache meanwhile.
const COLUMN_BYTES: usize = 256 << 10;

/// Whether senders write anything. They cannot find their places in an output with a list.
pub(super) fn pushes(call: &Call<'_>) -> bool {
    !call.is_variable && !matches!(call.operation, Operation::Scatter | Operation::ReduceScatter)
}

pub(super) fn first_column(call: &Call<'_>) -> Column {
    Column { offset: 0, bytes: COLUMN_BYTES.next_multiple_of(grain(call)) }
}

/// The bytes of a received share that its sender writes.
fn pushed(board: &Board, call: &Call<'_>, share: Span) -> Range<usize> {
    let start = match call.operation {
        _ if !pushes(call) => return 0..0,
        Operation::Broadcast => share.len - share.len / board.size(),
        _ => 0,
    };
    let pages = whole_pages(share.after(start));
    let start = pages.at.addr().wrapping_sub(share.at.addr()).min(share.len);
    start..start + pages.len
}

/// What `column` has of some bytes.
fn within(column: Column, bytes: Range<usize>) -> Column {
    let offset = bytes.start.max(column.offset);
    Column { offset, bytes: bytes.end.min(column.offset + column.bytes).saturating_sub(offset) }
}

pub(super) fn move_column(
    board: &Board,
    operands: &mut Operands,
    loans: &[Loan],
    call: &Call<'_>,
    column: Column,
) -> Result<()> {
    let (rank, size, operation) = (board.rank, board.size(), call.operation);
    let sent_by = |from: usize| call.share(loans[from].input, operation.splits_input(), &[], rank);
    if operation.reduces() {
        return exchange::take(board, call, operands, column, |from| column.of(sent_by(from)));
    }
    for to in board.others_in(call.targets(rank, size)) {
        let share = call.share(loans[to].output, operation.splits_output(), &[], rank);
        let part = within(column, pushed(board, call, share));
        // SAFETY: every rank lent its buffers, and only we write these bytes.
        unsafe { part.of(share).overwrite_part_from(part.of(call.sent(to)), loans[to].output.len) };
    }
    exchange::keep_own(board, call, column);
    exchange::zero_if_unreached(call, column);
    for from in board.others_in(call.sources(rank, size)) {
        let share = call.received(from);
        let pushed = pushed(board, call, share);
        for part in [0..pushed.start, pushed.end..share.len].map(|bytes| within(column, bytes)) {
            // SAFETY: as above.
            unsafe { part.of(share).fill_part_from(part.of(sent_by(from)), call.output.len) };
        }
    }
    Ok(())
}
