//! Why a collective failed, and how that reaches the ranks that did not see it themselves.

use fishplate_transport::raw::{ChannelId, Driver};
use fishplate_transport::{Error, ErrorKind};

/// The kinds that a farewell can carry. 0 is an orderly leave.
const KINDS: [ErrorKind; 5] = [
    ErrorKind::Closed,
    ErrorKind::PeerFailed,
    ErrorKind::Mismatch,
    ErrorKind::TimedOut,
    ErrorKind::Cancelled,
];

/// An error, and the rank that it is due to.
pub(crate) struct Fault {
    pub error: Error,
    pub culprit: u32,
}

/// What one step of a collective came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Blocked,
    Moved,
    Done,
}

impl Fault {
    /// What we tell the others as we close our channels. It is never 0.
    pub fn farewell(&self) -> u64 {
        let kind = KINDS.iter().position(|kind| *kind == self.error.kind()).unwrap_or(1);
        (kind as u64 + 1) << 32 | u64::from(self.culprit)
    }

    /// `error` came from the channel to `rank`. If that rank only passed a fault on, this names the first cause.
    #[cold]
    pub fn of_channel(driver: &Driver, channel: ChannelId, rank: u32, error: Error) -> Self {
        let farewell = driver.farewell(channel).unwrap_or(0);
        let Some(&kind) = KINDS.get(((farewell >> 32) as usize).wrapping_sub(1)) else {
            return Self { error, culprit: rank };
        };
        let culprit = farewell as u32;
        let what = match kind {
            ErrorKind::Closed => "has left the group",
            ErrorKind::Mismatch => "made a call that does not match another rank's",
            ErrorKind::TimedOut => "was waited for until the time ran out",
            ErrorKind::Cancelled => "cancelled a collective",
            _ => "failed",
        };
        Self { error: Error::new(kind, format_args!("rank {culprit} {what}")), culprit }
    }
}
