//! Takes a lane's steps on a GPU.
//!
//! Copies and reductions go to the lane's queue, which keeps their order. A transfer is outside that order, and so
//! starts only once the queue is empty.

use fishplate_transport::Result;
use fishplate_transport::cuda::{DeviceSpan, Queue};
use fishplate_transport::raw::{Driver, Label, Source, Span};

use super::ticket::Buffers;
use crate::algorithm::Step;
use crate::executor::Transfer;
use crate::roster::Roster;

pub(crate) struct GpuLane {
    buffers: Buffers,
    index: usize,
    work: Work,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    None,
    Queued,
    /// The lane's event stands for all of it.
    Marked,
}

/// What came of a step.
pub(crate) enum Taken {
    NotYet,
    Queued,
    Transfer(Transfer),
}

impl GpuLane {
    pub(super) fn new(buffers: Buffers, index: usize) -> Self {
        Self { buffers, index, work: Work::None }
    }

    /// For a plan.
    pub fn scratch(&self) -> Span {
        let scratch = self.buffers.resources.scratch(self.index);
        Span { at: std::ptr::without_provenance_mut(scratch.at as usize), len: scratch.len }
    }

    /// What a plan means by `span`.
    pub(super) fn locate(&self, span: Span) -> DeviceSpan {
        let Buffers { input, output, resources, .. } = &self.buffers;
        let within = |whole: DeviceSpan| {
            let part =
                whole.part((span.at.addr() as u64).checked_sub(whole.at)? as usize, span.len);
            (part.len == span.len).then_some(part)
        };
        match span.len {
            0 => DeviceSpan::EMPTY,
            _ => [resources.scratch(self.index), *output, *input]
                .into_iter()
                .find_map(within)
                .expect("a plan uses only its call's buffers and its scratch"),
        }
    }

    /// For work that `is_settled` will wait for.
    pub(super) fn queue(&mut self) -> &Queue {
        self.work = Work::Queued;
        &self.buffers.resources.queues[self.index].0
    }

    /// Whether the queue is empty. If not, the engine will look again soon.
    pub fn is_settled(&mut self, driver: &mut Driver) -> Result<bool> {
        let (queue, event) = &self.buffers.resources.queues[self.index];
        let is_new = self.work == Work::Queued;
        if is_new {
            queue.record(event)?;
            self.work = Work::Marked;
        }
        if self.work == Work::None || event.is_done()? {
            self.work = Work::None;
            return Ok(true);
        }
        driver.await_device(is_new);
        Ok(false)
    }

    /// For any step but a wait or a stage.
    ///
    /// # Safety
    /// The step's memory must be valid, and nothing else may use what it writes, until its transfer has ended or the
    /// lane has settled.
    pub unsafe fn take_step(
        &mut self,
        driver: &mut Driver,
        roster: &mut Roster,
        label: Label,
        step: Step,
    ) -> Result<Taken> {
        if matches!(step, Step::Send { .. } | Step::Receive { .. }) && !self.is_settled(driver)? {
            return Ok(Taken::NotYet);
        }
        // SAFETY: passed on from the caller. The resources keep the kernels.
        unsafe {
            match step {
                Step::Send { to, data } => {
                    let channel = roster.channel(driver, to);
                    let id = driver.send_device(channel, label, self.locate(data), None);
                    return Ok(Taken::Transfer(Transfer { id, rank: to, expected: None }));
                }
                Step::Receive { from, buffer } => {
                    let source = Source::Channel(roster.channel(driver, from));
                    let id = driver.recv_device(source, label.tag, self.locate(buffer), None);
                    return Ok(Taken::Transfer(Transfer {
                        id,
                        rank: from,
                        expected: Some(buffer.len),
                    }));
                }
                Step::Copy { from, to } => {
                    let (to, from) = (self.locate(Span { at: to, ..from }), self.locate(from));
                    self.queue().copy(to, from)?;
                }
                Step::Zero(span) => {
                    let span = self.locate(span);
                    self.queue().zero(span)?;
                }
                Step::Reduce { first, second, into, form, count } => {
                    let reduction =
                        self.buffers.reduction.expect("only a reduction's plan reduces");
                    reduction.launch(self.queue(), (first, second), (into, form), count)?;
                }
                Step::Wait | Step::Host(_) => unreachable!("they are the same on any memory"),
            }
        }
        Ok(Taken::Queued)
    }
}
