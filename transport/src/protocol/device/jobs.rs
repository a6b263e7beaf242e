//! A request's waits for its GPU: for the caller's stream at the start, and for our copies at the end.

use std::time::{Duration, Instant};

use super::{Devices, StagingUse};
use crate::cuda::{CopyKind, DeviceSpan, Event, Position, Stream};
use crate::links::Rails;
use crate::protocol::Protocol;
use crate::protocol::peer::Urgent;
use crate::protocol::requests::Stage;
use crate::{Error, ErrorKind, Result, Span};

#[derive(Default)]
pub(super) struct Job {
    pub used: StagingUse,
    memory: DeviceSpan,
    is_written: bool,
    /// The caller's stream, until it has got to where it was at the call.
    pub gate: Option<Event>,
    /// An eager message that has come before that.
    pub early_bytes: Vec<u8>,
    /// A send whose receiver has asked for it before that.
    pub is_wanted: bool,
    /// A card may have written the memory.
    needs_flush: bool,
    /// By kind of copy, where its last copy ends.
    pub until: [Position; 3],
    /// Why its stream will never get there.
    pub failure: Option<Error>,
    /// How it has ended for the peer. Meanwhile the request's own error is only a reason to stop.
    outcome: Option<Error>,
}

impl Protocol {
    /// Gives the request that is opened next a job. Returns what that request must be started with.
    pub fn begin_job(
        &mut self,
        rails: &Rails,
        memory: DeviceSpan,
        is_written: bool,
        stream: Option<Stream>,
    ) -> Result<Span> {
        if memory.len == 0 {
            return Ok(Span::EMPTY);
        }
        let context = memory.context()?;
        let used = self.staging_for(rails, context)?;
        let gate = stream.map(|stream| stream.mark(context)).transpose()?.flatten();
        let (index, slot) = self.requests.upcoming();
        slot.flags.has_job = true;
        if gate.is_some() {
            self.devices.gated.push(index);
            self.devices.pace.hurry();
        }
        let job = Job { used, memory, is_written, gate, ..Job::default() };
        self.devices.jobs.insert(index, job);
        Ok(memory.disguised())
    }

    pub(super) fn job(&mut self, index: u32) -> &mut Job {
        self.devices.jobs.get_mut(&index).expect("a request with GPU memory has a job")
    }

    /// Says that a card may write a request's memory.
    pub(in crate::protocol) fn expect_remote_writes(&mut self, index: u32) {
        self.job(index).needs_flush = true;
    }

    pub(super) fn pass_gates(&mut self) -> bool {
        let Devices { gated, jobs, .. } = &mut self.devices;
        let passed = Vec::from_iter(gated.extract_if(.., |index| {
            let job = jobs.get_mut(index).expect("a gated request has a job");
            let is_done = job.gate.as_ref().map_or(Ok(true), Event::is_done);
            is_done.map_err(|cause| job.failure = Some(cause)).unwrap_or(true)
        }));
        passed.iter().for_each(|index| self.resume(*index));
        !passed.is_empty()
    }

    fn resume(&mut self, index: u32) {
        let Devices { jobs, stagings, .. } = &mut self.devices;
        let job = jobs.get_mut(&index).expect("a gated request has a job");
        let (staging, early_bytes) =
            (&mut stagings[job.used.staging], std::mem::take(&mut job.early_bytes));
        job.gate = None;
        if !early_bytes.is_empty() {
            // SAFETY: the request does not end before the upload has.
            unsafe { staging.upload(job.memory, Span::of(&early_bytes)) };
            job.until[CopyKind::Upload as usize] = staging.mark(CopyKind::Upload);
        }
        let (id, is_wanted, failure) =
            (self.requests.id(index), std::mem::take(&mut job.is_wanted), job.failure.clone());
        if let Some(cause) = failure {
            self.stop(id, cause);
        }
        let slot = &self.requests[index];
        match slot.stage {
            Stage::Matched => self.queue_urgent(slot.peer, Urgent::Answer(id)),
            Stage::Sending if is_wanted => {
                let peer = slot.peer;
                self.peer(peer).bulk.push_back(id);
                self.mark_busy(peer);
            }
            Stage::Accessing => self.ungate_access(slot.transfer.partner as usize),
            _ => {}
        }
    }

