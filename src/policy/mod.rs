//! What may be called, said and spent. Each policy is applied in one place, and stops the action if it cannot be.

pub mod approval;
mod condition;
pub mod guard;
pub mod public_url;
pub mod quota;
pub mod rules;
