//! Starts the process of one rank.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::environment::Environment;
use super::failure::Failure;
use super::signals;

/// The caller must reap the process. With an `attempt` it recovers. `group` is the launcher's, or 0 if that has no
/// number here.
pub fn start(
    rank: usize,
    command: &[OsString],
    environment: &Environment,
    cores: Option<CpuSet>,
    (attempt, group): (Option<u32>, i32),
) -> Result<Pid, Failure> {
    let (program, arguments) = command.split_first().expect("the parser requires a command");
    let mut process = Command::new(program);
    process.args(arguments).envs(environment.variables(rank));
    if let Some(attempt) = attempt {
        process.env("FISHPLATE_RECOVER", "1").env("FISHPLATE_ATTEMPT", attempt.to_string());
    }
    // By now the supervisor has left it.
    if attempt > Some(0) && group != 0 {
        process.process_group(group);
    }
    if rank != 0 {
        process.stdin(Stdio::null());
    }
    let supervisor = getpid();
    // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
    unsafe { process.pre_exec(move || prepare(supervisor, cores.as_ref())) };
    match process.spawn() {
        Ok(child) => Ok(Pid::from_child(&child)),
        Err(error) => Err(Failure::not_started(rank, program, error)),
    }
}

/// Runs before `exec`, so that the rank's first page and first thread are already in place.
fn prepare(supervisor: Pid, cores: Option<&CpuSet>) -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // No signal comes for a death before that call.
    if getppid() != Some(supervisor) {
        return Err(Errno::SRCH.into());
    }
    if let Some(cores) = cores {
        sched_setaffinity(None, cores)?;
    }
    signals::unblock_all();
    Ok(())
}
