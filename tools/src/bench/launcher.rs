//! How a benchmark's ranks start: under a launcher, or by `--local`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use fishplate::Rendezvous;

use crate::launch::{self, Job, RankCount};
use crate::report::Report;
use crate::{host, invocation};

/// Marks the processes that `--local` has started, which get the same arguments otherwise.
pub const LOCAL_RANK_FLAG: &str = "started-by-local";

/// Runs this process's command line as `ranks` ranks. What they would all refuse, the outcome of
/// `checked` included, is reported once instead.
pub fn run_locally(ranks: RankCount, checked: Result<()>, report: Report) -> ExitCode {
    match checked.and_then(|()| own_command_as_rank()) {
        Ok(command) => {
            // The launcher needs the signals, and to be the only thread.
            drop(report);
            launch::run(&Job {
                ranks,
                bind: Default::default(),
                keep_going: false,
                restarts: None,
                command,
            })
        }
        Err(error) => report.conclude(Err(error)),
    }
}

fn own_command_as_rank() -> Result<Vec<OsString>> {
    ensure!(
        host::variable("FISHPLATE_RANK").is_none(),
        "--local starts processes of its own, but FISHPLATE_RANK says that a launcher has started \
         this one; use one or the other"
    );
    let mut arguments = invocation::arguments();
    arguments.insert(1, format!("--{LOCAL_RANK_FLAG}").into());
    Ok([invocation::program().context("cannot find this program's file")?, arguments].concat())
}

/// Whether a launcher has started this process, even if its variables are of no use.
pub fn has_launcher() -> bool {
    let ranks = ["FISHPLATE_RANK", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID"];
    Rendezvous::from_env().is_ok() || ranks.into_iter().any(|it| host::variable(it).is_some())
}

/// This process's place in its launcher's job.
pub fn rendezvous() -> Result<Rendezvous> {
    Rendezvous::from_env().context("cannot join a job (`--local N` starts N ranks on this host)")
}

/// Whether a launcher has started this process as a rank other than 0.
pub fn is_follower() -> bool {
    Rendezvous::from_env().is_ok_and(|rendezvous| rendezvous.rank() > 0)
}

/// Only rank 0 prints.
pub fn report_of_rank(command: &'static str, json: bool) -> Report {
    if is_follower() { Report::silent(command) } else { Report::new(command, json) }
}
