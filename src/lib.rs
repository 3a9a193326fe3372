//! A reverse proxy that gives any agent backend a correct, secured, durable AG-UI endpoint.
//!
//! The product is the `agui-gateway` binary. `docs/architecture.md` is the map of these modules.

mod agui;
mod alarm;
mod attachment;
mod audit;
mod auth;
#[cfg(test)]
#[path = "../tests/it/support/checker.rs"]
mod checker;
mod cli;
mod clock;
mod config;
mod credentials;
mod engine;
mod front;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gateway;
mod hooks;
#[cfg(test)]
mod layering_test;
mod lifecycle;
mod live;
mod memory;
mod playground;
mod policy;
mod refusal;
mod server;
mod store;
mod telemetry;
mod thread;
mod toml_reader;
mod tools;
mod upstream;

pub use cli::main;
