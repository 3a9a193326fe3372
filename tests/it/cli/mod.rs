//! The subcommands.

mod help;
mod probe;
