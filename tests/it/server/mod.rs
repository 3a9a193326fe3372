//! The listener, its limits, and the life of the process.

mod lifecycle;
mod limits;
mod origins;
mod tls;