    /// Takes over the requests with jobs that the rest of the protocol is done with.
    fn begin_copying(&mut self) {
        for (index, outcome) in self.requests.to_copy.drain(..) {
            let Devices { jobs, stagings, gated, copying, .. } = &mut self.devices;
            let job = jobs.get_mut(&index).expect("it has one");
            let staging = &mut stagings[job.used.staging];
            job.outcome = outcome;
            let has_failed =
                job.outcome.as_ref().is_some_and(|it| it.kind() != ErrorKind::Truncated);
            if has_failed {
                job.early_bytes.clear();
                job.until[CopyKind::Download as usize] = staging.mark(CopyKind::Download);
            }
            if job.early_bytes.is_empty() && job.gate.take().is_some() {
                gated.retain(|other| *other != index);
            }
            if job.is_written {
                job.until[CopyKind::Upload as usize] = staging.mark(CopyKind::Upload);
            }
            copying.push(index);
        }
    }

    pub(super) fn end_copying(&mut self) -> bool {
        self.begin_copying();
        let Devices { jobs, stagings, copying, .. } = &mut self.devices;
        let ended = Vec::from_iter(copying.extract_if(.., |index| {
            let Job { gate, used, until, .. } = &jobs[index];
            let has_reached = |kind| stagings[used.staging].has_reached(kind, until[kind as usize]);
            gate.is_none() && CopyKind::ALL.into_iter().all(has_reached)
        }));
        for &index in &ended {
            let job = self.devices.jobs.remove(&index).expect("it has one");
            let context = self.devices.stagings[job.used.staging].context;
            let unflushed = job.needs_flush.then(|| context.flush_remote_writes().err()).flatten();
            let failure = job.failure.or_else(|| self.devices.failure_at(job.used).cloned());
            let slot = &mut self.requests[index];
            (slot.error, slot.flags.has_job) = (failure.or(job.outcome).or(unflushed), false);
            self.requests.finish(index);
        }
        !ended.is_empty()
    }

    /// A message that has arrived whole is given up only after `patience`, since nobody else can receive it.
    /// Returns whether that has happened.
    pub(in crate::protocol) fn check_copying(
        &mut self,
        index: u32,
        now: Instant,
        patience: Duration,
    ) -> bool {
        self.begin_copying();
        let slot = &mut self.requests[index];
        let is_watched = std::mem::replace(&mut slot.flags.watched, true);
        let since = slot.quiet.filter(|_| is_watched).map_or(now, |(since, _)| since);
        slot.quiet = Some((since, 0));
        let is_over = now - since >= patience && self.awaits_stream(index);
        if is_over {
            self.give_up_on_stream(index);
        }
        is_over
    }

    fn give_up_on_stream(&mut self, index: u32) {
        let slot = &mut self.requests[index];
        let (kind, tag) =
            (slot.error.take().map_or(ErrorKind::TimedOut, |it| it.kind()), slot.key.tag);
        let message = format_args!(
            "a receive with tag {tag} was given up, and its message is lost: its CUDA stream has not got to it"
        );
        let job = self.job(index);
        (job.gate, job.early_bytes, job.outcome) =
            (None, Vec::new(), Some(Error::new(kind, message)));
        self.devices.gated.retain(|other| *other != index);
    }

    /// Ends the requests that wait only for a GPU, as the last step of shutting down.
    pub(in crate::protocol) fn settle_devices(&mut self) {
        self.begin_copying();
        for index in self.devices.copying.clone() {
            if self.awaits_stream(index) {
                self.give_up_on_stream(index);
            }
        }
        self.devices.stagings.iter_mut().for_each(|staging| staging.settle());
        self.end_copying();
    }
}
