//! The command line.

pub mod command;
pub mod options;
mod refused;
