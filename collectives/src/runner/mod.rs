//! Runs a group's collectives one after another, as a task of its engine.

mod failing;

use std::collections::VecDeque;
use std::time::Instant;

use fishplate_transport::raw::{ContextId, Driver, Looks, RequestId, Task};
use fishplate_transport::{Error, Result};

use crate::algorithm::{Chooser, Cut, Planner};
use crate::call::{Arguments, Call, History, Kept, SpareLists};
use crate::executor::{Executor, Job};
use crate::fault::{Fault, Progress};
use crate::host::{Mark, OnHost};
use crate::roster::Roster;
use crate::watch::{Logbook, Watch};

/// The queue grows, and so allocates, only beyond this.
const QUEUE_RESERVED: usize = 256;

pub(crate) struct Runner {
    pub rank: u32,
    pub chooser: Chooser,
    pub roster: Roster,
    pub on_host: Option<OnHost>,
    /// `None` in a simulation, which has no control thread.
    pub watch: Option<Box<Watch>>,
    /// Known before the watch is, which must hear all news from its start.
    pub watched_context: Option<ContextId>,
    executor: Executor,
    queue: VecDeque<(RequestId, Kept)>,
    spare_lists: SpareLists,
    /// How the first in the queue runs, once it has begun.
    running: Option<Way>,
    /// How many collectives have begun, and what they were.
    pub sequence: u64,
    history: History,
    logbook: Logbook,
    interruptions_seen: u64,
    /// The engine's count of farewells, when none of them was this group's.
    farewells_seen: u64,
    /// A collective that had yet to begin was stopped. The group fails once those before it have ended.
    doom: Option<Fault>,
    /// Once a collective has failed, so does every later one.
    failure: Option<Error>,
}

#[derive(Clone, Copy)]
enum Way {
    OnBoard,
    ByPlan(Cut),
}

impl Runner {
    pub fn new(rank: u32, chooser: Chooser, roster: Roster, executor: Executor) -> Self {
        Self {
            rank,
            chooser,
            roster,
            on_host: None,
            watch: None,
            watched_context: None,
            executor,
            queue: VecDeque::with_capacity(QUEUE_RESERVED),
            spare_lists: SpareLists::default(),
            running: None,
            sequence: 0,
            history: History::default(),
            logbook: Logbook::new(),
            interruptions_seen: 0,
            farewells_seen: 0,
            doom: None,
            failure: None,
        }
    }

    /// Queues a collective, and takes its first steps if it is next. `call` is what its `arguments` came to.
    pub fn start(
        &mut self,
        driver: &mut Driver,
        call: Call<'static>,
        arguments: &Arguments<'_>,
    ) -> Result<RequestId> {
        if arguments.is_plain() {
            return Ok(self
                .run(driver, &call, Looks::ONE)
                .unwrap_or_else(|| driver.done_request()));
        }
        let kept = Kept::new(call, arguments, self.rank, &mut self.spare_lists)?;
        Ok(self.enqueue(driver, kept))
    }

    /// As `start`, for buffers on a GPU.
    #[cfg(feature = "cuda")]
    pub fn start_on_gpu(
        &mut self,
        driver: &mut Driver,
        call: Call<'static>,
        arguments: &Arguments<'_>,
        ticket: crate::device::Ticket,
    ) -> Result<RequestId> {
        let mut kept = Kept::new(call, arguments, self.rank, &mut self.spare_lists)?;
        kept.ticket = Some(Box::new(ticket));
        Ok(self.enqueue(driver, kept))
    }

    #[inline(never)]
    fn enqueue(&mut self, driver: &mut Driver, kept: Kept) -> RequestId {
        if let Some(fault) = &self.doom {
            return driver.refuse(fault.error.clone());
        }
        let id = driver.begin_operation();
        self.queue.push_back((id, kept));
        self.step(driver);
        id
    }

    /// As `start`, for a plain call. A short one may end here, and then needs no request.
    #[inline(always)]
    pub fn run(
        &mut self,
        driver: &mut Driver,
        call: &Call<'static>,
        looks: Looks<'_>,
    ) -> Option<RequestId> {
        let is_next = self.queue.is_empty()
            && self.failure.is_none()
            && self.farewells_seen == driver.farewells();
        let (true, Some(on_host)) =
            (is_next && self.chooser.keeps_sharing(call.operation), &mut self.on_host)
        else {
            return Some(self.enqueue(driver, Kept::plain(call)));
        };
        self.sequence += 1;
        self.history.record(call.signature);
        let mark = Mark { summary: call.signature.summary, digest: self.history.digest() };
        self.logbook.record(self.sequence, mark);
        match on_host.begin(driver, call, mark, looks) {
            Ok(Progress::Done) => None,
            outcome => Some(self.keep_running(driver, Kept::plain(call), outcome.err())),
        }
    }

