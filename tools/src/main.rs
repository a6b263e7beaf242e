//! The `fishplate` command.

fn main() {}
