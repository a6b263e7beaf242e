//! Writes the parts of a report, and closes whatever is open at the end.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Error, Result};
use serde_json::Value;

use super::origin::Origin;
use super::progress::Progress;
use super::{exit_status, interrupt, to_json};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Table,
    Json,
    Silent,
}

pub struct Export {
    pub path: PathBuf,
    pub file: File,
    pub translate: Box<dyn FnOnce(&Value) -> String + Send>,
}

pub struct Printer {
    command: &'static str,
    origin: Origin,
    format: Format,
    pub progress: Progress,
    pub exports: Vec<Export>,
    /// Kept only for the exports.
    whole_json: String,
    has_begun: bool,
    has_rows: bool,
    has_ended: bool,
    unprinted_summary: Option<String>,
    summary_json: String,
    write_error: Option<io::Error>,
}

impl Printer {
    pub fn new(command: &'static str, format: Format) -> Self {
        Self {
            command,
            origin: Origin::now(),
            format,
            progress: Progress::new(format != Format::Silent),
            exports: Vec::new(),
            whole_json: String::new(),
            has_begun: false,
            has_rows: false,
            has_ended: false,
            unprinted_summary: None,
            summary_json: to_json(&()),
            write_error: None,
        }
    }

    pub fn is_silent(&self) -> bool {
        self.format == Format::Silent
    }

    pub fn has_failed(&self) -> bool {
        self.write_error.is_some()
    }

    pub fn begin(&mut self, text: impl Display, json: String) {
        self.line(text);
        self.begin_json(json);
    }

    pub fn row(&mut self, text: impl Display, json: String) {
        let comma = if std::mem::replace(&mut self.has_rows, true) { "," } else { "" };
        self.line(text);
        self.json(format!("{comma}\n    {json}"));
    }

    pub fn hold_summary(&mut self, text: String, json: String) {
        (self.unprinted_summary, self.summary_json) = (Some(text), json);
    }

    pub fn print_summary(&mut self) {
        if let Some(text) = self.unprinted_summary.take() {
            self.line(text);
        }
    }

    /// A part without text takes no line.
    pub fn line(&mut self, text: impl Display) {
        if self.format == Format::Table {
            let text = text.to_string();
            if !text.is_empty() {
                self.write(&(text + "\n"));
            }
        }
    }

    pub fn conclude(&mut self, outcome: Result<()>) -> ExitCode {
        // After a signal, any failure is most likely a peer that has had it too.
        let Some(signal) = interrupt::signal() else { return self.end(outcome) };
        if !self.is_silent() && !self.has_ended {
            self.print_summary();
            self.end(Err(Error::msg("interrupted")));
        }
        interrupt::die_of(signal)
    }

    fn end(&mut self, outcome: Result<()>) -> ExitCode {
        self.has_ended = true;
        self.progress.stop();
        if !self.has_begun {
            self.begin_json(to_json(&()));
        }
        let error = to_json(&outcome.as_ref().err().map(|error| format!("{error:#}")));
        let summary = &self.summary_json;
        self.json(format!("\n  ],\n  \"summary\": {summary},\n  \"error\": {error}\n}}\n"));
        let printed = unless_closed_pipe(self.write_error.take().map_or(Ok(()), Err));
        let exported = self.write_exports();
        exit_status(outcome.and(printed).and(exported))
    }

    fn write_exports(&mut self) -> Result<()> {
        for Export { path, mut file, translate } in self.exports.drain(..) {
            let text = translate(&serde_json::from_str(&self.whole_json)?);
            // A server and its client may have been given the same file. A pipe takes neither call.
            let _ = (file.lock(), file.set_len(0));
            file.write_all(text.as_bytes()).with_context(|| format!("cannot write {path:?}"))?;
        }
        Ok(())
    }

    fn begin_json(&mut self, setup: String) {
        self.has_begun = true;
        let [command, version] = [self.command, env!("CARGO_PKG_VERSION")].map(|s| to_json(&s));
        let origin = to_json(&self.origin);
        self.json(format!(
            "{{\n  \"command\": {command},\n  \"version\": {version},\n  \"origin\": {origin},\n  \
             \"setup\": {setup},\n  \"results\": ["
        ));
    }

    fn json(&mut self, text: String) {
        if !self.exports.is_empty() {
            self.whole_json += &text;
        }
        if self.format == Format::Json {
            self.write(&text);
        }
    }

    fn write(&mut self, text: &str) {
        if !self.has_failed() {
            self.progress.make_way_for(text);
            self.write_error = write_out(text).err();
        }
    }
}

pub fn write_out(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}

/// A reader such as `head` closes the pipe once it has all that it wants.
pub fn unless_closed_pipe(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print results"),
    }
}
