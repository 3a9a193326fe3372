//! A reverse proxy that gives any agent backend a correct, secured, durable AG-UI endpoint.
//!
//! The product is the `agui-gateway` binary. `docs/architecture.md` is the map of these modules.

mod adoption;
mod agui;
mod alarm;
mod audit;
mod auth;
#[cfg(test)]
#[path = "../tests/it/support/checker.rs"]
mod checker;
mod cli;
mod config;
mod deletion;
mod erasure;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gateway;
mod guard;
mod http;
#[cfg(test)]
mod layering_test;
mod live;
mod memory;
mod playground;
mod quota;
mod refusal;
mod run;
mod server;
mod store;
mod telemetry;
mod thread;
mod toml_reader;
mod tools;
mod upstream;

pub use cli::main;
