//! The subcommand of each collective, beside what `allreduce.rs` checks of all that they share.

use serde_json::json;

use crate::support::*;

pub const ALL: [&str; 10] = [
    "barrier",
    "allreduce",
    "reduce",
    "broadcast",
    "allgather",
    "reduce-scatter",
    "alltoall",
    "gather",
    "scatter",
    "permute",
];
const SPLITTING: [&str; 5] = ["allgather", "reduce-scatter", "alltoall", "gather", "scatter"];

#[test]
fn sizes_counts_and_bus_factors_are_those_of_nccl_tests() {
    for (command, size, count, bus_factor, redop, root) in [
        ("reduce", 1000, 250, 1.0, Some("sum"), Some(2)),
        ("broadcast", 1000, 250, 1.0, None, Some(2)),
        ("allgather", 960, 80, 2.0 / 3.0, None, None),
        ("reduce-scatter", 960, 80, 2.0 / 3.0, Some("sum"), None),
        ("alltoall", 960, 80, 2.0 / 3.0, None, None),
        ("gather", 960, 80, 2.0 / 3.0, None, Some(2)),
        ("scatter", 960, 80, 2.0 / 3.0, None, Some(2)),
        ("permute", 1000, 250, 1.0, None, None),
    ] {
        let report = succeed(&format!("{command} --local 3 -e 1000 -n 2 -r 2 --json")).json();
        let [row] = rows(&report) else { panic!("{report}") };
        let columns = ["size_bytes", "count_elements", "redop", "root"].map(|key| &row[key]);
        assert_eq!(json!(columns), json!([size, count, redop, root]), "{command}");
        for figures in [&row["out_of_place"], &row["in_place"]] {
            let algbw = f64::from(size) / number(figures, "time_usec") / 1e3;
            assert_close(number(figures, "busbw_gb_per_sec"), algbw * bus_factor);
            assert_eq!(figures["wrong_elements"], 0);
        }
    }
}

#[test]
fn every_collective_is_right_in_every_form() {
    let variable = SPLITTING.map(|command| format!("{command} --variable"));
    for command in ALL.into_iter().chain(variable.iter().map(String::as_str)) {
        for place in ["--local 1", "--local 2 --buffers alloc", "--local 5 --rails tcp"] {
            let line = format!("{command} {place} -b 6 -e 400K -f 250 -n 1 -w 0 -d half -r all");
            let report = succeed(&format!("{line} --json")).json();
            assert_eq!(report["summary"]["wrong_elements"], 0, "{line}");
        }
    }
}

#[test]
fn a_barrier_has_one_row_whatever_the_sizes() {
    let ended = succeed("barrier --local 3 -b 8 -e 1M -f 2 -d all -o all -c 3");
    let [row] = &ended.table()[..] else { panic!("{ended:?}") };
    assert_eq!(row[..5], ["0", "0", "none", "none", "-1"]);
    assert_eq!(row[10..], ["0.00", "0.00", "0"]);
}

#[test]
fn every_root_is_taken_in_turn() {
    let ended = succeed("scatter --local 3 -e 1K -n 1 -r all");
    assert_eq!(ended.table().iter().map(|row| row[4]).collect::<Vec<_>>(), ["0", "1", "2"]);
}

#[test]
fn a_variable_alltoall_has_no_figures_in_place() {
    assert_eq!(succeed("alltoall --local 2 -e 1K --variable").table()[0][9..], ["N/A"; 4]);
}

#[test]
fn the_spellings_of_nccl_tests_are_taken() {
    for (alias, command) in [
        ("all_reduce", "allreduce"),
        ("all_gather", "allgather"),
        ("reduce_scatter", "reduce-scatter"),
    ] {
        assert_eq!(succeed(&format!("{alias} --local 2 -e 64 --json")).json()["command"], command);
    }
}

#[test]
fn the_algorithm_can_be_chosen_and_is_shown() {
    let line = "allgather --local 3 -b 1K -e 2K -f 2 -n 1";
    let report = succeed(&format!("{line} --json")).json();
    assert_eq!(rows(&report)[0]["algorithm"], "shared");
    let report = succeed(&format!("{line} --algorithm ring --json")).json();
    assert_eq!(
        json!(rows(&report).iter().map(|row| &row["algorithm"]).collect::<Vec<_>>()),
        json!(["ring", "ring"])
    );

    let ended = succeed(&format!("{line} --algorithm Ring"));
    assert_eq!(ended.stdout.matches("# Algorithm: ring\n").count(), 1);
    assert_eq!(ended.table().iter().map(Vec::len).collect::<Vec<_>>(), [13, 13]);
    finish(&mut fishplate(&format!("{line} --algorithm shared --rails tcp")))
        .assert_failed("shared");
}
