//! Tools at the gateway, against scripted servers. `tests/tools/` has the real ones.

mod cards;
mod faults;
pub mod shop;
mod state;
