//! A reverse proxy that gives any agent backend a correct, secured, durable AG-UI endpoint.
//!
//! The product is the `agui-gateway` binary. `docs/architecture.md` is the map of these modules.

mod admit;
mod agui;
mod auth;
#[cfg(test)]
#[path = "../tests/it/support/checker.rs"]
mod checker;
mod cli;
mod config;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gateway;
mod http;
mod playground;
mod refusal;
mod run;
mod server;
mod settings;
mod store;
mod telemetry;
mod thread;
mod upstream;

pub use cli::main;
