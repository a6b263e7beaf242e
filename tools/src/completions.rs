//! `fishplate completions`: a script that teaches a shell the subcommands and their flags.

use std::process::ExitCode;

use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;

use crate::report::{exit_status, print};

pub const EXAMPLES: &str = "\
Examples:
  source <(fishplate completions bash)       in ~/.bashrc
  source <(fishplate completions zsh)        in ~/.zshrc, after compinit
  fishplate completions fish >~/.config/fish/completions/fishplate.fish";

#[derive(Args)]
pub struct Options {
    /// The shell that will read it
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

pub fn run(options: &Options) -> ExitCode {
    // The generators would offer a hidden subcommand too.
    let all = crate::command::Command::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        Command::new("fishplate").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "fishplate", &mut script);
    exit_status(print(&String::from_utf8_lossy(&script)))
}
