//! Running the command, and reading what it prints.

use std::process::{Command, Output, Stdio};

use serde_json::Value;

pub const FISHPLATE: &str = env!("CARGO_BIN_EXE_fishplate");

pub fn fishplate(line: &str) -> Command {
    let mut command = Command::new(FISHPLATE);
    command.args(line.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env_clear().env("FISHPLATE_TIMEOUT", "120");
    command
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|s| String::from_utf8(s).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }
}

impl Ended {
    #[track_caller]
    pub fn assert_failed(&self, cause: &str) {
        assert!(matches!(self.status, Some(1 | 2)) && self.stderr.contains(cause), "{self:?}");
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The words of the lines that start with a number.
    pub fn table(&self) -> Vec<Vec<&str>> {
        let lines = self.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        lines.filter(|words| words.first().is_some_and(|w| w.parse::<u64>().is_ok())).collect()
    }
}

pub fn finish(command: &mut Command) -> Ended {
    command.output().unwrap().into()
}

#[track_caller]
pub fn succeed(line: &str) -> Ended {
    let ended = finish(&mut fishplate(line));
    assert_eq!((ended.status, ended.stderr.as_str()), (Some(0), ""), "{line}: {ended:?}");
    ended
}

pub fn rows(report: &Value) -> &[Value] {
    assert!(report["error"].is_null(), "{report}");
    report["results"].as_array().unwrap()
}

#[track_caller]
pub fn number(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap_or_else(|| panic!("no number {key} in {object}"))
}

#[track_caller]
pub fn assert_close(a: f64, b: f64) {
    assert!((a - b).abs() <= 1e-9 * a.abs(), "{a} is not {b}");
}

/// An empty folder for the running test.
pub fn folder() -> std::path::PathBuf {
    let name = std::thread::current().name().unwrap().replace("::", "-");
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}
