//! Prints a command's results as they come, as a table or as one JSON object.
//!
//! A thread beside the command shows its progress, and completes the output if a signal asks the
//! command to end and that does not notice.

mod interrupt;
mod origin;
mod printer;
mod progress;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use interrupt::Watcher;
pub use interrupt::{is_interrupted, share as share_signal, signal};
use printer::{Export, Format, Printer};
use serde::Serialize;
use serde_json::Value;

/// For the command to end by itself. `mpirun` sends SIGKILL after a second.
const GRACE: Duration = Duration::from_millis(400);
/// The process that prints must not see the others die before it has its own signal.
const SILENT_GRACE: Duration = Duration::from_millis(800);

/// Takes a set-up, rows and perhaps a summary, in that order. Wherever that ends,
/// [`conclude`](Self::conclude) completes the JSON.
pub struct Report {
    printer: Arc<Mutex<Printer>>,
    _watcher: Option<Watcher>,
}

impl Report {
    pub fn new(command: &'static str, json: bool) -> Self {
        Self::watched(Printer::new(command, if json { Format::Json } else { Format::Table }), GRACE)
    }

    /// For a process whose job has another to print the report.
    pub fn silent(command: &'static str) -> Self {
        Self::watched(Printer::new(command, Format::Silent), SILENT_GRACE)
    }

    fn watched(printer: Printer, grace: Duration) -> Self {
        let interval = printer.progress.interval();
        let printer = Arc::new(Mutex::new(printer));
        let [ticked, ended] = [printer.clone(), printer.clone()];
        let watcher = Watcher::start(
            interval,
            move || lock(&ticked).progress.draw(),
            grace,
            move || _ = lock(&ended).conclude(Ok(())),
        );
        Self { printer, _watcher: watcher }
    }

    /// Also writes a file, which `translate` makes from the JSON report however the run ends. Call
    /// it before [`begin`](Self::begin). A silent report writes none.
    pub fn export(
        &mut self,
        path: &Path,
        translate: impl FnOnce(&Value) -> String + Send + 'static,
    ) -> Result<()> {
        let mut printer = lock(&self.printer);
        if !printer.is_silent() {
            let file = File::create(path).with_context(|| format!("cannot write {path:?}"))?;
            printer.exports.push(Export {
                path: path.into(),
                file,
                translate: Box::new(translate),
            });
        }
        Ok(())
    }

    pub fn begin(&mut self, setup: &(impl Display + Serialize)) {
        lock(&self.printer).begin(setup, to_json(setup));
    }

    pub fn row(&mut self, row: &(impl Display + Serialize)) {
        lock(&self.printer).row(row, to_json(row));
    }

    /// A line for the table alone, which readers of its rows skip.
    pub fn comment(&mut self, text: impl Display) {
        lock(&self.printer).line(format_args!("# {text}"));
    }

    /// On a terminal, a long run shows that `done` of `total` steps are behind it, and what it is
    /// `doing`. A `total` of 0 is unknown. This only takes a note.
    pub fn progress(&self, done: usize, total: usize, doing: impl Display) {
        lock(&self.printer).progress.set(done, total, doing.to_string());
    }

    /// What to end with if the run is cut short.
    pub fn summary_so_far(&mut self, summary: &(impl Display + Serialize)) {
        lock(&self.printer).hold_summary(summary.to_string(), to_json(summary));
    }

    pub fn summary(&mut self, summary: &(impl Display + Serialize)) {
        self.summary_so_far(summary);
        lock(&self.printer).print_summary();
    }

    /// Whether to stop measuring: further rows would be lost, or a signal asks for the end.
    pub fn is_closed(&self) -> bool {
        is_interrupted() || lock(&self.printer).has_failed()
    }

    /// Ends the output, explains a failure on standard error, and returns the status to exit with.
    /// After SIGINT or SIGTERM, the process ends by that signal instead.
    pub fn conclude(self, outcome: Result<()>) -> ExitCode {
        lock(&self.printer).conclude(outcome)
    }
}

/// For a command whose output is one text.
pub fn print(text: &str) -> Result<()> {
    printer::unless_closed_pipe(printer::write_out(text))
}

/// Writes a line to standard error in one piece, as the ranks write there too. Unlike `eprintln!`
/// it survives a closed pipe, which must not stop the clean-up.
pub fn say(message: &str) {
    let _ = io::stderr().write_all(format!("fishplate: {message}\n").as_bytes());
}

/// Explains a failure on standard error.
pub fn exit_status(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    say(&format!("{error:#}"));
    ExitCode::FAILURE
}

fn lock(printer: &Mutex<Printer>) -> MutexGuard<'_, Printer> {
    printer.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that is not finite becomes null.
fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("reports hold no map with other keys than text")
}
