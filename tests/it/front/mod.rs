//! The HTTP routes and their contracts.

mod connection;
mod contracts;
mod copilotkit;
mod feedback;
mod files;
mod history;
mod operators;
mod threads;
