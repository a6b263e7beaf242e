//! Runs the ranks of a job on this host.
//!
//! The launcher, which is the process that calls [`run`], starts a supervisor, and that starts the
//! ranks. The second process can clean up after a launcher that was killed outright, and since all
//! its descendants belong to the job, it never ends or reaps a process of the caller's.
//!
//! The ranks stay in the launcher's process group, so a terminal treats the job as one program:
//! reading, Ctrl-C, Ctrl-Z and pipelines need no help.

mod binding;
mod descendants;
mod environment;
mod failure;
mod job;
mod rank;
mod restarts;
mod signals;
mod supervisor;

use std::io;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use failure::Failure;
pub use job::{Job, RankCount};
use rustix::process::{Pid, Signal};
use signals::{Inbox, Origin};
pub use supervisor::{Assignment, supervise};

/// The hidden subcommand that `main` must hand to [`supervise`].
pub const SUPERVISOR_SUBCOMMAND: &str = "supervise-ranks";

/// Runs `job` until its last process is gone, reports any failure on standard error, and returns
/// the status to exit with.
///
/// Call it while the process has one thread: another could take signals meant for the ranks.
pub fn run(job: &Job) -> ExitCode {
    let failure = match run_supervisor(job) {
        Ok(status) => match status.code() {
            Some(code) => return ExitCode::from(code as u8),
            None => Failure::ended("the supervisor of the ranks", status),
        },
        Err(error) => Failure::set_up("run the supervisor of the ranks", error),
    };
    failure.report()
}

fn run_supervisor(job: &Job) -> io::Result<ExitStatus> {
    let inbox = Inbox::open();
    let mut supervisor = crate::invocation::again()?
        .arg(SUPERVISOR_SUBCOMMAND)
        .arg(format!("--launcher={}", std::process::id()))
        .args(job.to_arguments())
        .spawn()?;
    let pid = Pid::from_child(&supervisor);

    // A key pressed before the supervisor existed has reached nobody else.
    while let Some(early) = inbox.receive(Some(Duration::ZERO)) {
        signals::send(pid, early.signal);
    }
    loop {
        if let Some(status) = supervisor.try_wait()? {
            return Ok(status);
        }
        match inbox.receive(None) {
            Some(received) if received.signal == Signal::CHILD => {}
            Some(received) if received.origin == Origin::Keyboard => {
                signals::relay_keyboard(pid, received.signal);
            }
            Some(received) => signals::send(pid, received.signal),
            None => {}
        }
    }
}
