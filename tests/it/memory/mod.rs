//! The memory that callers hold.

mod limits;
