//! A request joins its thread's queue. It has passed the limits and the guards by now.

use std::sync::Arc;

use super::Waiter;
use crate::agui::{Journal, Message};
use crate::config::Busy;
use crate::engine::screening::Screened;
use crate::engine::submit::rules_for;
use crate::engine::{RunContext, media};
use crate::live::{Feed, queued_name};
use crate::refusal::{Cause, Refusal};
use crate::store::{Conversation, Enqueued, Entry, QueuedRun, encode};
use crate::thread::{Brought, Plan, Purpose, Queued, QueuedRecord, Thread, Work, plan_queued, queueable};

/// The request's new messages, if they are to wait.
pub(in crate::engine) fn messages_to_queue(context: &mut RunContext, stored: &Conversation) -> Option<Vec<Message>> {
    let only_says_something = context.purpose == Purpose::Chat && context.input.resume.is_empty();
    if !only_says_something || stored.run_id_used || !has_to_wait(context.busy, &stored.thread) {
        return None;
    }
    let history = rules_for(context, stored).history;
    let (new, all) =
        queueable(history, &stored.thread, (&stored.messages, &stored.superseded), &context.input.messages)?;
    context.input.messages = all;
    Some(new)
}

fn has_to_wait(busy: Busy, thread: &Thread) -> bool {
    if thread.unfinished_run().is_none() {
        return thread.has_queue && thread.machine.interrupts().is_empty();
    }
    // The page knows nothing of a run that carries out a decision, so it is not refused for one.
    busy != Busy::Reject || thread.last_run.as_deref().is_some_and(|run| run.queued == Some(Queued::Ruling))
}

/// Returns once the request is stored. The feed has its `RUN_STARTED`.
pub(in crate::engine) async fn enter(
    context: Box<RunContext>,
    stored: Conversation,
    new: Vec<Message>,
    screened: Screened,
) -> Result<(Box<Waiter>, Arc<Feed>), Refusal> {
    let (store, limits, input) = (&*context.engine.store, &context.config.limits, &context.input);
    let files = match plan_queued(&stored.thread, &stored.messages, &stored.superseded, &new) {
        Plan::Run(plan) => media::uploads_named(store, &context.principal.caller, &input.messages, &plan).await?,
        _ => Vec::new(),
    };
    let work = Work::Messages {
        new,
        held: input.messages.iter().map(|message| (message.id.clone(), message.role)).collect(),
        state: input.state.as_ref().map(|state| state.text().to_owned()),
        brought: Brought {
            token: context.principal.token.is_some(),
            headers: context.sent_headers.iter().flat_map(|sent| sent.keys()).map(ToString::to_string).collect(),
        },
        guarded_by: context.input_guards(),
    };
    let record = QueuedRecord { request_id: context.request_id.clone(), recovery: context.as_recovery(), work };
    let thread_size: usize = stored.weights.iter().map(|weight| weight.text).sum();
    let entry = Entry {
        run: QueuedRun { id: input.run_id.clone(), ends_pause: false, record: encode(&record) },
        files,
        asked_at: context.asked_at,
        max_runs: limits.queued_runs,
        max_bytes: limits.thread_size.saturating_sub(thread_size),
    };
    match store.enqueue(&stored.thread, entry).await? {
        Enqueued::Yes => {}
        Enqueued::IdUsed => return Err(Cause::RunIdUsed.because("a run with this runId is queued already")),
        Enqueued::Full => {
            return Err(Cause::QueueFull.because(format!("at most {} runs may wait for a thread", limits.queued_runs)));
        }
        Enqueued::TooLarge => {
            let message = format!("the thread and its queue would be over {} bytes", limits.thread_size);
            return Err(Cause::TooLarge.because(message));
        }
        Enqueued::Gone => return Err(Cause::ThreadBusy.because("the thread is being deleted")),
    }

    let feed = Arc::new(Feed::new(queued_name(&input.run_id), stored.thread.uuid.clone()));
    feed.publish(Journal::started(&context.run_ids()).pending());
    let waiter =
        Waiter { context, thread: stored.thread, work: record.work, screened, stream: Some(Arc::clone(&feed)) };
    Ok((Box::new(waiter), feed))
}
