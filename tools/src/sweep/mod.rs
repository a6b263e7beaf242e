//! Times and checks a collective over sizes, types and reductions, as nccl-tests does.

mod barrier;
mod call;
mod clock;
mod collective;
mod command;
mod measure;
mod nccl_json;
mod nccl_only;
#[cfg(feature = "cuda")]
mod on_gpu;
mod options;
mod plan;
mod ranks;
mod rows;
mod setup;
mod shape;
mod table;
mod timing;
mod values;
mod variables;

use std::process::ExitCode;

use anyhow::{Error, Result, ensure};
use call::{Call, Implementation, Library};
use collective::Collective;
pub use command::Sweep;
use options::Options;
use plan::Plan;
use ranks::UnjoinedRank;
use rows::measure_all;
use shape::Shape;
use values::{Number, Values};
use variables::Variables;

use crate::bench::{rendezvous, report_of_rank};
use crate::report::Report;

pub fn run(sweep: &Sweep) -> ExitCode {
    let Sweep { collective, options, .. } = sweep;
    let mut report = report_of_rank(collective.command, options.common.json);
    if let Some(processes) = sweep.local_processes().filter(|_| !options.common.is_local_rank) {
        let ranks = processes.get() * sweep.ranks_here();
        let checked = Variables::from_env().and(Plan::new(sweep, ranks as u32));
        let checked = checked.and_then(|plan| plan.fits(ranks));
        return options.common.run_locally(processes, checked, report);
    }
    let outcome = run_ranks(sweep, &mut report);
    report.conclude(outcome)
}

/// This process's first rank runs on this thread, and has the report.
fn run_ranks(sweep: &Sweep, report: &mut Report) -> Result<()> {
    let process = rendezvous()?;
    if let Some(path) = &sweep.options.output_file {
        nccl_json::export(sweep, path, report)?;
    }
    // The size of the group is not known yet, so any root passes.
    Plan::new(sweep, u32::MAX)?.fits(sweep.ranks_here())?;
    let variables = Variables::from_env()?;
    let mut ranks = UnjoinedRank::all(sweep, &variables, process)?;
    let run_rank = |rank: UnjoinedRank, report: &mut Report| {
        measure_all::<Library>(&rank.join()?, sweep, variables.expected_gb_per_sec, report)
    };
    let first = ranks.remove(0);
    std::thread::scope(|scope| {
        let silent = || Report::silent(sweep.collective.command);
        let start = |rank| scope.spawn(move || run_rank(rank, &mut silent()));
        let others: Vec<_> = ranks.into_iter().map(start).collect();
        let own = run_rank(first, report);
        let ended =
            others.into_iter().map(|it| it.join().unwrap_or(Err(Error::msg("a rank panicked"))));
        // The first rank may only have seen another leave, which knows why.
        let mut causes: Vec<_> = own
            .err()
            .into_iter()
            .chain(ended.filter_map(Result::err))
            .map(|it| format!("{it:#}"))
            .collect();
        causes.dedup();
        ensure!(causes.is_empty(), "{}", causes.join("; "));
        Ok(())
    })
}
