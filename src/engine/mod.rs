//! Submits and drives runs. `drive.rs` is the place to start reading.
//!
//! Starting, resuming and taking over are one path: a [`claim::Claim`] on the thread, and then the loop. One task owns
//! a run. A response body only subscribes to its feed, so a closed connection, a stop, a time limit and a shutdown each
//! become an ending, which is stored like any other.

mod app_request;
mod approvals;
mod ask;
mod attempt;
mod bill;
mod calls;
mod claim;
mod context;
mod delivery;
mod drive;
mod finish;
mod first_commit;
mod media;
mod memory;
mod omissions;
mod opening;
mod output;
mod permits;
mod pump;
mod queue;
mod referrals;
mod report;
mod resent_media;
mod saved;
mod screening;
mod set_aside;
mod state;
mod steps_report;
mod stops;
mod stored_answer;
mod submit;
mod suggestion;
mod takeover;
#[cfg(test)]
mod tests;
mod thread_copy;
mod title;
mod trail;
mod upstream_input;
mod wind_down;

use std::sync::Arc;

use tokio::sync::Notify;

pub use self::context::{Origin, RunContext};
pub use self::queue::adopt;
pub use self::referrals::{close_approval, screen_ruling};
pub use self::stored_answer::failed_stream;
pub use self::submit::{purpose_of, submit};
pub use self::takeover::{report_cut_off, take_over};
use crate::live::Live;
use crate::memory::Budget;
use crate::policy::quota::Quotas;
use crate::store::{Recent, Store};
use crate::telemetry::Metrics;
use crate::tools::mcp::Sessions;

/// What runs need of the gateway.
pub struct Engine {
    pub store: Arc<dyn Store>,
    pub recent: Recent,
    pub quotas: Arc<Quotas>,
    pub memory: Arc<Budget>,
    pub live: Arc<Live>,
    pub metrics: Arc<Metrics>,
    pub mcp: Arc<Sessions>,
    /// This process has queued a run that nobody looks after yet.
    pub has_runs_to_adopt: Notify,
}
