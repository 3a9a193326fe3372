//! Readers of a run that is under way.

mod reattach;
