//! Running the gateway: its command line, lifecycle, failover and telemetry.

mod configuration;
mod failover;
mod full_disk;
mod lifecycle;
mod listener_tls;
mod recovery;
mod telemetry;
mod tls;
