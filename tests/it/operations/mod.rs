//! Running the gateway: its command line, lifecycle, failover and telemetry.

mod configuration;
mod failover;
mod lifecycle;
mod telemetry;
mod tls;
