//! The `fishplate` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    fishplate_tools::main(std::env::args_os(), None).into()
}
