//! The HTTP routes and their contracts.

mod connection;
mod contracts;
mod copilotkit;
mod files;
mod operators;
mod threads;
