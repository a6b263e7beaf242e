//! Collectives among the ranks of one host, which work in shared memory and send no messages.
//!
//! Every algorithm here reduces each element once, over all ranks in their order. So all give the same bits,
//! and the choice may depend on where the buffers lie.
//!
//! The `unsafe` blocks rest on the caller's promise for the collective's buffers, and on the board's rounds:
//! a draft is ours alone, and what was posted stays unchanged until we have posted again.

mod board;
mod first_reduces;
mod flat;
mod in_place;
mod staged;

use board::Board;
pub(crate) use board::{BOARD_BYTES, Member};
use fishplate_transport::raw::{Driver, PREFETCH_BYTES_MAX, Span};
use fishplate_transport::{Error, ErrorKind};

use crate::collective::{Collective, Signature};
use crate::fault::{Fault, Progress};
use crate::reduce::{Form, Operand};

/// Up to here, one round in which all read everything beats two in which each reads its share.
const FLAT_BYTES_MAX: usize = 32 << 10;

pub(crate) struct OnHost {
    board: Board,
    reducer: Reducer,
    state: State,
    /// More than two ranks take turns on the cores.
    is_crowded: bool,
}

#[derive(Clone, Copy)]
enum State {
    Flat,
    FirstReduces,
    /// The ranks are telling each other where their buffers are.
    Offering,
    /// The chunk with this number has been posted.
    Staged(usize),
    /// We have reduced this many bytes of our share.
    InPlace(usize),
    /// We have done our share, and wait for the others.
    InPlaceEnding,
}

/// Room for one operand from each rank.
struct Reducer {
    operands: Box<[Operand]>,
    /// Each rank's input and output, while a collective runs in place.
    buffers: Box<[(Span, Span)]>,
}

// SAFETY: the pointers are only used within the call that sets them.
unsafe impl Send for Reducer {}

/// Reduces each rank's `operand` into each of `targets`, for the length of the first.
///
/// # Safety
/// As for `Kernel::reduce`.
#[inline(always)]
unsafe fn reduce<const N: usize>(
    operands: &mut [Operand],
    collective: &Collective,
    operand: impl Fn(usize) -> Span,
    targets: [Span; N],
) {
    operands.iter_mut().enumerate().for_each(|(rank, place)| place.at = operand(rank).at);
    let (ranks, count) =
        (operands.len() as u32, targets[0].len >> collective.element_bytes().trailing_zeros());
    // SAFETY: passed on from the caller.
    unsafe {
        collective.kernel.reduce(
            operands,
            &targets.map(|target| target.at),
            Form::Element,
            ranks,
            count,
        )
    };
}

impl OnHost {
    pub fn new(rank: u32, members: Box<[Member]>, is_crowded: bool) -> Self {
        let size = members.len();
        let reducer = Reducer {
            operands: vec![Operand { at: std::ptr::null(), form: Form::Element }; size].into(),
            buffers: vec![(Span::EMPTY, Span::EMPTY); size].into(),
        };
        Self {
            board: Board::new(rank as usize, members),
            reducer,
            state: State::Flat,
            is_crowded: is_crowded && size > 2,
        }
    }

    #[inline(always)]
    pub fn begin(&mut self, driver: &Driver, collective: &Collective) {
        let bytes = collective.input.len;
        if self.is_crowded && (first_reduces::BYTES_MIN..=first_reduces::BYTES_MAX).contains(&bytes)
        {
            first_reduces::draft(&self.board, collective);
            self.state = State::FirstReduces;
        } else if bytes * (self.board.size() - 1) <= FLAT_BYTES_MAX {
            flat::draft(&self.board, collective);
            self.state = State::Flat;
        } else {
            // A rank whose buffers are private knows already that the data will be staged.
            if !in_place::offer(&self.board, driver, collective) {
                staged::draft(&self.board, collective, 0);
            }
            self.state = State::Offering;
        }
        self.board.post(
            driver,
            collective.signature,
            bytes > PREFETCH_BYTES_MAX || !matches!(self.state, State::Flat),
        );
    }

