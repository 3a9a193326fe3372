//! Who gets in, how much they may do, and what leaves the gateway.

mod hygiene;
mod limits;
mod memory;
mod origins;
mod quotas;
mod routes;
mod tokens;
