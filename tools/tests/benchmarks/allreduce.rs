//! `allreduce`.

use crate::support::*;

#[test]
fn figures_follow_from_bytes_and_seconds() {
    for (rail, buffers) in [("shm", "malloc"), ("shm", "alloc"), ("tcp", "malloc")] {
        for ranks in [1, 2, 3, 8] {
            let report = succeed(&format!(
                "allreduce --local {ranks} -b 12 -e 1M -f 16 -n 2 --rails {rail} --buffers {buffers} --json"
            ))
            .json();
            let members = report["setup"]["ranks"].as_array().unwrap();
            assert_eq!(members.len(), ranks);
            assert!(members[1..].iter().all(|m| m["rail"].as_str().unwrap().starts_with(rail)));
            assert_eq!(rows(&report).len(), 5);
            for row in rows(&report) {
                assert_eq!(number(row, "size_bytes"), 4.0 * number(row, "count_elements"));
                for figures in [&row["out_of_place"], &row["in_place"]] {
                    let algbw = number(row, "size_bytes") / number(figures, "time_usec") / 1e3;
                    let bus_factor = 2.0 * (ranks - 1) as f64 / ranks as f64;
                    assert_close(number(figures, "algbw_gb_per_sec"), algbw);
                    assert_close(number(figures, "busbw_gb_per_sec"), algbw * bus_factor);
                    assert_eq!(figures["wrong_elements"], 0);
                }
            }
        }
    }
}

#[test]
fn every_type_and_reduction_is_right() {
    for rail in ["shm", "tcp"] {
        let line =
            "allreduce --local 5 -b 24 -e 100K -f 4096 -n 1 -w 0 -d all -o all --json --rails";
        let report = succeed(&format!("{line} {rail}")).json();
        assert_eq!(rows(&report).len(), 12 * 5 * 2);
        assert_eq!(report["summary"]["wrong_elements"], 0);
    }
}

#[test]
fn under_a_launcher_one_rank_prints_the_table_of_nccl_tests() {
    let mut launcher = fishplate("run -n 2 --");
    let ended = finish(
        launcher.arg(FISHPLATE).args("allreduce -b 1m -e 2MiB -i 512K -d F16 -o Max".split(' ')),
    );
    assert_eq!(ended.status, Some(0), "{ended:?}");
    let table = ended.table();
    assert_eq!(table.len(), 3);
    assert_eq!(table[1][..5], ["1572864", "786432", "half", "max", "-1"]);
    for figures in table[1][5..].chunks(4) {
        let [time_usec, algbw] = [0, 1].map(|column| figures[column].parse::<f64>().unwrap());
        assert!((1572864.0 / time_usec / 1e3 - algbw).abs() < 0.01 + algbw / 100.0, "{figures:?}");
        assert_eq!(figures[2..], [figures[1], "0"]);
    }
    assert_eq!(ended.stdout.lines().filter(|line| !line.starts_with('#')).count(), 3);
    assert!(ended.stdout.contains("# Out of bounds values : 0 OK\n# Avg bus bandwidth"));
}

#[test]
fn unchecked_results_are_not_called_right() {
    let ended = succeed("allreduce --local 2 -e 8 -c 0");
    assert_eq!(ended.table()[0][8], "N/A");
    assert!(!ended.stdout.contains("OK"));
}

#[test]
fn local_is_refused_under_a_launcher() {
    finish(fishplate("allreduce --local 2").env("FISHPLATE_RANK", "0")).assert_failed("launcher");
}
