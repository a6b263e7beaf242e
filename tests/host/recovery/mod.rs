//! Recovery with real processes.

mod checkpoints;
mod deaths;
mod failures;
mod rabit;

use crate::common::Rank;
use crate::common::children::die;

/// Dies in its first life, once all ranks have got here.
fn die_together(rank: &Rank, counter: usize, attempt: u32, is_victim: bool) {
    if attempt == 0 {
        rank.board.raise(counter);
        rank.board.await_count(counter, rank.size.into());
        if is_victim {
            die();
        }
    }
}
