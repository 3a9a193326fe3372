//! The rules of a conversation: what a request means for a stored thread, and where a run leaves it. No I/O.

mod branch;
mod client_copy;
mod ids;
mod index;
mod last_run;
mod machine;
#[cfg(test)]
mod model_test;
mod plan;
mod recovery;
mod state;

pub use self::client_copy::ClientCopy;
pub use self::last_run::{Figures, LastRun};
pub use self::machine::{Receipt, StateMachine, Turn, TurnEnd, TurnKind};
pub use self::plan::{HistorySource, Plan, Rules, RunPlan, Sent, Trigger, plan};
pub use self::recovery::{Recovery, TurnRecord};
pub use self::state::merge_state;
use crate::agui::{Message, Role};

/// What a list shows of a thread: the start of its first user message.
pub fn preview<'m>(messages: impl IntoIterator<Item = &'m Message>) -> Option<String> {
    const CHARACTERS: usize = 80;
    let first = messages.into_iter().find(|message| message.role == Role::User)?;
    Some(first.text().trim().chars().take(CHARACTERS).collect())
}
