//! Tests of the binary, over real sockets.
#![expect(clippy::unwrap_used, clippy::panic, reason = "test helpers fail by panicking")]

mod company;
mod guards;
mod kinds;
mod operations;
mod pages;
mod protocol;
mod released;
mod support;
mod threads;
mod tools;
mod transport;
