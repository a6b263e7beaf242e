//! The thread that runs the steps that would block the task, and tells it what the tracker says.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fishplate_transport::raw::TaskHandle;
use fishplate_transport::{Error, ErrorKind, Result};

use super::Model;
use super::connection::TrackerConnection;
use super::member::Holdings;
use super::plan::lost;
use super::task::{Epoch, RecoveryTask};
use super::tracker::message::{Table, ToRank, ToTracker};
use crate::Group;
use crate::call::mix;
use crate::join::{
    Applicant, Contexts, JoinTimer, Membership, Profile, Waiter, assemble, idle_runner,
};
use fishplate_transport::raw::spawn;

/// How long the tracker may take to say who is missing.
const QUESTION_TIME: Duration = Duration::from_secs(2);
/// How long it may take to confirm that the job has failed. An abort must return within a second.
const GIVING_UP_TIME: Duration = Duration::from_millis(500);
/// How long a rank that leaves waits for a tracker that has died.
const RETURN_TIME: Duration = Duration::from_secs(2);
/// So many epochs in a row may end with no death and no progress.
const FUTILE_EPOCHS_MAX: u32 = 8;

pub(super) enum BlockingStep {
    Regroup(Holdings),
    Save(Arc<Model>),
    Depart,
    /// With what to tell the other ranks.
    GiveUp(Option<Error>),
}

pub(super) enum Event {
    BlockingStep(BlockingStep),
    /// The job has failed during a blocking step.
    Interruption,
    Warning(String),
    Connected,
    Unreachable(Error),
    ToRank(ToRank),
    Disconnected(Error),
    Assembled(Result<Box<Group>>),
    Stop,
}

/// The inner error ends only the epoch.
type Answer = Result<Result<()>>;

#[derive(PartialEq, Eq)]
enum State {
    Down,
    Dialling,
    Up,
}

pub(super) struct Worker {
    task: Arc<TaskHandle<RecoveryTask>>,
    applicant: Applicant,
    attempt: u32,
    tracker: Arc<TrackerConnection>,
    connection: State,
    listener: Option<JoinHandle<()>>,
    events: Receiver<Event>,
    to_self: Sender<Event>,
    /// The epoch's group. The task has its runner.
    group: Option<Group>,
    /// Gets the first epoch's membership.
    first_membership: Option<Sender<Membership>>,
    /// Why the last table's epoch has ended, if we have been told.
    recall: Option<Error>,
    /// As the last table said.
    is_tracker_hosted: Option<bool>,
    has_finished: bool,
    /// Set if the tracker has told us.
    failure: Option<Error>,
    /// Stands for the last epoch's processes and our position then, with how many epochs in a row had the same.
    repetition: (u64, u32),
    last_setback: Option<Error>,
}

impl Worker {
    pub fn new(
        task: Arc<TaskHandle<RecoveryTask>>,
        applicant: Applicant,
        attempt: u32,
        tracker: Arc<TrackerConnection>,
        (to_self, events): (Sender<Event>, Receiver<Event>),
        first_membership: Sender<Membership>,
    ) -> Self {
        Self {
            task,
            applicant,
            attempt,
            tracker,
            connection: State::Down,
            listener: None,
            events,
            to_self,
            group: None,
            first_membership: Some(first_membership),
            recall: None,
            is_tracker_hosted: None,
            has_finished: false,
            failure: None,
            repetition: (0, 0),
            last_setback: None,
        }
    }

    pub fn run(mut self) {
        loop {
            let answer = match self.next_event(None) {
                Some(Event::BlockingStep(BlockingStep::Regroup(holdings))) => {
                    self.regroup(holdings)
                }
                Some(Event::BlockingStep(BlockingStep::Save(model))) => model.save().map(Ok),
                Some(Event::BlockingStep(BlockingStep::Depart)) => self.depart(),
                Some(Event::BlockingStep(BlockingStep::GiveUp(error))) => self.give_up(error),
                Some(Event::Stop) => break,
                _ => continue,
            };
            if let Ok(Err(setback)) = &answer {
                self.last_setback = Some(setback.clone());
            }
            self.task.with(|task, driver| task.handle_answer(driver, answer));
        }
        self.end_epoch();
        self.tracker.hang_up();
        self.listener.take().map(JoinHandle::join);
    }

