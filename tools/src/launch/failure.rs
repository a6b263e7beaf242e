//! Why a job failed, in words and as a shell's exit status.

use std::ffi::{CStr, OsStr};
use std::fmt::Display;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use crate::report::say;

/// The statuses of `env` and `timeout`, which also run another program.
const OWN_FAILURE: u8 = 125;
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNAL_BASE: u8 = 128;

pub struct Failure {
    message: String,
    status: u8,
}

impl Failure {
    /// We could not do `action`.
    pub fn set_up(action: &str, error: impl Display) -> Self {
        Self { message: format!("cannot {action}: {error}"), status: OWN_FAILURE }
    }

    pub fn not_started(rank: usize, program: &OsStr, error: io::Error) -> Self {
        Self {
            message: format!("cannot start {program:?} as rank {rank}: {error}"),
            status: if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_START },
        }
    }

    /// The process called `who` ended badly.
    pub fn ended(who: &str, status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self {
                message: format!("{who} was ended by signal {signal} ({})", describe(signal)),
                status: SIGNAL_BASE + signal as u8,
            },
            None => {
                let status = status.code().map_or(OWN_FAILURE, |code| code as u8);
                Self { message: format!("{who} exited with status {status}"), status }
            }
        }
    }

    pub fn because(self, reason: impl Display) -> Self {
        Self { message: format!("{self}; {reason}"), ..self }
    }

    pub fn report(self) -> ExitCode {
        say(&self.message);
        ExitCode::from(self.status)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

fn describe(signal: i32) -> String {
    // SAFETY: glibc and musl return a string for any number, valid until this thread's next call.
    unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into_owned()
}
