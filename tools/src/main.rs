//! The `fishplate` command.

mod launch;

use std::process::ExitCode;

use clap::Parser;

/// Launches and measures jobs that communicate through fishplate.
#[derive(Parser)]
#[command(name = "fishplate", version)]
enum Command {
    /// Start the ranks of a job on this host
    ///
    /// Each rank finds its place in FISHPLATE_RANK, FISHPLATE_SIZE, FISHPLATE_ROOT,
    /// FISHPLATE_SECRET and FISHPLATE_JOB. Rank 0 gets standard input. The signals INT, TERM, HUP,
    /// QUIT, USR1 and USR2 are passed on.
    ///
    /// When a rank fails, the others have 2 seconds to end before SIGTERM, and 2 more before
    /// SIGKILL. The exit status is that of the first failure: 128 plus the number for a signal, 127
    /// if CMD was not found, 126 if it could not be started. Whatever the ranks started ends with
    /// the job.
    Run(launch::Job),

    #[command(name = launch::SUPERVISOR_SUBCOMMAND, hide = true)]
    Supervise(launch::Assignment),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(job) => launch::run(&job),
        Command::Supervise(assignment) => launch::supervise(&assignment),
    }
}