    /// Waits for an event, and does what it calls for whatever the step. `None` once `time` has come.
    fn next_event(&mut self, time: Option<Instant>) -> Option<Event> {
        let event = match time {
            Some(time) => {
                self.events.recv_timeout(time.saturating_duration_since(Instant::now())).ok()
            }
            None => self.events.recv().ok(),
        }?;
        match &event {
            Event::Connected => {
                self.connection = State::Up;
                if self.is_tracker_hosted.is_some() {
                    self.handle_recall("the tracker has been started again");
                }
            }
            Event::Unreachable(_) => self.connection = State::Down,
            Event::Disconnected(cause) => {
                self.connection = State::Down;
                match (self.has_finished || self.failure.is_some(), self.is_tracker_hosted) {
                    (true, _) | (_, None) => {}
                    (_, Some(true)) => self.handle_recall(&format!("rank 0 has died: {cause}")),
                    (_, Some(false)) => drop(self.dial()),
                }
            }
            Event::ToRank(ToRank::Table(table)) => {
                (self.recall, self.is_tracker_hosted) = (None, Some(table.is_hosted));
            }
            Event::ToRank(ToRank::Recall(cause)) => self.handle_recall(cause),
            Event::ToRank(ToRank::Finished) => self.has_finished = true,
            Event::ToRank(ToRank::Failed(error)) => {
                self.failure.get_or_insert_with(|| error.clone());
                self.task.with(|task, driver| task.fail_job(driver, error.clone()));
            }
            Event::Warning(text) => {
                tracing::warn!("{text}");
                let _ = self.tracker.send(&ToTracker::Warn(text.clone()));
            }
            _ => {}
        }
        Some(event)
    }

    fn dial(&mut self) -> Result<()> {
        // The port of a tracker that has died is for the next.
        let may_host = self.is_tracker_hosted != Some(false);
        self.listener = Some(self.tracker.dial(self.to_self.clone(), may_host)?);
        self.connection = State::Dialling;
        Ok(())
    }

    fn handle_recall(&mut self, cause: &str) {
        let cause = self.recall.insert(Error::new(ErrorKind::PeerFailed, cause)).clone();
        self.task.with(|task, driver| task.interrupt(driver, cause));
    }

    /// As `next_event`, during a blocking step that ends with the job.
    fn await_event(&mut self, time: Option<Instant>) -> Result<Option<Event>> {
        match self.next_event(time) {
            Some(Event::ToRank(ToRank::Failed(error))) => Err(error),
            // The task knows why.
            Some(Event::Interruption) => {
                Err(Error::new(ErrorKind::Cancelled, "the job has failed"))
            }
            event => Ok(event),
        }
    }

    fn end_epoch(&mut self) {
        let epoch = self.task.with(|task, _| task.epoch.take());
        if let (Some(Epoch { runner, setback, .. }), Some(group)) = (epoch, self.group.take()) {
            self.last_setback = setback;
            drop(group.runner.with(|idle, _| std::mem::replace(idle, runner)));
        }
    }

