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
mod lent_exchange;
mod lent_reduction;
mod loan;
mod set_up;
mod staged;
mod stall;

use std::ops::Range;

pub(crate) use board::Mark;
use board::{AREA_BYTES, Board, Member, NOTE_BYTES, Place, RING_PART_BYTES_MAX};
use exchange::Column;
use fishplate_transport::raw::{Driver, LINE, PREFETCH_BYTES_MAX, Span};
use fishplate_transport::{Error, Result};
use loan::Loan;
pub(crate) use set_up::set_up_board;

use crate::call::{Call, Operation, Summary};
use crate::fault::{Fault, Progress};
use crate::reduce::{Form, Operand};

/// Up to here for the busiest rank, one round beats the two that lending or sharing a reduction out take.
const ONE_ROUND_BYTES_MAX: usize = 32 << 10;
/// Up to here, a sender on a core of its own leaves its data in the ring and goes on.
const RUN_AHEAD_BYTES_MAX: usize = 8 << 10;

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
    /// Some rank has yet to read what we would overwrite with this many bytes of the ring.
    Entering(usize),
    OneRound(Place),
    FirstReduces,
    /// The ranks are telling each other where their buffers are.
    Offering,
    /// This column has been posted.
    Exchanging(Column),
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
        self.0.iter_mut().enumerate().for_each(|(rank, place)| place.at = operand(rank).at);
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
        looks: u32,
    ) -> Result<Progress, Fault> {
        self.mark = mark;
        let (share, operation) = (call.share_bytes(), call.operation);
        let posted = share * exchange::posted_shares(&self.board, call);
        if posted <= NOTE_BYTES {
            return self.begin_one_round(driver, call, Place::Note, 0, looks);
        }
        let reads_one = matches!(operation, Operation::Broadcast | Operation::Permute);
        let busiest = if reads_one { share } else { share * (self.size() - 1) };
        let is_shared_out = self.is_crowded
            && operation == Operation::Allreduce
            && (first_reduces::BYTES_MIN..=first_reduces::BYTES_MAX).contains(&share);
        let fits_ring = match operation.is_one_way() {
            true if self.is_crowded => posted <= RING_PART_BYTES_MAX,
            true => posted <= RUN_AHEAD_BYTES_MAX && busiest <= AREA_BYTES,
            false => posted <= PREFETCH_BYTES_MAX && !is_shared_out,
        };
        if fits_ring {
            self.begin_one_round(driver, call, Place::Ring, posted, looks)
        } else if busiest <= ONE_ROUND_BYTES_MAX && !is_shared_out {
            self.begin_in_area(driver, call, looks)
        } else {
            self.begin_long(driver, call, is_shared_out, looks)
        }
    }

    #[inline(always)]
    fn begin_one_round(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        place: Place,
        ring_bytes: usize,
        looks: u32,
    ) -> Result<Progress, Fault> {
        if !self.reserve(ring_bytes) {
            return Ok(Progress::Blocked);
        }
        exchange::draft(&self.board, call, place, Column::whole(call));
        self.post(driver, place, State::OneRound(place));
        exchange::keep_own(&self.board, call, Column::whole(call));
        self.finish_one_round(driver, call, place, looks)
    }

    #[inline(never)]
    fn begin_in_area(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        looks: u32,
    ) -> Result<Progress, Fault> {
        self.begin_one_round(driver, call, Place::Area, 0, looks)
    }

    #[inline(always)]
    fn finish_one_round(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        place: Place,
        looks: u32,
    ) -> Result<Progress, Fault> {
        let column = Column::whole(call);
        let theirs =
            |board: &Board, from| exchange::posted_for_us(board, call, place, column, from);
        let prefetched = if place == Place::Ring { PREFETCH_BYTES_MAX } else { 0 };
        let awaited = self.awaited_in(call, place);
        match self
            .board
            .await_round(awaited, looks, |board, from| theirs(board, from).part(0, prefetched))
        {
            Ok(true) => {}
            Ok(false) => return Ok(Progress::Blocked),
            Err(rank) => return Err(self.mismatch(driver, rank)),
        }
        let board = &self.board;
        exchange::take(board, call, &mut self.operands, column, |from| theirs(board, from))
            .map_err(|error| self.own_fault(error))?;
        Ok(Progress::Done)
    }

    #[inline(always)]
    fn awaited_in(&self, call: &Call<'_>, place: Place) -> Range<usize> {
        if place == Place::Area {
            0..self.size()
        } else {
            call.sources(self.board.rank, self.size())
        }
    }

    #[inline(always)]
    fn reserve(&mut self, ring_bytes: usize) -> bool {
        let has_room = self.board.reserve(ring_bytes);
        if !has_room {
            self.state = State::Entering(ring_bytes);
        }
        has_room
    }

    #[inline(always)]
    fn post(&mut self, driver: &Driver, place: Place, next: State) {
        self.board.post(driver, self.mark, place);
        self.state = next;
    }

    #[inline(never)]
    fn begin_long(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        is_shared_out: bool,
        looks: u32,
    ) -> Result<Progress, Fault> {
        if !self.reserve(0) {
            return Ok(Progress::Blocked);
        }
        if is_shared_out {
            first_reduces::draft(&self.board, call);
            self.post(driver, Place::Area, State::FirstReduces);
        } else if let Some(loan) = loan::offer(&self.board, driver, call) {
            (self.loans[self.board.rank], self.has_lent) = (loan, true);
            self.post(driver, Place::Area, State::Offering);
        } else {
            // A rank whose buffers are private knows already that the data will be copied.
            self.post_first_copy(driver, call);
            self.state = State::Offering;
        }
        self.advance(driver, call, looks)
    }

    /// Whether every rank reduces a slice, and not each rank that has an output all of that.
    fn shares_reduction_out(&self, call: &Call<'_>) -> bool {
        match call.operation {
            Operation::Allreduce => true,
            Operation::Reduce => self.size() > 2 && !self.is_crowded && call.into == Form::Element,
            _ => false,
        }
    }

    fn first_copy(&self, call: &Call<'_>) -> State {
        match self.shares_reduction_out(call) {
            true => State::Staged(0),
            false => State::Exchanging(Column::first(&self.board, call, self.is_crowded)),
        }
    }

    fn post_first_copy(&mut self, driver: &Driver, call: &Call<'_>) {
        match self.first_copy(call) {
            State::Exchanging(column) => self.post_column(driver, call, column),
            staged => {
                staged::draft(&self.board, call, 0);
                self.post(driver, Place::Area, staged);
            }
        }
    }

    fn post_column(&mut self, driver: &Driver, call: &Call<'_>, column: Column) {
        exchange::draft(&self.board, call, Place::Area, column);
        self.post(driver, Place::Area, State::Exchanging(column));
        exchange::keep_own(&self.board, call, column);
    }

    /// Does one round's work, if the others post within `looks`.
    #[inline(never)]
    pub fn advance(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        looks: u32,
    ) -> Result<Progress, Fault> {
        match self.state {
            State::Entering(ring_bytes)
                if self.board.others().any(|rank| self.board.is_in_the_way(rank, ring_bytes)) =>
            {
                Ok(Progress::Blocked)
            }
            State::Entering(_) => {
                Ok(self.begin_anew(driver, call, self.mark, looks)?.after_a_move())
            }
            State::OneRound(place) => self.finish_one_round(driver, call, place, looks),
            _ => match self.board.await_round(0..self.size(), looks, |_, _| Span::EMPTY) {
                Ok(true) => {
                    if let State::Offering = self.state
                        && !self.settle_offers(driver, call)?
                    {
                        return Ok(Progress::Moved);
                    }
                    self.work_on_round(driver, call).map_err(|error| self.own_fault(error))
                }
                Ok(false) => Ok(Progress::Blocked),
                Err(rank) => Err(self.mismatch(driver, rank)),
            },
        }
    }

    /// As `begin`, for callers that are not worth a copy of it.
    #[inline(never)]
    pub fn begin_anew(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        mark: Mark,
        looks: u32,
    ) -> Result<Progress, Fault> {
        self.begin(driver, call, mark, looks)
    }

    /// Chooses between lent buffers and copies. Returns whether this round has work in it.
    fn settle_offers(&mut self, driver: &Driver, call: &Call<'_>) -> Result<bool, Fault> {
        let (board, size) = (&self.board, self.size());
        if (0..size).all(|rank| loan::has_offered(board, rank)) {
            loan::take_all(board, &mut self.loans)?;
            self.state = match call.operation {
                Operation::Allreduce | Operation::Reduce => State::LentReduction(0),
                _ => State::LentExchange(lent_exchange::first_column(call)),
            };
            return Ok(true);
        }
        self.has_lent = false;
        if (0..size).any(|rank| loan::has_offered(board, rank)) {
            self.post_first_copy(driver, call);
            return Ok(false);
        }
        self.state = self.first_copy(call);
        Ok(true)
    }

    fn work_on_round(&mut self, driver: &Driver, call: &Call<'_>) -> Result<Progress> {
        let Self { board, operands, loans, .. } = self;
        match self.state {
            State::FirstReduces => {
                first_reduces::finish(board, operands, call)?;
                return Ok(Progress::Done);
            }
            State::Exchanging(column) => {
                let theirs = |from| exchange::posted_for_us(board, call, Place::Area, column, from);
                exchange::take(board, call, operands, column, theirs)?;
                let Some(next) = column.next(call) else { return Ok(Progress::Done) };
                self.post_column(driver, call, next);
            }
            State::Staged(chunk) if staged::finish_round(board, operands, call, chunk)? => {
                return Ok(Progress::Done);
            }
            State::Staged(chunk) => self.post(driver, Place::Area, State::Staged(chunk + 1)),
            State::LentExchange(column) => {
                lent_exchange::move_column(board, operands, loans, call, column)?;
                self.go_on_or_return(driver, column.next(call).map(State::LentExchange));
            }
            State::LentReduction(done) => {
                let done = lent_reduction::reduce_piece(board, operands, loans, call, done)?;
                self.go_on_or_return(driver, done.map(State::LentReduction));
            }
            // Its input may have changed while it was being read. Its channel is about to say why.
            _ if board.others().any(|rank| board.has_abandoned(rank)) => {
                return Ok(Progress::Blocked);
            }
            _ => {
                if call.operation == Operation::Allreduce {
                    lent_reduction::finish(board, loans, call);
                }
                self.has_lent = false;
                return Ok(Progress::Done);
            }
        }
        Ok(Progress::Moved)
    }

    fn go_on_or_return(&mut self, driver: &Driver, next: Option<State>) {
        match next {
            Some(next) => self.state = next,
            None => self.post(driver, Place::Area, State::Returning),
        }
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
