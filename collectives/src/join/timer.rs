//! Keeps a rank from waiting in silence: one warning, and at the timeout an error with the same facts.

use std::time::{Duration, Instant};

use fishplate_transport::raw::{STALL_WARNING_TIME, warn_of_stall};
use fishplate_transport::{Connecting, Error, ErrorKind, Result, SendComm, Settings};

use super::waiter::Waiter;

pub(crate) struct JoinTimer {
    /// Who is to be warned of, and when.
    warning: Option<(u32, Instant)>,
    deadline: Instant,
    timeout: Duration,
}

impl JoinTimer {
    /// One who is no rank has nothing to warn of.
    pub fn new(rank: Option<u32>, settings: &Settings) -> Self {
        let warning = rank.map(|rank| (rank, Instant::now() + STALL_WARNING_TIME));
        Self { warning, deadline: settings.deadline(), timeout: settings.timeout }
    }

    /// When `check` next has something to do.
    pub fn next_check(&self) -> Instant {
        self.warning.map_or(self.deadline, |(_, due)| due.min(self.deadline))
    }

    /// `facts` say what is being waited for.
    pub fn check(&mut self, facts: impl FnOnce() -> String) -> Result<()> {
        let (now, timeout) = (Instant::now(), self.timeout);
        if now >= self.deadline {
            let message =
                format!("no group formed within {timeout:?} (FISHPLATE_TIMEOUT); {}", facts());
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
        if let Some((rank, _)) = self.warning.take_if(|(_, due)| *due <= now) {
            warn_of_stall(format_args!(
                "rank {rank} has waited {STALL_WARNING_TIME:?} for its group to form; {}",
                facts()
            ));
        }
        Ok(())
    }

    /// The outer error is the timeout.
    pub fn connect(
        &mut self,
        mut connecting: Connecting,
        waiter: &Waiter,
        facts: impl Fn() -> String,
    ) -> Result<Result<SendComm>> {
        waiter.will_wait_for(connecting.canceller());
        // A try that starts at the last moment still learns why it fails.
        let least = Instant::now() + Duration::from_millis(100);
        while !connecting.test_until(self.next_check().max(least)) {
            self.check(&facts)?;
        }
        match connecting.wait() {
            // The domain's own timeout is as long as ours, and knows less.
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                self.check(facts).map(|()| Err(error))
            }
            outcome => Ok(outcome),
        }
    }
}