    fn regroup(&mut self, holdings: Holdings) -> Answer {
        self.end_epoch();
        let contexts = Contexts::open(&self.applicant.domain);
        let profile = self.applicant.profile(&contexts);
        let Table { load, contacts, layout, is_hosted } = self.enrol(profile, holdings)?;
        if !is_hosted {
            drop(self.tracker.take_hosted());
        }
        let state =
            contacts.iter().map(|contact| contact.address.id()).fold(holdings.position, mix);
        self.repetition =
            (state, if state == self.repetition.0 { self.repetition.1 + 1 } else { 0 });
        if let Some(cause) =
            self.last_setback.as_ref().filter(|_| self.repetition.1 >= FUTILE_EPOCHS_MAX)
        {
            return Err(lost(format_args!(
                "all ranks are alive, but they fail again and again: {cause}"
            )));
        }
        let membership = self.applicant.membership_of_epoch(&profile, load, contacts, &layout)?;
        self.first_membership.take().map(|session| session.send(membership.clone()));
        let group = match self.assemble(membership, contexts)? {
            Ok(group) => group,
            Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error),
            Err(setback) => return Ok(Err(setback)),
        };
        let idle = idle_runner(group.rank, &group.topology, self.applicant.overrides);
        let runner = group.runner.with(|runner, _| std::mem::replace(runner, idle));
        let epoch = Epoch {
            runner,
            context: group.context,
            channels: group.channels.clone(),
            setback: None,
        };
        self.task.with(|task, _| {
            task.member.handle_epoch(group.topology.clone());
            task.epoch = Some(epoch);
        });
        self.group = Some(*group);
        Ok(self.recall.clone().map_or(Ok(()), Err))
    }

    fn enrol(&mut self, profile: Profile, holdings: Holdings) -> Result<Table> {
        let (attempt, layout) = (self.attempt, self.applicant.layout());
        let message = ToTracker::Enrol { profile: Box::new(profile), attempt, holdings, layout };
        let mut timer = JoinTimer::new(Some(profile.rank), self.applicant.domain.settings());
        let (mut has_enrolled, mut is_asking) = (false, false);
        loop {
            let time = match self.connection {
                State::Down => self.dial().map(|()| None)?,
                State::Dialling => None,
                State::Up if is_asking => Some(Instant::now() + QUESTION_TIME),
                State::Up => {
                    if !std::mem::replace(&mut has_enrolled, true) {
                        let _ = self.tracker.send(&message);
                    }
                    Some(timer.next_check())
                }
            };
            let was_asking = std::mem::take(&mut is_asking);
            match self.await_event(time)? {
                Some(Event::ToRank(ToRank::Table(table))) => return Ok(table),
                Some(Event::ToRank(ToRank::Missing(facts))) => timer.check(|| facts)?,
                Some(Event::Unreachable(error)) => return Err(error),
                Some(Event::Connected) => has_enrolled = false,
                Some(_) => {}
                None if was_asking => {
                    timer.check(|| "the tracker has stopped answering".to_owned())?
                }
                None => is_asking = self.tracker.send(&ToTracker::WhoIsMissing).is_ok(),
            }
        }
    }

    /// On another thread, so that word of a death ends it whichever rank it waits for.
    fn assemble(
        &mut self,
        membership: Membership,
        contexts: Contexts,
    ) -> Result<Result<Box<Group>>> {
        let Applicant { rank, overrides, .. } = self.applicant;
        let (domain, events) = (self.applicant.domain.clone(), self.to_self.clone());
        let waiter = Arc::<Waiter>::default();
        let shared = waiter.clone();
        let thread = spawn("fishplate-join", move || {
            let group = assemble(&domain, rank, membership, contexts, overrides, &shared);
            let _ = events.send(Event::Assembled(group.map(Box::new)));
        })?;
        let mut failure = None;
        loop {
            match self.await_event(None) {
                Ok(Some(Event::Assembled(group))) => {
                    let _ = thread.join();
                    return failure.map_or(Ok(group), Err);
                }
                Ok(_) => {}
                Err(error) => drop(failure.get_or_insert(error)),
            }
            if failure.is_some() || self.recall.is_some() {
                waiter.cancel();
            }
        }
    }

    fn depart(&mut self) -> Answer {
        let _ = self.tracker.send(&ToTracker::Leaving);
        let deadline = self.applicant.domain.settings().deadline();
        while !self.has_finished {
            if let Some(cause) = &self.recall {
                return Ok(Err(cause.clone()));
            }
            let time = match self.connection {
                State::Up => deadline,
                _ => Instant::now() + RETURN_TIME,
            };
            // All ranks have passed the last barrier, and none could come back without a tracker.
            if self.await_event(Some(time))?.is_none() {
                break;
            }
        }
        Ok(Ok(()))
    }

    fn give_up(&mut self, error: Option<Error>) -> Answer {
        let deadline = Instant::now() + GIVING_UP_TIME;
        // Once it has answered, no launcher starts this rank again.
        if let Some(error) = error.filter(|_| self.failure.is_none())
            && self.tracker.send(&ToTracker::GiveUp(error)).is_ok()
        {
            while self.failure.is_none()
                && self.connection == State::Up
                && self.next_event(Some(deadline)).is_some()
            {}
        }
        self.end_epoch();
        Ok(Ok(()))
    }
}
