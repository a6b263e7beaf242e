//! Runs a test as several ranks, by starting the test binary again for each.
//!
//! A rank runs its test from the top, passes over earlier jobs, does its part of its own job, and exits. So
//! whatever a test does outside a job, every rank of a later job does too.

use std::cell::Cell;
use std::fs::File;
use std::io::{Read, Seek};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::namespaces::Namespaces;
use super::noticeboard::{Noticeboard, anonymous_file};
use super::{Rail, Rank, hosts, seccomp};

/// In a rank, which of its test's jobs it belongs to.
const JOB_NUMBER: &str = "FISHPLATE_TEST_JOB";

thread_local!(static JOBS_SO_FAR: Cell<u32> = const { Cell::new(0) });

pub struct Job {
    rail: Rail,
    size: u32,
    time_limit: Duration,
    wrapper: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Job {
    pub fn new(rail: Rail, size: u32) -> Self {
        assert!((1..=u64::BITS).contains(&size));
        Self {
            rail,
            size,
            time_limit: rail.hang_time(),
            wrapper: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// Whether this process is a rank, and not the one that runs the tests.
    pub fn is_inside() -> bool {
        std::env::var_os(JOB_NUMBER).is_some()
    }

    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Starts each rank through a command such as `unshare --ipc`.
    pub fn wrapped_in(self, command: &[&str]) -> Self {
        Self { wrapper: command.iter().map(|word| word.to_string()).collect(), ..self }
    }

    /// Sets a variable for every rank.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn envs(mut self, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        self.variables.extend(variables);
        self
    }

    /// Gives every rank a CUDA driver: the stand-in, or with `FISHPLATE_TEST_GPU=real` the host's.
    pub fn with_gpu(self) -> Self {
        self.envs(super::cuda::variables())
    }

    /// For tests that only the stand-in can run. Their names contain `stand_in`, so that a real run can skip them.
    pub fn with_stand_in(self) -> Self {
        assert!(!super::cuda::is_real(), "pass `--skip stand_in` on a real GPU");
        self.with_gpu()
    }

    /// Runs `part` in every rank. Fails, showing the ranks' output, unless all reach its end in time.
    pub fn run(self, part: impl FnOnce(&Rank)) {
        if let Some(ranks) = self.start(part) {
            ranks.wait();
        }
    }

    /// Starts `part` in every rank. In a rank of a later job, this does nothing and gives `None`.
    pub fn start(self, part: impl FnOnce(&Rank)) -> Option<Ranks> {
        let number = JOBS_SO_FAR.replace(JOBS_SO_FAR.get() + 1).to_string();
        match std::env::var(JOB_NUMBER) {
            Err(_) => Some(self.spawn(&number)),
            Ok(own) if own == number => self.act(part),
            Ok(_) => None,
        }
    }

    fn act(self, part: impl FnOnce(&Rank)) -> ! {
        // A panic on any thread ends the rank there and then, since unwinding might wait for a peer.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(101);
        }));
        if self.rail == Rail::TcpWithoutUring {
            seccomp::forbid_io_uring(libc::EPERM);
        }
        let number = std::env::var("FISHPLATE_RANK").unwrap().parse().unwrap();
        let rank =
            Rank::new(number, self.size, self.rail, Noticeboard::map(std::io::stdin().as_fd()));
        part(&rank);
        rank.mark_finished();
        std::process::exit(0)
    }

    fn spawn(mut self, job_number: &str) -> Ranks {
        let hosts = (self.rail == Rail::Hosts).then(hosts::make);
        if let Some(hosts) = &hosts {
            self.wrapper = [hosts::entrance(hosts), self.wrapper].concat();
            self = self.env("FISHPLATE_ROOT", hosts::ROOT);
        }
        let thread = std::thread::current();
        let test = thread.name().expect("a job starts on its test's own thread");
        let ((port, root), board) = (reserve_port(), Noticeboard::create());
        let mut ranks = Ranks {
            board: Noticeboard::map(board.as_fd()),
            processes: Vec::new(),
            deadline: Instant::now() + self.time_limit,
            title: format!("job {job_number}, of {} ranks on {:?}", self.size, self.rail),
            _port: port,
            _hosts: hosts,
        };
        let executable = std::env::current_exe().unwrap().into_os_string();
        let words: Vec<_> = self.wrapper.iter().map(Into::into).chain([executable]).collect();
        for rank in 0..self.size {
            let (mut command, output) = (Command::new(&words[0]), anonymous_file());
            command
                .args(&words[1..])
                .args([test, "--exact", "--include-ignored", "--nocapture", "--quiet"])
                .env(JOB_NUMBER, job_number)
                .env("FISHPLATE_RANK", rank.to_string())
                .env("FISHPLATE_SIZE", self.size.to_string())
                .env("FISHPLATE_ROOT", root.to_string())
                .env("FISHPLATE_SECRET", format!("{test} in process {}", std::process::id()))
                .env("FISHPLATE_RAILS", self.rail.setting())
                .env_remove("FISHPLATE_JOB")
                .env_remove("FISHPLATE_TIMEOUT")
                .envs(self.variables.iter().cloned())
                .stdin(board.try_clone().unwrap())
                .stdout(output.try_clone().unwrap())
                .stderr(output.try_clone().unwrap());
            // SAFETY: the closure makes one system call, and does not allocate.
            unsafe {
                command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?))
            };
            let child = command.spawn().unwrap_or_else(|cause| panic!("{:?}: {cause}", words[0]));
            ranks.processes.push((child, output));
        }
        ranks
    }
}

