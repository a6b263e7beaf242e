//! `fishplate matrix`: latency and bandwidth between all pairs of hosts, on each rail.
//!
//! One rank of each host is its *end*. Rank 0 tells the ends whom to measure, over TCP and to each
//! directly, so that a broken link between two others stops nothing.

mod coordinator;
mod end;
mod heat_map;
mod options;
mod probe;
mod rails;
mod results;
mod verdict;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use coordinator::Coordinator;
use end::End;
use fishplate::{Domain, Group, RailChoice, RailKind, Settings};
pub use options::{EXAMPLES, Options};

use crate::bench::{rendezvous, report_of_rank, run_locally};
use crate::report::Report;

pub fn run(options: &Options) -> ExitCode {
    let mut report = report_of_rank("matrix", options.json);
    if let Some(ranks) = options.local.filter(|_| !options.is_local_rank) {
        let checked = check_size(ranks.get()).and_then(|()| Ok(Settings::from_env().map(drop)?));
        return run_locally(ranks, checked, report);
    }
    let outcome = take_part(options, &mut report);
    report.conclude(outcome)
}

fn check_size(ranks: usize) -> Result<()> {
    ensure!(ranks > 1, "a matrix needs two ranks or more; start one on each host");
    Ok(())
}

fn take_part(options: &Options, report: &mut Report) -> Result<()> {
    let (rendezvous, settings) = (rendezvous()?, Settings::from_env()?);
    check_size(rendezvous.size() as usize)?;
    let group = Group::join_on(&Domain::new(for_orders(&settings))?, rendezvous)?;
    let hosts = group.hosts();
    let is_one_host = hosts.iter().all(|&host| host == 0);
    let is_first = |rank: u32| !hosts[..rank as usize].contains(&hosts[rank as usize]);
    let is_end = |&rank: &u32| is_one_host || is_first(rank);
    if !is_end(&group.rank()) {
        return Ok(());
    }
    let end = End::new(options, settings, is_one_host);
    match group.rank() {
        0 => Coordinator::new(&group, (0..group.size()).filter(is_end).collect(), end)
            .run(options, report),
        _ => end.follow_orders(&group),
    }
}

/// The orders keep off the RDMA rails, which may be what is broken.
fn for_orders(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    settings.rails.retain(|rail| rail.kind() == RailKind::Tcp);
    if settings.rails.is_empty() {
        settings.rails.push(RailChoice::Tcp { interface: None });
    }
    settings
}
