//! How threads come into the store and leave it, other than by a run.

pub mod adoption;
pub mod announce;
pub mod deletion;
pub mod erasure;
pub mod retention;
pub mod upstream_copy;
