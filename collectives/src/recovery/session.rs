//! What a recovering group has in place of connections: its task in the engine, and the threads behind that.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use fishplate_transport::raw::{ChannelId, Driver, RequestId, Task, TaskHandle};
use fishplate_transport::{Error, ErrorKind, Request, Result};

use super::connection::TrackerConnection;
use super::member::{Member, Work};
use super::task::RecoveryTask;
use super::tracker::message::{TEXT_BYTES_MAX, ToTracker};
use super::worker::{Event, Worker};
use super::{Checkpoint, RecoveryOptions};
use crate::join::{Applicant, Job, Membership, Root, Waiter};
use crate::{Group, Strategy};
use fishplate_transport::raw::spawn;

pub(crate) struct Session {
    task: Arc<TaskHandle<RecoveryTask>>,
    tracker: Arc<TrackerConnection>,
    worker: Sender<Event>,
    thread: Option<JoinHandle<()>>,
    has_told_of_locals: AtomicBool,
}

impl Session {
    /// Returns once this rank can begin, or can replay.
    pub fn join(
        applicant: Applicant,
        (root, job): (Root, Job),
        options: RecoveryOptions,
        waiter: &Waiter,
    ) -> Result<Group> {
        let Applicant { rank, size, overrides, .. } = applicant;
        let (domain, attempt) = (&applicant.domain.clone(), options.attempt);
        let tracker = TrackerConnection::new(root, job, domain, [rank, size])?;
        let (events, (sender, first_membership)) = (mpsc::channel(), mpsc::channel::<Membership>());
        let worker = events.0.clone();
        let task = RecoveryTask::new(Member::new(rank, options), worker.clone());
        let task = Arc::new(TaskHandle::new(domain.engine(), task));
        let work = Worker::new(task.clone(), applicant, attempt, tracker.clone(), events, sender);
        let thread = Some(spawn("fishplate-epoch", || work.run())?);
        let session = Self { task, tracker, worker, thread, has_told_of_locals: false.into() };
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
        self.task.with(|task, driver| unsafe { task.submit(driver, work) })
    }

    fn run(&self, work: Work) -> Result<()> {
        debug_assert!(!matches!(work, Work::Collective(_)));
        // SAFETY: it has no buffers, and so outlasts nothing.
        self.task.engine().wait(unsafe { self.start(work) }).result.map(drop)
    }

    pub fn load(&self) -> Result<Option<Checkpoint>> {
        self.run(Work::Load).map(|()| self.checkpoint())
    }

    pub fn commit(&self, draft: &Checkpoint) -> Result<()> {
        self.run(Work::Checkpoint(draft.clone()))?;
        if !draft.local().is_empty() && !self.has_told_of_locals.swap(true, Relaxed) {
            let _ = self.tracker.send(&ToTracker::HasLocals);
        }
        Ok(())
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        self.task.with(|task, _| task.member.checkpoint().cloned())
    }

    /// An earlier failure is not reported again.
    pub fn leave(&self) -> Result<()> {
        let had_failed = self.failure().is_some();
        self.run(Work::Leave).or_else(|error| if had_failed { Ok(()) } else { Err(error) })
    }

    pub fn replays_next_call(&self) -> bool {
        self.task.with(|task, _| task.member.replays_next_call())
    }

    pub fn abort(&self, reason: &str) {
        self.task.with(|task, driver| {
            task.fail_job(driver, Error::new(ErrorKind::Cancelled, reason));
            task.step(driver);
        });
    }

    pub fn failure(&self) -> Option<Error> {
        self.task.with(|task, _| task.failure.clone())
    }

    pub fn last_strategy(&self) -> Option<Strategy> {
        self.task.with(|task, _| task.epoch.as_ref()?.runner.chooser.last)
    }

    /// `None` between epochs.
    pub fn with_channel<R>(
        &self,
        rank: u32,
        look: impl FnOnce(&Driver, ChannelId) -> R,
    ) -> Option<R> {
        self.task.with(|task, driver| {
            Some(look(driver, *task.epoch.as_ref()?.channels.get(rank as usize)?))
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
        if self.tracker.send(&ToTracker::Print(text.to_owned())).is_err() {
            super::print(text);
        }
        Ok(())
    }
}

impl Drop for Session {
    /// Unless all ranks have left, the others take this one for dead.
    fn drop(&mut self) {
        let engine = self.task.engine();
        if engine.is_inherited() {
            // The threads are the parent's.
            return std::mem::forget((
                self.thread.take(),
                self.tracker.clone(),
                self.worker.clone(),
            ));
        }
        let is_settled = self.task.with(|task, _| {
            task.is_deserting |= task.failure.is_none();
            task.failure.is_none() && task.is_idle()
        });
        if !is_settled {
            self.abort("the group was dropped during a call");
            // It fails once all before it have let go.
            let _ = self.run(Work::Leave);
        }
        let _ = self.worker.send(Event::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}
