//! Threads, runs and calls as data: what a request means for a thread, and what a run does next. No I/O.

mod backend;
mod branch;
mod call;
mod calls;
mod client_copy;
mod ids;
mod index;
mod machine;
#[cfg(test)]
mod model_test;
mod plan;
mod queued;
mod record;
mod referral;
mod run;
mod state;
mod step;
mod timeline;
mod totals;

pub use self::backend::Backend;
pub use self::branch::comes_from_assistant_ui;
pub use self::call::{Approval, CallOutcome, CallRecord, CallStatus, Executor, Question, Reply, ReplyTo, Wait};
pub use self::calls::Calls;
pub use self::client_copy::ClientCopy;
pub use self::machine::{StateMachine, TurnEnd, TurnInput};
pub use self::plan::{HistorySource, Plan, Rules, RunPlan, Sent, Trigger, plan};
pub use self::queued::{Brought, QueuedRecord, Work, plan_queued, plan_ruling, queueable};
pub use self::record::{Status, Thread, ThreadSummary};
pub use self::referral::{ApprovalRequest, Referral, Referrals, Ruling, Subject, drop_notices};
pub use self::run::{Figures, Phase, Purpose, Queued, Receipt, Recovery, RunRecord, SideInput, TurnRecord};
pub use self::state::{Seen, StateHistory};
pub use self::step::{Step, next};
pub use self::timeline::{MAX_TIMED_CALLS, TimedCall, Times};
pub use self::totals::Totals;
use crate::agui::{Message, Role};

/// What a list shows of a thread: the start of its first user message.
pub fn preview<'m>(messages: impl IntoIterator<Item = &'m Message>) -> Option<String> {
    const CHARACTERS: usize = 80;
    let first = messages.into_iter().find(|message| message.role == Role::User)?;
    let text = first.text();
    let text = text.trim();
    Some(text[..text.char_indices().nth(CHARACTERS).map_or(text.len(), |(end, _)| end)].to_owned())
}
