//! How this process was started, and how to start another like it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use clap::CommandFactory;

struct Invocation {
    /// Empty for this process's executable.
    program: Vec<OsString>,
    arguments: Vec<OsString>,
}

static OWN: Mutex<Invocation> = Mutex::new(Invocation { program: vec![], arguments: vec![] });

pub fn record(words: impl IntoIterator<Item = OsString>, program: Option<Vec<OsString>>) {
    let mut words = words.into_iter();
    let subcommand = words.next().and_then(|name| subcommand_called(&name));
    let arguments = subcommand.into_iter().chain(words).collect();
    *OWN.lock().unwrap() = Invocation { program: program.unwrap_or_default(), arguments };
}

/// A link named as a program of perftest or nccl-tests runs the subcommand that stands in for it.
fn subcommand_called(program: &OsStr) -> Option<OsString> {
    let name = Path::new(program).file_name()?.to_str()?;
    let is_theirs = name.starts_with("ib_") || name.ends_with("_perf");
    (is_theirs && crate::command::Command::command().find_subcommand(name).is_some())
        .then(|| name.into())
}

/// The subcommand, and what follows it.
pub fn arguments() -> Vec<OsString> {
    OWN.lock().unwrap().arguments.clone()
}

/// The words that start `fishplate`, of which there is at least one.
pub fn program() -> io::Result<Vec<OsString>> {
    match OWN.lock().unwrap().program.clone() {
        words if words.is_empty() => Ok(vec![std::env::current_exe()?.into()]),
        words => Ok(words),
    }
}

/// `fishplate`, ready for a subcommand.
pub fn again() -> io::Result<Command> {
    let words = program()?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    Ok(command)
}
