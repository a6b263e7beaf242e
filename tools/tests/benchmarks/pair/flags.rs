//! The flags of perftest.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Server, assert_rates_follow_from_bytes_and_seconds};
use crate::support::*;

fn only_row(line: &str) -> Value {
    let report = succeed(&format!("{line} --local --json")).json();
    assert_eq!((rows(&report).len(), &report["summary"]["passed"]), (1, &true.into()), "{report}");
    rows(&report)[0].clone()
}

#[test]
fn iterations_count_for_each_connection_and_direction() {
    let shapes = [
        ("-q 3 -s 100 -r 7", 3.0, &["client"][..]),
        ("-b -q 2 -s 20K -t 5", 2.0, &["client", "server"]),
        ("--reversed -s 200K", 1.0, &["server"]),
    ];
    let rails = ["shm", "tcp"].into_iter().cycle();
    let cases = ["send", "write", "read"].into_iter().flat_map(|verb| shapes.map(|it| (verb, it)));
    for ((verb, (flags, connections, initiators)), rail) in cases.zip(rails) {
        let row = only_row(&format!("{verb}-bw {flags} -n 30 --verify --rails {rail}"));
        let directions = row["directions"].as_array().unwrap();
        assert!(directions.iter().map(|it| &it["initiator"]).eq(initiators), "{row}");
        let messages = 30.0 * connections * initiators.len() as f64;
        assert_eq!(number(&row, "iterations"), 30.0 * connections);
        assert_eq!(number(&row, "total_bytes"), messages * number(&row, "size_bytes"));
        assert_eq!(number(&row, "verified_messages"), messages);
        assert_rates_follow_from_bytes_and_seconds(&row);
        let rate = |it| number(it, "iterations") / number(it, "elapsed_sec");
        assert_close(number(&row, "messages_per_sec"), directions.iter().map(rate).sum());
    }
}

#[test]
fn a_duration_replaces_the_count_and_its_margins_are_not_timed() {
    for (verb, legs) in [("send", 2.0), ("write", 2.0), ("read", 1.0)] {
        let flags = "-n 1 -D 0.03 -f 0.01 -s 1K --verify";
        let row = only_row(&format!("{verb}-bw -b {flags}"));
        assert!(number(&row, "elapsed_sec") > 0.0099 && number(&row, "iterations") > 1.0, "{row}");
        assert_rates_follow_from_bytes_and_seconds(&row);

        let row = only_row(&format!("{verb}-lat {flags}"));
        let usec = 1e6 * number(&row, "elapsed_sec") / number(&row, "iterations") / legs;
        assert!(number(&row, "elapsed_sec") > 0.0099 && row["median_usec"].is_null(), "{row}");
        assert!((number(&row, "mean_usec") / usec - 1.0).abs() < 1e-5, "{row}");
    }
}

/// The server's JSON, the client's table and perftest's file are of one run.
#[test]
fn gigabits_are_decimal_in_the_table_and_in_perftests_file() {
    let (server, folder) = (Server::start(&mut fishplate("write-bw --json")), folder());
    let line = "write-bw -s 8K -n 50 -F -N -c RC --perform_warm_up --report_gbit --out_json";
    let client = finish(server.client(line).current_dir(&folder));
    let report = server.finish().json();
    let row = &rows(&report)[0];
    let gbits = 8.0 * 8192.0 * 50.0 / number(row, "elapsed_sec") / 1e9;
    assert!(client.stdout.contains("BW peak[Gb/sec]    BW average[Gb/sec]"), "{client:?}");
    let printed = Vec::from_iter(client.table()[0].iter().map(|it| it.parse::<f64>().unwrap()));
    assert_eq!(printed[..3], [8192.0, 50.0, 0.0]);
    assert!((printed[3] - gbits).abs() < 0.0051, "{client:?} {report}");

    let file = std::fs::read(folder.join("perftest_out.json")).unwrap();
    let file: Value = serde_json::from_slice(&file).unwrap();
    assert_eq!(file["test_info"]["test"], "RDMA_Write_BW_Test");
    assert_eq!(
        [number(&file["results"], "MsgSize"), number(&file["results"], "n_iterations")],
        [8192.0, 50.0]
    );
    assert_close(number(&file["results"], "BW_average"), gbits);
    assert_close(number(&file["results"], "MsgRate"), number(row, "messages_per_sec") / 1e6);
}

