//! `fishplate doctor`: what this host offers, and whether it works.

mod json;
mod self_test;
mod text;

use std::process::ExitCode;

use clap::Args;
use fishplate::{
    Domain, Group, RdmaPort, RecoveryOptions, Rendezvous, Settings, Survey, UnknownSetting,
};

use crate::host;
use crate::report::{exit_status, print};

#[derive(Args)]
pub struct Options {
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
}

struct Findings {
    host: String,
    kernel: String,
    survey: Option<Survey>,
    trials: Vec<self_test::Trial>,
    /// Each keeps a program from starting.
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl Findings {
    /// With settings that cannot be used, it shows what the defaults would give.
    fn gather() -> Self {
        let mut errors = Vec::new();
        let survey = |settings: Settings| Survey::new(&settings).map(|survey| (settings, survey));
        let surveyed = Settings::from_env().and_then(survey).or_else(|error| {
            errors.push(error.to_string());
            survey(Settings::default())
        });
        let surveyed = surveyed.inspect_err(|error| errors.push(error.to_string())).ok();
        let mut warnings = Vec::new();
        if let (Some((settings, _)), true) = (&surveyed, errors.is_empty()) {
            match join_alone(settings) {
                Ok(group) => warnings.extend(trouble_with_secret(&group)),
                Err(error) => errors.push(error.to_string()),
            }
        }
        let strays = UnknownSetting::all().into_iter().filter(|unknown| !unknown.is_misspelt);
        Self {
            host: host::name(),
            kernel: host::kernel(),
            trials: surveyed
                .as_ref()
                .map_or_else(Vec::new, |(settings, survey)| self_test::run(settings, survey)),
            survey: surveyed.map(|(_, survey)| survey),
            errors,
            warnings: strays.map(|unknown| unknown.to_string()).chain(warnings).collect(),
        }
    }

    fn is_well(&self) -> bool {
        self.errors.is_empty() && self.trials.iter().all(|trial| trial.outcome.is_ok())
    }
}

/// Reads the settings of collectives as a job does.
fn join_alone(settings: &Settings) -> fishplate::Result<Group> {
    RecoveryOptions::from_env()?;
    Group::join_on(&Domain::new(settings.clone())?, Rendezvous::at_root("localhost:1", 0, 1))
}

fn trouble_with_secret(group: &Group) -> Option<String> {
    let error = group.domain().credential_for("").err()?;
    Some(format!("only `fishplate run` and PyTorch can start a job here: {error}"))
}

pub fn run(options: &Options) -> ExitCode {
    let findings = Findings::gather();
    let report = if options.json { json::render(&findings) } else { text::render(&findings) };
    match print(&(report + "\n")) {
        Ok(()) if !findings.is_well() => ExitCode::FAILURE,
        printed => exit_status(printed),
    }
}

/// Why a port carries nothing and how to fix that, even if others keep RDMA on.
fn trouble_with(port: &RdmaPort) -> Option<(&'static str, &'static str)> {
    Some(match &*port.state {
        "ACTIVE" if port.gids.is_empty() => {
            ("it has no address", "give its network interface an IP address")
        }
        "ACTIVE" => return None,
        "INIT" | "ARMED" if port.link_layer == "InfiniBand" => {
            ("no subnet manager has set it up", "start one on this fabric, such as opensm")
        }
        _ if port.link_layer == "InfiniBand" => {
            ("its link is down", "check the cable and the switch's port")
        }
        _ => ("its link is down", "check the cable, and bring its interface up with `ip link set`"),
    })
}
