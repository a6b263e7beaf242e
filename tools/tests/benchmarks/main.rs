//! The benchmark commands, through real processes. No test depends on how long anything takes.

mod allreduce;
mod collectives;
mod doctor;
#[cfg(feature = "cuda")]
mod gpu;
mod many_ranks;
mod matrix;
mod nccl_tests;
mod output;
mod pair;
mod plot;
mod status;
mod support;

use std::fs::File;

use support::*;

const SHORT_RUNS: [&str; 4] = [
    "send-lat --local -n 5",
    "send-bw --local -n 5",
    "allreduce --local 2 -b 8 -e 1K -f 2",
    "matrix --local 2 -D 0.001 --timeout 120",
];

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
        ("send-bw --local -t -1", "from 1 to 16384"),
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
        ("gather --local 2 -r -2", "a rank, or all"),
        ("allreduce --local 2 -G 1", "CUDA graph"),
        ("allreduce --local 2 -D 1", "--device_implementation"),
        ("allreduce --local 2 -I 1 -K 20", "-K skips all"),
        ("allreduce --local 2 -S yes", "0 or 1"),
        ("allreduce --local 2 -J /nowhere/out.json", "cannot write"),
        ("matrix", "--local N"),
        ("matrix --local 1", "two ranks"),
        ("matrix --local 2 --rails tcp:nothing0", "fishplate doctor"),
        ("matrix --local 2 -D nan", "seconds"),
        ("matrix --local 2 --min-bandwidth 101", "to 100"),
        ("plot /nowhere.json", "/nowhere.json"),
        ("completions cmd", "bash"),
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
    let help = succeed("--help").stdout;
    let list = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let commands = Vec::from_iter(list.lines().filter_map(|line| line.split_whitespace().next()));
    assert!(collectives::ALL.iter().all(|command| commands.contains(command)), "{help}");
    for command in commands.into_iter().filter(|&command| command != "help") {
        let help = succeed(&format!("{command} --help")).stdout;
        let examples = help.split_once("Examples:\n").unwrap_or_default().1;
        assert!(examples.contains(&format!("fishplate {command}")), "{help}");
    }
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(fishplate "$@"); COMP_CWORD=$#
        _fishplate fishplate "${@: -1}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("mat", "matrix\n"),
        ("allreduce --minb", "--minbytes\n"),
        ("sup", "\n"),
        ("matrix --start", "\n"),
    ] {
        let mut bash = std::process::Command::new("bash");
        let ended = finish(bash.args(["-c", script, FISHPLATE]).args(typed.split(' ')));
        assert_eq!(ended.stdout, offered, "{ended:?}");
    }
}
