//! The six subcommands, and their help.

use clap::{Args, FromArgMatches, Subcommand};

use super::options::{BANDWIDTH_ONLY, LATENCY_ONLY, OUTPUT, Options, TRAFFIC};
use super::refused;

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Send,
    Write,
    Read,
}

#[derive(Clone, Copy)]
pub struct Test {
    pub name: &'static str,
    /// The program of perftest that it stands in for.
    pub perftest_name: &'static str,
    pub verb: Verb,
    pub is_latency: bool,
}

pub const TESTS: [Test; 6] = [
    Test { name: "send-lat", perftest_name: "ib_send_lat", verb: Verb::Send, is_latency: true },
    Test { name: "send-bw", perftest_name: "ib_send_bw", verb: Verb::Send, is_latency: false },
    Test { name: "write-lat", perftest_name: "ib_write_lat", verb: Verb::Write, is_latency: true },
    Test { name: "write-bw", perftest_name: "ib_write_bw", verb: Verb::Write, is_latency: false },
    Test { name: "read-lat", perftest_name: "ib_read_lat", verb: Verb::Read, is_latency: true },
    Test { name: "read-bw", perftest_name: "ib_read_bw", verb: Verb::Read, is_latency: false },
];

impl Test {
    /// As in perftest's header.
    pub fn title(self, is_bidirectional: bool) -> String {
        let verb = match self.verb {
            Verb::Send => "Send",
            Verb::Write => "RDMA_Write",
            Verb::Read => "RDMA_Read",
        };
        let both = if is_bidirectional { "Bidirectional " } else { "" };
        format!("{verb} {both}{} Test", if self.is_latency { "Latency" } else { "BW" })
    }

    /// Whether it was started under perftest's name, by a script that expects perftest.
    pub fn stands_in(self) -> bool {
        crate::invocation::arguments().first().is_some_and(|name| name == self.perftest_name)
    }

    fn define(self) -> clap::Command {
        let what = match self.verb {
            Verb::Send => "messages",
            Verb::Write => "one-sided writes",
            Verb::Read => "one-sided reads",
        };
        let (figure, unit) = match (self.is_latency, self.verb) {
            (true, Verb::Read) => ("latency", "A latency is a whole round trip"),
            (true, _) => ("latency", "A latency is half a round trip"),
            (false, _) => ("bandwidth", "A MiB is 2^20 bytes, and a Gb 10^9 bits"),
        };
        let about = format!("Measure the {figure} of {what} between two processes");
        let long_about = format!(
            "{about}\n\n\
             The flags and columns are those of {}. {unit}.\n\
             Without HOST this is the server, which serves one client and follows its options.\n\
             Only those under \"This end\" and \"Output\" are each side's own.\n\
             The exit status is 1 if the link fails, data is wrong or a limit is missed.",
            self.perftest_name
        );
        let command = Options::augment_args(clap::Command::new(self.name))
            .mut_arg("json", |flag| flag.help_heading(OUTPUT))
            .mut_arg("buffers", |flag| flag.help_heading(TRAFFIC))
            .args(refused::arguments())
            .alias(self.perftest_name)
            .about(about)
            .long_about(long_about)
            .after_help(self.examples())
            .version(env!("CARGO_PKG_VERSION"))
            .allow_negative_numbers(true)
            // As with getopt, `--report_gbit` will do, and a flag's last value counts.
            .infer_long_args(true)
            .args_override_self(true);
        let hidden = if self.is_latency { BANDWIDTH_ONLY } else { LATENCY_ONLY };
        hidden.iter().fold(command, |command, id| command.mut_arg(id, |flag| flag.hide(true)))
    }

    fn examples(self) -> String {
        let [client, limit] = match self.is_latency {
            true => ["node1 -d mlx5_0 -s 4K -n 10000", "node1 --verify --limit_lat 2.5"],
            false => ["node1 -d mlx5_0 -s 1M -q 4 -D 10", "node1 --report_gbits --limit_bw 90"],
        };
        let examples = [
            ("--local -a", "both ends on this host, every size"),
            ("-d mlx5_0", "the server, on node1"),
            (client, "its client"),
            (limit, "fail if the link is slower"),
            ("node1 --rails tcp -a --json >tcp.json", "for `fishplate plot`"),
        ];
        let lines =
            examples.map(|(flags, why)| format!("  fishplate {} {flags:<39}{why}", self.name));
        format!("Examples:\n{}", lines.join("\n"))
    }
}

/// A test and its options.
pub struct Command {
    pub(in crate::pair) test: Test,
    pub(in crate::pair) options: Options,
}

impl Subcommand for Command {
    fn augment_subcommands(parent: clap::Command) -> clap::Command {
        parent.subcommands(TESTS.map(Test::define))
    }

    fn augment_subcommands_for_update(parent: clap::Command) -> clap::Command {
        Self::augment_subcommands(parent)
    }

    fn has_subcommand(name: &str) -> bool {
        TESTS.iter().any(|test| test.name == name)
    }
}

impl FromArgMatches for Command {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let (test, matches) = TESTS
            .into_iter()
            .find_map(|test| Some((test, matches.subcommand_matches(test.name)?)))
            .ok_or_else(|| clap::Error::new(clap::error::ErrorKind::MissingSubcommand))?;
        let options = Options::from_arg_matches(matches)?;
        refused::check(matches).and_then(|()| options.check(test)).map_err(|message| {
            let mut command = test.define().bin_name(format!("fishplate {}", test.name));
            command.error(clap::error::ErrorKind::InvalidValue, message)
        })?;
        Ok(Self { test, options })
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|command| *self = command)
    }
}
