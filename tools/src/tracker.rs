//! `fishplate tracker`: the rendezvous of a job whose ranks something else starts again.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use fishplate::raw::variable;
use fishplate::{Settings, Tracker, TrackerOptions};

use crate::launch::say;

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

    /// After a failure, go on refusing ranks for this long, so that none begins the job afresh
    #[arg(long, value_name = "SECONDS", default_value_t = TrackerOptions::default().linger.as_secs())]
    linger: u64,
}

pub fn run(options: &Options) -> ExitCode {
    match serve(options) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            say(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Returns whether the job has finished. If not, a note has said why.
fn serve(given: &Options) -> Result<bool> {
    let settings = Settings::from_env()?;
    let root = given.root.clone().or(variable("FISHPLATE_ROOT", str::parse)?);
    let root = root.context("say where to listen: give HOST:PORT, or set FISHPLATE_ROOT")?;
    let mut options = TrackerOptions::default();
    options.size = given.ranks.or(variable("FISHPLATE_SIZE", str::parse)?);
    options.restarts = given.restarts;
    options.notes = Some(say);
    options.linger = Duration::from_secs(given.linger);
    let tracker = Tracker::start(&root, &settings, options)?;
    say(&format!("the tracker listens for ranks with FISHPLATE_RECOVER=1 FISHPLATE_ROOT={root}"));
    Ok(tracker.wait().is_ok())
}
