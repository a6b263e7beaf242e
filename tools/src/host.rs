//! What this process finds on its host.

use std::io::IsTerminal;
use std::time::UNIX_EPOCH;

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn kernel() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// An environment variable. As in the library, a blank one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    let text = std::env::var_os(name)?;
    Some(text.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

/// Whether `stream` is a terminal that understands escape sequences.
pub fn is_capable_terminal(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && variable("TERM").is_none_or(|term| term != "dumb")
}
