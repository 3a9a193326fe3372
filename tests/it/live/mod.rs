//! Readers of a run that is under way.

mod following;
mod queued;
mod reattach;
