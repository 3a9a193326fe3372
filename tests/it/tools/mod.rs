//! Tools at the gateway, against scripted servers. `tests/tools/` has the real ones.

mod approvals;
mod cards;
mod configuration;
mod faults;
mod guards;
mod hiding;
mod rules;
pub mod shop;
mod state;
mod titles;
mod turns;
