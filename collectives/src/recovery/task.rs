//! Carries out a member's steps, as a task of the engine.

use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use std::time::Instant;

use fishplate_transport::raw::{ChannelId, ContextId, Driver, Label, RequestId, Source, Task};
use fishplate_transport::{Error, ErrorKind, Result};

use super::collective::Run;
use super::member::{Member, Step, Transfer, Work};
use super::worker::{BlockingStep, Event};
use crate::runner::Runner;

/// A log may have millions of results.
const TRANSFERS_AT_ONCE: usize = 512;
const TRANSFER_TAG: u64 = 0;

/// What we have borrowed of an epoch's group.
pub(super) struct Epoch {
    pub runner: Runner,
    pub context: ContextId,
    pub channels: Box<[ChannelId]>,
    /// Why it has ended.
    pub setback: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    Nothing,
    Requests,
    BlockingStep,
    /// The worker is telling the other ranks of our failure.
    GivingUp,
    /// It has done so.
    NothingMore,
}

pub(super) struct RecoveryTask {
    pub member: Member,
    pub epoch: Option<Epoch>,
    /// Why the job has ended.
    pub failure: Option<Error>,
    /// The failure is this process's alone, and the others are to take it for dead.
    pub is_deserting: bool,
    worker: Sender<Event>,
    awaiting: Awaiting,
    /// Each with the length that it must have, if it is a receive.
    requests: VecDeque<(RequestId, Option<usize>)>,
    unstarted: VecDeque<Transfer>,
    /// Why one of those has failed.
    error: Option<Error>,
    interruptions_seen: u64,
}

impl RecoveryTask {
    pub fn new(member: Member, worker: Sender<Event>) -> Self {
        Self {
            member,
            epoch: None,
            failure: None,
            is_deserting: false,
            worker,
            awaiting: Awaiting::Nothing,
            requests: VecDeque::new(),
            unstarted: VecDeque::new(),
            error: None,
            interruptions_seen: 0,
        }
    }

    /// # Safety
    /// A collective's buffers must be valid until the request has ended.
    pub unsafe fn submit(&mut self, driver: &mut Driver, work: Work) -> RequestId {
        let id = driver.begin_operation();
        // SAFETY: passed on from the caller.
        unsafe { self.member.submit(id, work) };
        self.step(driver);
        id
    }

    /// Ends the epoch, but not the job.
    pub fn interrupt(&mut self, driver: &mut Driver, cause: Error) {
        if let Some(epoch) = self.epoch.as_mut().filter(|epoch| epoch.setback.is_none()) {
            epoch.runner.give_up(driver, epoch.context, "the group is being joined anew");
            epoch.setback = Some(cause);
        }
    }

    /// Ends the job.
    pub fn fail_job(&mut self, driver: &mut Driver, cause: Error) {
        if self.failure.is_none() {
            self.interrupt(driver, cause.clone());
            self.failure = Some(cause);
            if self.awaiting == Awaiting::BlockingStep {
                let _ = self.worker.send(Event::Interruption);
            }
        }
    }

    /// Takes the worker's answer. The inner error ends only the epoch.
    pub fn handle_answer(&mut self, driver: &mut Driver, answer: Result<Result<()>>) {
        if self.awaiting == Awaiting::GivingUp {
            self.awaiting = Awaiting::NothingMore;
        } else {
            self.awaiting = Awaiting::Nothing;
            match answer {
                Ok(Ok(())) => {}
                Ok(Err(setback)) => self.handle_setback(driver, setback),
                Err(error) => self.fail_job(driver, error),
            }
        }
        self.step(driver);
    }

    fn handle_setback(&mut self, driver: &mut Driver, setback: Error) {
        tracing::info!("an epoch has ended: {setback}");
        self.interrupt(driver, setback);
        self.member.handle_break();
    }

    fn take(&mut self, driver: &mut Driver, step: Step) {
        match step {
            // SAFETY: the member is done with the call.
            Step::Finish(id) => unsafe { driver.finish_operation(id, Ok(())) },
            Step::Warn(text) => drop(self.worker.send(Event::Warning(text))),
            Step::Run(run) => {
                let id = self.start(driver, &run).unwrap_or_else(|error| driver.refuse(error));
                self.requests.push_back((id, None));
                self.awaiting = Awaiting::Requests;
            }
            Step::Transfer(transfers) => {
                (self.unstarted, self.awaiting) = (transfers.into(), Awaiting::Requests);
            }
            Step::Regroup => self.send(BlockingStep::Regroup(self.member.holdings())),
            Step::Save(model) => self.send(BlockingStep::Save(model)),
            Step::Depart => self.send(BlockingStep::Depart),
        }
    }

