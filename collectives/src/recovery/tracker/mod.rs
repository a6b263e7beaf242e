//! The rendezvous of a job that recovers. It outlives ranks, and tells them when to join anew and when to go.

mod coordinator;
pub(super) mod message;
mod service;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use coordinator::Coordinator;
use fishplate_transport::{Domain, Error, ListenComm, RailChoice, Result, Settings};
use service::Service;
pub(crate) use service::print;

use super::plan::lost;
use crate::join::{Job, Root, Waiter, check_size};
use fishplate_transport::raw::lock;
use fishplate_transport::raw::spawn;

/// For [`Tracker::start`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrackerOptions {
    /// How many ranks the job has. Without it, the first to come says.
    pub size: Option<u32>,
    /// After this many deaths, the next ends the job. Without it, dead ranks are always waited for.
    pub restarts: Option<u32>,
    /// Is given what the operator should know, such as that a log has reached its limit. Without it, that is logged.
    pub notes: Option<fn(&str)>,
    /// How long it goes on refusing ranks after the job has failed. After it has finished, that is a tenth as long.
    /// The default is 30 seconds.
    pub linger: Duration,
}

impl Default for TrackerOptions {
    fn default() -> Self {
        Self { size: None, restarts: None, notes: None, linger: Duration::from_secs(30) }
    }
}

/// Serves one job whose ranks [recover](crate::Rendezvous::with_recovery), on a thread of its own. What they
/// [print](crate::Group::print) goes to this process's standard output. Dropping it stops that.
///
/// ```no_run
/// # use fishplate_collectives::{Tracker, TrackerOptions};
/// # use fishplate_transport::{Error, Settings};
/// // The ranks have `FISHPLATE_ROOT=node0:7000` and `FISHPLATE_RECOVER=1`.
/// let tracker = Tracker::start("node0:7000", &Settings::from_env()?, TrackerOptions::default())?;
/// tracker.wait()?;
/// # Ok::<(), Error>(())
/// ```
pub struct Tracker {
    control: Arc<Control>,
    address: Option<SocketAddr>,
    thread: Option<JoinHandle<()>>,
    /// The one that has the thread.
    process: u32,
}

#[derive(Default)]
struct Control {
    waiter: Waiter,
    /// The thread holds it while it decides anything.
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    deaths: Vec<u32>,
    fatal_error: Option<Error>,
    /// Set before any rank hears of it.
    outcome: Option<Result<()>>,
}

impl Tracker {
    /// Listens at `root`, which is `host:port` or a folder as in [`Rendezvous::at_root`](crate::Rendezvous::at_root).
    /// `settings` has the ranks' secret and job.
    pub fn start(root: &str, settings: &Settings, options: TrackerOptions) -> Result<Self> {
        options.size.map_or(Ok(()), check_size)?;
        let (root, domain): (Root, _) = (root.parse()?, domain_for_tracking(settings)?);
        let job = Job::new(&domain, &root, "")?;
        let (listener, root_file) = root.listen(&domain, &job, "the tracker")?;
        Self::serve(listener, root_file, options, false)
    }

    /// For rank 0, in case no other tracker listens.
    pub(super) fn host(root: &Root, job: &Job, settings: &Settings, size: u32) -> Result<Self> {
        let (listener, root_file) = root.listen(&domain_for_tracking(settings)?, job, "rank 0")?;
        Self::serve(
            listener,
            root_file,
            TrackerOptions { size: Some(size), ..Default::default() },
            true,
        )
    }

    fn serve(
        listener: ListenComm,
        root_file: impl Send + 'static,
        options: TrackerOptions,
        is_hosted: bool,
    ) -> Result<Self> {
        let (control, address) = (Arc::<Control>::default(), listener.local_address());
        let (coordinator, shared) =
            (Coordinator::new(options.size, options.restarts, is_hosted), control.clone());
        let thread = spawn("fishplate-track", move || {
            Service::new(coordinator, &shared, options).run(&listener);
            drop(root_file);
        })?;
        Ok(Self { control, address, thread: Some(thread), process: std::process::id() })
    }

    /// Where it listens.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// For a launcher that has seen a rank die, before it starts another process. If the [`outcome`](Self::outcome) is
    /// `None` after this, the job cannot finish without that process.
    pub fn report_death(&self, rank: u32) {
        lock(&self.control.shared).deaths.push(rank);
    }

    /// Says that a dead rank will not come back. Ranks that wait for it, now or later, get an error with `reason`.
    pub fn give_up(&self, reason: &str) {
        lock(&self.control.shared).fatal_error.get_or_insert_with(|| lost(reason));
    }

    /// How the job has ended, if it has: all ranks have left, or they have been told of an error. From then on no
    /// rank can come back.
    pub fn outcome(&self) -> Option<Result<()>> {
        lock(&self.control.shared).outcome.clone()
    }

    /// Blocks until the job has ended, and the time to [linger](TrackerOptions::linger) is up.
    pub fn wait(mut self) -> Result<()> {
        self.thread.take().map(JoinHandle::join);
        self.outcome().unwrap_or_else(|| Err(lost("the tracker has stopped")))
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // The thread is the parent's, and may have held any lock at the fork.
            return std::mem::forget(self.thread.take());
        }
        self.control.waiter.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

/// A domain of its own keeps the tracker's socket out of the polls of a job on shared memory or RDMA.
pub(super) fn domain_for_tracking(settings: &Settings) -> Result<Domain> {
    let mut settings = settings.clone();
    settings.rails = vec![RailChoice::Tcp { interface: None }];
    Domain::new(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_can_drop_its_parents_tracker() {
        let mut settings = Settings::default();
        settings.rails = vec![RailChoice::Shm];
        let listener = Domain::new(settings).unwrap().listen().unwrap();
        let tracker = Tracker::serve(listener, (), TrackerOptions::default(), false).unwrap();
        let mut status = -1;
        // SAFETY: the child only drops the tracker and exits, and `status` is a local.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let dropped =
                    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(tracker)));
                libc::_exit(dropped.is_err().into());
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
    }
}
