//! The file of `--out_json`, which has perftest's keys and units.

use serde_json::{Value, json};

use super::row::GBIT_PER_MIB;

/// From our own report. As in perftest, `results` is the last row.
pub fn translate(report: &Value) -> String {
    let setup = &report["setup"];
    let port = &setup[setup["role"].as_str().unwrap_or_default()]["ports"][0];
    let test_info = json!({
        "test": setup["title"].as_str().map(|title| title.replace(' ', "_")),
        "Device": port["device"],
        "Number_of_qps": setup["connections"],
        "Connection_type": port["gid"].is_object().then_some("RC"),
        "TX_depth": setup["depth"],
        "Mtu": setup["path_mtu_bytes"],
        "Link_type": port["link_layer"].as_str().map(|it| it.replace("InfiniBand", "IB")),
        "GID_index": port["gid"]["index"],
        "cuda_device": setup["gpu"],
    });
    let last_row = report["results"].as_array().and_then(|rows| rows.last());
    let results = last_row.map_or(json!({}), |row| results(setup, row));
    let mut file = json!({ "test_info": test_info, "results": results, "error": report["error"] });
    drop_nulls(&mut file);
    format!("{file:#}\n")
}

fn results(setup: &Value, row: &Value) -> Value {
    let scaled = |key: &str, factor: f64| row[key].as_f64().map(|figure| figure * factor);
    let unit = if setup["report_gbits"] == true { GBIT_PER_MIB } else { 1.0 };
    let is_latency_by_time = row["mean_usec"].is_number() && row["min_usec"].is_null();
    let seconds = row["elapsed_sec"].as_f64().filter(|_| is_latency_by_time);
    json!({
        "MsgSize": row["size_bytes"],
        "n_iterations": row["iterations"],
        "BW_peak": scaled("peak_mib_per_sec", if setup["no_peak"] == true { 0.0 } else { unit }),
        "BW_average": scaled("average_mib_per_sec", unit),
        "MsgRate": scaled("messages_per_sec", 1e-6),
        "t_min": row["min_usec"],
        "t_max": row["max_usec"],
        "t_typical": row["median_usec"],
        "t_avg": row["mean_usec"],
        "t_stdev": row["stdev_usec"],
        "percentile_99": row["p99_usec"],
        "percentile_99.9": row["p99_9_usec"],
        "tps_average": seconds.and_then(|seconds| scaled("iterations", 1.0 / seconds)),
        "CPU_util": row["cpu_percent"].as_f64().filter(|_| setup["cpu_util"] == true),
    })
}

fn drop_nulls(value: &mut Value) {
    if let Some(object) = value.as_object_mut() {
        object.retain(|_, value| !value.is_null());
        object.values_mut().for_each(drop_nulls);
    }
}
