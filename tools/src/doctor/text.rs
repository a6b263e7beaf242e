//! The findings for a person.

use fishplate::{FastPath, Gpu, NetworkInterface, RdmaPort};

use super::Findings;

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
    let trials = trials.iter().map(|trial| match &trial.outcome {
        Ok(carrier) => format!("ok      {carrier}"),
        Err(cause) => format!("FAILED  {}: {cause}", trial.rail),
    });
    parts.push(section("Self-test", trials));
    parts.extend(warnings.iter().map(|warning| format!("Warning: {warning}")));
    parts.extend(
        errors
            .iter()
            .map(|error| format!("Error: {error}\nThe above is with the default settings.")),
    );
    parts.join("\n\n")
}

fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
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
    format!(
        "{:<12} {}",
        it.name,
        listed(it.addresses.iter().map(ToString::to_string).chain(facts.into_iter().flatten()))
    )
}

fn rdma_port(port: &RdmaPort) -> String {
    let RdmaPort { device, number, state, link_layer, rate, .. } = port;
    let usage =
        port.usage.as_ref().map_or("not used".to_owned(), |usage| format!("used as {usage}"));
    let gids = port.gids.iter().map(|gid| {
        let facts = [gid.kind.clone(), gid.interface.clone(), Some(gid.address.to_string())];
        format!("\n  GID {:<3} {}", gid.index, listed(facts.into_iter().flatten()))
    });
    format!(
        "{device} port {number}: {state}, {link_layer}, {rate}\n  {usage}{}",
        String::from_iter(gids)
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
