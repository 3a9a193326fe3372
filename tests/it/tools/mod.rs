//! Tools at the gateway, against scripted servers. `tests/tools/` has the real ones.

mod accounts;
mod cards;
mod faults;
mod sessions;
pub mod shop;
mod state;
