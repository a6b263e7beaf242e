//! Finds out whether all ranks of a host have GPU buffers in a collective, at no cost to those that have not.
//!
//! A rank with host buffers just posts its next round. One with GPU buffers shows its call, and looks at the others.
//! If all show the same call, they leave the board alone. If any has posted, the rest copy their data to the host and
//! post too. So do ranks whose calls differ, and the board then names the difference.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use fishplate_transport::raw::Driver;

use super::OnHost;
use crate::fault::Fault;

/// What a rank shows.
#[repr(C)]
pub(super) struct Sign {
    /// Its latest collective with GPU buffers, and the digest of its calls up to that.
    sequence: AtomicU64,
    digest: AtomicU64,
    /// The latest in which it has seen all ranks show the same.
    agreed: AtomicU64,
}

/// Where the ranks of a host carry a collective out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Venue {
    Gpus,
    Board,
}

impl OnHost {
    pub fn show_gpu_call(&self, driver: &Driver, sequence: u64, digest: u32) {
        let sign = self.board.sign(self.board.rank);
        sign.digest.store(digest.into(), Release);
        sign.sequence.store(sequence, Release);
        self.board.nudge_others(driver);
    }

    /// The venue of the call that we show. While that is open, `absent` gets the ranks that have yet to come.
    pub fn find_venue(
        &self,
        driver: &Driver,
        absent: &mut Vec<u32>,
    ) -> Result<Option<Venue>, Fault> {
        let (board, own) = (&self.board, self.board.sign(self.board.rank));
        let (sequence, digest) = (own.sequence.load(Acquire), own.digest.load(Acquire));
        let mut gone = None;
        absent.clear();
        for rank in board.others() {
            // A rank that has gone on changes these in the reverse order, so a later value never hides the reason.
            let sign = board.sign(rank);
            let has_come = sign.sequence.load(Acquire) == sequence;
            let differs = has_come && sign.digest.load(Acquire) != digest;
            let has_posted = board.is_ahead(rank);
            if sign.agreed.load(Acquire) == sequence {
                continue;
            }
            if has_posted || differs {
                absent.clear();
                return Ok(Some(Venue::Board));
            }
            if !has_come {
                let member = &board.members[rank];
                absent.push(member.rank);
                gone = gone.or(driver.channel_error(member.channel).map(|error| (member, error)));
            }
        }
        if let Some((member, error)) = gone {
            return Err(Fault::of_channel(driver, member.channel, member.rank, error.clone()));
        }
        Ok(absent.is_empty().then(|| {
            own.agreed.store(sequence, Release);
            Venue::Gpus
        }))
    }
}
