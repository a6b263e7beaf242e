//! Takes a collective on GPU buffers from its caller's stream to its end.
//!
//! If the call would use a board, the ranks of the host first meet. Where all have GPU buffers, they do the board's
//! work by messages, in its order of reduction. Otherwise this rank works on the board like the rest, with a mirror.

use fishplate_transport::raw::Driver;
use fishplate_transport::{Error, ErrorKind};

use super::mirror::Mirror;
use super::{GpuLane, Ticket};
use crate::algorithm::{Cut, GPU_SCRATCH_BYTES, Strategy};
use crate::executor::{Executor, Job};
use crate::fault::{Fault, Progress};
use crate::host::Venue;

pub(crate) struct GpuRun {
    sequence: u64,
    phase: Phase,
    venue: Venue,
    /// The ranks that a meeting waits for.
    pub absent: Vec<u32>,
    mirror: Option<Mirror>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Meeting,
    AwaitingStream,
    Downloading,
    Running,
    /// The queues have work left.
    Ending,
}

impl GpuRun {
    pub fn begin(driver: &Driver, job: &Job<'_>, ticket: &Ticket, sequence: u64) -> Self {
        let (phase, venue) = match job.on_host.as_deref() {
            // Without data, there is nothing to copy to the host.
            _ if ticket.buffers.is_none() => (Phase::AwaitingStream, Venue::Board),
            Some(on_host) if job.planner.uses_board(job.call, &job.cut) => {
                on_host.show_gpu_call(driver, sequence, job.mark.digest);
                (Phase::Meeting, Venue::Gpus)
            }
            _ => (Phase::AwaitingStream, Venue::Gpus),
        };
        Self { sequence, phase, venue, absent: Vec::new(), mirror: None }
    }

    pub fn advance(
        &mut self,
        executor: &mut Executor,
        driver: &mut Driver,
        job: &mut Job<'_>,
        ticket: &Ticket,
    ) -> Result<Progress, Fault> {
        let first = self.phase;
        loop {
            let phase = self.phase;
            let progress = self.work_on_phase(executor, driver, job, ticket)?;
            if self.phase == phase {
                return Ok(if phase == first { progress } else { progress.after_a_move() });
            }
        }
    }

    fn work_on_phase(
        &mut self,
        executor: &mut Executor,
        driver: &mut Driver,
        job: &mut Job<'_>,
        ticket: &Ticket,
    ) -> Result<Progress, Fault> {
        let culprit = job.planner.rank;
        let own = |error| Fault { error, culprit };
        let phase = self.phase;
        self.phase = match phase {
            Phase::Meeting => {
                let on_host = job.on_host.as_deref().expect("ranks meet at their board");
                let Some(venue) = on_host.find_venue(driver, &mut self.absent)? else {
                    return Ok(Progress::Blocked);
                };
                self.venue = venue;
                Phase::AwaitingStream
            }
            Phase::AwaitingStream if !ticket.may_start().map_err(own)? => {
                driver.await_device(false);
                return Ok(Progress::Blocked);
            }
            Phase::AwaitingStream => {
                self.take_buffers(executor, job, ticket).map_err(own)?;
                Phase::Downloading
            }
            Phase::Downloading | Phase::Ending
                if !self.is_settled(executor, driver).map_err(own)? =>
            {
                return Ok(Progress::Blocked);
            }
            Phase::Downloading => {
                self.with_job(job, |job| executor.begin_lanes(driver, job, self.sequence))?;
                Phase::Running
            }
            Phase::Running => {
                let progress = self.with_job(job, |job| executor.advance_lanes(driver, job))?;
                if progress != Progress::Done {
                    return Ok(progress);
                }
                if let Some(mirror) = &mut self.mirror {
                    // SAFETY: the collective ends only once we have settled.
                    unsafe { mirror.upload(job.call) }.map_err(own)?;
                }
                Phase::Ending
            }
            Phase::Ending => {
                if let (Some(mirror), Some(buffers)) = (self.mirror.take(), &ticket.buffers) {
                    mirror.recycle(buffers);
                }
                return Ok(Progress::Done);
            }
        };
        Ok(Progress::Moved)
    }

    /// Gives them to the lanes, or starts copying them to a mirror.
    fn take_buffers(
        &mut self,
        executor: &mut Executor,
        job: &Job<'_>,
        ticket: &Ticket,
    ) -> Result<(), Error> {
        match (&ticket.buffers, self.venue) {
            (None, _) => Ok(()),
            // SAFETY: the collective ends only once we have settled.
            (Some(buffers), Venue::Board) => unsafe {
                self.mirror.insert(Mirror::new(job.call, buffers)?).download(job.call)
            },
            (Some(_), Venue::Gpus) if job.cut.scratch_bytes > GPU_SCRATCH_BYTES => Err(Error::new(
                ErrorKind::System,
                format_args!(
                    "{} needs more scratch than a GPU has for this many ranks",
                    job.cut.strategy
                ),
            )),
            (Some(buffers), Venue::Gpus) => {
                for (index, lane) in executor.gpu_lanes().enumerate() {
                    *lane = Some(GpuLane::new(buffers.clone(), index));
                }
                Ok(())
            }
        }
    }

    /// Runs `action` on the job as the lanes are to see it.
    fn with_job<R>(&self, job: &mut Job<'_>, action: impl FnOnce(&mut Job<'_>) -> R) -> R {
        let call = self.mirror.as_ref().map_or(*job.call, |mirror| mirror.call(job.call));
        let cut = match self.venue {
            Venue::Gpus => Cut { is_on_gpus: true, ..job.cut },
            // The board cuts the data by itself.
            Venue::Board if job.cut.strategy == Strategy::SHARED => Cut { segments: 1, ..job.cut },
            Venue::Board => job.cut,
        };
        let (roster, on_host) = (&mut *job.roster, job.on_host.as_deref_mut());
        let (mark, planner) = (job.mark, job.planner);
        action(&mut Job { call: &call, cut, mark, planner, roster, on_host, is_in_streak: false })
    }

    /// Whether the GPU has done all that it was given. After an error it does no more.
    pub fn is_settled(
        &mut self,
        executor: &mut Executor,
        driver: &mut Driver,
    ) -> Result<bool, Error> {
        let mut is_settled =
            self.mirror.as_mut().map_or(Ok(true), |mirror| mirror.is_settled(driver))?;
        for lane in executor.gpu_lanes().flatten() {
            is_settled &= lane.is_settled(driver)?;
        }
        Ok(is_settled)
    }
}
