//! What must hold where features meet. `seeded` tries random combinations, and the other tests each pin one meeting.

mod denials;
mod erasure;
pub mod fixtures;
mod hiding;
mod ledger;
mod resources;
mod seeded;
mod side_requests;
mod spending;
mod takeovers;
