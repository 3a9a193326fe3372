//! What a run does from its start to its end, and after its process has gone.

mod adoption;
mod deletion;
mod queue;
mod suggestions;
mod takeover;
mod thread_copies;
mod titles;
mod turns;
mod warnings;
