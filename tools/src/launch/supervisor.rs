//! The parent of the ranks: starts them, watches them, and leaves nothing running.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use clap::Args;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use rustix::thread::CpuSet;

use super::environment::Environment;
use super::failure::Failure;
use super::restarts::{Restarts, Verdict};
use super::signals::{self, Inbox, Origin, Received};
use super::{Job, descendants, rank};
use crate::report::say;

/// For the other ranks to notice a failure and report it in their own words.
const FAILURE_GRACE: Duration = Duration::from_secs(2);
/// For what the ranks left running, such as a `tee`, to finish by itself.
const LEFTOVER_GRACE: Duration = Duration::from_millis(250);
/// Between SIGTERM and SIGKILL.
const TERM_GRACE: Duration = Duration::from_secs(2);
/// SIGKILL is repeated, since a process may have forked while we listed them.
const KILL_INTERVAL: Duration = Duration::from_millis(50);
/// Unmapping a large process takes seconds, but one stuck in a driver must not hang us.
const KILL_PATIENCE: Duration = Duration::from_secs(30);

/// What the launcher tells its supervisor.
#[derive(Args)]
pub struct Assignment {
    #[arg(long, value_name = "PID")]
    launcher: i32,
    #[command(flatten)]
    job: Job,
}

/// The whole life of the supervising process.
pub fn supervise(assignment: &Assignment) -> ExitCode {
    let Assignment { launcher, job } = assignment;
    let mut supervisor = match Supervisor::new(*launcher, job) {
        Ok(supervisor) => supervisor,
        Err(failure) => return failure.report(),
    };
    let started = supervisor.start_ranks();
    leave_launchers_group();
    match started {
        Ok(()) => supervisor.wait_for_ranks(),
        Err(failure) => supervisor.fail(failure),
    }
    supervisor.end_everything();
    supervisor.failure.unwrap_or(ExitCode::SUCCESS)
}

/// Outside it, we neither repeat a signal sent to the whole group nor die with the group.
fn leave_launchers_group() {
    // The shell continues only the launcher's group, so a stop would now be for ever.
    signals::block_terminal_stops();
    // It fails only for a session leader, which has its own group already.
    let _ = process::setpgid(None, None);
}

struct Supervisor<'a> {
    job: &'a Job,
    environment: Environment,
    /// By rank.
    cores: Vec<Option<CpuSet>>,
    restarts: Option<Restarts>,
    inbox: Inbox,
    launcher: i32,
    launcher_group: i32,
    /// The number of each rank that has not been reaped.
    ranks: HashMap<Pid, usize>,
    /// Orphans become our children, so this is false only when the whole job is gone.
    has_children: bool,
    /// The status of the first failure.
    failure: Option<ExitCode>,
}

impl<'a> Supervisor<'a> {
    fn new(launcher: i32, job: &'a Job) -> Result<Self, Failure> {
        let inbox = Inbox::open();
        // Under another name we survive a `killall -9 fishplate`, and can clean up after it.
        rustix::thread::set_name(c"rank-supervisor")
            .and_then(|()| process::set_child_subreaper(Some(process::getpid())))
            // This only wakes us; `is_abandoned` finds out why.
            .and_then(|()| process::set_parent_process_death_signal(Some(Signal::CHILD)))
            .map_err(|error| Failure::set_up("become the ranks' supervisor", error))?;
        let environment = Environment::new(job.ranks.get())?;
        let cores = job.bind.masks(job.ranks.get());
        Ok(Self {
            job,
            cores: cores.map_err(|error| Failure::set_up("bind ranks (try --bind none)", error))?,
            restarts: job.restarts.map(|total| Restarts::new(total, &environment)).transpose()?,
            environment,
            inbox,
            launcher,
            launcher_group: group_of(process::getpid()),
            ranks: HashMap::new(),
            has_children: false,
            failure: None,
        })
    }

    /// Signals stay pending meanwhile, so that each reaches every rank.
    fn start_ranks(&mut self) -> Result<(), Failure> {
        for rank in 0..self.cores.len() {
            if self.is_abandoned() {
                break;
            }
            self.start(rank, self.job.restarts.map(|_| 0))?;
            self.reap();
        }
        Ok(())
    }

    fn start(&mut self, rank: usize, attempt: Option<u32>) -> Result<(), Failure> {
        let (cores, origin) = (self.cores[rank], (attempt, self.launcher_group));
        let pid = rank::start(rank, &self.job.command, &self.environment, cores, origin)?;
        self.ranks.insert(pid, rank);
        Ok(())
    }

