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
    // A command's name must live for ever.
    let all = Box::leak(Box::new(crate::command::Command::command()));
    let mut command = without_hidden(all).version(env!("CARGO_PKG_VERSION"));
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "fishplate", &mut script);
    exit_status(print(&String::from_utf8_lossy(&script)))
}

/// The generators would offer what the help hides.
fn without_hidden(command: &'static Command) -> Command {
    let arguments = command.get_arguments().filter(|argument| !argument.is_hide_set());
    let subcommands = command.get_subcommands().filter(|command| !command.is_hide_set());
    Command::new(command.get_name())
        .about(command.get_about().cloned().unwrap_or_default())
        .args(arguments.cloned())
        .subcommands(subcommands.map(without_hidden))
}
