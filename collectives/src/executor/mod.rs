//! Carries out an algorithm's steps, with messages and on the board.
//!
//! The data is cut into segments, so scratch does not grow with it. Several are under way at once, each in
//! a lane of its own, so that the wire stays busy while one is being reduced.

mod lane;

use fishplate_transport::Domain;
use fishplate_transport::raw::Driver;
use lane::Lane;
#[cfg(feature = "cuda")]
pub(crate) use lane::Transfer;

use crate::algorithm::{Cut, HostStage, LANES, Planner};
use crate::call::Call;
#[cfg(feature = "cuda")]
use crate::device::{GpuLane, GpuRun, Ticket};
use crate::fault::{Fault, Progress};
use crate::host::{Mark, OnHost};
use crate::roster::Roster;
use crate::streak::Streak;

/// A shorter buffer travels in frames, or in one piece.
const PREPARE_BYTES_MIN: usize = 8 << 10;

pub(crate) struct Executor {
    lanes: [Lane; LANES],
    streak: Streak,
    /// While the running collective has GPU buffers.
    #[cfg(feature = "cuda")]
    on_gpu: Option<Box<GpuRun>>,
}

/// The collective that is running, and what it runs on.
pub(crate) struct Job<'a> {
    pub call: &'a Call<'a>,
    pub cut: Cut,
    pub mark: Mark,
    pub planner: Planner<'a>,
    pub roster: &'a mut Roster,
    pub on_host: Option<&'a mut OnHost>,
    /// Another call is likely to follow at once, so short messages may wait for its own.
    pub is_in_streak: bool,
}

impl Executor {
    /// With a `domain`, its RDMA device may keep the scratch registered.
    pub fn new(size: u32, domain: Option<&Domain>) -> Self {
        Self {
            lanes: std::array::from_fn(|_| Lane::new(size, domain)),
            streak: Streak::default(),
            #[cfg(feature = "cuda")]
            on_gpu: None,
        }
    }

    pub fn begin(
        &mut self,
        driver: &Driver,
        job: &mut Job<'_>,
        sequence: u64,
    ) -> Result<(), Fault> {
        #[cfg(feature = "cuda")]
        if let Some(ticket) = job.call.ticket {
            self.on_gpu = Some(Box::new(GpuRun::begin(driver, job, ticket, sequence)));
            return Ok(());
        }
        self.begin_lanes(driver, job, sequence)
    }

    pub fn advance(&mut self, driver: &mut Driver, job: &mut Job<'_>) -> Result<Progress, Fault> {
        #[cfg(feature = "cuda")]
        if let Some(ticket) = job.call.ticket {
            return self.advance_on_gpu(driver, job, ticket);
        }
        self.advance_lanes(driver, job)
    }

    pub fn begin_lanes(
        &mut self,
        driver: &Driver,
        job: &mut Job<'_>,
        sequence: u64,
    ) -> Result<(), Fault> {
        job.is_in_streak = self.streak.begin(job.call);
        for (buffer, is_written) in [(job.call.output, true), (job.call.input, false)] {
            // A list may leave gaps that are not the caller's to lend.
            if buffer.len > PREPARE_BYTES_MIN && !job.call.is_variable && !job.cut.is_on_gpus {
                driver.prepare(buffer, is_written);
            }
        }
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            (lane.tag, lane.segment) = (sequence * LANES as u64 + index as u64, index);
            let grown =
                lane.scratch.fit(if index < job.cut.segments { job.cut.scratch_bytes } else { 0 });
            grown.map_err(|error| Fault { error, culprit: job.planner.rank })?;
        }
        Ok(())
    }

    pub fn advance_lanes(
        &mut self,
        driver: &mut Driver,
        job: &mut Job<'_>,
    ) -> Result<Progress, Fault> {
        let (mut moved, segments) = (false, job.cut.segments);
        for index in 0..LANES {
            let lane = &mut self.lanes[index];
            if lane.is_idle() && lane.segment < segments {
                if lane.plan(job) && !job.cut.is_on_gpus {
                    // All of it, so that no later call has to register more.
                    self.lanes
                        .iter_mut()
                        .for_each(|lane| driver.prepare(lane.scratch.span(), true));
                }
                moved = true;
            }
            let (before, rest) = self.lanes.split_at_mut(index);
            let (lane, after) = rest.split_first_mut().expect("the index is in range");
            let is_first =
                |turn| before.iter().chain(&*after).all(|other| other.next_turn(segments) > turn);
            moved |= lane.run(driver, job, is_first)?;
        }
        Ok(match self.lanes.iter().all(|lane| lane.is_idle() && lane.segment >= segments) {
            true => {
                self.streak.end();
                Progress::Done
            }
            false if moved => Progress::Moved,
            false => Progress::Blocked,
        })
    }

    /// The stage that has the board.
    pub fn stage(&self) -> Option<HostStage> {
        self.lanes.iter().find_map(Lane::stage)
    }

    /// The ranks whose transfers we are waiting for.
    pub fn awaited(&self) -> impl Iterator<Item = u32> {
        let ranks =
            self.lanes.iter().flat_map(|lane| &lane.under_way).map(|transfer| transfer.rank);
        #[cfg(feature = "cuda")]
        let ranks = ranks.chain(self.on_gpu.iter().flat_map(|run| run.absent.iter().copied()));
        ranks
    }

    /// After a failure: whether all transfers have ended, so that the buffers are free.
    pub fn lets_go(&mut self, driver: &mut Driver) -> bool {
        for lane in &mut self.lanes {
            lane.under_way.retain(|transfer| driver.take(transfer.id).is_none());
        }
        let have_ended = self.lanes.iter().all(|lane| lane.under_way.is_empty());
        #[cfg(feature = "cuda")]
        if have_ended && let Some(mut run) = self.on_gpu.take() {
            let is_settled = run.is_settled(self, driver).unwrap_or(true);
            self.keep_on_gpu((!is_settled).then_some(run));
            return is_settled;
        }
        have_ended
    }
}

#[cfg(feature = "cuda")]
impl Executor {
    #[cold]
    fn advance_on_gpu(
        &mut self,
        driver: &mut Driver,
        job: &mut Job<'_>,
        ticket: &Ticket,
    ) -> Result<Progress, Fault> {
        let mut run = self.on_gpu.take().expect("the collective has begun");
        let progress = run.advance(self, driver, job, ticket);
        self.keep_on_gpu((!matches!(progress, Ok(Progress::Done))).then_some(run));
        progress
    }

    /// With `None`, the lanes are back on host memory.
    fn keep_on_gpu(&mut self, run: Option<Box<GpuRun>>) {
        if run.is_none() {
            self.gpu_lanes().for_each(|lane| *lane = None);
        }
        self.on_gpu = run;
    }

    pub fn gpu_lanes(&mut self) -> impl Iterator<Item = &mut Option<GpuLane>> {
        self.lanes.iter_mut().map(|lane| &mut lane.gpu)
    }
}
