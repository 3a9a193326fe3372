//! The two run routes: their contracts, their input, and the connection.

mod connection;
mod contracts;
mod input;
