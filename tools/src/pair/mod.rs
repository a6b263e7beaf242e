//! Benchmarks between a client and a server, with perftest's flags and columns.
//!
//! The ends meet over TCP, and the client sends its plan. They then connect the links under test, and try packets of
//! growing size. For each size of the plan both play their parts of a trial, trade what they have seen and print the
//! same row. However that goes, each says a last word over TCP, from which both reach the verdict.

mod bandwidth;
mod command;
mod control;
mod device;
mod diagnosis;
mod flow;
mod header;
mod json_file;
mod latency;
mod limits;
mod link;
mod medium;
mod meter;
#[cfg(feature = "cuda")]
mod on_gpu;
mod options;
mod outline;
mod pattern;
mod plan;
mod ports;
mod probe;
mod processors;
mod refused;
mod row;
mod session;
mod trial;
mod verdict;
mod verify;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
pub use command::Command;
use command::Test;
use control::Control;
use device::Rails;
use medium::{Host, Medium};
use options::Options;
use plan::Plan;
use session::Session;

use crate::bench::{Report, is_follower};
use crate::launch::RankCount;

pub fn run(Command { test, options }: &Command) -> ExitCode {
    let (test, common) = (*test, &options.common);
    let mut report = match is_local_server(options) {
        true => Report::silent(test.name),
        false => Report::new(test.name, common.json),
    };
    if options.local && !common.is_local_rank {
        return common.run_locally(RankCount::PAIR, Plan::new(test, options).check(test), report);
    }
    let outcome = play(test, options, &mut report);
    report.conclude(outcome)
}

/// Under `--local` the client speaks for both.
fn is_local_server(options: &Options) -> bool {
    options.common.is_local_rank && is_follower()
}

/// Each end chooses for itself whether its buffers are on a GPU, as in perftest.
fn play(test: Test, options: &Options, report: &mut Report) -> Result<()> {
    #[cfg(feature = "cuda")]
    match options.common.gpu() {
        Ok(Some(gpu)) => return play_in(&gpu, Some(gpu.ordinal), test, options, report),
        Ok(None) => {}
        Err(error) => return unless_the_client_tells(options, Err(error)),
    }
    play_in(&Host, None, test, options, report)
}

fn play_in(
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
        Err(error) => return unless_the_client_tells(options, Err(error)),
    };
    let control = Control::open(
        options,
        test.stands_in() && options.output.is_none() && !options.common.json,
    )?;
    let outcome = Session::agree(test, options, gpu, rails, control)
        .and_then(|session| session.run(medium, report));
    unless_the_client_tells(options, outcome)
}

fn unless_the_client_tells(options: &Options, outcome: Result<()>) -> Result<()> {
    if is_local_server(options) { Ok(()) } else { outcome }
}
