//! Runs that wait for their thread. `entry.rs` stores one, and a [`Waiter`] looks after it until it begins.
//! If that waiter's process goes, `adoption.rs` makes another from the record.

mod adoption;
mod entry;
mod waiter;

pub use self::adoption::adopt;
pub(super) use self::entry::{enter, messages_to_queue};
pub(super) use self::waiter::Waiter;
