//! One rank's part in recovery, without I/O. It is given the program's calls, and yields steps.
//!
//! A rank asks for a new epoch only while its first call cannot end without one. So whenever ranks compare
//! standings, each waits in a call, and none changes its position or its model.

mod calls;
mod handover;
mod shipment;

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use fishplate_transport::Result;
use fishplate_transport::raw::{RequestId, Span};
use handover::Handover;
use shipment::Shipment;

use super::collective::{Collective, Run};
use super::journal::Journal;
use super::memory::Blob;
use super::{Checkpoint, Model, RecoveryOptions};
use crate::topology::Topology;

/// A call of the program's.
pub(crate) enum Work {
    /// Ends once the rank has what it needs to begin or to replay.
    Join,
    Collective(Box<Collective>),
    Load,
    Checkpoint(Checkpoint),
    Leave,
}

/// What is to happen next. Unless it says otherwise, the member is polled again only once it has ended.
pub(super) enum Step {
    /// The call has ended.
    Finish(RequestId),
    /// The log has been dropped for its size.
    Warn(String),
    /// On the epoch's group.
    Run(Run),
    /// All at once, on that group. Those between two ranks match in order.
    Transfer(Vec<Transfer>),
    /// Join a new epoch, and call `handle_epoch`.
    Regroup,
    Save(Arc<Model>),
    /// Wait until all ranks are known to be here, and alive.
    Depart,
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub rank: u32,
    pub is_send: bool,
    pub bytes: Span,
}

/// What the tracker is told of a rank that asks for an epoch.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Holdings {
    /// Changes whenever a collective or a checkpoint ends.
    pub position: u64,
    pub has_journal: u32,
    pub has_locals: u32,
}

/// What follows a step. With `None`, the member looks at its calls again.
type Continuation = fn(&mut Member) -> Result<Option<Step>>;

pub(super) struct Member {
    rank: u32,
    options: RecoveryOptions,
    /// As it was when the job began. There is one from the first epoch on.
    topology: Option<Arc<Topology>>,
    journal: Journal,
    /// It has a journal, from the job's start or from another rank.
    has_journal: bool,
    has_loaded: bool,
    is_in_epoch: bool,
    calls: VecDeque<(RequestId, Work)>,
    /// The number of the first of those.
    next: u64,
    /// Its memory in the log, once it has begun.
    slot: Option<Span>,
    continuation: Option<Continuation>,
    /// Collectives that have ended here, and that another rank needs us to run again.
    reruns: VecDeque<u64>,
    // The rest is what a step under way may be using.
    scratch: Option<Blob>,
    words: Vec<u64>,
    shipment: Shipment,
    handover: Option<Handover>,
}

impl Member {
    pub fn new(rank: u32, options: RecoveryOptions) -> Self {
        Self {
            rank,
            options,
            topology: None,
            journal: Journal::default(),
            has_journal: false,
            has_loaded: false,
            is_in_epoch: false,
            calls: VecDeque::new(),
            next: 0,
            slot: None,
            continuation: None,
            reruns: VecDeque::new(),
            scratch: None,
            words: Vec::new(),
            shipment: Shipment::default(),
            handover: None,
        }
    }

    /// # Safety
    /// A collective's buffers must be valid until its `Finish`, or until `abandon`.
    pub unsafe fn submit(&mut self, id: RequestId, work: Work) {
        self.calls.push_back((id, work));
    }

    /// An error is the end of the job.
    pub fn poll(&mut self) -> Result<Option<Step>> {
        if let Some(continuation) = self.continuation.take()
            && let Some(step) = continuation(self)?
        {
            return Ok(Some(step));
        }
        (self.scratch, self.handover, self.shipment) = Default::default();
        if self.ends_here()? {
            return Ok(self.finish());
        }
        if let Some(number) = self.reruns.pop_front() {
            return self.rerun(number);
        }
        match self.calls.is_empty() {
            true => Ok(None),
            false if self.is_in_epoch => self.begin_call(),
            false => self.then(Step::Regroup, Self::tell_standing),
        }
    }

    pub fn handle_epoch(&mut self, topology: Arc<Topology>) {
        (self.topology, self.is_in_epoch) = (Some(topology), true);
    }

    /// The last step has failed for another rank's death, and has let go of its memory.
    pub fn handle_break(&mut self) {
        (self.is_in_epoch, self.continuation) = (false, None);
        self.reruns.clear();
    }

    /// Gives up all calls. No step may be under way.
    pub fn abandon(&mut self) -> impl Iterator<Item = RequestId> {
        self.calls.drain(..).map(|(id, _)| id)
    }

    pub fn calls(&self) -> impl Iterator<Item = RequestId> {
        self.calls.iter().map(|(id, _)| *id)
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.journal.checkpoint.as_ref()
    }

    pub fn holdings(&self) -> Holdings {
        let has_locals = self.checkpoint().is_some_and(|it| !it.locals.is_empty());
        Holdings {
            position: self.next,
            has_journal: self.has_journal.into(),
            has_locals: has_locals.into(),
        }
    }

    fn then(&mut self, step: Step, continuation: Continuation) -> Result<Option<Step>> {
        self.continuation = Some(continuation);
        Ok(Some(step))
    }

    fn finish(&mut self) -> Option<Step> {
        let (id, work) = self.calls.pop_front()?;
        self.next += u64::from(matches!(work, Work::Collective(_) | Work::Checkpoint(_)));
        self.slot = None;
        Some(Step::Finish(id))
    }

    fn topology(&self) -> &Topology {
        self.topology.as_ref().expect("only an epoch needs it")
    }
}
