//! Takes the steps of one segment after another.

use fishplate_transport::raw::{Completion, Driver, Label, Looks, RequestId, Source, Span};
use fishplate_transport::{Domain, Error, ErrorKind};

use super::{Job, PREPARE_BYTES_MIN};
use crate::algorithm::{HostStage, LANES, Plan, SCRATCH_BYTES, Step};
#[cfg(feature = "cuda")]
use crate::device::{GpuLane, Taken};
use crate::fault::{Fault, Progress};
use crate::scratch::Scratch;

/// How much one step copies, so that transfers move meanwhile.
const COPY_BYTES_MAX: usize = 256 << 10;
/// No plan has more under way at once.
const TRANSFERS_MAX: usize = 64;

pub(super) struct Lane {
    pub tag: u64,
    /// The next segment to plan.
    pub segment: usize,
    steps: Vec<Step>,
    next_step: usize,
    /// How much of that step is done: the bytes of a copy, or 1 for a stage that has begun.
    done: usize,
    pub under_way: Vec<Transfer>,
    /// The sum of their marks, when we last looked.
    marks: u32,
    pub scratch: Scratch,
    /// While the steps are on GPU memory.
    #[cfg(feature = "cuda")]
    pub gpu: Option<GpuLane>,
}

#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub id: RequestId,
    pub rank: u32,
    /// The length that a receive expects.
    pub expected: Option<usize>,
}

impl Lane {
    pub fn new(size: u32, domain: Option<&Domain>) -> Self {
        Self {
            tag: 0,
            segment: 0,
            // Only what a plan uses of this is ever touched.
            steps: Vec::with_capacity(8 * size as usize + 64),
            next_step: 0,
            done: 0,
            under_way: Vec::with_capacity(TRANSFERS_MAX),
            marks: 0,
            scratch: Scratch::new(SCRATCH_BYTES, domain),
            #[cfg(feature = "cuda")]
            gpu: None,
        }
    }

