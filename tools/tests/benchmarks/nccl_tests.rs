//! What scripts and parsers that were written for nccl-tests rely on.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn column(report: &Value, list: &str, key: &str) -> Value {
    report.pointer(list).unwrap().as_array().unwrap().iter().map(|it| it[key].clone()).collect()
}

#[test]
fn a_link_named_as_one_of_its_programs_prints_its_table() {
    let link = folder().join("all_reduce_perf");
    std::os::unix::fs::symlink(FISHPLATE, &link).unwrap();
    let line = "-b 2 -e 8 -f 2 -g 3 -n 9 -n 2 -c 0 -p 1 -y 1 -G 0 -T 120 -z 0 -w 0 -m 2 -a 3 -R 1";
    let mut command = Command::new(link);
    let ended = finish(command.args(line.split(' ')).env_clear().env("CUDA_VISIBLE_DEVICES", ""));
    assert_eq!(ended.status, Some(0), "{ended:?}");
    assert_eq!(ended.stderr.matches("the buffers are in host memory").count(), 1, "{ended:?}");
    for part in [
        "\n# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 3 minBytes 2 maxBytes 8 \
         step: 2(factor) warmup iters: 0 iters: 2 agg iters: 2 validation: 0 graph: 0 unalign: 0\n\
         #\n# Using devices\n#  Rank  0 Group  0 Pid ",
        "\n#  Rank  2 Group  0 Pid ",
        "\n#       size         count      type   redop    root     time   algbw   busbw  #wrong     \
         time   algbw   busbw  #wrong\n",
        "\n           0             0     float     sum      -1  ",
        "\n           8             2     float     sum      -1  ",
        "\n# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 0.",
        "\n# Collective test concluded: all_reduce_perf\n",
    ] {
        assert!(ended.stdout.contains(part), "{part:?} in:\n{}", ended.stdout);
    }
    assert_eq!(ended.table().iter().map(Vec::len).collect::<Vec<_>>(), [13; 3]);
}

#[test]
fn under_a_launcher_a_process_is_several_ranks() {
    let line = "alltoall -t 2 -e 4K -n 1 -u 1 -R 2 --json";
    let report = finish(fishplate("run -n 2 --").arg(FISHPLATE).args(line.split(' '))).json();
    let pids = column(&report, "/setup/ranks", "pid");
    assert!(pids[0] == pids[1] && pids[1] != pids[2] && pids[2] == pids[3], "{report}");
    assert_eq!(rows(&report)[0]["count_elements"], 256);
    assert_eq!(report["summary"]["wrong_elements"], 0);
}

#[test]
fn a_split_job_runs_its_groups_at_once() {
    let mut command = fishplate("gather --local 5 -e 960 -n 1 -r -1 --json");
    let report = finish(command.env("NCCL_TESTS_SPLIT", "MOD 2")).json();
    assert_eq!(column(&report, "/setup/ranks", "group"), json!([0, 1, 0, 1, 0]));
    assert_eq!(column(&report, "/results", "root"), json!([0, 1]));
    assert_eq!(rows(&report)[0]["count_elements"], 80);
    assert_eq!(report["summary"]["wrong_elements"], 0);
    finish(command.env("NCCL_TESTS_SPLIT", "MOD 0")).assert_failed("NCCL_TESTS_SPLIT");
}

#[test]
fn the_least_bandwidth_sets_the_exit_status() {
    let run =
        |least| finish(fishplate("allreduce --local 2 -e 1K").env("NCCL_TESTS_MIN_BW", least));
    let verdict =
        |ended: &Ended| ended.stdout.lines().find(|it| it.contains("Avg bus")).unwrap().to_owned();
    let (passed, failed) = (run("0"), run("1e9"));
    assert!(passed.status == Some(0) && verdict(&passed).ends_with(" OK"), "{passed:?}");
    failed.assert_failed("NCCL_TESTS_MIN_BW");
    assert!(verdict(&failed).ends_with(" FAILED"), "{failed:?}");
}

#[test]
fn the_time_is_that_of_the_rank_that_is_asked_for() {
    for (average, blocking) in [(0, 1), (1, 3), (2, 2), (3, 0)] {
        let line = "allreduce --local 3 -e 8 -n 4 -m 3 -I 1 --algorithm ring --json";
        let report = succeed(&format!("{line} -a {average} -z {blocking}")).json();
        let row = &rows(&report)[0];
        let by_rank = row["in_place"]["per_iteration"]["times_by_rank_usec"].clone();
        let by_rank: [[f64; 4]; 3] = serde_json::from_value(by_rank).unwrap();
        let [a, b, c] = by_rank.map(|times| times.iter().sum::<f64>() / 4.0);
        let expected = [a, (a + b + c) / 3.0, a.min(b).min(c), a.max(b).max(c)][average];
        assert_close(number(&row["in_place"], "time_usec"), expected);
        assert_eq!(row["algorithm"], "ring");
    }
}

#[test]
fn its_json_file_has_the_figures_of_the_table_and_replaces_none() {
    let folder = folder();
    std::fs::write(folder.join("out.json"), "earlier").unwrap();
    let line = "broadcast --local 2 -b 1K -e 2K -f 2 -N 2 -n 5 -I 1 -K 1 -S 1 -M 1 -J out.json";
    let ended = finish(fishplate(line).current_dir(&folder));
    assert!(ended.stdout.starts_with("# Writing JSON output to out.json.0\n"), "{ended:?}");
    assert!(ended.stdout.contains("# Peak host memory"), "{ended:?}");
    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    assert_eq!(read("out.json"), "earlier");
    let file: Value = serde_json::from_str(&read("out.json.0")).unwrap();
    assert_eq!(column(&file, "/results", "size"), json!([1024, 2048, 1024, 2048]));
    assert_eq!(column(&file, "/config/devices", "rank"), json!([0, 1]));
    assert_eq!(file["out_of_bounds"], json!({ "count": 0, "okay": true }));
    for (line, row) in ended.table().iter().zip(file["results"].as_array().unwrap()) {
        let [time, busbw, least] = [13, 15, 17].map(|column| line[column].parse::<f64>().unwrap());
        assert!((time - number(&row["in_place"], "time")).abs() <= 0.5, "{line:?} {row}");
        assert!((busbw - number(&row["in_place"], "bus_bw")).abs() <= 0.01, "{line:?} {row}");
        assert!(
            (least - number(&row["in_place_per_iter"], "min_us")).abs() <= 0.5,
            "{line:?} {row}"
        );
        assert_eq!(row["in_place_per_iter"]["times_us"].as_array().unwrap().len(), 5);
        assert_eq!([line[21].split('-').count(), line[22].split(':').count()], [3, 3]);
    }
}
