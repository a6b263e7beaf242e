//! `fishplate tracker`: the rendezvous of a job whose ranks something else starts again.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use fishplate::{Settings, Tracker, TrackerOptions};

use crate::host;
use crate::report::{exit_status, say};

#[derive(Args)]
pub struct Options {
    /// Where to listen, which the ranks have as FISHPLATE_ROOT [default: FISHPLATE_ROOT]
    #[arg(value_name = "HOST:PORT")]
    root: Option<String>,

    /// How many ranks the job has [default: FISHPLATE_SIZE, or as the first rank says]
    #[arg(short = 'n', long, value_name = "N")]
    ranks: Option<u32>,

    /// End the job at the first death beyond this many [default: no limit]
    #[arg(long, value_name = "K")]
    restarts: Option<u32>,

    /// Go on refusing ranks for this long after a failure, and for a tenth of it after success
    #[arg(long, value_name = "SECONDS", default_value_t = TrackerOptions::default().linger.as_secs())]
    linger: u64,
}

pub fn run(options: &Options) -> ExitCode {
    match serve(options) {
        Ok(false) => ExitCode::FAILURE,
        outcome => exit_status(outcome.map(drop)),
    }
}

/// Returns whether the job has finished. If not, a note has said why.
fn serve(given: &Options) -> Result<bool> {
    let settings = Settings::from_env()?;
    let root = given.root.clone().or(host::variable("FISHPLATE_ROOT"));
    let root = root.context("say where to listen: give HOST:PORT, or set FISHPLATE_ROOT")?;
    let mut options = TrackerOptions::default();
    let parse = |text: String| {
        text.parse().with_context(|| format!("FISHPLATE_SIZE={text:?} is no number of ranks"))
    };
    options.size = given.ranks.or(host::variable("FISHPLATE_SIZE").map(parse).transpose()?);
    options.restarts = given.restarts;
    options.notes = Some(say);
    options.linger = Duration::from_secs(given.linger);
    let tracker = Tracker::start(&root, &settings, options)?;
    say(&format!("the tracker listens for ranks with FISHPLATE_RECOVER=1 FISHPLATE_ROOT={root}"));
    Ok(tracker.wait().is_ok())
}
