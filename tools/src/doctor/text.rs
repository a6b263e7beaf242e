//! The findings for a person.

use std::fmt::Display;

use fishplate::{FastPath, Gpu, NetworkInterface, RdmaPort};

use super::{Findings, trouble_with};
use crate::text::joined;

pub fn render(findings: &Findings) -> String {
    let Findings { host, kernel, survey, trials, errors, warnings } = findings;
    let mut parts =
        vec![format!("fishplate {} on {host}, Linux {kernel}", env!("CARGO_PKG_VERSION"))];
    if let Some(survey) = survey {
        parts.extend([
            format!("Rails: {}", listed(&survey.rails)),
            section("Network interfaces", survey.interfaces.iter().map(interface)),
            section("RDMA ports", survey.rdma_ports.iter().map(rdma_port)),
            section("GPUs", survey.gpus.iter().map(gpu)),
            section("Fast paths", survey.fast_paths.iter().map(fast_path)),
        ]);
    }
    let trials = trials.iter().map(|trial| {
        let memory =
            trial.gpu.map(|gpu| format!(", in the memory of GPU {gpu}")).unwrap_or_default();
        match &trial.outcome {
            Ok(carrier) => format!("ok      {carrier}{memory}"),
            Err(cause) => format!("FAILED  {}{memory}: {cause}", trial.rail),
        }
    });
    parts.push(section("Self-test", trials));
    parts.extend(warnings.iter().map(|warning| format!("Warning: {warning}")));
    parts.extend(
        errors
            .iter()
            .map(|error| format!("Error: {error}\nThe above is with the default settings.")),
    );
    parts.push(conclusion(findings));
    parts.join("\n\n")
}

fn conclusion(findings: &Findings) -> String {
    let paths = findings.survey.iter().flat_map(|survey| &survey.fast_paths);
    let off = paths.filter(|path| path.hindrance.is_some()).map(|path| path.name.to_owned());
    let ports = findings.survey.iter().flat_map(|survey| &survey.rdma_ports);
    let ports = ports.filter(|port| trouble_with(port).is_some());
    let off = listed(off.chain(ports.map(|port| format!("{} port {}", port.device, port.number))));
    match findings.is_well() {
        false if !findings.errors.is_empty() => {
            "Jobs will not start here until the error is fixed.".into()
        }
        false => "A rail fails. Fix it, or keep jobs off it with FISHPLATE_RAILS.".into(),
        true if off.is_empty() => "Jobs can run here, with every fast path on.".into(),
        true => format!("Jobs can run here, but without {off}."),
    }
}

fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    joined(items, ", ")
}

fn section(title: &str, entries: impl Iterator<Item = String>) -> String {
    let body = String::from_iter(entries.map(|entry| format!("\n{entry}").replace('\n', "\n  ")));
    if body.is_empty() { format!("{title}: none") } else { format!("{title}{body}") }
}

fn interface(it: &NetworkInterface) -> String {
    let facts = [
        it.state.clone(),
        it.megabits_per_second.map(|rate| format!("{} Gb/s", f64::from(rate) / 1000.0)),
        it.mtu.map(|mtu| format!("MTU {mtu}")),
        (!it.is_used).then(|| "not used between hosts".to_owned()),
    ];
    let addresses = it.addresses.iter().zip(&it.prefix_lengths);
    let addresses = addresses.map(|(address, length)| format!("{address}/{length}"));
    format!("{:<12} {}", it.name, listed(addresses.chain(facts.into_iter().flatten())))
}

fn rdma_port(port: &RdmaPort) -> String {
    let RdmaPort { device, number, state, link_layer, rate, .. } = port;
    let usage =
        port.usage.as_ref().map_or("not used".to_owned(), |usage| format!("used as {usage}"));
    let gids = port.gids.iter().map(|gid| {
        let facts = [gid.kind.clone(), gid.interface.clone(), Some(gid.address.to_string())];
        format!("\n  GID {:<3} {}", gid.index, listed(facts.into_iter().flatten()))
    });
    let trouble = trouble_with(port).map(|(cause, fix)| format!("\n  why: {cause}\n  fix: {fix}"));
    format!(
        "{device} port {number}: {state}, {link_layer}, {rate}\n  {usage}{}",
        String::from_iter(trouble.into_iter().chain(gids))
    )
}

fn gpu(gpu: &Gpu) -> String {
    format!(
        "{}{}",
        gpu.address,
        String::from_iter(gpu.cards.iter().map(|card| format!("\n  {card}")))
    )
}

fn fast_path(FastPath { name, fallback, hindrance, .. }: &FastPath) -> String {
    match hindrance {
        None => format!("on   {name}"),
        Some(off) => format!(
            "OFF  {name}, so {fallback}\n       why: {}\n       fix: {}",
            off.cause, off.cure
        ),
    }
}
