//! The one error type of the library.

use std::fmt;

use crate::Received;

/// The result of anything that can fail here.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on. The [`Error`]'s text is for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting makes no sense. Nothing was sent.
    InvalidArgument,
    /// A peer died, or its connection broke.
    PeerFailed,
    /// Ranks disagree on what they are doing.
    Mismatch,
    /// A deadline passed, or nothing moved for the domain's timeout.
    TimedOut,
    /// A message was longer than its receive, which holds the first part.
    Truncated,
    /// The request was cancelled, or its comm was closed on this side.
    Cancelled,
    /// The peer closed its end in good order.
    Closed,
    /// The peer does not let us in: another secret, job or protocol version.
    Refused,
    /// Nothing answers at an address.
    Unreachable,
    /// The operating system or a device refused something that we need.
    System,
    /// A user's reducer panicked or gave an error, on this rank or another.
    Reducer,
    /// A read or write reached outside its region, or the region has been withdrawn or is not that peer's.
    Denied,
}

/// A kind and a message that names the cause.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let (sender, receiver) = comms()?;
/// sender.send(b"too long", 0)?;
/// let error = receiver.recv(&mut [0u8; 3], 0).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Truncated);
/// assert_eq!(error.received().map(|received| received.bytes), Some(3));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    received: Option<Received>,
    is_due_to_panic: bool,
}

impl Error {
    /// An error of `kind`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { kind, message, received: None, is_due_to_panic: false }))
    }

    /// An [`ErrorKind::InvalidArgument`].
    #[cold]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// An [`ErrorKind::System`]. Where `cause` may come from a resource limit, the message gives the limit.
    #[cold]
    pub fn system(action: impl fmt::Display, cause: impl Into<std::io::Error>) -> Self {
        use rustix::process::{Resource, getrlimit};
        let cause = cause.into();
        let limit = match (cause.raw_os_error(), getrlimit(Resource::Nofile).current) {
            (Some(libc::EMFILE), Some(limit)) => {
                format!("; the limit on open files (ulimit -n) is {limit}")
            }
            _ => String::new(),
        };
        Self::new(ErrorKind::System, format_args!("cannot {action}: {cause}{limit}"))
    }

    #[cold]
    pub(crate) fn truncated(message_bytes: usize, sender: &str, received: Received) -> Self {
        let mut error = Self::new(
            ErrorKind::Truncated,
            format_args!(
                "a message of {message_bytes} bytes from {sender} was truncated to its receive of {} bytes",
                received.bytes
            ),
        );
        error.0.received = Some(received);
        error
    }

    #[cold]
    pub(crate) fn cancelled_by_panic() -> Self {
        let mut error = Self::new(ErrorKind::Cancelled, "the request was cancelled by a panic");
        error.0.is_due_to_panic = true;
        error
    }

    /// Whether it ended a request that was dropped while its thread unwound.
    #[doc(hidden)]
    pub fn is_due_to_panic(&self) -> bool {
        self.0.is_due_to_panic
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// After [`ErrorKind::Truncated`], the sender and the bytes that were kept.
    pub fn received(&self) -> Option<Received> {
        self.0.received
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Names the action that a system call was part of.
pub(crate) trait During<T> {
    fn during(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::system(action, cause))
    }
}
