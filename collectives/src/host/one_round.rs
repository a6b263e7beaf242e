//! Any collective of short data: each rank posts once, and takes what it needs.

use fishplate_transport::raw::{Driver, Looks, PREFETCH_BYTES_MAX};

use super::board::Place;
use super::exchange::{self, Column};
use super::{OnHost, State};
use crate::call::Call;
use crate::fault::{Fault, Progress};

impl OnHost {
    #[inline(always)]
    pub(super) fn begin_one_round(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        place: Place,
        ring_bytes: usize,
        looks: Looks<'_>,
    ) -> Result<Progress, Fault> {
        if !self.reserve(ring_bytes, None) {
            return Ok(Progress::Blocked);
        }
        exchange::draft(&self.board, call, place, Column::whole(call));
        let root = Some(call.root as usize).filter(|_| call.operation.has_root());
        self.board.post(driver, self.mark, place, root.filter(|root| *root != self.board.rank));
        self.state = State::OneRound(place);
        exchange::keep_own(&self.board, call, Column::whole(call));
        // Calls that flow one way tend to come in runs, and then need not wait for each line to cross.
        if call.operation.has_root()
            && (self.board.rank == call.root as usize) == call.operation.is_from_root()
        {
            self.board.claim_ahead(ring_bytes);
        }
        self.finish_one_round(driver, call, place, looks)
    }

    #[inline(always)]
    pub(super) fn finish_one_round(
        &mut self,
        driver: &Driver,
        call: &Call<'_>,
        place: Place,
        mut looks: Looks<'_>,
    ) -> Result<Progress, Fault> {
        let (column, awaited) = (Column::whole(call), self.awaited_in(call, place));
        let prefetched =
            if matches!(place, Place::Ring | Place::Shelf) { PREFETCH_BYTES_MAX } else { 0 };
        let has_all = (place == Place::Traded && self.board.await_trade(|| looks.again()))
            || self
                .board
                .await_round(
                    awaited,
                    #[inline(always)]
                    || looks.again(),
                    #[inline(always)]
                    |board, from| {
                        exchange::posted_for_us(board, call, place, column, from)
                            .part(0, prefetched)
                    },
                )
                .map_err(|rank| self.mismatch(driver, rank))?;
        if !has_all {
            return Ok(Progress::Blocked);
        }
        let board = &self.board;
        exchange::take(
            board,
            call,
            &mut self.operands,
            column,
            #[inline(always)]
            |from| exchange::posted_for_us(board, call, place, column, from),
        )
        .map_err(|error| self.own_fault(error))?;
        Ok(Progress::Done)
    }
}
