//! Whole streams that call no upstream and store nothing.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use super::report::{RunLog, report};
use super::{RunContext, omissions};
use crate::agui::{Dialect, Ending, Reason, RunIds, Sequencer, State, ThreadAtStart, mint_id};
use crate::live::{Feed, Live, Start, Subscriber};
use crate::store::Conversation;
use crate::thread::{ClientCopy, Plan};

pub(super) fn answer_from_store(context: &mut RunContext, conversation: Conversation, plan: &Plan) -> Arc<Feed> {
    let thread_uuid = conversation.thread.uuid.clone();
    let paused_by = conversation.thread.machine.paused_by().map(str::to_owned);
    let ending = match plan {
        Plan::Refuse(reason) => Ending::Failed(*reason),
        Plan::RepeatInterrupts => Ending::Interrupted(conversation.thread.machine.interrupts().to_vec()),
        Plan::NothingNew | Plan::Run(_) => Ending::Success,
    };
    if !matches!(plan, Plan::Refuse(_)) {
        let kept = conversation.messages.iter().chain(conversation.thread.machine.waiting());
        omissions::note_ignored_input(context, kept, &conversation.superseded);
    }
    let is_news = |sent: &State| conversation.state.as_ref().is_none_or(|stored| !stored.says_the_same(sent));
    if matches!(plan, Plan::NothingNew) && context.input.state.as_ref().is_some_and(is_news) {
        context.hint("a request with a state and no new message ran nothing", "empty_runs = true");
    }
    let has_failed_to_resume = !ending.is_complete() && !context.input.resume.is_empty();
    let still_open = has_failed_to_resume.then(|| conversation.thread.machine.interrupts().to_vec());
    let mut out = match ending {
        Ending::Success => bring_client_up_to_date(context, conversation),
        _ => Sequencer::start(context.run_ids(), ThreadAtStart::default()),
    };
    if let Some(interrupts) = still_open {
        out.leave_open(&interrupts);
    }
    out.warn(take(&mut context.warnings));
    report(context, &ending, &out, None, 0, &RunLog::default());
    // Nothing keeps this failure, so a reader who came back with an event id would be told of another run's ending.
    let feed = Feed::new(if ending.is_complete() { mint_id() } else { String::new() }, thread_uuid);
    feed.publish(&out.finish(ending, paused_by));
    Arc::new(feed)
}

/// Sends the state and the messages, each only if the client's copy differs.
fn bring_client_up_to_date(context: &mut RunContext, conversation: Conversation) -> Sequencer {
    let Conversation { thread, messages, state, superseded, .. } = conversation;
    let superseded = if messages.is_empty() { HashSet::new() } else { superseded };
    let view = context.config.view_of(&thread);
    let copy = ClientCopy::compare(take(&mut context.input.messages), &messages, &superseded, &[], &view);
    let at_start =
        ThreadAtStart { history: Arc::new(messages), foreign: copy.foreign, state, view, ..ThreadAtStart::default() };
    let mut out = Sequencer::start(context.run_ids(), at_start);
    out.sync_state(context.input.state.as_ref());
    if copy.differs {
        out.sync_messages(&copy.held);
    }
    out
}

/// A stream that only says that the run failed, for clients that cannot show an HTTP error.
pub fn failed_stream(live: &Live, ids: RunIds, dialect: Dialect, reason: Reason) -> Subscriber {
    let feed = Feed::new(String::new(), String::new());
    feed.publish(&Sequencer::start(ids, ThreadAtStart::default()).finish(Ending::Failed(reason), None));
    Subscriber::new(live, Arc::new(feed), dialect, Start::Beginning { with_ids: false })
}
