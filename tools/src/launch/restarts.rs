//! Which dead ranks are started again, and the tracker through which they come back.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use fishplate::{Tracker, TrackerOptions};

use super::environment::Environment;
use super::failure::Failure;
use crate::report::say;

pub struct Restarts {
    tracker: Tracker,
    total: u32,
    used: u32,
    /// By rank.
    attempts: Vec<u32>,
    /// The user has signalled the job to end.
    pub are_called_off: bool,
}

pub enum Verdict {
    /// With its attempt.
    Restart(u32),
    Accept,
    Fail(Failure),
}

impl Restarts {
    pub fn new(total: u32, environment: &Environment) -> Result<Self, Failure> {
        let mut options = TrackerOptions::default();
        options.size = Some(environment.size as u32);
        options.notes = Some(say);
        let tracker =
            Tracker::start(&environment.root.to_string(), &environment.settings(), options)
                .map_err(|error| Failure::set_up("start the tracker", error))?;
        Ok(Self {
            tracker,
            total,
            used: 0,
            attempts: vec![0; environment.size],
            are_called_off: false,
        })
    }

    pub fn judge(&mut self, rank: usize, status: ExitStatus) -> Verdict {
        if status.success() {
            self.tracker.give_up(&format!("rank {rank} has exited without leaving its group"));
            return Verdict::Accept;
        }
        let failure = Failure::ended(&format!("rank {rank}"), status);
        self.tracker.report_death(rank as u32);
        match self.tracker.outcome() {
            Some(Ok(())) if status.signal() == Some(libc::SIGKILL) => {
                say(&format!("{failure} after all ranks had left, so the job has finished"));
                Verdict::Accept
            }
            Some(_) => Verdict::Fail(failure),
            // Ctrl-C may reach a rank before it reaches us.
            None if self.are_called_off || status.signal() == Some(libc::SIGINT) => {
                Verdict::Fail(failure)
            }
            None if self.used == self.total => Verdict::Fail(
                failure.because(format_args!("the restarts ({}) are used up", self.total)),
            ),
            None => {
                self.used += 1;
                self.attempts[rank] += 1;
                say(&format!(
                    "{failure}; starting it again (restart {} of {})",
                    self.used, self.total
                ));
                Verdict::Restart(self.attempts[rank])
            }
        }
    }

    /// No rank is started after this, and those that wait for one are told.
    pub fn call_off(&mut self, failure: &Failure) {
        self.are_called_off = true;
        self.tracker.give_up(&failure.to_string());
    }
}
