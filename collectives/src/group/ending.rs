//! Aborting and leaving.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use fishplate_transport::Result;
use fishplate_transport::raw::{ChannelId, Driver, Task, lock};

use super::Group;
use crate::join::{Waiter, shrink_context};

#[derive(Default)]
pub(crate) struct Ending(Mutex<State>);

#[derive(Default)]
struct State {
    /// Of the calls that are making another group. Closing this one's contexts does not reach them.
    waiters: Vec<Weak<Waiter>>,
    has_shrunk: bool,
}

impl Ending {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    /// One that the next abort cancels.
    pub fn waiter(&self) -> Arc<Waiter> {
        let (waiter, mut state) = (Arc::default(), self.state());
        state.waiters.retain(|other| other.strong_count() > 0);
        state.waiters.push(Arc::downgrade(&waiter));
        waiter
    }

    /// Returns false if an earlier call has used the group's one shrink.
    pub fn claim_shrink(&self) -> bool {
        !std::mem::replace(&mut self.state().has_shrunk, true)
    }
}

impl Group {
    /// Cancels all that is under way and all that follows, from any thread. It does not wait, and the calls that
    /// are blocked on the group return within a second. Ranks that depend on this one get an error that names it.
    ///
    /// The group can still be [shrunk](Self::shrink), but a shrink that is under way ends too. With recovery, it
    /// ends the whole job.
    pub fn abort(&self) {
        if self.engine().check_process().is_err() {
            return;
        }
        if let Some(session) = &self.session {
            return session.abort("the group was aborted");
        }
        self.give_up("the group was aborted");
        let waiters = std::mem::take(&mut self.ending.state().waiters);
        waiters.iter().filter_map(Weak::upgrade).for_each(|waiter| waiter.cancel());
    }

    /// Leaves in good order, as dropping does, within a second. It does not wait for the other ranks to leave, and
    /// what was sent to them still arrives.
    ///
    /// With recovery it is a collective, and waits until all ranks have come to it, however often they restart.
    pub fn leave(self) {}

    /// As [`leave`](Self::leave). It can fail only with recovery, if the job does so while this waits.
    pub fn try_leave(mut self) -> Result<()> {
        self.leave_session()
    }

    /// As [`leave`](Self::leave), for a rank that has failed. With recovery it does not wait, and the others take
    /// this rank for dead, as they do when a panic drops the group.
    pub fn desert(mut self) {
        self.session = None;
    }

    fn leave_session(&mut self) -> Result<()> {
        // A rank that panics is to be started again.
        let is_orderly = !self.engine().is_inherited() && !std::thread::panicking();
        self.session.take().filter(|_| is_orderly).map_or(Ok(()), |session| session.leave())
    }

    /// Ends the group's collectives and messages, and tells the other ranks.
    pub(super) fn give_up(&self, reason: &str) {
        self.runner.with(|runner, driver| runner.give_up(driver, self.context, reason));
    }

    /// After `give_up`.
    pub(super) fn await_buffers(&self) {
        // It fails once all before it have let go.
        let _ = self.barrier();
        self.await_messages();
    }

    fn await_messages(&self) {
        self.engine().wait_until(|driver| (!driver.has_pending_in(self.context)).then_some(()));
    }

    /// A channel to each rank. None is connected for this.
    pub(super) fn open_for_shrinking(&self, driver: &mut Driver) -> Vec<ChannelId> {
        (0..self.size())
            .map(|rank| self.membership.open_for_shrinking(driver, self.rank, rank))
            .collect()
    }

    pub(super) fn close_for_shrinking(
        &self,
        driver: &mut Driver,
        channels: &[ChannelId],
        farewell: u64,
    ) {
        driver.close_context(shrink_context(self.context), farewell);
        channels.iter().for_each(|channel| driver.release_channel(*channel));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.leave_session();
        if self.engine().is_inherited() || self.channels.is_empty() {
            return;
        }
        if !self.runner.with(|runner, _| runner.is_idle()) {
            self.abort();
            self.await_buffers();
        }
        let may_be_awaited = self.ending.claim_shrink();
        self.runner.with(|runner, driver| {
            runner.leave(driver);
            driver.close_context(self.context, 0);
            // Ranks that shrink, now or later, must not wait for this one.
            if may_be_awaited {
                let channels = self.open_for_shrinking(driver);
                self.close_for_shrinking(driver, &channels, 0);
            }
            self.channels.iter().for_each(|channel| driver.release_channel(*channel));
        });
        self.await_messages();
    }
}