#[test]
fn perftests_file_is_strict_json_after_a_sweep_and_after_a_failure() {
    let path = folder().join("out.json");
    let file_of = |line: &str| -> Value {
        finish(fishplate(line).arg("--out_json_file").arg(&path));
        serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap()
    };
    let results = &file_of("read-lat --local -a -n 1")["results"];
    assert_eq!(number(results, "MsgSize"), 8388608.0);
    assert_eq!(number(results, "t_typical"), number(results, "percentile_99.9"));
    for line in ["send-bw --local -d none0", "send-bw --local -D 2 -f 1"] {
        assert!(file_of(line)["error"].is_string(), "{line}");
    }
}

#[test]
fn a_figure_can_be_printed_alone_and_samples_one_by_one() {
    for line in [
        "send-bw --output=bandwidth",
        "read-bw --output message_rate",
        "write-lat --output=latency",
    ] {
        let printed = succeed(&format!("{line} --local -s 8 -n 5")).stdout;
        assert!(printed.trim_end().parse::<f64>().is_ok(), "{line}: {printed}");
    }
    let printed = succeed("send-lat --local -n 20 -H -U").stdout;
    let sample = |line: &str| line.split_once(", ")?.1.parse::<f32>().ok();
    let mut samples = Vec::from_iter(printed.lines().filter_map(sample));
    let sorted = samples.split_off(20);
    samples.sort_by(f32::total_cmp);
    assert_eq!(samples, sorted);
}

#[test]
fn an_endless_run_ends_when_its_reader_has_had_enough() {
    let server = Server::start(&mut fishplate("send-bw --json"));
    let mut client = server.client("send-bw --run_infinitely -D 0.01 -s 77").spawn().unwrap();
    let lines = std::io::BufRead::lines(std::io::BufReader::new(client.stdout.take().unwrap()));
    assert_eq!(lines.filter(|line| line.as_ref().unwrap().starts_with(" 77 ")).take(3).count(), 3);
    assert!(client.wait().unwrap().success());
    assert!(rows(&server.finish().json()).len() >= 3);
}

/// Scripts take the last row with `tail -n 2`.
#[test]
fn under_perftests_name_the_output_ends_as_perftests_does() {
    let link = folder().join("ib_write_bw");
    std::os::unix::fs::symlink(FISHPLATE, &link).unwrap();
    let command = |line: &str| {
        let mut command = Command::new(&link);
        command.args(line.split_whitespace()).env_clear().env("FISHPLATE_RAILS", "tcp");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    };
    let server = Server::start(&mut command("-s 512"));
    let client = finish(&mut command(&format!("-s 512 -p {} 127.0.0.1", server.port)));
    let server = server.finish();
    assert!(server.stdout.contains("* Waiting for client to connect... *"), "{server:?}");
    for ended in [client, server] {
        let last_row = ended.stdout.lines().nth_back(1).unwrap();
        assert!(last_row.split_whitespace().take(2).eq(["512", "5000"]), "{ended:?}");
    }
}

#[test]
fn a_flag_that_cannot_be_honoured_is_refused_by_name() {
    for (line, cause) in [
        ("write-bw -R", "-R (--rdma_cm) cannot be honoured"),
        ("write-bw --tos=106", "--tclass stands for -T"),
        ("send-bw -c UD", "-c UD (--connection)"),
        ("send-bw -l 16", "--post_list"),
        ("send-lat -I 0", "--inline_size"),
        ("send-lat --odp", "--odp"),
        ("send-lat -b", "-b is for the bandwidth tests"),
        ("read-bw --limit_lat 3", "--limit_lat is for the latency tests"),
        ("write-bw -o 4", "-o is for read-bw"),
        ("send-lat -H -D 1", "use -n"),
        ("send-bw -m 1500", "holds 1024"),
        ("send-bw -w 90G", "without a unit"),
        ("send-bw -D 4 -f 2", "nothing to time"),
        ("send-bw -s 1G -q 8", "lower -s, -q or -r"),
        ("send-bw --rails tcp -x 3", "-x is for RDMA"),
        ("send-bw --rails tcp --tclass=106", "--tclass is for RDMA"),
        ("send-bw -d none0", "fishplate doctor"),
    ] {
        let ended = finish(&mut fishplate(&format!("{line} --local")));
        ended.assert_failed(cause);
        assert_eq!(ended.stdout, "", "{line}");
    }
}