    fn send(&mut self, step: BlockingStep) {
        let is_last = matches!(step, BlockingStep::GiveUp(_));
        self.awaiting = if is_last { Awaiting::GivingUp } else { Awaiting::BlockingStep };
        if self.worker.send(Event::BlockingStep(step)).is_err() {
            let message = "a bug in fishplate: the thread for recovery has ended";
            self.failure.get_or_insert_with(|| Error::new(ErrorKind::System, message));
            self.awaiting = Awaiting::NothingMore;
        }
    }

    fn start(&mut self, driver: &mut Driver, run: &Run) -> Result<RequestId> {
        let Epoch { runner, channels, .. } =
            self.epoch.as_mut().expect("the member is in an epoch");
        if runner.chooser.overrides() != run.recipe.overrides {
            runner.chooser.set_overrides(run.recipe.overrides);
        }
        let arguments = run.arguments();
        runner.start(driver, arguments.check(runner.rank, channels.len() as u32, None)?, &arguments)
    }

    /// The step's outcome, once none of its requests is left.
    fn collect(&mut self, driver: &mut Driver) -> Option<Result<()>> {
        loop {
            while self.requests.len() < TRANSFERS_AT_ONCE
                && let Some(Transfer { rank, is_send, bytes }) = self.unstarted.pop_front()
            {
                let epoch = self.epoch.as_ref().expect("the member is in an epoch");
                let channel = epoch.channels[rank as usize];
                // SAFETY: the member keeps the bytes until it is polled again.
                let id = unsafe {
                    match is_send {
                        true => driver.send(channel, Label::tag(TRANSFER_TAG), bytes),
                        false => driver.recv(Source::Channel(channel), TRANSFER_TAG, bytes),
                    }
                };
                self.requests.push_back((id, (!is_send).then_some(bytes.len)));
            }
            let Some(&(id, length)) = self.requests.front() else {
                return Some(self.error.take().map_or(Ok(()), Err));
            };
            let result = driver.take(id)?.result.and_then(|received| match length {
                Some(length) if received.bytes != length => Err(Error::new(
                    ErrorKind::Mismatch,
                    "another rank has handed over too few bytes",
                )),
                _ => Ok(()),
            });
            self.requests.pop_front();
            if let (Err(error), None) = (result, &self.error) {
                self.interrupt(driver, error.clone());
                self.unstarted.clear();
                self.error = Some(error);
            }
        }
    }

    /// A call that is cancelled, or passes its deadline, ends the job as it would end an ordinary group.
    fn check_interruptions(&mut self, driver: &mut Driver) {
        if std::mem::replace(&mut self.interruptions_seen, driver.interruptions())
            != driver.interruptions()
        {
            let cause = self.member.calls().find_map(|id| driver.interruption(id).cloned());
            if let Some(cause) = cause.filter(|_| self.failure.is_none()) {
                self.is_deserting = cause.is_due_to_panic();
                self.fail_job(driver, cause);
            }
        }
    }

    /// Returns whether anything has changed.
    fn advance(&mut self, driver: &mut Driver) -> bool {
        match (self.awaiting, &self.failure) {
            (Awaiting::BlockingStep | Awaiting::GivingUp, _) => return false,
            (Awaiting::Requests, _) => {
                let Some(outcome) = self.collect(driver) else { return false };
                self.awaiting = Awaiting::Nothing;
                match outcome {
                    Ok(()) => {}
                    Err(error) if is_setback(&error) => self.handle_setback(driver, error),
                    Err(error) => self.fail_job(driver, error),
                }
            }
            (Awaiting::NothingMore, Some(failure)) => {
                // SAFETY: no step is under way.
                let fail = |id| unsafe { driver.finish_operation(id, Err(failure.clone())) };
                return self.member.abandon().map(fail).count() > 0;
            }
            (_, Some(failure)) => {
                self.send(BlockingStep::GiveUp((!self.is_deserting).then(|| failure.clone())))
            }
            (_, None) => match self.member.poll() {
                Ok(Some(step)) => self.take(driver, step),
                Ok(None) => return false,
                Err(error) => self.fail_job(driver, error),
            },
        }
        true
    }
}

/// Whether another epoch may do better: a rank has died, or has given this one up.
fn is_setback(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), PeerFailed | Closed | Cancelled | Unreachable | Refused)
}

impl Task for RecoveryTask {
    fn step(&mut self, driver: &mut Driver) -> bool {
        self.check_interruptions(driver);
        let mut moved = self.epoch.as_mut().is_some_and(|epoch| epoch.runner.step(driver));
        while self.advance(driver) {
            moved = true;
        }
        moved
    }

    fn attend(&mut self, driver: &mut Driver, now: Instant) {
        if let Some(epoch) = &mut self.epoch {
            epoch.runner.attend(driver, now);
        }
    }

    fn is_idle(&self) -> bool {
        self.awaiting != Awaiting::Requests && self.member.calls().next().is_none()
    }
}
