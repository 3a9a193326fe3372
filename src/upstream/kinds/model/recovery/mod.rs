//! Gets a thread going again when the provider refuses its request.
//!
//! A model is sent the whole thread on every turn, so whatever it objects to would end the thread for good. Providers
//! word their objections in too many ways to list, so the cause is found by trial: [`suspects`] names what could be
//! conceded, and [`Search`] finds what has to be. Nothing is conceded unless a request then got through. So a fault
//! that no change to the conversation cures, such as a wrong key, costs the thread nothing.

mod concession;
mod search;
mod suspects;
mod trial;

pub use self::concession::Concession;
pub(super) use self::concession::{Concessions, digest};
pub(super) use self::search::Search;
