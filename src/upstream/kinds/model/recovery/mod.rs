//! Gets a thread going again when the provider refuses its request.
//!
//! A model is sent the whole thread on every turn, so whatever it objects to would end the thread for good. Providers
//! word their objections in too many ways to list, so the cause is found by trial: [`suspects`] names what could be
//! conceded, and [`search`] finds what has to be. Nothing is conceded unless the request keeps failing without it,
//! and passes with it. So neither a passing fault nor a wrong key costs the thread anything.

mod concession;
mod lessons;
mod search;
mod suspects;
mod trial;

pub use self::concession::Concession;
pub(super) use self::concession::{Concessions, digest};
pub(super) use self::lessons::Lessons;
pub(super) use self::search::search;
