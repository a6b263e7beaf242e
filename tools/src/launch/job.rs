//! What to launch.

use std::ffi::OsString;
use std::str::FromStr;

use clap::{Args, ValueEnum};

use super::binding::Binding;

/// A command, and how many times to start it.
#[derive(Args)]
pub struct Job {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", allow_negative_numbers = true)]
    pub ranks: RankCount,

    /// Where each rank may run
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub bind: Binding,

    /// Let the other ranks run on when one fails, so that they can shrink
    #[arg(long)]
    pub keep_going: bool,

    /// Turn recovery on, and start dead ranks again, K times in all
    #[arg(long, value_name = "K", conflicts_with = "keep_going", allow_negative_numbers = true)]
    pub restarts: Option<u32>,

    /// The program and its arguments, which no shell interprets
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Job {
    /// The command line that parses to this job.
    pub(super) fn to_arguments(&self) -> impl Iterator<Item = OsString> {
        let bind = self.bind.to_possible_value().expect("every binding has a name");
        [format!("--ranks={}", self.ranks.0), format!("--bind={}", bind.get_name())]
            .into_iter()
            .chain(self.keep_going.then(|| "--keep-going".into()))
            .chain(self.restarts.map(|total| format!("--restarts={total}")))
            .chain(["--".into()])
            .map(OsString::from)
            .chain(self.command.iter().cloned())
    }
}

/// A number of ranks that makes sense on one host.
#[derive(Clone, Copy)]
pub struct RankCount(usize);

impl RankCount {
    /// Beyond any host's cores, but short of letting a typing error fill the process table.
    const MAX: usize = 4096;

    pub const PAIR: Self = Self(2);

    pub fn get(self) -> usize {
        self.0
    }
}

impl FromStr for RankCount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(count @ 1..=Self::MAX) => Ok(Self(count)),
            _ => Err(format!("one host runs from 1 to {} ranks", Self::MAX)),
        }
    }
}
