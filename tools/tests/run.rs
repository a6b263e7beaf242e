//! `fishplate run`, through real processes. Most ranks are shell scripts.
//!
//! Every process of a job inherits its output pipe, so reading that to its end proves them all
//! gone. A test of clean-up that fails therefore shows as a process that lived to print "survived".

#[path = "../../tests/common/artifacts.rs"]
mod artifacts;
#[path = "run/restarts.rs"]
mod restarts;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{SocketAddrV4, TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::{self, Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::thread::{CpuSet, sched_getaffinity};

const FISHPLATE: &str = env!("CARGO_BIN_EXE_fishplate");

/// Waits in a way that a trap interrupts, for longer than any test takes.
const LINGER: &str =
    "i=0; while [ $((i += 1)) -le 600 ]; do sleep 0.1 & wait $!; done; echo survived";

fn fishplate_run(arguments: &[&str]) -> Command {
    let mut command = Command::new(FISHPLATE);
    command.arg("run").args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn script(ranks: usize, text: &str) -> Command {
    fishplate_run(&["-n", &ranks.to_string(), "--", "sh", "-c", text])
}

struct Running {
    launcher: Child,
    stdout: BufReader<ChildStdout>,
}

#[derive(Debug)]
struct Ended {
    status: Option<i32>,
    /// Sorted, as ranks print in any order.
    lines: Vec<String>,
    stderr: String,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut launcher = command.spawn().unwrap();
        let stdout = BufReader::new(launcher.stdout.take().unwrap());
        Self { launcher, stdout }
    }

    fn read_lines(&mut self, count: usize) -> Vec<String> {
        let lines: Vec<_> = (&mut self.stdout).lines().take(count).map(Result::unwrap).collect();
        assert_eq!(lines.len(), count, "the job ended early");
        lines
    }

    fn signal(&self, signal: Signal) {
        process::kill_process(Pid::from_child(&self.launcher), signal).unwrap();
    }

    fn finish(mut self) -> Ended {
        drop(self.launcher.stdin.take());
        let mut lines: Vec<_> = self.stdout.lines().map(Result::unwrap).collect();
        lines.sort();
        assert!(!lines.iter().any(|line| line == "survived"), "a process outlived its job");
        let output = self.launcher.wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Ended { status: output.status.code(), lines, stderr }
    }
}

fn finish(command: &mut Command) -> Ended {
    Running::start(command).finish()
}

#[test]
fn each_of_many_ranks_learns_its_place() {
    let ended =
        finish(&mut script(100, "echo $FISHPLATE_RANK/$FISHPLATE_SIZE $FISHPLATE_LOCAL_RANK"));
    let mut expected: Vec<_> = (0..100).map(|rank| format!("{rank}/100 {rank}")).collect();
    expected.sort();
    assert_eq!((ended.status, ended.lines, &*ended.stderr), (Some(0), expected, ""));
}

#[test]
fn ranks_share_an_identity_that_no_other_job_has() {
    let mut seen = HashSet::from(["inherited".to_owned()]);
    for _ in 0..2 {
        let mut job = script(2, "echo $FISHPLATE_SECRET $FISHPLATE_JOB");
        let lines = finish(job.env("FISHPLATE_SECRET", "inherited")).lines;
        assert_eq!(lines[0], lines[1]);
        let (secret, id) = lines[0].split_once(' ').unwrap();
        assert!(secret.len() >= 32 && seen.insert(secret.into()) && seen.insert(id.into()));
    }
}

/// The test plays rank 0, whose listener, like the standard library's, sets `SO_REUSEADDR`.
#[test]
fn the_root_port_is_reserved_for_rank_0() {
    let mut job = Running::start(&mut script(1, "echo $FISHPLATE_ROOT; cat"));
    let root: SocketAddrV4 = job.read_lines(1)[0].parse().unwrap();
    assert!(root.ip().is_loopback());

    let stranger = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    assert_eq!(net::bind(stranger, &root).unwrap_err().kind(), ErrorKind::AddrInUse);
    let listener = TcpListener::bind(root).unwrap();
    let client = TcpStream::connect(root).unwrap();
    assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn arguments_arrive_untouched() {
    let mut job = fishplate_run(&["-n", "1", "printf", "[%s]", "a  b", "$HOME;*", "", "--", "-n"]);
    let output = job.arg(OsStr::from_bytes(b"\xff")).output().unwrap();
    assert_eq!(output.stdout, b"[a  b][$HOME;*][][--][-n][\xff]");
}

#[test]
fn senseless_rank_counts_are_refused() {
    for count in ["0", "-1", "many", "1000000", "99999999999999999999999"] {
        let ended = finish(&mut fishplate_run(&["-n", count, "--", "true"]));
        assert_eq!(ended.status, Some(2));
        assert!(ended.stderr.contains("from 1 to 4096 ranks"), "{ended:?}");
    }
}

#[test]
fn a_command_that_cannot_start_is_named_once() {
    for (program, status) in [("no-such-program", 127), ("/dev/null", 126)] {
        let ended = finish(&mut fishplate_run(&["-n", "3", "--", program]));
        assert_eq!(ended.status, Some(status));
        assert_eq!(ended.stderr.matches(program).count(), 1, "{ended:?}");
    }
}

#[test]
fn a_signal_that_ends_a_rank_sets_the_status() {
    let ended = finish(&mut script(3, "[ $FISHPLATE_RANK != 2 ] || kill -KILL $$"));
    assert_eq!(ended.status, Some(137));
    assert!(ended.stderr.contains("rank 2 was ended by signal 9"), "{ended:?}");
}

/// Rank 0 fails only once the test has read the report about rank 1.
#[test]
fn the_first_failure_counts_and_others_may_still_speak() {
    let text = "exec 2>&1; [ $FISHPLATE_RANK = 1 ] && exit 7; cat; echo last words; exit 9";
    let mut job = Running::start(&mut script(2, text));
    let report = BufReader::new(job.launcher.stderr.as_mut().unwrap()).lines().next();
    assert_eq!(report.unwrap().unwrap(), "fishplate: rank 1 exited with status 7");
    let ended = job.finish();
    assert_eq!((ended.status, ended.lines), (Some(7), vec!["last words".into()]));
}

#[test]
fn ranks_that_outstay_a_failure_are_terminated_then_killed() {
    let text = format!(
        "trap 'echo terminated' TERM; echo ready
         [ $FISHPLATE_RANK = 0 ] && cat && exit 3; {LINGER}"
    );
    let mut job = Running::start(&mut script(2, &text));
    job.read_lines(2);
    let ended = job.finish();
    assert_eq!((ended.status, ended.lines), (Some(3), vec!["terminated".into()]));
}

#[test]
fn signals_reach_every_rank() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2]
    {
        let number = signal.as_raw();
        let mut command = script(3, &format!("trap 'echo got; exit' {number}; echo; {LINGER}"));
        let mut job = Running::start(with_default_action(&mut command, signal));
        job.read_lines(3);
        job.signal(signal);
        assert_eq!(job.finish().lines, ["got"; 3], "signal {number}");
    }
}

/// A shell cannot trap a signal that it found ignored, as under `nohup` or in a background job.
fn with_default_action(command: &mut Command, signal: Signal) -> &mut Command {
    with_action(command, signal, libc::SIG_DFL)
}

fn with_action(command: &mut Command, signal: Signal, action: libc::sighandler_t) -> &mut Command {
    // SAFETY: `signal` may be called between `fork` and `exec`, and installs no handler here.
    unsafe {
        command.pre_exec(move || {
            libc::signal(signal.as_raw(), action);
            Ok(())
        })
    }
}

#[test]
fn ranks_start_with_no_signal_blocked() {
    let ended = finish(&mut fishplate_run(&["-n", "1", "grep", "SigBlk", "/proc/self/status"]));
    assert_eq!(ended.lines, ["SigBlk:\t0000000000000000"]);
}

#[test]
fn statuses_survive_a_parent_that_ignores_its_children() {
    let ended = finish(with_action(&mut script(2, "exit 5"), Signal::CHILD, libc::SIG_IGN));
    assert_eq!(ended.status, Some(5));
}

/// A rank's child that has its own session, ignores SIGTERM, and prints a line once it does.
fn daemon() -> String {
    format!("setsid sh -c 'trap \"\" TERM; echo ready; {LINGER}' &")
}

#[test]
fn descendants_end_with_a_successful_job() {
    let mut job = Running::start(&mut script(2, &format!("{} cat", daemon())));
    job.read_lines(2);
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn everything_ends_when_the_launcher_or_its_group_is_killed() {
    for kill in [process::kill_process, process::kill_process_group] {
        let mut command = script(3, &format!("trap 'echo' USR1; {} {LINGER}", daemon()));
        let mut job = Running::start(command.process_group(0));
        job.read_lines(3);
        // A signal is passed on only once start-up is over.
        job.signal(Signal::USR1);
        job.read_lines(3);
        kill(Pid::from_child(&job.launcher), Signal::KILL).unwrap();
        assert_eq!(job.finish().status, None);
    }
}

#[test]
fn ranks_end_when_their_supervisor_is_killed() {
    let mut job = Running::start(&mut script(2, &format!("echo $PPID; {LINGER}")));
    let supervisor = Pid::from_raw(job.read_lines(2)[0].parse().unwrap()).unwrap();
    process::kill_process(supervisor, Signal::KILL).unwrap();
    assert_eq!(job.finish().status, Some(137));
}

/// The shell starts a reader of its standard input, then becomes the launcher.
#[test]
fn children_that_the_launcher_inherited_are_left_alone() {
    let mut shell = Command::new("sh");
    shell.args(["-c", "exec 3<&0; cat <&3 & exec \"$0\" run -n 1 true", FISHPLATE]);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut job = Running::start(&mut shell);
    let mut stdin = job.launcher.stdin.take().unwrap();
    assert!(job.launcher.wait().unwrap().success());
    writeln!(stdin, "still here").unwrap();
    drop(stdin);
    assert_eq!(job.finish().lines, ["still here"]);
}

#[test]
fn only_rank_0_reads_standard_input() {
    let mut job = Running::start(&mut script(3, "echo $FISHPLATE_RANK:$(cat)"));
    // The others are done while the pipe is still open, so they cannot be reading it.
    assert!(!job.read_lines(2).iter().any(|line| line.starts_with('0')));
    writeln!(job.launcher.stdin.as_ref().unwrap(), "hello").unwrap();
    assert_eq!(job.finish().lines, ["0:hello"]);
}

/// Starts `command` in the foreground of a new terminal, and returns the keyboard's end.
fn start_on_terminal(command: &mut Command) -> (Running, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = pty::openpt(flags).unwrap();
    pty::unlockpt(&keyboard).unwrap();
    command.stdin(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
    // SAFETY: the closure only makes system calls, and descriptor 0 is open by then.
    unsafe {
        command.pre_exec(|| {
            process::setsid()?;
            Ok(process::ioctl_tiocsctty(std::os::fd::BorrowedFd::borrow_raw(0))?)
        });
    }
    (Running::start(with_default_action(command, Signal::INT)), keyboard.into())
}

#[test]
fn rank_0_reads_from_a_terminal() {
    let (job, mut keyboard) = start_on_terminal(&mut script(2, "[ -t 0 ] && head -n 1; true"));
    writeln!(keyboard, "typed").unwrap();
    assert_eq!(job.finish().lines, ["typed"]);
}

/// Rank 1 leaves the terminal's session, so only the launcher can tell it.
#[test]
fn ctrl_c_reaches_each_rank_once() {
    let rank = format!("trap 'echo int' INT; trap echo USR1; trap exit TERM; echo; {LINGER}");
    let wrapper = "[ $FISHPLATE_RANK = 1 ] && exec setsid sh -c \"$0\"; exec sh -c \"$0\"";
    let (mut job, mut keyboard) = start_on_terminal(script(2, wrapper).arg(rank));
    job.read_lines(2);
    job.signal(Signal::USR1);
    job.read_lines(2);
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(job.read_lines(2), ["int"; 2]);
    job.signal(Signal::TERM);
    assert_eq!(job.finish().lines, [""; 0]);
}

/// The cores that each rank may use, in order of rank.
fn cores_of_ranks(ranks: usize, options: &[&str]) -> Vec<Vec<usize>> {
    let mut command = fishplate_run(options);
    let text = format!("echo $FISHPLATE_RANK $$; {LINGER}");
    let mut job = Running::start(command.args(["-n", &ranks.to_string(), "sh", "-c", &text]));
    let mut cores = vec![Vec::new(); ranks];
    for line in job.read_lines(ranks) {
        let (rank, pid) = line.split_once(' ').unwrap();
        cores[rank.parse::<usize>().unwrap()] = cores_of(Pid::from_raw(pid.parse().unwrap()));
    }
    job.signal(Signal::TERM);
    assert_eq!(job.finish().status, Some(143));
    cores
}

fn cores_of(pid: Option<Pid>) -> Vec<usize> {
    let mask = sched_getaffinity(pid).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&core| mask.is_set(core)).collect()
}

#[test]
fn ranks_are_bound_to_their_share_of_our_cores() {
    let ours = cores_of(None);
    assert_eq!(cores_of_ranks(1, &[]).concat(), ours);
    let mut one_each = cores_of_ranks(ours.len(), &[]).concat();
    // Neighbouring ranks get the threads of one physical core, however those are numbered.
    one_each.sort();
    assert_eq!(one_each, ours);
    assert_eq!(cores_of_ranks(ours.len() + 1, &[]).concat(), [&ours[..], &ours[..1]].concat());
    assert_eq!(cores_of_ranks(2, &["--bind", "none"]), [ours.clone(), ours]);
}

/// Rank 1 runs for longer than a failed job is otherwise given.
#[test]
fn keep_going_lets_the_other_ranks_finish() {
    let text = "[ $FISHPLATE_RANK = 0 ] && kill -KILL $$; sleep 2.5; echo finished";
    let mut command = fishplate_run(&["--keep-going", "-n", "2", "--", "sh", "-c", text]);
    let ended = Running::start(&mut command).finish();
    assert_eq!((ended.status, &ended.lines[..]), (Some(137), &["finished".to_owned()][..]));
    assert!(ended.stderr.contains("rank 0"), "{ended:?}");
}