    /// The stage with which it has the board.
    pub fn stage(&self) -> Option<HostStage> {
        match self.steps.get(self.next_step) {
            Some(Step::Host(stage)) if self.done > 0 => Some(*stage),
            _ => None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.next_step == self.steps.len()
    }

    /// Returns whether this is its first segment, and has scratch that may be written in place.
    pub fn plan(&mut self, job: &Job<'_>) -> bool {
        let scratch = self.scratch.span();
        #[cfg(feature = "cuda")]
        let scratch = self.gpu.as_ref().map_or(scratch, GpuLane::scratch);
        self.steps.clear();
        let mut plan = Plan::new(job.call, &mut self.steps, scratch);
        job.planner.plan(&mut plan, &job.cut, self.segment);
        let is_long = scratch.len - plan.unused_bytes() > PREPARE_BYTES_MIN && self.segment < LANES;
        (self.next_step, self.segment) = (0, self.segment + LANES);
        is_long
    }

    /// The ranks of a host must use their board in the same order. A segment's closing stage comes after the
    /// other lanes' opening ones, so that the wire has work meanwhile.
    fn turn_of(&self, stage: &HostStage) -> usize {
        let segment = self.segment - LANES;
        if stage.is_closing { 2 * self.segment - 1 } else { 2 * segment }
    }

    /// This lane takes no turn on the board before that one.
    pub fn next_turn(&self, segments: usize) -> usize {
        let planned = self.steps[self.next_step..].iter().find_map(|step| match step {
            Step::Host(stage) => Some(self.turn_of(stage)),
            _ => None,
        });
        planned.unwrap_or(if self.segment < segments { 2 * self.segment } else { usize::MAX })
    }

    /// Takes steps until one has to wait. Returns whether anything moved.
    pub fn run(
        &mut self,
        driver: &mut Driver,
        job: &mut Job<'_>,
        is_first: impl Fn(usize) -> bool,
    ) -> Result<bool, Fault> {
        let (mut moved, mut has_sent) = (false, false);
        while let Some(&step) = self.steps.get(self.next_step) {
            // Sends that follow each other leave together.
            if !matches!(step, Step::Send { .. } | Step::Receive { .. })
                && std::mem::take(&mut has_sent)
            {
                driver.flush();
            }
            let under_way = self.under_way.len();
            let progress = match step {
                Step::Host(stage) if self.done == 0 && !is_first(self.turn_of(&stage)) => {
                    Progress::Blocked
                }
                // SAFETY: the collective does not end before its transfers, and plans wait before reusing a part.
                _ => unsafe { self.take_step(driver, job, step)? },
            };
            has_sent |= matches!(step, Step::Send { .. }) && self.under_way.len() > under_way;
            moved |= progress != Progress::Blocked;
            if progress != Progress::Done {
                break;
            }
            (self.next_step, self.done) = (self.next_step + 1, 0);
        }
        Ok(moved)
    }

    /// # Safety
    /// The step's memory must be valid, and nothing else may use what it writes, until the step has ended.
    unsafe fn take_step(
        &mut self,
        driver: &mut Driver,
        job: &mut Job<'_>,
        step: Step,
    ) -> Result<Progress, Fault> {
        let label = Label { tag: self.tag, note: job.mark.digest };
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu.as_mut().filter(|_| !matches!(step, Step::Wait | Step::Host(_)))
        {
            // SAFETY: passed on from the caller. The collective ends only once its lanes have settled.
            let taken = unsafe { gpu.take_step(driver, job.roster, label, step) };
            match taken.map_err(|error| Fault { error, culprit: job.planner.rank })? {
                Taken::NotYet => return Ok(Progress::Blocked),
                Taken::Queued => {}
                Taken::Transfer(transfer) => self.watch(driver, transfer),
            }
            return Ok(Progress::Done);
        }
        match step {
            Step::Send { to, data } => {
                let channel = job.roster.channel(driver, to);
                // SAFETY: passed on from the caller.
                unsafe {
                    if !(job.is_in_streak && driver.hold_back(channel, label, data)) {
                        let id = driver.send_with_others(channel, label, data);
                        self.watch(driver, Transfer { id, rank: to, expected: None });
                    }
                }
            }
            Step::Receive { from, buffer } => {
                let source = Source::Channel(job.roster.channel(driver, from));
                // SAFETY: passed on from the caller.
                let id = unsafe { driver.recv(source, self.tag, buffer) };
                self.watch(driver, Transfer { id, rank: from, expected: Some(buffer.len) });
            }
            Step::Wait => return self.collect(driver, job),
            Step::Copy { from, to } => {
                let target = Span { at: to, ..from }.part(self.done, COPY_BYTES_MAX);
                // SAFETY: passed on from the caller.
                unsafe { target.fill_part_from(from.after(self.done), job.call.output.len) };
                self.done += target.len;
                if self.done < from.len {
                    return Ok(Progress::Moved);
                }
            }
            Step::Zero(span) if span.len == 0 => {}
            // SAFETY: passed on from the caller.
            Step::Zero(span) => unsafe { span.at.write_bytes(0, span.len) },
            Step::Reduce { first, second, into, form, count } => {
                let operands =
                    &[first, second.unwrap_or(first)][..1 + usize::from(second.is_some())];
                // SAFETY: passed on from the caller. A plan's parts are equal or apart.
                let reduced = unsafe { job.call.reduce(operands, &[into], form, count) };
                reduced.map_err(|error| Fault::of_reducer(job.planner.rank, &error))?;
            }
            Step::Host(stage) => {
                let on_host =
                    job.on_host.as_mut().expect("only a rank with a board plans a stage on it");
                let call = stage.call(job.call);
                return match std::mem::replace(&mut self.done, 1) {
                    0 => {
                        Ok(on_host.begin_anew(driver, &call, job.mark, Looks::ONE)?.after_a_move())
                    }
                    _ => on_host.advance(driver, &call, Looks::ONE),
                };
            }
        }
        Ok(Progress::Done)
    }

    fn watch(&mut self, driver: &mut Driver, transfer: Transfer) {
        // The timeout is the whole collective's.
        driver.set_limited(transfer.id, false);
        self.under_way.push(transfer);
    }

    /// Takes the transfers that have ended.
    fn collect(&mut self, driver: &mut Driver, job: &mut Job<'_>) -> Result<Progress, Fault> {
        let mut progress = Progress::Blocked;
        for position in (0..self.under_way.len()).rev() {
            let Some(completion) = driver.take(self.under_way[position].id) else { continue };
            self.under_way.swap_remove(position).check(driver, job, completion)?;
            progress = Progress::Moved;
        }
        // One long transfer must not look like a stall.
        let marks = self
            .under_way
            .iter()
            .fold(0, |sum: u32, transfer| sum.wrapping_add(driver.mark_of(transfer.id)));
        if std::mem::replace(&mut self.marks, marks) != marks {
            progress = Progress::Moved;
        }
        Ok(if self.under_way.is_empty() { Progress::Done } else { progress })
    }
}

impl Transfer {
    fn check(
        self,
        driver: &mut Driver,
        job: &mut Job<'_>,
        completion: Completion,
    ) -> Result<(), Fault> {
        let received =
            completion.result.as_ref().map_or_else(Error::received, |received| Some(*received));
        let channel = job.roster.channel(driver, self.rank);
        let elements = |bytes| job.call.elements_in(bytes);
        let what = match (completion.result, received, self.expected) {
            (Err(error), ..) if error.kind() != ErrorKind::Truncated => {
                return Err(Fault::of_channel(driver, channel, self.rank, error));
            }
            (_, Some(received), Some(_)) if received.note() != job.mark.digest => {
                "called another operation, count, type, reduction, root or list, now or earlier"
                    .to_owned()
            }
            (Ok(received), _, Some(expected)) if received.bytes != expected => {
                format!(
                    "sent {} elements where {} were expected",
                    elements(received.bytes),
                    elements(expected)
                )
            }
            (Ok(_), ..) => return Ok(()),
            (Err(error), _, expected) => {
                format!(
                    "sent more than the {} elements expected: {error}",
                    elements(expected.unwrap_or(0))
                )
            }
        };
        Err(Fault::mismatch(driver, channel, self.rank, what))
    }
}
