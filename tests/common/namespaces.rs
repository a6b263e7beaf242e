//! Namespaces that all ranks of a job share, and that end with their test.
//!
//! They need util-linux and the right to make a user namespace. Without those, their tests fail.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::Job;

const KINDS: [&str; 4] = ["--user", "--mount", "--ipc", "--net"];

/// A user, mount, IPC and network namespace, with loopback up.
pub struct Namespaces {
    /// It keeps them until its input closes. A rank is inside already, and has none.
    holder: Option<Child>,
}

impl Namespaces {
    /// Makes them, and runs the shell commands `set_up` inside.
    pub fn new(set_up: &str) -> Self {
        if Job::is_inside() {
            return Self { holder: None };
        }
        let script = format!(
            "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; {set_up}; echo ready; exec cat"
        );
        let mut command = Command::new("unshare");
        command.args(KINDS).args(["--map-root-user", "sh", "-ec", &script]);
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answer = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let namespaces = Self { holder: Some(holder) };
        assert!(answer.is_some(), "cannot set namespaces up: {script}");
        namespaces
    }

    /// `job`, to be run inside.
    pub fn enclose(&self, job: Job) -> Job {
        job.wrapped_in(&self.entrance().iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// What shell commands print inside. In a rank, nothing.
    pub fn output_of(&self, script: &str) -> String {
        if self.holder.is_none() {
            return String::new();
        }
        let words = self.entrance();
        let output =
            Command::new(&words[0]).args(&words[1..]).args(["sh", "-ec", script]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The command that runs its arguments inside.
    pub fn entrance(&self) -> Vec<String> {
        let target = format!("--target={}", self.holder.as_ref().map_or(0, Child::id));
        ["nsenter", "--preserve-credentials", &target]
            .into_iter()
            .chain(KINDS)
            .map(Into::into)
            .collect()
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.holder.as_mut().map(Child::wait);
    }
}
