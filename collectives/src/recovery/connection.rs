//! A rank's connection to its tracker. A thread makes it, and passes on what comes.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fishplate_transport::raw::Span;
use fishplate_transport::{Domain, Error, ErrorKind, Request, Result, SendComm};

use super::tracker::message::{ToRank, ToTracker};
use super::tracker::{Tracker, domain_for_tracking};
use super::worker::Event;
use crate::join::{ANSWER_TAG, Job, JoinTimer, PROFILE_TAG, Root, Waiter};
use fishplate_transport::raw::lock;
use fishplate_transport::raw::spawn;

/// After a tracker has died on us, before we try for the next.
const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct TrackerConnection {
    root: Root,
    job: Job,
    domain: Domain,
    rank: u32,
    size: u32,
    waiter: Waiter,
    comm: Mutex<Option<Arc<SendComm>>>,
    /// Rank 0 is the tracker, unless another listens at the root.
    hosted: Mutex<Option<Tracker>>,
}

impl TrackerConnection {
    pub fn new(root: Root, job: Job, domain: &Domain, [rank, size]: [u32; 2]) -> Result<Arc<Self>> {
        let domain = domain_for_tracking(domain.settings())?;
        let (waiter, comm, hosted) = Default::default();
        Ok(Arc::new(Self { root, job, domain, rank, size, waiter, comm, hosted }))
    }

    /// The thread ends with `Event::Unreachable` or, after `Event::Connected`, with `Event::Disconnected`.
    pub fn dial(self: &Arc<Self>, events: Sender<Event>, may_host: bool) -> Result<JoinHandle<()>> {
        let tracker = self.clone();
        spawn("fishplate-news", move || {
            let last = match tracker.connect(may_host) {
                Ok(comm) => {
                    let comm = lock(&tracker.comm).insert(Arc::new(comm)).clone();
                    let _ = events.send(Event::Connected);
                    let Err(cause) = tracker.listen(&comm, &events);
                    *lock(&tracker.comm) = None;
                    Event::Disconnected(cause)
                }
                Err(cause) => Event::Unreachable(cause),
            };
            let _ = events.send(last);
        })
    }

    /// If the connection has been lost, the thread says so.
    pub fn send(&self, message: &ToTracker) -> Result<()> {
        let comm = lock(&self.comm).clone();
        let comm = comm.ok_or_else(|| Error::new(ErrorKind::PeerFailed, "the tracker is gone"))?;
        comm.send(&message.encode(), PROFILE_TAG)
    }

    /// Ends the thread.
    pub fn hang_up(&self) {
        self.waiter.cancel();
    }

    /// This rank's own tracker, if it has one.
    pub fn take_hosted(&self) -> Option<Tracker> {
        lock(&self.hosted).take()
    }

    fn connect(&self, may_host: bool) -> Result<SendComm> {
        let settings = self.domain.settings();
        if self.rank == 0 && may_host {
            let mut hosted = lock(&self.hosted);
            // A folder would take our root file in place of a tracker's.
            let is_served = || self.root.answers(&self.domain, &self.job);
            if hosted.is_none() && !is_served() {
                let tracker = Tracker::host(&self.root, &self.job, settings, self.size);
                *hosted = tracker.inspect_err(|cause| tracing::info!("{cause}")).ok();
            }
        }
        let mut timer = JoinTimer::new(Some(self.rank), settings);
        loop {
            let keeper = "the tracker or rank 0";
            match self.root.reach(&self.domain, &self.job, &mut timer, &self.waiter, keeper) {
                Err(cause) if cause.kind() == ErrorKind::PeerFailed => {
                    self.waiter.sleep_until(Instant::now() + PAUSE)?;
                    timer.check(|| cause.to_string())?;
                }
                outcome => return outcome,
            }
        }
    }

    fn listen(&self, comm: &SendComm, events: &Sender<Event>) -> Result<std::convert::Infallible> {
        let (replies, mut buffer) = (comm.replies(), vec![0u8; ToRank::bytes_max(self.size)]);
        loop {
            let id = comm.engine().drive(|driver| {
                // SAFETY: the request keeps the buffer.
                let id =
                    unsafe { driver.recv(replies.source(), ANSWER_TAG, Span::of_mut(&mut buffer)) };
                driver.set_limited(id, false);
                id
            });
            let received: fishplate_transport::Received;
            (received, buffer) = self.waiter.wait(Request::from_raw(comm.engine(), id, buffer))?;
            let message = ToRank::decode(&buffer[..received.bytes]).unwrap_or_else(|| {
                let message = "FISHPLATE_RECOVER is on here, but not on rank 0";
                ToRank::Failed(Error::new(ErrorKind::Mismatch, message))
            });
            match message {
                ToRank::Probe => comm.send(&ToTracker::Alive.encode(), PROFILE_TAG)?,
                message => drop(events.send(Event::ToRank(message))),
            }
        }
    }
}
