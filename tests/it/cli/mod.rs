//! The subcommands.

mod probe;
