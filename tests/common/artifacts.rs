//! The workspace's shared libraries and programs, for tests that run them from C.

#![allow(dead_code)]

use std::path::PathBuf;
use std::process::Command;

/// Cargo's messages.
pub struct Artifacts(String);

impl Artifacts {
    /// Cargo builds neither a `cdylib` nor another package's program for a test, so this asks it for them.
    pub fn build() -> Self {
        let mut cargo = Command::new(env!("CARGO"));
        // With the examples, features resolve as for `cargo test --workspace`, so nothing is built twice.
        cargo.args([
            "build",
            "--workspace",
            "--lib",
            "--bins",
            "--examples",
            "--message-format=json",
        ]);
        cargo.args((!cfg!(debug_assertions)).then_some("--release"));
        cargo.args((!cfg!(feature = "verbs")).then_some("--no-default-features"));
        // Cargo sets these for this test, and build scripts that watch them would all run again.
        let is_about_test =
            |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| is_about_test(&name.to_string_lossy()))
        {
            cargo.env_remove(name);
        }
        Self(output_of(&mut cargo))
    }

    pub fn library(&self, name: &str) -> PathBuf {
        self.find(r#""filenames":[""#, name)
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.find(r#""executable":""#, name)
    }

    fn find(&self, key: &str, name: &str) -> PathBuf {
        let paths = self.0.split(key).skip(1).filter_map(|rest| rest.split('"').next());
        paths.map(PathBuf::from).find(|path| path.ends_with(name)).expect(name)
    }
}

/// Fails, showing all that it printed, unless it succeeds.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{stderr}\n{stdout}", output.status);
    stdout.into_owned()
}