    /// Does one round's work, if the others post within `looks`.
    #[inline(always)]
    pub fn advance(
        &mut self,
        driver: &Driver,
        collective: &Collective,
        looks: u32,
    ) -> Result<Progress, Fault> {
        match (
            self.board.await_round(collective.signature, flat::prefetched_bytes(collective), looks),
            self.state,
        ) {
            (Ok(false), _) => Ok(Progress::Blocked),
            (Ok(true), State::Flat) => {
                flat::finish(&self.board, &mut self.reducer, collective);
                Ok(Progress::Done)
            }
            (Ok(true), _) => self.advance_large(driver, collective),
            (Err((rank, theirs)), _) => Err(self.mismatch(driver, rank, theirs)),
        }
    }

    fn advance_large(
        &mut self,
        driver: &Driver,
        collective: &Collective,
    ) -> Result<Progress, Fault> {
        let (board, reducer) = (&self.board, &mut self.reducer);
        if let State::Offering = self.state {
            self.state = match in_place::take_offers(board, reducer, collective)? {
                0 => State::Staged(0),
                offers if offers == board.size() => State::InPlace(0),
                _ => {
                    staged::draft(board, collective, 0);
                    return Ok(self.post(driver, collective, State::Staged(0)));
                }
            };
        }
        Ok(match self.state {
            State::FirstReduces => {
                first_reduces::finish(board, reducer, collective);
                Progress::Done
            }
            State::Staged(chunk) if staged::finish_round(board, reducer, collective, chunk) => {
                Progress::Done
            }
            State::Staged(chunk) => self.post(driver, collective, State::Staged(chunk + 1)),
            State::InPlace(done) => {
                match in_place::reduce_piece(board, reducer, collective, done) {
                    None => self.post(driver, collective, State::InPlaceEnding),
                    Some(done) => {
                        self.state = State::InPlace(done);
                        Progress::Moved
                    }
                }
            }
            // Its input may have changed while it was being read. Its channel is about to say why.
            _ if (0..board.size()).any(|rank| board.has_abandoned(rank)) => Progress::Blocked,
            _ => {
                in_place::finish(board, reducer, collective);
                Progress::Done
            }
        })
    }

    fn post(&mut self, driver: &Driver, collective: &Collective, next: State) -> Progress {
        self.board.post(driver, collective.signature, true);
        self.state = next;
        Progress::Moved
    }

    #[cold]
    fn mismatch(&self, driver: &Driver, rank: usize, theirs: Signature) -> Fault {
        let message =
            format!("{} called {theirs}", driver.name_of(self.board.members[rank].channel));
        Fault { error: Error::new(ErrorKind::Mismatch, message), culprit: rank as u32 }
    }

    fn is_awaited(&self, rank: usize) -> bool {
        !self.board.has_posted(rank) || self.board.has_abandoned(rank)
    }

    /// Fails if a rank that we wait for will never post.
    pub fn check_awaited(&self, driver: &Driver) -> Result<Progress, Fault> {
        for (rank, member) in self.board.members.iter().enumerate() {
            if let Some(error) =
                driver.channel_error(member.channel).filter(|_| self.is_awaited(rank))
            {
                return Err(Fault::of_channel(driver, member.channel, rank as u32, error.clone()));
            }
        }
        Ok(Progress::Blocked)
    }

    /// The ranks that we are waiting for.
    pub fn awaited(&self) -> Vec<u32> {
        (0..self.board.size())
            .filter(|rank| self.is_awaited(*rank))
            .map(|rank| rank as u32)
            .collect()
    }

    /// Takes the buffers of a failed collective back from the other ranks.
    pub fn abandon(&mut self, driver: &Driver, collective: &Collective) {
        let has_lent = match self.state {
            State::Flat | State::FirstReduces | State::Staged(_) => false,
            State::Offering => in_place::has_offered(&self.board),
            State::InPlace(_) | State::InPlaceEnding => true,
        };
        if has_lent {
            self.board.abandon();
            // SAFETY: the collective still has its output.
            unsafe { driver.cut_off(collective.output) };
        }
    }
}
