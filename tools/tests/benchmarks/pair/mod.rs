//! The benchmarks between two processes.

mod flags;
mod verdict;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command};

use rustix::event::{PollFd, PollFlags, poll};

use crate::support::*;

const MIB: f64 = 1048576.0;

struct Server {
    process: Option<Child>,
    stderr: BufReader<ChildStderr>,
    port: u16,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut process = command.args(["--listen", "127.0.0.1", "-p", "0"]).spawn().unwrap();
        let (mut stderr, mut line) =
            (BufReader::new(process.stderr.take().unwrap()), String::new());
        stderr.read_line(&mut line).unwrap();
        let port = line.split_whitespace().last().and_then(|word| word.parse().ok()).expect(&line);
        Self { process: Some(process), stderr, port }
    }

    fn client(&self, line: &str) -> Command {
        fishplate(&format!("{line} 127.0.0.1 -p {}", self.port))
    }

    fn finish(mut self) -> Ended {
        let mut ended = Ended::from(self.process.take().unwrap().wait_with_output().unwrap());
        self.stderr.read_to_string(&mut ended.stderr).unwrap();
        ended
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

/// The rows of every size, on each rail and with each kind of buffer.
fn all_rows(command: &str) -> Vec<serde_json::Value> {
    let mut all = Vec::new();
    for (rail, buffers) in
        [("shm", "malloc"), ("shm", "alloc"), ("tcp", "malloc"), ("tcp", "alloc")]
    {
        let line = format!("{command} --local -a -n 7 --rails {rail} --buffers {buffers} --json");
        let report = succeed(&line).json();
        assert!(report["setup"]["rail"].as_str().unwrap().starts_with(rail), "{report}");
        assert_eq!(report["setup"]["buffers"], buffers);
        let sizes = rows(&report).iter().map(|row| number(row, "size_bytes"));
        assert!(sizes.eq((1..=23).map(|power| 2f64.powi(power))), "{report}");
        all.extend_from_slice(rows(&report));
    }
    all
}

#[test]
fn latencies_are_in_order() {
    for row in ["send-lat", "write-lat", "read-lat"].into_iter().flat_map(all_rows) {
        let times = ["min_usec", "median_usec", "p99_usec", "p99_9_usec", "max_usec"];
        assert!(times.map(|key| number(&row, key)).is_sorted(), "{row}");
        assert!(["min_usec", "mean_usec", "max_usec"].map(|key| number(&row, key)).is_sorted());
    }
}

#[test]
fn bandwidth_follows_from_bytes_and_seconds() {
    for row in ["send-bw", "write-bw", "read-bw"].into_iter().flat_map(all_rows) {
        assert_close(number(&row, "total_bytes"), 7.0 * number(&row, "size_bytes"));
        assert_rates_follow_from_bytes_and_seconds(&row);
    }
}

fn assert_rates_follow_from_bytes_and_seconds(row: &serde_json::Value) {
    let bytes_per_sec = number(row, "total_bytes") / number(row, "elapsed_sec");
    assert_close(number(row, "messages_per_sec"), bytes_per_sec / number(row, "size_bytes"));
    assert_close(number(row, "average_mib_per_sec"), bytes_per_sec / MIB);
    assert_close(number(row, "average_gbit_per_sec"), 8.0 * bytes_per_sec / 1e9);
    assert!(number(row, "peak_mib_per_sec") >= number(row, "average_mib_per_sec"));
}

#[test]
fn any_depth_goes_with_any_count() {
    for (depth, count) in [(1, 1), (1, 50), (7, 50), (4096, 3), (4096, 10_000)] {
        for rail in ["shm", "tcp"] {
            for kind in ["send", "write", "read"] {
                succeed(&format!("{kind}-bw --local -s 1001 -t {depth} -n {count} --rails {rail}"));
            }
        }
    }
}

/// The server prints JSON and the client a table, of the same run.
#[test]
fn the_server_follows_its_client_and_the_table_has_perftests_units() {
    let server = Server::start(&mut fishplate("send-bw --json -s 2"));
    let client = finish(server.client("send-bw -n 300 --rails tcp").args(["-s", " 3 kb "]));
    assert_eq!(client.status, Some(0), "{client:?}");
    assert!(client.stdout.contains(" Rail            : tcp"), "{client:?}");

    let server = server.finish();
    assert_eq!(server.status, Some(0), "{server:?}");
    let report = server.json();
    let (row, words) = (&rows(&report)[0], &client.table()[0]);
    assert_eq!(words[..2], ["3072", "300"]);
    assert_eq!(words[3], format!("{:.2}", number(row, "average_mib_per_sec")));
    assert_eq!(words[4], format!("{:.6}", number(row, "messages_per_sec") / 1e6));
}

#[test]
fn a_client_of_another_test_is_refused() {
    let server = Server::start(&mut fishplate("send-bw"));
    let cause = "the client runs send-lat and the server send-bw";
    finish(&mut server.client("send-lat")).assert_failed(cause);
    server.finish().assert_failed(cause);
}

#[test]
fn a_server_with_a_secret_waits_for_a_client_that_knows_it() {
    let server = Server::start(fishplate("send-lat").env("FISHPLATE_SECRET", "ours"));
    finish(&mut server.client("send-lat -n 5")).assert_failed("secret");
    let client = finish(server.client("send-lat -n 5").env("FISHPLATE_SECRET", "ours"));
    assert_eq!((client.status, client.table()[0].len()), (Some(0), 9), "{client:?}");
    assert_eq!(server.finish().table(), client.table());
}

#[test]
fn a_server_that_loses_its_client_completes_its_json() {
    ["send-lat", "write-lat", "read-lat"].into_iter().for_each(lose_client);
}

fn lose_client(command: &str) {
    let server = Server::start(&mut fishplate(&format!("{command} --json")));
    let mut client = server.client(&format!("{command} -n 1000000 --rails tcp")).spawn().unwrap();
    // The server's first output shows that the test has begun.
    let output = server.process.as_ref().and_then(|it| it.stdout.as_ref()).unwrap();
    poll(&mut [PollFd::new(output, PollFlags::IN)], None).unwrap();
    client.kill().and_then(|()| client.wait()).unwrap();
    let server = server.finish();
    server.assert_failed("messages of 2 bytes");
    assert!(server.json()["error"].is_string());
}
