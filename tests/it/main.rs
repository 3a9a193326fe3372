//! Tests of the binary, over real sockets. The folders are those of `src/`.
#![expect(clippy::unwrap_used, clippy::panic, reason = "test helpers fail by panicking")]

mod agui;
mod attachment;
mod auth;
mod cli;
mod combinations;
mod config;
mod credentials;
mod engine;
mod front;
mod hooks;
mod lifecycle;
mod live;
mod memory;
mod policy;
mod server;
mod store;
mod support;
mod telemetry;
mod thread;
mod tools;
mod upstream;
