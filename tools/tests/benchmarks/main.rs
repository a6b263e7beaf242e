//! The benchmark commands, through real processes. No test depends on how long anything takes.

mod allreduce;
mod collectives;
mod doctor;
#[cfg(feature = "cuda")]
mod gpu;
mod many_ranks;
mod pair;
mod support;

use std::fs::File;

use support::*;

const SHORT_RUNS: [&str; 3] =
    ["send-lat --local -n 5", "send-bw --local -n 5", "allreduce --local 2 -b 8 -e 1K -f 2"];

#[test]
fn a_closed_pipe_ends_a_run_quietly() {
    for (line, format) in SHORT_RUNS.iter().flat_map(|line| [(line, ""), (line, "--json")]) {
        let (_, writer) = std::io::pipe().unwrap();
        let ended = finish(fishplate(&format!("{line} {format}")).stdout(writer));
        assert_eq!((ended.status, ended.stderr.as_str()), (Some(0), ""), "{line} {format}");
    }
}

#[test]
fn a_full_disk_is_a_failure() {
    for line in SHORT_RUNS {
        let full = File::options().write(true).open("/dev/full").unwrap();
        finish(fishplate(line).stdout(full)).assert_failed("cannot print results");
    }
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    for (line, cause) in [
        ("send-lat --local -s 0", "at least 1 byte"),
        ("send-lat --local -s 2G", "largest size is 1 GiB"),
        ("send-lat --local -s -1K", "negative"),
        ("send-lat --local -n 0", "from 1 to"),
        ("send-lat --local --rails udp", "\"udp\" is no rail"),
        ("send-bw --local -s 1X", "\"X\" is no unit"),
        ("send-bw --local -t -1", "from 1 to 4096"),
        ("send-bw --local 127.0.0.1", "cannot be used with"),
        ("send-bw 127.0.0.1:1", "after -p"),
        ("send-bw 127.0.0.1 -p 0", "never 0"),
        ("allreduce", "--local N"),
        ("allreduce --local 0", "from 1 to"),
        ("allreduce --local 2 -b 2M -e 1M", "greater than -e"),
        ("allreduce --local 2 -b 8 -e 1G -i 8", "raise -i"),
        ("allreduce --local 2 -b 1 -e 3", "one element"),
        ("allreduce --local 64 -b 1T", "of memory"),
        ("allreduce --local 2 -d quad", "bfloat16"),
        ("allreduce --local 2 -o mean", "avg"),
        ("gather --local 2 -r 2", "the last rank is 1"),
        ("gather --local 2 -r -1", "a rank, or all"),
        ("broadcast --local 2 --variable", "no --variable form"),
        ("allreduce --local 2 --algorithm quick", "ring"),
    ] {
        let ended = finish(&mut fishplate(line));
        ended.assert_failed(cause);
        assert_eq!(ended.stdout, "", "{line}");
    }
}

#[test]
fn a_failed_run_still_prints_json() {
    for line in SHORT_RUNS {
        let ended = finish(fishplate(line).arg("--json").env("FISHPLATE_RAILS", "udp"));
        ended.assert_failed("FISHPLATE_RAILS");
        assert!(ended.json()["error"].as_str().unwrap().contains("FISHPLATE_RAILS"));
    }
}

#[test]
fn help_has_examples() {
    for command in ["send-lat", "send-bw"].into_iter().chain(collectives::ALL) {
        let help = succeed(&format!("{command} --help")).stdout;
        assert!(help.contains(&format!("Examples:\n  fishplate {command} ")), "{help}");
    }
}
