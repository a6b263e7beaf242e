//! The `fishplate` command, as a function for programs that carry it.

mod bench;
mod command;
mod completions;
mod doctor;
mod host;
mod invocation;
mod launch;
mod matrix;
mod pair;
mod plot;
mod report;
mod status;
mod sweep;
mod text;
mod tracker;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Runs a command line, whose first word is the program's name, and returns the status to exit with.
///
/// `run` and `--local` start the command again in other processes. `again` is the words that do so,
/// such as `python3 -m fishplate`; with `None`, it is this process's executable.
///
/// Call it as all that a process does, while that has one thread. It prints, takes signals, and
/// after Ctrl-C ends the process.
pub fn main(words: impl IntoIterator<Item = OsString>, again: Option<Vec<OsString>>) -> u8 {
    invocation::record(words, again);
    let words = ["fishplate".into()].into_iter().chain(invocation::arguments());
    match command::Command::try_parse_from(words) {
        Ok(command) => number_of(command::run(command)),
        // Help and the version come this way too.
        Err(error) => {
            let _ = error.print();
            error.exit_code() as u8
        }
    }
}

/// `ExitCode` can be compared, but does not show its number.
fn number_of(status: ExitCode) -> u8 {
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == status).unwrap_or(1)
}
