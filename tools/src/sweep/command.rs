//! One subcommand for each collective, all with the same options.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches, Subcommand};

use super::options::strategy_names;
use super::{Collective, Options};
use crate::bench::has_launcher;
use crate::launch::RankCount;

const DETAILS: &str = "Start it as every rank of a job, or with --local. The flags and the table are \
    those of nccl-tests, and a GB is 10^9 bytes. A wrong result makes the exit status 1.";

pub struct Sweep {
    pub collective: Collective,
    pub options: Options,
    /// By the name of one of its programs, such as `all_reduce_perf`.
    pub is_called_as_nccl_tests: bool,
    /// Whether the buffers go on a GPU if there is one, as a script for nccl-tests expects.
    pub prefers_gpu: bool,
}

impl Sweep {
    /// As in nccl-tests, a process without a launcher is a whole job. Its ranks become processes.
    pub fn is_whole_job(&self) -> bool {
        self.options.local.is_none() && (self.options.common.is_local_rank || !has_launcher())
    }

    /// How many processes to start on this host, if any.
    pub fn local_processes(&self) -> Option<RankCount> {
        let ranks = self.options.ranks_per_process().or(self.is_called_as_nccl_tests.then_some(1));
        let ranks = ranks.filter(|_| self.is_whole_job());
        self.options.local.or_else(|| ranks?.to_string().parse().ok())
    }

    /// The ranks that each process runs, as threads.
    pub fn ranks_here(&self) -> usize {
        self.options.ranks_per_process().filter(|_| !self.is_whole_job()).unwrap_or(1)
    }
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
        let options = Options::from_arg_matches(rest)?;
        let name = crate::invocation::arguments().into_iter().next().unwrap_or_default();
        let is_called_as_nccl_tests = name.as_encoded_bytes().ends_with(b"_perf");
        let prefers_gpu = (is_called_as_nccl_tests || options.gpus.is_some())
            && rest.value_source("buffers") != Some(ValueSource::CommandLine);
        Ok(Self { collective, options, is_called_as_nccl_tests, prefers_gpu })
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
            | "buffers" | "use_cuda" | "registration" | "offset_elements" => {
                argument.hide(!collective.has_data())
            }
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
  mpirun -n 16 fishplate {command} {amount} -g 1
  fishplate run -n 8 -- fishplate {command} {amount} --rails tcp --json"
    )
}
