//! The file that `-J` writes, with the keys of nccl-tests.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::setup::device_words;
use super::{Sweep, clock};
use crate::host;
use crate::report::Report;

const FORMAT_VERSION: u32 = 3;
/// Theirs, and ours.
const CONFIG_KEYS: [(&str, &str); 6] = [
    ("warmup_iters", "warm_up_iterations"),
    ("iterations", "iterations"),
    ("aggregated_iterations", "calls_per_iteration"),
    ("validation", "checked_iterations"),
    ("per_iter_timing", "times_each_iteration"),
    ("per_iter_skip", "skipped_iterations"),
];
const SPREAD_KEYS: [(&str, &str); 10] = [
    ("min_us", "min_usec"),
    ("max_us", "max_usec"),
    ("avg_us", "mean_usec"),
    ("p50_us", "median_usec"),
    ("p95_us", "p95_usec"),
    ("p99_us", "p99_usec"),
    ("stdev_us", "stdev_usec"),
    ("cv_pct", "variation_percent"),
    ("times_us", "times_usec"),
    ("per_process_max_times_us", "times_by_rank_usec"),
];

pub fn export(sweep: &Sweep, path: &Path, report: &mut Report) -> Result<()> {
    let options = &sweep.options;
    let (minimum_bytes, maximum_bytes) = options.bounds();
    let mut config = json!({
        "nthreads": options.threads.unwrap_or(1),
        "ngpus": options.gpus.unwrap_or(1),
        "minimum_bytes": minimum_bytes,
        "maximum_bytes": maximum_bytes,
        "graph": 0,
        "blocking_collectives": options.timing.blocking != 0,
        "parallel_init": false,
    });
    match options.step_factor {
        ..=1 => config["step_bytes"] = options.step_bytes.into(),
        factor => config["step_factor"] = factor.into(),
    }
    let time_key = if options.nccl_only.reports_cpu_time { "cpu_time" } else { "time" };
    let path = unused(path);
    report.export(&path, move |ours| format!("{:#}\n", translate(ours, config, time_key)))?;
    report.comment(format_args!("Writing JSON output to {}", path.display()));
    Ok(())
}

/// As in nccl-tests, an earlier result is kept, and the new file's name gets a number.
fn unused(path: &Path) -> PathBuf {
    let numbered = (0..).map(|number: u64| {
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".{number}"));
        PathBuf::from(name)
    });
    let mut names = [path.to_owned()].into_iter().chain(numbered);
    names.find(|name| !name.is_file()).expect("the numbers do not run out")
}

fn translate(ours: &Value, mut config: Value, time_key: &str) -> Value {
    let Value::Object(entries) = &mut config else { return Value::Null };
    let [origin, setup, summary] = ["origin", "setup", "summary"].map(|key| &ours[key]);
    entries.extend(renamed(setup, &CONFIG_KEYS));
    config["devices"] = each(&setup["ranks"]).map(device).collect();
    let variables = origin["environment"].as_object().into_iter().flatten();
    let variables = variables.map(|(name, text)| format!("{name}={}", text.as_str().unwrap_or("")));
    let wrong = summary["wrong_elements"].as_u64().unwrap_or(0);
    let bandwidth = &summary["average_busbw_gb_per_sec"];
    let is_fast_enough = match summary["least_busbw_gb_per_sec"].as_f64() {
        Some(least) => json!(bandwidth.as_f64() >= Some(least)),
        None => json!("unchecked"),
    };
    json!({
        "version": FORMAT_VERSION,
        "start_time": origin["started_unix_sec"].as_u64().map(clock::local),
        "end_time": clock::local(host::unix_seconds()),
        "args": origin["arguments"],
        "env": Value::from_iter(variables),
        "nccl_version": 0,
        "fishplate_version": ours["version"],
        "config": config,
        "results": Value::from_iter(each(&ours["results"]).map(|it| row(it, setup, time_key))),
        "out_of_bounds": { "count": wrong, "okay": wrong == 0 },
        "average_bus_bandwidth": { "bandwidth": bandwidth, "okay": is_fast_enough },
        "errors": [ours["error"].as_str().unwrap_or("")],
    })
}

fn device(member: &Value) -> Value {
    let (address, name) = device_words(member["gpu_pci_address"].as_str());
    json!({
        "rank": member["rank"],
        "group": member["group"],
        "pid": member["pid"],
        "hostname": member["host"],
        "device": member["gpu"].as_i64().unwrap_or(-1),
        "device_hex": address,
        "device_info": name,
    })
}

fn row(ours: &Value, setup: &Value, time_key: &str) -> Value {
    let mut row = json!({
        "size": ours["size_bytes"],
        "count": ours["count_elements"],
        "type": ours["type"].as_str().unwrap_or("none"),
        "redop": ours["redop"].as_str().unwrap_or("none"),
        "root": format!("{:6}", ours["root"].as_i64().unwrap_or(-1)),
        "actual_iterations": setup["iterations"],
        "experiment_name": "",
    });
    let figure_keys = [
        (time_key, "time_usec"),
        ("alg_bw", "algbw_gb_per_sec"),
        ("bus_bw", "busbw_gb_per_sec"),
        ("nwrong", "wrong_elements"),
    ];
    for placement in ["out_of_place", "in_place"] {
        let figures = &ours[placement];
        row[placement] = figures.is_object().then(|| renamed(figures, &figure_keys)).into();
        if let Some(spread) = figures.get("per_iteration") {
            let mut spread = renamed(spread, &SPREAD_KEYS);
            spread.insert("skipped_iterations".into(), setup["skipped_iterations"].clone());
            row[format!("{placement}_per_iter")] = spread.into();
        }
    }
    row
}

fn renamed(object: &Value, keys: &[(&str, &str)]) -> Map<String, Value> {
    keys.iter().map(|&(theirs, ours)| (theirs.to_owned(), object[ours].clone())).collect()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
