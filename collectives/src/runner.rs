//! Runs a group's collectives one after another, as a task of its engine.

use std::collections::VecDeque;

use fishplate_transport::raw::{ChannelId, ContextId, Driver, RequestId, Task};
use fishplate_transport::{Error, ErrorKind, Result};

use crate::collective::Collective;
use crate::executor::Executor;
use crate::fault::{Fault, Progress};
use crate::host::OnHost;

/// The queue grows, and so allocates, only beyond this.
const QUEUE_RESERVED: usize = 256;
/// How often a blocking call looks at shared memory alone, before it makes general progress.
const SPINS: u32 = 400;

/// How a group's collectives move their data. All ranks agree on it at join.
pub(crate) enum Method {
    Messages(Executor),
    OnHost(OnHost),
}

pub(crate) struct Runner {
    pub method: Method,
    rank: u32,
    context: ContextId,
    /// By rank.
    channels: Box<[ChannelId]>,
    queue: VecDeque<(RequestId, Collective)>,
    /// The first in the queue has begun.
    has_begun: bool,
    /// How many collectives have begun.
    sequence: u64,
    interruptions_seen: u64,
    /// Once a collective has failed, so does every later one.
    failure: Option<Error>,
}

/// What came of a blocking call's first attempt.
pub(crate) enum Started {
    Done,
    Pending(RequestId),
}

impl Runner {
    pub fn new(method: Method, rank: u32, context: ContextId, channels: Box<[ChannelId]>) -> Self {
        let queue = VecDeque::with_capacity(QUEUE_RESERVED);
        Self {
            method,
            rank,
            context,
            channels,
            queue,
            has_begun: false,
            sequence: 0,
            interruptions_seen: 0,
            failure: None,
        }
    }

    fn channel(&self, rank: u32) -> ChannelId {
        self.channels[rank as usize]
    }

    /// Queues a collective, and takes its first steps if it is next.
    pub fn start(&mut self, driver: &mut Driver, collective: &Collective) -> RequestId {
        let id = driver.begin_operation();
        self.queue.push_back((id, *collective));
        self.step(driver);
        id
    }

    /// As `start`, for a caller that is going to wait. A short collective ends here, and needs no request.
    #[inline(always)]
    pub fn run(&mut self, driver: &mut Driver, collective: &Collective, may_spin: bool) -> Started {
        let (Method::OnHost(on_host), true, None) =
            (&mut self.method, may_spin && self.queue.is_empty(), &self.failure)
        else {
            return Started::Pending(self.start(driver, collective));
        };
        self.sequence += 1;
        on_host.begin(driver, collective);
        let outcome = on_host.advance(driver, collective, SPINS);
        if let Ok(Progress::Done) = outcome {
            return Started::Done;
        }
        Started::Pending(self.keep_running(driver, collective, outcome.err()))
    }

    fn keep_running(
        &mut self,
        driver: &mut Driver,
        collective: &Collective,
        fault: Option<Fault>,
    ) -> RequestId {
        let id = driver.begin_operation();
        self.queue.push_back((id, *collective));
        self.has_begun = true;
        driver.set_limited(id, true);
        if let Some(fault) = fault {
            self.fail(driver, fault);
        }
        id
    }

    fn advance(&mut self, driver: &mut Driver, collective: &Collective) -> Result<Progress, Fault> {
        let begins = !std::mem::replace(&mut self.has_begun, true);
        self.sequence += u64::from(begins);
        let progress = match &mut self.method {
            Method::Messages(executor) => {
                if begins {
                    executor.begin(driver, collective, self.sequence);
                }
                executor.advance(driver, &self.channels, collective)?
            }
            Method::OnHost(on_host) => {
                if begins {
                    on_host.begin(driver, collective);
                }
                let progress = on_host.advance(driver, collective, 1)?;
                if progress == Progress::Blocked {
                    on_host.check_awaited(driver)?
                } else {
                    progress
                }
            }
        };
        Ok(if begins && progress == Progress::Blocked { Progress::Moved } else { progress })
    }

    /// The reason to stop, if a collective in the queue has been cancelled or has timed out.
    fn find_interruption(&mut self, driver: &mut Driver) -> Option<Fault> {
        if std::mem::replace(&mut self.interruptions_seen, driver.interruptions())
            == driver.interruptions()
        {
            return None;
        }
        let error = self.queue.iter().find_map(|(id, _)| driver.interruption(*id).cloned())?;
        let awaited = match &self.method {
            Method::Messages(executor) => executor.awaited(),
            Method::OnHost(on_host) => on_host.awaited(),
        };
        let (ErrorKind::TimedOut, Some(&culprit)) = (error.kind(), awaited.first()) else {
            return Some(Fault { error, culprit: self.rank });
        };
        let names: Vec<_> =
            awaited.iter().take(8).map(|rank| driver.name_of(self.channel(*rank))).collect();
        let more = if awaited.len() > names.len() {
            format!(" and {} more", awaited.len() - names.len())
        } else {
            String::new()
        };
        let message = format!("{error}, waiting for {}{more}", names.join(", "));
        Some(Fault { error: Error::new(ErrorKind::TimedOut, message), culprit })
    }

    /// Ends the group's collectives for good, here and on the other ranks.
    #[cold]
    pub fn fail(&mut self, driver: &mut Driver, fault: Fault) {
        if self.failure.is_some() {
            return;
        }
        let mut error = fault.error.clone();
        if let Some((_, collective)) = self.queue.front().filter(|_| self.has_begun) {
            let message = format!(
                "collective {}, {}, on rank {}: {error}",
                self.sequence, collective.signature, self.rank
            );
            error = Error::new(error.kind(), message);
            if let Method::OnHost(on_host) = &mut self.method {
                on_host.abandon(driver, collective);
            }
        }
        self.failure = Some(error);
        driver.close_context(self.context, fault.farewell());
    }

    /// Closes the group's channels in good order. It must be idle.
    pub fn leave(&mut self, driver: &mut Driver) {
        driver.close_context(self.context, 0);
        self.channels.iter().for_each(|channel| driver.release_channel(*channel));
    }
}

impl Task for Runner {
    fn step(&mut self, driver: &mut Driver) -> bool {
        let mut moved = false;
        while let (Some(&(id, collective)), None) = (self.queue.front(), &self.failure) {
            let outcome = self.advance(driver, &collective);
            match outcome.and_then(|progress| match progress {
                Progress::Done => Ok(progress),
                _ => self.find_interruption(driver).map_or(Ok(progress), Err),
            }) {
                Ok(Progress::Blocked) => return moved,
                Ok(Progress::Moved) => {
                    driver.set_limited(id, true);
                    return true;
                }
                Ok(Progress::Done) => {
                    self.queue.pop_front();
                    self.has_begun = false;
                    // SAFETY: the collective has run to its end.
                    unsafe { driver.finish_operation(id, Ok(())) };
                }
                Err(fault) => self.fail(driver, fault),
            }
            moved = true;
        }
        let Some(failure) = &self.failure else { return moved };
        if let Method::Messages(executor) = &mut self.method
            && !executor.lets_go(driver)
        {
            return moved;
        }
        for (id, _) in self.queue.drain(..) {
            // SAFETY: its transfers have ended, and the other ranks have been cut off.
            unsafe { driver.finish_operation(id, Err(failure.clone())) };
            moved = true;
        }
        moved
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }
}
