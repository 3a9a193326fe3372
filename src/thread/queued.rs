//! A run that waits for its thread. It is stored as JSON, so a field that is renamed needs a migration.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::branch::find_fork;
use super::ids::settle_ids;
use super::index::ThreadIndex;
use super::plan::{append, close_cut_off_calls, new_input};
use super::{ApprovalRequest, HistorySource, Plan, Recovery, Ruling, RunPlan, Thread};
use crate::agui::{Message, Role};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueuedRecord {
    pub request_id: String,
    /// The owner's permissions and the rest of the request.
    pub recovery: Recovery,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Messages {
        new: Vec<Message>,
        /// The ids and roles of all that the page held, which tell how old its `state` is.
        held: Vec<(String, Role)>,
        state: Option<String>,
        #[serde(default)]
        brought: Brought,
        /// Stands for the guards that the request has passed.
        #[serde(default)]
        guarded_by: Option<String>,
    },
    Ruling {
        approval: String,
        request: ApprovalRequest,
        ruling: Ruling,
    },
}

/// What came with a request and is never stored. Only the process that took the request can send it upstream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brought {
    pub token: bool,
    /// Their names.
    pub headers: Vec<String>,
}

/// The new user messages of a request that does nothing else, and so can wait. Its history may be stale, and may have
/// part of an answer, but a user's message that it changes is an edit. So is one that it leaves out, where the page's
/// `history` counts. Also returns all of its messages, with their ids.
pub fn queueable(
    history: HistorySource,
    thread: &Thread,
    (stored, set_aside): (&[Message], &HashSet<String>),
    sent: &[Message],
) -> Option<(Vec<Message>, Vec<Message>)> {
    let is_idle = thread.unfinished_run().is_none();
    let thread = ThreadIndex::new(thread, stored);
    let mut sent = sent.to_vec();
    settle_ids(&thread, &mut sent, history);
    let (new, results): (Vec<_>, Vec<_>) = new_input(&thread, &sent).into_iter().partition(|it| it.role == Role::User);
    let first = new.first()?;
    let earlier = &sent[..sent.iter().position(|message| message.id == first.id)?];

    let is_edited = |sent: &Message| thread.message(&sent.id).is_some_and(|stored| stored.text() != sent.text());
    let is_brought_back = |sent: &Message| set_aside.contains(&sent.id) && thread.message(&sent.id).is_none();
    let edits = sent.iter().any(|sent| sent.role == Role::User && is_edited(sent));
    let forks = history != HistorySource::Stored
        && (find_fork(&thread, earlier, &[]).is_some() || earlier.iter().any(is_brought_back));
    // The queue of an idle thread is waiting for just such results.
    let is_awaited = is_idle && !results.is_empty();
    (!edits && !forks && !is_awaited).then_some((new, sent))
}

/// The messages go at the end, whatever the thread has become, and never a second time.
pub fn plan_queued(thread: &Thread, stored: &[Message], set_aside: &HashSet<String>, new: &[Message]) -> Plan {
    let thread = ThreadIndex::new(thread, stored);
    let is_new = |message: &&Message| thread.message(&message.id).is_none() && !set_aside.contains(&message.id);
    let mut machine = thread.machine.clone();
    machine.keep_waiting(new.iter().filter(is_new).cloned().collect());
    let input = machine.take_waiting();
    if input.is_empty() {
        return Plan::NothingNew;
    }
    let mut plan = append(&thread, machine, input);
    if let Plan::Run(run) = &mut plan {
        close_cut_off_calls(&thread, run);
    }
    plan
}

/// A run with no input of the user's, for the decision on a referral to be added to.
pub fn plan_ruling(thread: &Thread, stored: &[Message]) -> RunPlan {
    let thread = ThreadIndex::new(thread, stored);
    let machine = thread.machine.clone();
    let turn =
        if machine.is_paused() { Default::default() } else { machine.plain_turn(|call| thread.result(call).is_some()) };
    let mut run = RunPlan { keep: stored.len(), append: Vec::new(), machine, turn };
    close_cut_off_calls(&thread, &mut run);
    run
}
