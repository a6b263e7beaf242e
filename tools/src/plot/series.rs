//! Reads the curves out of a report.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::bench::Samples;

const GB_PER_MIB: f64 = (1 << 20) as f64 / 1e9;
/// The first that a row has counts. The last of each are those of nccl-tests.
const SIZE_KEYS: [&str; 2] = ["size_bytes", "size"];
const LATENCY_KEYS: [&str; 5] = ["median_usec", "mean_usec", "time_usec", "time", "cpu_time"];
const BANDWIDTH_KEYS: [(&str, f64); 3] =
    [("average_mib_per_sec", GB_PER_MIB), ("busbw_gb_per_sec", 1.0), ("bus_bw", 1.0)];
/// Rows that differ in one of these belong to different curves.
const VARIANT_KEYS: [&str; 3] = ["type", "redop", "root"];
/// Nothing measures beyond these, and the axes could not hold it.
const FIGURES: std::ops::Range<f64> = 1e-15..1e15;

/// Figures against bytes, which rise.
pub type Curve = Vec<(f64, f64)>;

pub struct Series {
    pub label: String,
    pub latency_usec: Curve,
    pub gb_per_sec: Curve,
    pub is_bus_bandwidth: bool,
}

pub fn read(
    text: &str,
    name: Option<&str>,
    label: Option<&str>,
    in_place: bool,
) -> Result<Vec<Series>> {
    let report: Value = serde_json::from_str(text)
        .context("it is not the JSON that a benchmark prints with --json")?;
    let rows = report["results"].as_array().context("it is no benchmark's report")?;
    let varying = Vec::from_iter(
        VARIANT_KEYS
            .iter()
            .filter(|&key| rows.iter().any(|row| plain(&row[key]) != plain(&rows[0][key]))),
    );
    let mut variants = Vec::<(Vec<String>, Vec<&Value>)>::new();
    for row in rows {
        let word = |key: &&&str| match (**key, plain(&row[key])) {
            ("root", root) => format!("root {root}"),
            (_, word) => word,
        };
        let words = varying.iter().map(word).collect();
        match variants.iter_mut().find(|(known, _)| *known == words) {
            Some((_, rows)) => rows.push(row),
            None => variants.push((words, vec![row])),
        }
    }
    let label = label.map_or_else(|| describe(&report, name), str::to_owned);
    let placement = if in_place { "in_place" } else { "out_of_place" };
    let mut all = Vec::new();
    for (words, rows) in variants {
        all.push(Series {
            label: [vec![label.clone()], words].concat().join(", "),
            latency_usec: curve(&rows, placement, &LATENCY_KEYS.map(|key| (key, 1.0)))?,
            gb_per_sec: curve(&rows, placement, &BANDWIDTH_KEYS)?,
            is_bus_bandwidth: rows[0].get(placement).is_some(),
        });
    }
    all.retain(|it| !it.latency_usec.is_empty() || !it.gb_per_sec.is_empty());
    match report["error"].as_str() {
        _ if !all.is_empty() => Ok(all),
        Some(error) => bail!("its run failed before it had results: {}", error.escape_debug()),
        None => bail!("it has no figures against size; measure with -a, or with -b, -e and -f"),
    }
}

/// A size that was measured several times gets its median.
fn curve(rows: &[&Value], placement: &str, keys: &[(&str, f64)]) -> Result<Curve> {
    let mut by_size = BTreeMap::<u64, Vec<f64>>::new();
    for row in rows {
        let size = first_number(row, &SIZE_KEYS.map(|key| (key, 1.0)))?.map(|size| size as u64);
        let figure = first_number(row.get(placement).unwrap_or(row), keys)?;
        if let (Some(size @ 1..), Some(figure)) = (size, figure.filter(|it| FIGURES.contains(it))) {
            by_size.entry(size).or_default().push(figure);
        }
    }
    let point = |(size, figures)| Some((size as f64, Samples::new(figures)?.upper_median()));
    Ok(by_size.into_iter().filter_map(point).collect())
}

/// That of the first of `keys` that `object` has, times the key's factor.
fn first_number(object: &Value, keys: &[(&str, f64)]) -> Result<Option<f64>> {
    let Some((key, factor)) = keys.iter().find(|(key, _)| !object[key].is_null()) else {
        return Ok(None);
    };
    // nccl-tests writes "nan" and "inf" as text.
    let number = plain(&object[key]).parse::<f64>().ok();
    Ok(Some(
        factor
            * number.with_context(|| format!("`{key}` is {}, which is no number", object[key]))?,
    ))
}

fn describe(report: &Value, name: Option<&str>) -> String {
    let setup = &report["setup"];
    let ranks = setup["ranks"].as_array().or(report["config"]["devices"].as_array());
    let last_rank = ranks.and_then(|ranks| ranks.last());
    let rail = setup["rail"].as_str().or(last_rank.and_then(|rank| rank["rail"].as_str()));
    let facts = [
        report["command"].as_str().map(str::to_owned),
        ranks.map(|ranks| format!("{} ranks", ranks.len())),
        rail.map(str::to_owned),
        report["error"]
            .as_str()
            .map(|it| if it == "interrupted" { it } else { "failed" }.to_owned()),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
    match name {
        Some(name) if facts.is_empty() => name.to_owned(),
        Some(name) => format!("{name}: {facts}"),
        None => facts,
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}
