//! What the gateway sends to upstreams, and makes of their answers.

mod failover;
mod hygiene;
pub mod kinds;
mod transport;