    #[inline(never)]
    fn keep_running(&mut self, driver: &mut Driver, kept: Kept, fault: Option<Fault>) -> RequestId {
        let id = driver.begin_operation();
        self.queue.push_back((id, kept));
        self.running = Some(Way::OnBoard);
        driver.set_limited(id, true);
        if let Some(fault) = fault {
            self.fail(driver, fault);
        }
        id
    }

    /// Advances the first in the queue.
    fn advance(&mut self, driver: &mut Driver) -> Result<Progress, Fault> {
        let call = &self.queue[0].1.call();
        let begins = self.running.is_none();
        let way = *self.running.get_or_insert_with(|| {
            self.sequence += 1;
            self.history.record(call.signature);
            self.chooser.choose(call).map_or(Way::OnBoard, Way::ByPlan)
        });
        let mark = Mark { summary: call.signature.summary, digest: self.history.digest() };
        self.logbook.record(self.sequence, mark);
        if self.farewells_seen != driver.farewells() {
            match self.least_farewell(driver) {
                Some(farewell) => {
                    Fault::of_farewell(farewell, self.sequence).map_or(Ok(()), Err)?
                }
                None => self.farewells_seen = driver.farewells(),
            }
        }
        let progress = match (way, self.on_host.as_mut()) {
            (Way::OnBoard, None) => unreachable!("the board is chosen only where there is one"),
            (Way::OnBoard, Some(on_host)) if begins => {
                on_host.begin_anew(driver, call, mark, Looks::ONE)?
            }
            (Way::OnBoard, Some(on_host)) => on_host.advance(driver, call, Looks::ONE)?,
            (Way::ByPlan(cut), on_host) => {
                let planner = Planner {
                    topology: &self.chooser.topology,
                    rank: self.rank,
                    has_board: on_host.is_some(),
                };
                let job = &mut Job {
                    call,
                    cut,
                    mark,
                    planner,
                    roster: &mut self.roster,
                    on_host,
                    is_in_streak: false,
                };
                if begins {
                    self.executor.begin(driver, job, self.sequence)?;
                }
                self.executor.advance(driver, job)?
            }
        };
        if progress == Progress::Blocked {
            self.check_others(driver, call)?;
        }
        Ok(if begins { progress.after_a_move() } else { progress })
    }

    /// What the board is doing for the running `call`, if anything.
    fn stage<'a>(&self, call: &Call<'a>) -> Option<(&OnHost, Call<'a>)> {
        let stage = match self.running? {
            Way::OnBoard => *call,
            Way::ByPlan(_) => self.executor.stage()?.call(call),
        };
        Some((self.on_host.as_ref()?, stage))
    }

    /// Fails if what we wait for will never come.
    fn check_others(&self, driver: &Driver, call: &Call<'_>) -> Result<(), Fault> {
        if let Some(on_host) = &self.on_host {
            on_host.check_calls(driver)?;
        }
        if let Some((on_host, stage)) = self.stage(call) {
            on_host.check_awaited(driver, &stage)?;
        }
        Ok(())
    }

    /// Closes the group's channels in good order. It must be idle.
    pub fn leave(&mut self, driver: &mut Driver) {
        self.with_watch(|watch, at| watch.take_leave(driver, at));
        self.watch = None;
        driver.close_context(self.roster.context, 0);
        self.roster.opened().for_each(|(_, channel)| driver.release_channel(channel));
    }
}

impl Task for Runner {
    fn step(&mut self, driver: &mut Driver) -> bool {
        let mut moved = false;
        while let (Some(&(id, _)), None) = (self.queue.front(), &self.failure) {
            let queued = self.queue.len();
            match self.advance(driver).and_then(|progress| match progress {
                Progress::Done => Ok(progress),
                _ => self.find_interruption(driver).map_or(Ok(progress), Err),
            }) {
                Ok(Progress::Blocked) => return moved || self.queue.len() < queued,
                Ok(Progress::Moved) => {
                    driver.set_limited(id, true);
                    return true;
                }
                Ok(Progress::Done) => {
                    if let Some((_, kept)) = self.queue.pop_front() {
                        kept.recycle(&mut self.spare_lists);
                    }
                    self.running = None;
                    // SAFETY: the collective has run to its end.
                    unsafe { driver.finish_operation(id, Ok(())) };
                }
                Err(fault) => self.fail(driver, fault),
            }
            moved = true;
        }
        if let Some(fault) = self.doom.take_if(|_| self.queue.is_empty()) {
            self.fail(driver, fault);
        }
        moved | (self.failure.is_some() && self.end_failed(driver))
    }

    fn attend(&mut self, driver: &mut Driver, now: Instant) {
        self.consult_watch(driver, now);
    }

    fn watched_context(&self) -> Option<ContextId> {
        self.watched_context
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }
}
