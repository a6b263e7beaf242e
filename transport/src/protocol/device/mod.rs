//! GPU memory in messages, reads and writes. Neither end knows what the other's memory is.
//!
//! Such memory goes through the protocol as a *disguised* span, which is cut like any other but never touched.
//! Wherever bytes would be copied to or from one, they come here instead:
//!
//! | | Bytes that leave | Bytes that arrive |
//! |---|---|---|
//! | RDMA | cards move them in place. What they cannot is staged | the same |
//! | one host | are *lent*, and staged if the peer cannot borrow them | are copied from the lender's GPU |
//! | staged | are downloaded to pinned chunks, and sent from there | are gathered in pinned memory, and uploaded |
//!
//! A request has a *job*, which waits for the caller's stream before any bytes move, and for our copies once the
//! peer is done. Matching does not wait for streams.

mod arriving;
mod cut;
mod jobs;
mod leaving;
mod loans;
mod pace;

use jobs::Job;
use leaving::Outlets;
use loans::Answer;
use pace::Pace;
use rustc_hash::FxHashMap;

use super::Protocol;
use crate::Result;
use crate::cuda::{Context, Export, Staging};
use crate::links::Rails;
use crate::rail::PeerId;

/// A staging area, and how often it had failed when something began to use it.
#[derive(Clone, Copy, Default)]
struct StagingUse {
    staging: usize,
    failures: u64,
}

#[derive(Default)]
pub(super) struct Devices {
    /// By request.
    jobs: FxHashMap<u32, Job>,
    /// The requests that wait for their streams, and those at `Stage::Copying`.
    gated: Vec<u32>,
    copying: Vec<u32>,
    /// By number.
    regions: FxHashMap<u32, StagingUse>,
    outlets: Outlets,
    /// The allocation that each peer's next loan is of.
    offers: FxHashMap<u32, Export>,
    answers: Vec<Answer>,
    pace: Pace,
    stagings: Vec<Staging>,
}

impl Devices {
    pub fn is_gated(&self, request: u32) -> bool {
        self.jobs[&request].gate.is_some()
    }

    fn use_of(&self, staging: usize) -> StagingUse {
        StagingUse { staging, failures: self.stagings[staging].failures() }
    }

    fn failure_at(&self, used: StagingUse) -> Option<&crate::Error> {
        self.stagings[used.staging].failure_since(used.failures)
    }
}

impl Protocol {
    fn staging_for(&mut self, rails: &Rails, context: Context) -> Result<StagingUse> {
        let stagings = &mut self.devices.stagings;
        let known = stagings.iter().position(|staging| staging.context == context);
        if known.is_none() {
            // SAFETY: a staging area drops the leases before the memory.
            stagings.push(Staging::new(context, |pinned| unsafe { rails.network.vouch(pinned) })?);
        }
        let staging = known.unwrap_or(stagings.len() - 1);
        Ok(self.devices.use_of(staging))
    }

    /// Sets aside all that transfers in `context` will need.
    pub fn prepare_device(&mut self, rails: &Rails, context: Context) -> Result<()> {
        self.staging_for(rails, context).map(drop)
    }

    /// Returns whether anything moved.
    #[cold]
    #[inline(never)]
    pub fn poll_devices(&mut self, rails: &mut Rails) -> bool {
        self.devices.stagings.iter_mut().for_each(Staging::poll);
        let moved = self.pass_gates()
            | self.pump_outlets(rails)
            | self.give_answers(rails)
            | self.end_copying();
        let Devices { gated, copying, outlets, answers, pace, .. } = &mut self.devices;
        pace.is_wanted = gated.len() + copying.len() + answers.len() > 0 || outlets.have_work();
        if moved {
            pace.hurry();
        }
        moved
    }

    /// Drops all that was under way with a peer whose link has been closed. Its requests are the caller's to fail.
    pub(super) fn forget_device_work(&mut self, peer: PeerId) {
        let Devices { outlets, offers, answers, stagings, .. } = &mut self.devices;
        outlets.forget(peer, stagings);
        answers.retain(|answer| answer.peer != peer);
        offers.remove(&peer.0);
        for (imports, lane) in stagings.iter_mut().map(Staging::imports) {
            imports.forget(lane, peer.0);
        }
    }

    /// Says that a region, which has just been added, is GPU memory.
    pub fn add_device_region(
        &mut self,
        rails: &Rails,
        number: u32,
        context: Context,
    ) -> Result<()> {
        let used = self.staging_for(rails, context)?;
        self.devices.regions.insert(number, used);
        Ok(())
    }

    /// Blocks until no copy touches a region that has been removed, and whose replies are over.
    pub fn settle_device_region(&mut self, number: u32) {
        if let Some(used) = self.devices.regions.remove(&number) {
            let staging = &mut self.devices.stagings[used.staging];
            staging.settle();
            if let Err(cause) = staging.context.flush_remote_writes() {
                tracing::warn!("writes to a withdrawn region may not show yet: {cause}");
            }
        }
    }
}