/// A loopback port that the kernel gives to nobody else while the socket lives, though rank 0 may listen on it.
pub fn reserve_port() -> (OwnedFd, SocketAddr) {
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)
            .unwrap();
    net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let address = net::getsockname(&socket).unwrap().try_into().unwrap();
    (socket, address)
}

/// The processes of a job. Dropping this ends them by SIGKILL.
pub struct Ranks {
    pub board: &'static Noticeboard,
    processes: Vec<(Child, File)>,
    deadline: Instant,
    title: String,
    _port: OwnedFd,
    _hosts: Option<Namespaces>,
}

impl Ranks {
    /// Waits for all ranks to finish their parts.
    pub fn wait(mut self) {
        self.watch(|ranks| {
            ranks.processes.iter_mut().all(|(child, _)| child.try_wait().unwrap().is_some())
        });
    }

    /// Waits until `condition` holds. Fails if a rank does, or if the job's time is up.
    pub fn watch(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        loop {
            let is_met = condition(self);
            if let Some(failure) = self.first_failure() {
                self.fail(&failure);
            } else if is_met {
                return;
            } else if Instant::now() > self.deadline {
                self.fail("its time is up");
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn first_failure(&mut self) -> Option<String> {
        self.processes.iter_mut().enumerate().find_map(|(rank, (child, _))| {
            let status = child.try_wait().unwrap()?;
            let has_finished = self.board.finished.load(SeqCst) >> rank & 1 == 1;
            let is_fine =
                has_finished && (status.success() || status.signal() == Some(libc::SIGKILL));
            (!is_fine).then(|| format!("rank {rank} ended before its part did ({status})"))
        })
    }

    fn fail(&mut self, reason: &str) -> ! {
        let mut report = format!("{}: {reason}", self.title);
        for (rank, (child, output)) in self.processes.iter_mut().enumerate() {
            let state =
                child.try_wait().unwrap().map_or("running".to_owned(), |end| end.to_string());
            let _ = child.kill();
            let mut bytes = Vec::new();
            output.rewind().and_then(|()| output.read_to_end(&mut bytes)).unwrap();
            let text = String::from_utf8_lossy(&bytes).replace("running 1 test", "");
            report += &format!("\n--- rank {rank} ({state})\n{}", text.trim());
        }
        panic!("{report}");
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        for (child, _) in &mut self.processes {
            let _ = child.kill();
        }
        for (child, _) in &mut self.processes {
            let _ = child.wait();
        }
    }
}