    fn wait_for_ranks(&mut self) {
        let keeps_going = self.job.keep_going;
        self.wait_while(None, |job| {
            !job.ranks.is_empty() && (keeps_going || job.failure.is_none())
        });
        self.wait_while(Some(FAILURE_GRACE), |job| !job.ranks.is_empty());
        if self.ranks.is_empty() {
            self.wait_while(Some(LEFTOVER_GRACE), |job| job.has_children);
        }
    }

    fn end_everything(&mut self) {
        if self.has_children && !self.is_abandoned() {
            if !self.ranks.is_empty() {
                say(&format!("ending the ranks that still run ({})", self.ranks.len()));
            }
            self.signal_everything(Signal::TERM);
            self.wait_while(Some(TERM_GRACE), |job| job.has_children);
        }
        let start = Instant::now();
        while self.has_children {
            if start.elapsed() > KILL_PATIENCE {
                let cause = format!("some remain {KILL_PATIENCE:?} after SIGKILL");
                self.failure.get_or_insert(Failure::set_up("end all processes", cause).report());
                return;
            }
            self.signal_everything(Signal::KILL);
            // One listing of /proc serves for a whole burst of deaths.
            let next_round = Instant::now() + KILL_INTERVAL;
            while self.has_children && self.handle_event(Some(next_round)) {}
        }
    }

    /// Also returns as soon as the launcher is gone.
    fn wait_while(&mut self, limit: Option<Duration>, condition: impl Fn(&Self) -> bool) {
        let deadline = limit.map(|limit| Instant::now() + limit);
        while condition(self) && !self.is_abandoned() && self.handle_event(deadline) {}
    }

    /// Waits for one signal and acts on it. Returns whether time is left.
    fn handle_event(&mut self, deadline: Option<Instant>) -> bool {
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match self.inbox.receive(timeout) {
            // `wait` yields children in order of birth. The signal names the first to die, which
            // is the likely cause of the other deaths.
            Some(Received { origin: Origin::Child(first), .. }) => {
                if let Ok(Some((pid, status))) = process::waitpid(Some(first), WaitOptions::NOHANG)
                {
                    self.handle_exit(pid, status);
                }
            }
            Some(Received { signal: Signal::CHILD, .. }) | None => {}
            Some(received) => self.pass_on(received),
        }
        self.reap();
        deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    fn pass_on(&mut self, Received { signal, origin }: Received) {
        if let Some(restarts) = &mut self.restarts {
            restarts.are_called_off |= ![Signal::USR1, Signal::USR2].contains(&signal);
        }
        for &pid in self.ranks.keys() {
            // Many programs take a second Ctrl-C as an order to skip their clean-up.
            let has_it = origin == Origin::RelayedKeyboard && group_of(pid) == self.launcher_group;
            if !has_it {
                signals::send(pid, signal);
            }
        }
    }

    fn reap(&mut self) {
        self.has_children = loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => self.handle_exit(pid, status),
                Ok(None) => break true,
                Err(_) => break false,
            }
        };
    }

    fn handle_exit(&mut self, pid: Pid, status: WaitStatus) {
        let status = ExitStatus::from_raw(status.as_raw());
        let Some(rank) = self.ranks.remove(&pid).filter(|_| !self.is_abandoned()) else { return };
        let verdict = match &mut self.restarts {
            Some(restarts) => restarts.judge(rank, status),
            None if status.success() => Verdict::Accept,
            None => Verdict::Fail(Failure::ended(&format!("rank {rank}"), status)),
        };
        match verdict {
            Verdict::Accept => {}
            Verdict::Restart(attempt) => {
                self.start(rank, Some(attempt)).unwrap_or_else(|failure| self.fail(failure));
            }
            Verdict::Fail(failure) => self.fail(failure),
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.restarts.iter_mut().for_each(|restarts| restarts.call_off(&failure));
        self.failure.get_or_insert_with(|| failure.report());
    }

    fn signal_everything(&self, signal: Signal) {
        for pid in descendants::find().unwrap_or_else(|| self.ranks.keys().copied().collect()) {
            signals::send(pid, signal);
        }
    }

    fn is_abandoned(&self) -> bool {
        Pid::as_raw(process::getppid()) != self.launcher
    }
}

/// 0 for a group led from outside our PID namespace, which `rustix` cannot represent.
fn group_of(pid: Pid) -> i32 {
    // SAFETY: the call takes no pointers.
    unsafe { libc::getpgid(pid.as_raw_pid()) }
}
