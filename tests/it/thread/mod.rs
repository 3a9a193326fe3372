//! What each request does to a thread.

mod bad_entries;
mod branches;
mod empty_runs;
mod history;
mod interrupts;
mod moves;
mod paused_edits;
mod pauses;
mod reposts;
mod server_copies;
mod state;
