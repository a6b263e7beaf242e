//! The findings for a program.

use fishplate::Survey;
use serde_json::{Value, json};

use super::{Findings, trouble_with};

pub fn render(findings: &Findings) -> String {
    let trials = findings.trials.iter().map(|trial| {
        json!({
            "rail": trial.rail,
            "gpu": trial.gpu,
            "carried_by": trial.outcome.as_ref().ok(),
            "error": trial.outcome.as_ref().err(),
        })
    });
    let mut report = findings.survey.as_ref().map_or(json!({}), of_survey);
    for (key, value) in [
        ("command", json!("doctor")),
        ("version", json!(env!("CARGO_PKG_VERSION"))),
        ("host", json!(findings.host)),
        ("kernel", json!(findings.kernel)),
        ("self_test", trials.collect()),
        ("errors", json!(findings.errors)),
        ("warnings", json!(findings.warnings)),
        ("ok", json!(findings.is_well())),
    ] {
        report[key] = value;
    }
    format!("{report:#}")
}

fn of_survey(survey: &Survey) -> Value {
    let interfaces = survey.interfaces.iter().map(|it| {
        json!({
            "name": it.name,
            "addresses": it.addresses,
            "prefix_lengths": it.prefix_lengths,
            "state": it.state,
            "megabits_per_second": it.megabits_per_second,
            "mtu_bytes": it.mtu,
            "used": it.is_used,
        })
    });
    let ports = survey.rdma_ports.iter().map(|port| {
        let gids = port.gids.iter().map(|it| {
            json!({ "index": it.index, "address": it.address, "kind": it.kind, "interface": it.interface })
        });
        json!({
            "device": port.device,
            "port": port.number,
            "state": port.state,
            "link_layer": port.link_layer,
            "rate": port.rate,
            "gids": Value::from_iter(gids),
            "used_as": port.usage,
            "cause": trouble_with(port).map(|(cause, _)| cause),
            "fix": trouble_with(port).map(|(_, fix)| fix),
        })
    });
    let gpus = survey
        .gpus
        .iter()
        .map(|it| json!({ "pci_address": it.address.to_string(), "cards": it.cards }));
    let fast_paths = survey.fast_paths.iter().map(|path| {
        let off = path.hindrance.as_ref();
        json!({
            "name": path.name,
            "on": off.is_none(),
            "effect": off.map(|_| path.fallback),
            "cause": off.map(|it| &it.cause),
            "fix": off.map(|it| &it.cure),
        })
    });
    json!({
        "rails": Value::from_iter(survey.rails.iter().map(ToString::to_string)),
        "interfaces": Value::from_iter(interfaces),
        "rdma_ports": Value::from_iter(ports),
        "gpus": Value::from_iter(gpus),
        "fast_paths": Value::from_iter(fast_paths),
    })
}
