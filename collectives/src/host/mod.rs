//! Collectives among the ranks of one host, which work in shared memory and send no messages.
//!
//! Every algorithm here reduces each element once, over all ranks in their order. So all give the same bits,
//! and the choice may depend on where the buffers lie.
//!
//! The `unsafe` blocks rest on the caller's promise for the collective's buffers, and on the board's rounds:
//! a draft is ours alone, and what was posted stays unchanged until we have posted again.

mod board;
mod exchange;
mod first_reduces;
#[cfg(feature = "cuda")]
mod gpu_meeting;
mod lent_exchange;
mod lent_reduction;
mod loan;
mod many_rounds;
mod one_round;
mod set_up;
mod staged;
mod stall;

use std::ops::Range;

pub(crate) use board::Mark;
use board::{AREA_BYTES, Board, Member, NOTE_BYTES, Place, RING_PART_BYTES_MAX};
use exchange::Column;
use fishplate_transport::raw::{Driver, LINE, Looks, PREFETCH_BYTES_MAX, Span};
use fishplate_transport::{Error, Result};
#[cfg(feature = "cuda")]
pub(crate) use gpu_meeting::Venue;
use loan::Loan;
pub(crate) use set_up::set_up_board;

use crate::call::{Call, Operation, Summary};
use crate::fault::{Fault, Progress};
use crate::reduce::{Form, Operand};

/// Up to here for the busiest rank, one round beats the two that lending or sharing a reduction out take.
const ONE_ROUND_BYTES_MAX: usize = 32 << 10;
/// The same where a round costs each rank a turn on a core.
const CROWDED_ONE_ROUND_BYTES_MAX: usize = 96 << 10;
/// Up to here, a sender on a core of its own leaves its data in the ring and goes on.
const RUN_AHEAD_BYTES_MAX: usize = 24 << 10;
/// Up to here for the busiest rank, a blocking call makes no general progress between rounds that need no long wait.
const AT_ONCE_BYTES_MAX: usize = 4 << 20;

pub(crate) struct OnHost {
    board: Board,
    operands: Operands,
    /// Each rank's buffers, while all have lent them.
    loans: Box<[Loan]>,
    /// Other ranks may be using ours.
    has_lent: bool,
    mark: Mark,
    state: State,
    /// More than two ranks take turns on the cores.
    is_crowded: bool,
}

#[derive(Clone, Copy)]
enum State {
    /// Some rank has yet to read what we would overwrite, with the call's first round or with this column.
    NoRoom {
        ring_bytes: usize,
        column: Option<Column>,
    },
    OneRound(Place),
    FirstReduces,
    /// We have told the others where our buffers are, and wait to hear whether all could.
    Offering,
    /// This column has been posted.
    Exchanging(Place, Column),
    /// The chunk with this number has been posted.
    Staged(usize),
    /// This column is next.
    LentExchange(Column),
    /// We have reduced this many bytes of our share.
    LentReduction(usize),
    /// We have done our part, and wait until the others have.
    Returning,
}

/// Room for one operand from each rank.
struct Operands(Box<[Operand]>);

// SAFETY: the pointers are only used within the call that sets them.
unsafe impl Send for Operands {}

impl Operands {
    /// Reduces `bytes` of each rank's `operand` into each of `targets`.
    ///
    /// # Safety
    /// As for `Kernel::reduce`.
    #[inline(always)]
    unsafe fn reduce<const N: usize>(
        &mut self,
        call: &Call<'_>,
        operand: impl Fn(usize) -> Span,
        targets: [Span; N],
        bytes: usize,
    ) -> Result<()> {
        for (rank, place) in self.0.iter_mut().enumerate() {
            place.at = operand(rank).at;
        }
        // SAFETY: passed on from the caller.
        unsafe {
            call.reduce(
                &self.0,
                &targets.map(|target| target.at),
                call.into,
                call.elements_in(bytes),
            )
        }
    }
}

/// The least length that is whole elements and whole cache lines.
fn grain(call: &Call<'_>) -> usize {
    call.width * (LINE >> call.width.trailing_zeros().min(LINE.ilog2()))
}

/// Whether an area has room for some of the call's elements for each of `size` ranks.
pub(crate) fn fits_board(call: &Call<'_>, size: usize) -> bool {
    grain(call) * size <= AREA_BYTES
}

impl OnHost {
    fn new(position: usize, members: Box<[Member]>, is_crowded: bool) -> Self {
        let size = members.len();
        Self {
            board: Board::new(position, members),
            operands: Operands(
                vec![Operand { at: std::ptr::null(), form: Form::Element }; size].into(),
            ),
            loans: vec![Loan::NOTHING; size].into(),
            has_lent: false,
            mark: Mark { summary: Summary(0), digest: 0 },
            state: State::OneRound(Place::Note),
            is_crowded: is_crowded && size > 2,
        }
    }

    fn size(&self) -> usize {
        self.board.size()
    }

    /// Starts a call, and takes its first round if the others post within `looks`.
    #[inline(always)]
    pub fn begin(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        mark: Mark,
        looks: Looks<'_>,
    ) -> Result<Progress, Fault> {
        self.mark = mark;
        let posted = call.share_bytes() * exchange::posted_shares(&self.board, call);
        if posted <= NOTE_BYTES && self.is_swap(call) {
            self.begin_one_round(driver, call, Place::Traded, 0, looks)
        } else if posted <= NOTE_BYTES {
            self.begin_one_round(driver, call, Place::Note, 0, looks)
        } else if posted <= PREFETCH_BYTES_MAX && !self.suits_first_reduces(call) {
            let (place, ring_bytes) =
                if call.operation.is_one_way() { (Place::Ring, posted) } else { (Place::Shelf, 0) };
            self.begin_one_round(driver, call, place, ring_bytes, looks)
        } else {
            // The copy lets the short ways keep the call in registers.
            self.begin_longer(driver, &{ *call }, posted, looks)
        }
    }

