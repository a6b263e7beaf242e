//! What a recovering group has in place of connections: its steward, and the threads behind that.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use fishplate_transport::raw::{ChannelId, Driver, RequestId, Task, TaskHandle};
use fishplate_transport::{Domain, Error, ErrorKind, Request, Result};

use super::liaison::{Event, Liaison};
use super::line::Line;
use super::member::{Member, Work};
use super::steward::Steward;
use super::tracker::message::{Petition, TEXT_BYTES_MAX};
use super::{Checkpoint, RecoveryOptions};
use crate::join::{Job, Membership, Residence, Root, Waiter, spawn};
use crate::{Group, Strategy};

pub(crate) struct Session {
    steward: Arc<TaskHandle<Steward>>,
    line: Arc<Line>,
    liaison: Sender<Event>,
    thread: Option<JoinHandle<()>>,
    has_told_of_locals: AtomicBool,
}

impl Session {
    /// Returns once this rank can begin, or can replay.
    pub fn join(
        domain: &Domain,
        (root, job): (Root, Job),
        place @ [rank, _]: [u32; 2],
        options: RecoveryOptions,
        waiter: &Waiter,
    ) -> Result<Group> {
        let residence = Residence::open(domain, place, job.credential, root.own_ip(&job))?;
        let (overrides, attempt) = (residence.overrides, options.attempt);
        let line = Line::new(root, job, domain, place)?;
        let (events, (sender, first_membership)) = (mpsc::channel(), mpsc::channel::<Membership>());
        let liaison = events.0.clone();
        let steward = Steward::new(Member::new(rank, options), liaison.clone());
        let steward = Arc::new(TaskHandle::new(domain.engine(), steward));
        let work = Liaison::new(steward.clone(), residence, attempt, line.clone(), events, sender);
        let thread = Some(spawn("fishplate-mend", || work.run())?);
        let session = Self { steward, line, liaison, thread, has_told_of_locals: false.into() };
        // SAFETY: it has no buffers.
        let id = unsafe { session.start(Work::Join) };
        waiter.wait(Request::<(), ()>::from_raw(domain.engine(), id, ()))?;
        let membership = first_membership.try_recv().expect("the join has had an epoch");
        Ok(Group::recovering(domain, rank, membership, overrides, session))
    }

    /// # Safety
    /// A collective's buffers must be valid until the request has ended.
    pub unsafe fn start(&self, work: Work) -> RequestId {
        // SAFETY: passed on from the caller.
        self.steward.with(|steward, driver| unsafe { steward.submit(driver, work) })
    }

    fn run(&self, work: Work) -> Result<()> {
        debug_assert!(!matches!(work, Work::Collective(_)));
        // SAFETY: it has no buffers, and so outlasts nothing.
        self.steward.engine().wait(unsafe { self.start(work) }).result.map(drop)
    }

    pub fn load(&self) -> Result<Option<Checkpoint>> {
        self.run(Work::Load).map(|()| self.checkpoint())
    }

    pub fn commit(&self, draft: &Checkpoint) -> Result<()> {
        self.run(Work::Checkpoint(draft.clone()))?;
        if !draft.local().is_empty() && !self.has_told_of_locals.swap(true, Relaxed) {
            let _ = self.line.send(&Petition::HasLocals);
        }
        Ok(())
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        self.steward.with(|steward, _| steward.member.checkpoint().cloned())
    }

    /// An earlier failure is not reported again.
    pub fn leave(&self) -> Result<()> {
        let had_failed = self.failure().is_some();
        self.run(Work::Leave).or_else(|error| if had_failed { Ok(()) } else { Err(error) })
    }

    pub fn replays_next_call(&self) -> bool {
        self.steward.with(|steward, _| steward.member.replays_next_call())
    }

    pub fn abort(&self, reason: &str) {
        self.steward.with(|steward, driver| {
            steward.condemn(driver, Error::new(ErrorKind::Cancelled, reason));
            steward.step(driver);
        });
    }

    pub fn failure(&self) -> Option<Error> {
        self.steward.with(|steward, _| steward.failure.clone())
    }

    pub fn last_strategy(&self) -> Option<Strategy> {
        self.steward.with(|steward, _| steward.epoch.as_ref()?.runner.chooser.last)
    }

    /// `None` between epochs.
    pub fn with_channel<R>(
        &self,
        rank: u32,
        look: impl FnOnce(&Driver, ChannelId) -> R,
    ) -> Option<R> {
        self.steward.with(|steward, driver| {
            Some(look(driver, *steward.epoch.as_ref()?.channels.get(rank as usize)?))
        })
    }

    pub fn print(&self, text: &str) -> Result<()> {
        if text.len() > TEXT_BYTES_MAX {
            let len = text.len();
            return Err(Error::invalid(format_args!(
                "a text has up to {TEXT_BYTES_MAX} bytes, not {len}"
            )));
        }
        // The text is not lost with the tracker, nor the job with the text.
        if self.line.send(&Petition::Print(text.to_owned())).is_err() {
            super::print(text);
        }
        Ok(())
    }
}

impl Drop for Session {
    /// Unless all ranks have left, the others take this one for dead.
    fn drop(&mut self) {
        let engine = self.steward.engine();
        if engine.is_inherited() {
            // The threads are the parent's.
            return std::mem::forget((self.thread.take(), self.line.clone(), self.liaison.clone()));
        }
        let is_settled = self.steward.with(|steward, _| {
            steward.is_deserting |= steward.failure.is_none();
            steward.failure.is_none() && steward.is_idle()
        });
        if !is_settled {
            self.abort("the group was dropped during a call");
            // It fails once all before it have let go.
            let _ = self.run(Work::Leave);
        }
        let _ = self.liaison.send(Event::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}
