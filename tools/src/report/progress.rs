//! A line on the terminal that tells how far a long run has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::host;
use crate::text::printable;

/// Drawing takes the processor from the benchmark, so it is rare.
const INTERVAL: Duration = Duration::from_secs(1);
/// For a `tee` to pass our last row on to the terminal.
const PAUSE_AFTER_OUTPUT: Duration = Duration::from_millis(100);
const BAR_CELLS: usize = 20;
const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wrapped could not be erased.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

pub struct Progress {
    is_on: bool,
    is_drawn: bool,
    /// JSON leaves the cursor behind its last row, on a line that must not be erased.
    is_behind_text: bool,
    start: Instant,
    last_output: Instant,
    state: Option<String>,
}

impl Progress {
    pub fn new(is_wanted: bool) -> Self {
        Self {
            is_on: is_wanted && host::is_capable_terminal(io::stderr()),
            is_drawn: false,
            is_behind_text: false,
            start: Instant::now(),
            last_output: Instant::now(),
            state: None,
        }
    }

    /// How often to [`draw`](Self::draw), if at all.
    pub fn interval(&self) -> Option<Duration> {
        self.is_on.then_some(INTERVAL)
    }

    pub fn set(&mut self, done: usize, total: usize, doing: String) {
        let doing = printable(&doing);
        self.state = Some(match (done.min(total) * BAR_CELLS).checked_div(total) {
            Some(cells) => format!("[{:-<BAR_CELLS$}] {done}/{total}  {doing}", "#".repeat(cells)),
            None => doing,
        });
    }

    pub fn draw(&mut self) {
        let Some(state) = &self.state else { return };
        if !self.is_on || self.last_output.elapsed() < PAUSE_AFTER_OUTPUT || is_in_background() {
            return;
        }
        let new_line = if std::mem::take(&mut self.is_behind_text) { "\n" } else { "" };
        let seconds = self.start.elapsed().as_secs();
        let time = format!("{}:{:02}", seconds / 60, seconds % 60);
        show(&format!("{new_line}{ERASE_LINE}{WRAP_OFF}{time} {state}{WRAP_ON}\r"));
        self.is_drawn = true;
    }

    /// Call it before `output` goes to standard output.
    pub fn make_way_for(&mut self, output: &str) {
        if self.is_on {
            self.erase();
            self.is_behind_text = !output.ends_with('\n') && io::stdout().is_terminal();
            self.last_output = Instant::now();
        }
    }

    pub fn stop(&mut self) {
        self.erase();
        self.is_on = false;
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            show(ERASE_LINE);
        }
    }
}

fn show(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A job in the background would draw over the shell's prompt.
fn is_in_background() -> bool {
    // SAFETY: the calls take no pointers.
    let (foreground, own) = unsafe { (libc::tcgetpgrp(libc::STDERR_FILENO), libc::getpgrp()) };
    foreground > 0 && foreground != own
}
