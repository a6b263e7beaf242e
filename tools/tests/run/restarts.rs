//! `--restarts` and `fishplate tracker`, with shell scripts and with the k-means example.

use std::io::{BufRead, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};

use super::artifacts::Artifacts;
use super::{Ended, FISHPLATE, LINGER, Running, finish, fishplate_run};

static KMEANS: LazyLock<PathBuf> = LazyLock::new(|| Artifacts::build().program("kmeans"));

fn with_restarts(total: &str, text: &str) -> Command {
    fishplate_run(&["-n", "2", "--restarts", total, "--", "sh", "-c", text])
}

#[test]
fn failed_ranks_are_started_again_until_the_total_is_used_up() {
    let text = "echo $FISHPLATE_RANK $FISHPLATE_RECOVER $FISHPLATE_ATTEMPT
        case $FISHPLATE_RANK$FISHPLATE_ATTEMPT in 00) exit 3;; 01 | 10) kill -KILL $$;; esac";
    let ended = finish(&mut with_restarts("3", text));
    assert_eq!(ended.status, Some(0), "{ended:?}");
    assert_eq!(ended.lines, ["0 1 0", "0 1 1", "0 1 2", "1 1 0", "1 1 1"]);
    assert!(ended.stderr.contains("restart 3 of 3"), "{ended:?}");

    let ended = finish(&mut with_restarts("2", "exit $((7 * FISHPLATE_RANK))"));
    assert_eq!(ended.status, Some(7));
    assert!(ended.stderr.contains("rank 1 exited with status 7; the restarts (2) are used up"));
}

#[test]
fn a_job_that_is_told_to_end_is_not_started_again() {
    let mut job = Running::start(&mut with_restarts("9", &format!("echo up; {LINGER}")));
    job.read_lines(2);
    job.signal(Signal::TERM);
    let ended = job.finish();
    assert_eq!((ended.status, ended.lines.len()), (Some(143), 0), "{ended:?}");
}

/// The example's rounds each wait this long, in case the test is slow to give its kill.
fn kmeans(launcher: &[&str], pause_ms: &str) -> Command {
    let mut command = fishplate_run(launcher);
    command.arg("--").arg(&*KMEANS).args(["8", pause_ms]);
    command
}

/// As a reader would. If the job has finished by then, it has passed without the kill.
fn kill_rank_1_of(job: &mut Running) {
    let mut lines = (&mut job.stdout).lines().map(Result::unwrap);
    let line = lines.find(|line| line.starts_with("rank 1 is process")).unwrap();
    let pid = line.split(' ').nth(4).and_then(|pid| Pid::from_raw(pid.parse().ok()?));
    let _ = kill_process(pid.unwrap(), Signal::KILL);
}

fn centre(ended: &Ended) -> &str {
    assert_eq!(ended.status, Some(0), "{ended:?}");
    ended.lines.iter().find(|line| line.starts_with("the first centre")).unwrap()
}

#[test]
fn kmeans_survives_a_kill_and_says_when_it_cannot() {
    let undisturbed = finish(&mut kmeans(&["-n", "3"], "0"));
    let mut job = Running::start(&mut kmeans(&["-n", "3", "--restarts", "1"], "200"));
    kill_rank_1_of(&mut job);
    assert_eq!(centre(&job.finish()), centre(&undisturbed));

    let mut command = fishplate_run(&["-n", "3", "--restarts", "0", "--"]);
    let mut job = Running::start(command.arg(&*KMEANS).args(["100000", "10"]));
    kill_rank_1_of(&mut job);
    let ended = job.finish();
    assert_eq!(ended.status, Some(137));
    assert!(ended.stderr.contains("the restarts (0) are used up"), "{ended:?}");
}

/// The launcher only finds a port, and starts the tracker as a third rank. The shell restarts rank 1.
#[test]
fn a_tracker_serves_ranks_that_something_else_restarts() {
    let text = r#"export FISHPLATE_SIZE=2 FISHPLATE_RECOVER=1 FISHPLATE_TIMEOUT=60
        [ $FISHPLATE_RANK = 2 ] && exec "$0" tracker 2>&1
        [ $FISHPLATE_RANK = 0 ] && read -r once_it_listens
        "$1" 8 200 >/dev/null || "$1" 8 0 >/dev/null"#;
    let mut command = fishplate_run(&["-n", "3", "--", "sh", "-c", text, FISHPLATE]);
    let mut job = Running::start(command.arg(&*KMEANS));
    assert!(job.read_lines(1)[0].contains("the tracker listens"));
    writeln!(job.launcher.stdin.as_ref().unwrap()).unwrap();
    kill_rank_1_of(&mut job);
    assert_eq!(centre(&job.finish()), centre(&finish(&mut kmeans(&["-n", "2"], "0"))));
}
