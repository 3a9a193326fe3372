//! Whole streams that call no upstream and store nothing.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use super::report::{UpstreamRecord, report};
use super::{Mode, Request, Runner, omissions};
use crate::agui::{Dialect, Ending, Reason, RunIds, Sequencer, State, ThreadAtStart, Warnings, mint_id};
use crate::live::{Feed, Start, Subscriber};
use crate::store::Conversation;
use crate::thread::{ClientCopy, Plan};

pub(super) fn answer_from_store(
    runner: &Runner,
    request: &mut Request,
    conversation: Conversation,
    plan: &Plan,
) -> Subscriber {
    let thread_uuid = conversation.thread.uuid.clone();
    let paused_by = conversation.thread.machine.paused_by().map(str::to_owned);
    let ending = match plan {
        Plan::Refuse(reason) => Ending::Failed(*reason),
        Plan::RepeatInterrupts => Ending::Interrupted(conversation.thread.machine.interrupts().to_vec()),
        Plan::NothingNew | Plan::Run(_) => Ending::Success,
    };
    let warnings = Warnings::default();
    request.screened.warn(&warnings);
    if !matches!(plan, Plan::Refuse(_)) {
        let kept = conversation.messages.iter().chain(conversation.thread.machine.waiting());
        omissions::note_ignored_input(request, kept, &conversation.superseded, &warnings);
    }
    let is_news = |sent: &State| conversation.state.as_ref().is_none_or(|stored| !stored.says_the_same(sent));
    if matches!(plan, Plan::NothingNew) && request.input.state.as_ref().is_some_and(is_news) {
        request.hint("a request with a state and no new message ran nothing", "empty_runs = true");
    }
    let mut out = match ending {
        Ending::Success => bring_client_up_to_date(request, conversation),
        _ => Sequencer::start(request.run_ids(), ThreadAtStart::default()),
    };
    out.warn(warnings);
    report(&runner.metrics, request, &ending, &out, &UpstreamRecord::default());
    let feed = Feed::new(mint_id(), thread_uuid);
    feed.publish(&out.finish(ending, paused_by));
    Subscriber::new(
        &runner.live,
        Arc::new(feed),
        request.dialect,
        Start::Beginning { with_ids: request.mode == Mode::Detached },
    )
}

/// Sends the state and the messages, each only if the client's copy differs.
fn bring_client_up_to_date(request: &mut Request, conversation: Conversation) -> Sequencer {
    let Conversation { messages, state, superseded, .. } = conversation;
    let superseded = if messages.is_empty() { HashSet::new() } else { superseded };
    let hidden_tools = request.agent.tools.rules.hidden.clone();
    let copy = ClientCopy::compare(take(&mut request.input.messages), &messages, &superseded, &[], &hidden_tools);
    let at_start = ThreadAtStart {
        history: Arc::new(messages),
        foreign: copy.foreign,
        state,
        hidden_state_keys: Arc::clone(&request.agent.hidden_state_keys),
        hidden_tools,
        ..ThreadAtStart::default()
    };
    let mut out = Sequencer::start(request.run_ids(), at_start);
    out.sync_state(request.input.state.as_ref());
    if copy.differs {
        out.sync_messages(&copy.held);
    }
    out
}

/// A stream that only says that the run failed, for clients that cannot show an HTTP error.
pub fn failed_stream(runner: &Runner, ids: RunIds, dialect: Dialect, reason: Reason) -> Subscriber {
    let feed = Feed::new(String::new(), String::new());
    feed.publish(&Sequencer::start(ids, ThreadAtStart::default()).finish(Ending::Failed(reason), None));
    Subscriber::new(&runner.live, Arc::new(feed), dialect, Start::Beginning { with_ids: false })
}
