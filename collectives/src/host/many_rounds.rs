//! Takes long data through its rounds: between lent buffers if all ranks can lend theirs, and else by copies.

use fishplate_transport::Result;
use fishplate_transport::raw::Driver;

use super::board::{Place, RING_PART_BYTES_MAX};
use super::exchange::{self, Column};
use super::{OnHost, State, first_reduces, grain, lent_exchange, lent_reduction, loan, staged};
use crate::call::{Call, Operation};
use crate::fault::{Fault, Progress};
use crate::reduce::Form;

/// Beyond this a share comes from memory, where the longer columns of an area gain more than their waits cost.
const CROWDED_STREAM_BYTES_MAX: usize = 1 << 20;

impl OnHost {
    /// There is room for two rounds.
    pub(super) fn begin_rounds(&mut self, driver: &Driver, call: &Call<'_>) {
        if self.suits_first_reduces(call) {
            first_reduces::draft(&self.board, call);
            return self.post(driver, Place::Area, State::FirstReduces);
        }
        let loan = loan::offer(&self.board, driver, call);
        self.post(driver, Place::Note, State::Offering);
        match loan {
            Some(loan) => (self.loans[self.board.rank], self.has_lent) = (loan, true),
            // We know already that the data will be copied.
            None => self.begin_copying(driver, call),
        }
    }

    fn begin_copying(&mut self, driver: &Driver, call: &Call<'_>) {
        let shares_reduction_out = match call.operation {
            Operation::Allreduce => true,
            // That spares the root time, and costs all ranks together more.
            Operation::Reduce => !self.is_crowded && call.into == Form::Element,
            _ => false,
        };
        if shares_reduction_out {
            staged::draft(&self.board, call, 0);
            return self.post(driver, Place::Area, State::Staged(0));
        }
        let streams = call.operation.has_root()
            && !(self.is_crowded && call.share_bytes() > CROWDED_STREAM_BYTES_MAX)
            && grain(call) * exchange::posted_shares(&self.board, call) <= RING_PART_BYTES_MAX;
        let place = if streams { Place::Ring } else { Place::Area };
        self.post_column(
            driver,
            call,
            place,
            Column::first(&self.board, call, place, self.is_crowded),
        );
    }

    pub(super) fn post_column(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        place: Place,
        column: Column,
    ) {
        let posted = column.bytes * exchange::posted_shares(&self.board, call);
        if place == Place::Area || self.reserve(posted, Some(column)) {
            exchange::draft(&self.board, call, place, column);
            self.post(driver, place, State::Exchanging(place, column));
            exchange::keep_own(&self.board, call, column);
        }
    }

    /// Once the awaited ranks have posted.
    pub(super) fn work_on_round(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
    ) -> Result<Progress, Fault> {
        if let State::Offering = self.state {
            if !self.board.others().all(|rank| loan::has_offered(&self.board, rank)) {
                self.has_lent = false;
                self.begin_copying(driver, call);
                return Ok(Progress::Moved);
            }
            loan::take_all(&self.board, call, &mut self.loans)?;
            self.state = match call.operation {
                Operation::Allreduce | Operation::Reduce => State::LentReduction(0),
                _ => State::LentExchange(lent_exchange::first_column(call)),
            };
        }
        self.move_data(driver, call).map_err(|error| self.own_fault(error))
    }

    fn move_data(&mut self, driver: &Driver, call: &Call<'_>) -> Result<Progress> {
        let Self { board, operands, loans, .. } = self;
        match self.state {
            State::FirstReduces => {
                first_reduces::finish(board, operands, call)?;
                return Ok(Progress::Done);
            }
            State::Exchanging(place, column) => {
                let theirs = |from| exchange::posted_for_us(board, call, place, column, from);
                exchange::take(board, call, operands, column, theirs)?;
                let Some(next) = column.next(call) else { return Ok(Progress::Done) };
                self.post_column(driver, call, place, next);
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
}