    /// As `begin`, for callers that are not worth a copy of it.
    #[inline(never)]
    pub fn begin_anew(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        mark: Mark,
        looks: Looks<'_>,
    ) -> Result<Progress, Fault> {
        self.begin(driver, call, mark, looks)
    }

    /// Whether we are a pair in which each waits for the other.
    #[inline(always)]
    fn is_swap(&self, call: &Call<'_>) -> bool {
        let other = 1 ^ self.board.rank;
        self.size() == 2
            && !call.operation.has_root()
            && call.sources(self.board.rank, 2).contains(&other)
            && call.targets(self.board.rank, 2).contains(&other)
    }

    #[inline(always)]
    fn suits_first_reduces(&self, call: &Call<'_>) -> bool {
        self.is_crowded
            && call.operation == Operation::Allreduce
            && (first_reduces::BYTES_MIN..=first_reduces::BYTES_MAX).contains(&call.share_bytes())
    }

    #[inline(never)]
    fn begin_longer(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        posted: usize,
        looks: Looks<'_>,
    ) -> Result<Progress, Fault> {
        let reads_one = matches!(call.operation, Operation::Broadcast | Operation::Permute);
        let busiest = call.share_bytes() * if reads_one { 1 } else { self.size() - 1 };
        let runs_ahead = (call.operation.has_root()
            || (call.operation.is_one_way() && self.size() > 2))
            && match self.is_crowded {
                true => posted <= RING_PART_BYTES_MAX,
                false => posted <= RUN_AHEAD_BYTES_MAX && busiest <= AREA_BYTES,
            };
        let is_short = busiest
            <= if self.is_crowded { CROWDED_ONE_ROUND_BYTES_MAX } else { ONE_ROUND_BYTES_MAX }
            && !call.operation.has_root()
            && !self.suits_first_reduces(call);
        if runs_ahead || is_short {
            let (place, ring_bytes) =
                if runs_ahead { (Place::Ring, posted) } else { (Place::Area, 0) };
            return self.begin_one_round(driver, call, place, ring_bytes, looks);
        }
        if !self.reserve(0, None) {
            return Ok(Progress::Blocked);
        }
        self.begin_rounds(driver, call);
        let takes_all_rounds = looks.are_many() && busiest <= AT_ONCE_BYTES_MAX;
        loop {
            match self.advance(driver, call, looks)? {
                Progress::Moved if takes_all_rounds => {}
                progress => return Ok(progress),
            }
        }
    }

    /// Does one round's work, if the others post within `looks`.
    #[inline(never)]
    pub fn advance(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        mut looks: Looks<'_>,
    ) -> Result<Progress, Fault> {
        match self.state {
            State::NoRoom { ring_bytes, .. }
                if self.board.others().any(|rank| self.board.is_in_the_way(rank, ring_bytes)) =>
            {
                Ok(Progress::Blocked)
            }
            State::NoRoom { column: None, .. } => {
                Ok(self.begin_anew(driver, call, self.mark, looks)?.after_a_move())
            }
            State::NoRoom { column: Some(column), .. } => {
                self.post_column(driver, call, Place::Ring, column);
                Ok(Progress::Moved)
            }
            State::OneRound(place) => self.finish_one_round(driver, call, place, looks),
            _ => match self.board.await_round(
                self.awaited(call),
                || looks.again(),
                |_, _| Span::EMPTY,
            ) {
                Ok(true) => self.work_on_round(driver, call),
                Ok(false) => Ok(Progress::Blocked),
                Err(rank) => Err(self.mismatch(driver, rank)),
            },
        }
    }

    /// The ranks that must post before this round ends for us.
    fn awaited(&self, call: &Call<'_>) -> Range<usize> {
        match self.state {
            State::OneRound(place) | State::Exchanging(place, _) => self.awaited_in(call, place),
            _ => 0..self.size(),
        }
    }

    #[inline(always)]
    fn awaited_in(&self, call: &Call<'_>, place: Place) -> Range<usize> {
        if matches!(place, Place::Shelf | Place::Area) {
            0..self.size()
        } else {
            call.sources(self.board.rank, self.size())
        }
    }

    #[inline(always)]
    fn reserve(&mut self, ring_bytes: usize, column: Option<Column>) -> bool {
        let has_room = self.board.reserve(ring_bytes);
        if !has_room {
            self.state = State::NoRoom { ring_bytes, column };
        }
        has_room
    }

    #[inline(always)]
    fn post(&mut self, driver: &Driver, place: Place, next: State) {
        self.board.post(driver, self.mark, place, None);
        self.state = next;
    }

    #[cold]
    fn own_fault(&self, error: Error) -> Fault {
        Fault::of_reducer(self.board.members[self.board.rank].rank, &error)
    }

    /// Takes the buffers of a failed collective back from the other ranks.
    pub fn abandon(&mut self, driver: &Driver) {
        if std::mem::take(&mut self.has_lent) {
            self.board.abandon();
            // SAFETY: the collective still has its output.
            unsafe { driver.cut_off(self.loans[self.board.rank].output) };
        }
    }
}
