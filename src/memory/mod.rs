//! Bounds the memory and the processor time that one caller can take from the others.
//!
//! Each request has a [`Reservation`], which it grows before it takes memory in proportion to its input, its thread or
//! its upstream's answer. Work is in proportion to the same things, so a request with a large reservation is also
//! moved off its worker thread, by [`off_worker_when_large`].

mod budget;
mod machine;
mod offload;
mod reservation;
#[cfg(test)]
mod tests;

pub use self::budget::{Budget, MemoryLimits, Overdraft, Shortage};
pub use self::machine::machine_memory;
pub use self::offload::off_worker_when_large;
pub use self::reservation::{Mark, Reservation};

/// How many copies of some text can exist at once on its way through: as read, as parsed, and as written to the store
/// or the upstream, whose libraries copy it again.
pub const COPIES: usize = 4;
