//! Why a collective failed, and how that reaches the ranks that did not see it themselves.

use fishplate_transport::raw::{ChannelId, Driver};
use fishplate_transport::{Error, ErrorKind};

/// What a farewell can say about its culprit.
const CAUSES: [(ErrorKind, &str); 6] = [
    (ErrorKind::PeerFailed, "failed"),
    (ErrorKind::Closed, "has left the group"),
    (ErrorKind::Mismatch, "made a call that does not match another rank's"),
    (ErrorKind::TimedOut, "was waited for until the time ran out"),
    (ErrorKind::Cancelled, "cancelled a collective"),
    (ErrorKind::Reducer, "had its reducer fail"),
];

/// A farewell holds, from its lowest bit: the culprit, the cause from 1, and the collective's number. So it is
/// never 0, which is an orderly leave, and the least of several is about the earliest collective.
const CAUSE_SHIFT: u32 = 16;
const SEQUENCE_SHIFT: u32 = 20;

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

impl Progress {
    /// For a step that began with a move of its own.
    pub fn after_a_move(self) -> Self {
        if self == Self::Blocked { Self::Moved } else { self }
    }
}

impl Fault {
    /// What we tell the others as we close our channels, when no collective from `sequence` on will run here.
    pub fn farewell(&self, sequence: u64) -> u64 {
        let cause = CAUSES.iter().position(|(kind, _)| *kind == self.error.kind()).unwrap_or(0);
        sequence << SEQUENCE_SHIFT | (cause as u64 + 1) << CAUSE_SHIFT | u64::from(self.culprit)
    }

    /// The fault that a farewell tells of, if that ends the collective `sequence`.
    #[cold]
    pub fn of_farewell(farewell: u64, sequence: u64) -> Option<Self> {
        let cause = (farewell >> CAUSE_SHIFT & 0xf) as usize;
        let &(kind, what) =
            CAUSES.get(cause.wrapping_sub(1)).filter(|_| farewell >> SEQUENCE_SHIFT <= sequence)?;
        let culprit = u32::from(farewell as u16);
        Some(Self { error: Error::new(kind, format_args!("rank {culprit} {what}")), culprit })
    }

    /// `error` came from the channel to `rank`. If that rank only passed a fault on, this names the first cause.
    #[cold]
    pub fn of_channel(driver: &Driver, channel: ChannelId, rank: u32, error: Error) -> Self {
        let passed_on = driver.farewell(channel).and_then(|said| Self::of_farewell(said, u64::MAX));
        passed_on.unwrap_or(Self { error, culprit: rank })
    }

    /// If this says no more than a farewell can, what it says of the culprit.
    pub fn hearsay(&self) -> Option<&'static str> {
        let (_, what) = CAUSES.iter().find(|(kind, _)| *kind == self.error.kind())?;
        (self.error.to_string() == format!("rank {} {what}", self.culprit)).then_some(what)
    }

    /// A user's reducer on `rank` has given `error`.
    #[cold]
    pub fn of_reducer(rank: u32, error: &Error) -> Self {
        Self { error: Error::new(ErrorKind::Reducer, error), culprit: rank }
    }

    #[cold]
    pub fn mismatch(
        driver: &Driver,
        channel: ChannelId,
        rank: u32,
        what: impl std::fmt::Display,
    ) -> Self {
        let message = format!("{} {what}", driver.name_of(channel));
        Self { error: Error::new(ErrorKind::Mismatch, message), culprit: rank }
    }
}
