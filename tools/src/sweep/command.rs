//! One subcommand for each collective, all with the same options.

use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches, Subcommand};

use super::options::strategy_names;
use super::{Collective, Options};

const DETAILS: &str = "Start it as every rank of a job, or with --local. The flags and the table are \
    those of nccl-tests, and a GB is 10^9 bytes. A wrong result makes the exit status 1.";

pub struct Sweep {
    pub collective: Collective,
    pub options: Options,
}

impl Subcommand for Sweep {
    fn augment_subcommands(parent: Command) -> Command {
        parent.subcommands(Collective::ALL.map(subcommand))
    }

    fn augment_subcommands_for_update(parent: Command) -> Command {
        Self::augment_subcommands(parent)
    }

    fn has_subcommand(name: &str) -> bool {
        named(name).is_some()
    }
}

impl FromArgMatches for Sweep {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let chosen = matches.subcommand().and_then(|(name, rest)| Some((named(name)?, rest)));
        let (collective, rest) = chosen.ok_or_else(|| Error::new(ErrorKind::MissingSubcommand))?;
        Ok(Self { collective, options: Options::from_arg_matches(rest)? })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

fn named(command: &str) -> Option<Collective> {
    Collective::ALL.into_iter().find(|collective| collective.command == command)
}

fn subcommand(collective: Collective) -> Command {
    let about = format!("Measure and check {}", collective.subject);
    let algorithms = strategy_names(collective.operation);
    Options::augment_args(Command::new(collective.command))
        .aliases(collective.aliases)
        .long_about(format!("{about}\n\n{DETAILS}"))
        .about(about)
        .after_help(examples(collective))
        .mut_args(|argument| match argument.get_id().as_str() {
            "first_bytes" | "last_bytes" | "step_bytes" | "step_factor" | "data_types"
            | "buffers" | "use_cuda" => argument.hide(!collective.has_data()),
            "ops" => argument.hide(!collective.reduces()),
            "roots" => argument.hide(!collective.has_root()),
            "variable" => argument.hide(!collective.splits()),
            "algorithm" => argument.help(format!(
                "{algorithms} [default: FISHPLATE_ALGORITHMS, or else the cost model's choice]"
            )),
            _ => argument,
        })
}

fn examples(collective: Collective) -> String {
    let command = collective.command;
    let flags = [
        (collective.has_data(), " -b 1M -e 1M -d all"),
        (collective.reduces(), " -o all"),
        (collective.has_root(), " -r all"),
        (collective.splits(), " --variable"),
    ];
    let flags: String = flags.iter().filter(|(applies, _)| *applies).map(|(_, f)| *f).collect();
    let amount = if collective.has_data() { "-b 8 -e 64M -f 4" } else { "-n 10000" };
    format!(
        "Examples:
  fishplate {command} --local 2 {amount}
  fishplate {command} --local 4{flags}
  fishplate run -n 8 -- fishplate {command} {amount} --rails tcp --json"
    )
}
