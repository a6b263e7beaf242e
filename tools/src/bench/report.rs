//! Prints a benchmark's results as they come, as a table or as one JSON object.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Error, Result};
use serde::Serialize;

use crate::launch::say;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Table,
    Json,
    /// Another process of the job prints the report.
    Silent,
}

/// Takes a set-up, rows and perhaps a summary, in that order. Wherever that ends,
/// [`conclude`](Self::conclude) completes the JSON.
pub struct Report {
    command: &'static str,
    format: Format,
    has_begun: bool,
    has_rows: bool,
    summary_json: String,
    write_error: Option<io::Error>,
}

impl Report {
    pub fn new(command: &'static str, json: bool) -> Self {
        Self {
            command,
            format: if json { Format::Json } else { Format::Table },
            has_begun: false,
            has_rows: false,
            summary_json: to_json(&()),
            write_error: None,
        }
    }

    pub fn silent(command: &'static str) -> Self {
        Self { format: Format::Silent, ..Self::new(command, false) }
    }

    pub fn begin(&mut self, setup: &(impl Display + Serialize)) {
        self.write(Format::Table, format_args!("{setup}\n"));
        self.begin_json(setup);
    }

    pub fn row(&mut self, row: &(impl Display + Serialize)) {
        let comma = if std::mem::replace(&mut self.has_rows, true) { "," } else { "" };
        self.write(Format::Table, format_args!("{row}\n"));
        self.write(Format::Json, format_args!("{comma}\n    {}", to_json(row)));
    }

    /// A line for the table alone, which readers of its rows skip.
    pub fn comment(&mut self, text: impl Display) {
        self.write(Format::Table, format_args!("# {text}\n"));
    }

    pub fn summary(&mut self, summary: &(impl Display + Serialize)) {
        self.write(Format::Table, format_args!("{summary}\n"));
        self.summary_json = to_json(summary);
    }

    /// Whether further rows would be lost, so that measuring them is pointless.
    pub fn is_closed(&self) -> bool {
        self.write_error.is_some()
    }

    /// Ends the output, explains a failure on standard error, and returns the status to exit with.
    pub fn conclude(mut self, outcome: Result<()>) -> ExitCode {
        if !self.has_begun {
            self.begin_json(&());
        }
        let error = to_json(&outcome.as_ref().err().map(|error| format!("{error:#}")));
        let summary = std::mem::take(&mut self.summary_json);
        self.write(
            Format::Json,
            format_args!("\n  ],\n  \"summary\": {summary},\n  \"error\": {error}\n}}\n"),
        );
        // A reader such as `head` closes the pipe once it has all that it wants.
        let lost = self.write_error.filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
        match outcome.err().or(lost.map(|lost| Error::new(lost).context("cannot print results"))) {
            None => ExitCode::SUCCESS,
            Some(error) => {
                say(&format!("{error:#}"));
                ExitCode::FAILURE
            }
        }
    }

    fn begin_json(&mut self, setup: &impl Serialize) {
        self.has_begun = true;
        let [command, version] = [self.command, env!("CARGO_PKG_VERSION")].map(|s| to_json(&s));
        self.write(
            Format::Json,
            format_args!(
                "{{\n  \"command\": {command},\n  \"version\": {version},\n  \"setup\": {},\n  \
                 \"results\": [",
                to_json(setup)
            ),
        );
    }

    fn write(&mut self, only_in: Format, text: impl Display) {
        if self.format == only_in && !self.is_closed() {
            let mut out = io::stdout().lock();
            self.write_error =
                out.write_all(text.to_string().as_bytes()).and_then(|()| out.flush()).err();
        }
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("reports hold no map with other keys than text")
}
