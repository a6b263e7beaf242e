//! Benchmarks between a client and a server, with perftest's flags and columns.
//!
//! The ends meet over TCP, and the client sends its plan. They then connect the links under test, and try packets of
//! growing size. For each size of the plan both play their parts of a trial, trade what they have seen and print the
//! same row. However that goes, each says a last word over TCP, from which both reach the verdict.

mod cli;
mod network;
mod output;
mod plan;
mod session;
mod traffic;

use std::process::ExitCode;

use anyhow::Result;
pub use cli::command::Command;
use cli::command::Test;
use cli::options::Options;
use network::control::Control;
use network::rails::Rails;
use output::json_file;
use plan::Plan;
use session::Session;
use traffic::medium::{Host, Medium};

use crate::bench::is_follower;
use crate::launch::RankCount;
use crate::report::Report;

pub fn run(Command { test, options }: &Command) -> ExitCode {
    let (test, common) = (*test, &options.common);
    let mut report = match is_local_server(options) {
        true => Report::silent(test.name),
        false => Report::new(test.name, common.json),
    };
    if options.local && !common.is_local_rank {
        return common.run_locally(RankCount::PAIR, Plan::new(test, options).check(test), report);
    }
    let outcome = run_end(test, options, &mut report);
    report.conclude(outcome)
}

/// Under `--local` the client speaks for both.
fn is_local_server(options: &Options) -> bool {
    options.common.is_local_rank && is_follower()
}

/// Each end chooses for itself whether its buffers are on a GPU, as in perftest.
fn run_end(test: Test, options: &Options, report: &mut Report) -> Result<()> {
    #[cfg(feature = "cuda")]
    match options.common.gpu() {
        Ok(Some(gpu)) => return run_end_in(&gpu, Some(gpu.ordinal), test, options, report),
        Ok(None) => {}
        Err(error) => return silent_in_local_server(options, Err(error)),
    }
    run_end_in(&Host, None, test, options, report)
}

fn run_end_in(
    medium: &impl Medium,
    gpu: Option<u32>,
    test: Test,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    if let Some(path) = options.json_file() {
        report.export(&path, json_file::translate)?;
    }
    let rails = match Plan::new(test, options)
        .check(test)
        .and_then(|()| Rails::choose(options, test.stands_in()))
    {
        Ok(rails) => rails,
        Err(error) => return silent_in_local_server(options, Err(error)),
    };
    let control = Control::open(
        options,
        test.stands_in() && options.output.is_none() && !options.common.json,
    )?;
    let outcome = Session::agree(test, options, gpu, rails, control)
        .and_then(|session| session.run(medium, report));
    silent_in_local_server(options, outcome)
}

fn silent_in_local_server(options: &Options, outcome: Result<()>) -> Result<()> {
    if is_local_server(options) { Ok(()) } else { outcome }
}
