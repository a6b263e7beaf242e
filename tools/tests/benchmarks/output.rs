//! What all reports have in common: rows as they come, progress, Ctrl-C and strict JSON.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use rustix::process::{
    Pid, Signal, kill_process, kill_process_group, set_parent_process_death_signal,
};
use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use crate::support::*;

/// After its first row it has hours of work, unless it is stopped.
const LONG_RUN: &str = "allreduce --local 2 -b 8 -e 1K -f 2 -n 1000 -N 100000000";

/// Ends a run that a failed test would leave behind.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        // SAFETY: the closure only makes system calls.
        unsafe {
            command.pre_exec(|| {
                // A shell makes its background jobs ignore it.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        Self(command.process_group(0).spawn().unwrap())
    }

    /// Signals it once a line has `cue`. Returns all of its output, and its status as a shell's.
    fn stop_at(
        mut self,
        cue: &str,
        send: impl FnOnce(Pid) -> rustix::io::Result<()>,
    ) -> (String, i32) {
        let (mut reader, mut text) = (BufReader::new(self.0.stdout.take().unwrap()), String::new());
        while !text.contains(cue) {
            assert_ne!(reader.read_line(&mut text).unwrap(), 0, "no {cue:?} in {text}");
        }
        send(Pid::from_child(&self.0)).unwrap();
        reader.read_to_string(&mut text).unwrap();
        let status = self.0.wait().unwrap();
        (text, status.code().unwrap_or_else(|| 128 + status.signal().unwrap()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn ctrl_c_ends_a_table_with_its_summary() {
    let running = Running::start(&mut fishplate(LONG_RUN));
    let (text, status) = running.stop_at(" float ", |job| kill_process_group(job, Signal::INT));
    assert!(text.contains("# Out of bounds values : 0 OK\n# Avg bus bandwidth"), "{text}");
    assert_eq!(status, 130);
}

#[test]
fn a_signal_leaves_whole_json_even_in_the_middle_of_a_row() {
    let endless_row = "allreduce -e 8 -n 100000000 -m 100000000 --json";
    let mut lone_rank = fishplate(endless_row);
    lone_rank.envs([("FISHPLATE_RANK", "0"), ("FISHPLATE_SIZE", "1")]);
    let with_rows = fishplate(&format!("{LONG_RUN} --json"));
    for (mut command, cue, signal) in
        [(lone_rank, "\"setup\"", Signal::INT), (with_rows, "size_bytes", Signal::TERM)]
    {
        let (text, status) =
            Running::start(&mut command).stop_at(cue, |it| kill_process(it, signal));
        let report: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(report["error"], "interrupted");
        assert_eq!(report["results"][0].is_object(), cue == "size_bytes");
        assert_eq!(status, 128 + signal.as_raw());
    }
}

#[test]
fn progress_goes_to_a_terminal_and_leaves_the_pipe_clean() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = pty::openpt(flags).unwrap();
    pty::unlockpt(&screen).unwrap();
    let mut command = fishplate("allreduce --local 1 -e 8 -n 100000000 -m 100000000 --json");
    let running = Running::start(command.stderr(pty::ioctl_tiocgptpeer(&screen, flags).unwrap()));
    drop(command);
    let (mut screen, mut shown) = (BufReader::new(File::from(screen)), Vec::new());
    while !String::from_utf8_lossy(&shown).contains("] 0/1  8 B") {
        screen.read_until(b'\r', &mut shown).unwrap();
    }
    let (text, _) = running.stop_at("{", |it| kill_process(it, Signal::INT));
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["error"], "interrupted");
}

/// `serde_json` takes no NaN, no bare control character and nothing after the object.
#[test]
fn every_report_is_strict_json_with_its_origin_and_no_log_text() {
    let job = "\"quoted\" \\ \u{1}\n</script>";
    let pairs = ["send-lat", "send-bw", "write-lat", "write-bw", "read-lat", "read-bw"];
    let lines = pairs.map(|command| format!("{command} --local -n 5")).into_iter().chain([
        "allgather --local 2 -b 1 -e 1K -f 4 -n 1 -I 1".into(),
        "barrier --local 1".into(),
        "matrix --local 2 -D 0.001 --timeout 120".into(),
    ]);
    for line in lines {
        let mut command = fishplate(&format!("{line} --json"));
        let ended = finish(command.envs([("FISHPLATE_LOG", "debug"), ("FISHPLATE_NOTE", job)]));
        let report = ended.json();
        assert!(!rows(&report).is_empty() && report["setup"].is_object(), "{ended:?}");
        let origin = &report["origin"];
        assert_eq!(origin["arguments"], json!(Vec::from_iter(line.split(' ').chain(["--json"]))));
        assert_eq!(origin["environment"]["FISHPLATE_NOTE"], job);
        assert!(!ended.stdout.contains("SECRET") && !ended.stdout.contains("DEBUG"), "{ended:?}");

        let failed = finish(command.env("FISHPLATE_TIMEOUT", job));
        assert!(failed.json()["error"].as_str().unwrap().contains("</script>"), "{failed:?}");
    }
    for command in ["doctor", "status"] {
        let ended = finish(fishplate(&format!("{command} --json")).env("FISHPLATE_LOG", "debug"));
        assert_eq!(ended.json()["command"], command);
    }
}
