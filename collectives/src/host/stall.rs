//! Why a round does not end: whom it waits for, who has failed, and who made another call.

use fishplate_transport::raw::Driver;

use super::{OnHost, State};
use crate::call::Call;
use crate::fault::Fault;

impl OnHost {
    fn is_awaited(&self, call: &Call<'_>, rank: usize) -> bool {
        let board = &self.board;
        match self.state {
            State::NoRoom { ring_bytes, .. } => board.is_in_the_way(rank, ring_bytes),
            _ if !self.awaited(call).contains(&rank) => false,
            _ => board.agrees(rank).is_none() || board.has_abandoned(rank),
        }
    }

    /// The ranks of the group that we are waiting for.
    pub fn awaited_ranks(&self, call: &Call<'_>) -> impl Iterator<Item = u32> {
        let awaited = (0..self.size()).filter(|rank| self.is_awaited(call, *rank));
        awaited.map(|rank| self.board.members[rank].rank)
    }

    /// Fails if a rank that we wait for will never post.
    pub fn check_awaited(&self, driver: &Driver, call: &Call<'_>) -> Result<(), Fault> {
        for (position, member) in self.board.members.iter().enumerate() {
            if let Some(error) =
                driver.channel_error(member.channel).filter(|_| self.is_awaited(call, position))
            {
                return Err(Fault::of_channel(driver, member.channel, member.rank, error.clone()));
            }
        }
        Ok(())
    }

    /// Fails if any rank made another call. It may be waiting for us, and we for a third.
    pub fn check_calls(&self, driver: &Driver) -> Result<(), Fault> {
        match self.board.others().find(|rank| self.board.agrees(*rank) == Some(false)) {
            Some(rank) => Err(self.mismatch(driver, rank)),
            None => Ok(()),
        }
    }

    #[cold]
    pub(super) fn mismatch(&self, driver: &Driver, position: usize) -> Fault {
        let what = match self.board.first_difference(position) {
            Some((ours, theirs)) if ours == theirs => {
                format!(
                    "called {theirs} with another list, element size or algorithm, or after other calls"
                )
            }
            Some((ours, theirs)) if ours == self.mark.summary => format!("called {theirs}"),
            Some((ours, theirs)) => format!("called {theirs} where this rank had called {ours}"),
            None => "made other calls".to_owned(),
        };
        let member = &self.board.members[position];
        Fault::mismatch(driver, member.channel, member.rank, what)
    }
}
