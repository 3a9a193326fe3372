//! Looks after one queued run: waits for its turn, and then claims the thread and enters the loop like any other run.

use std::mem::swap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::agui::{Ending, Journal, Outcome, Reason, mint_id};
use crate::clock::{self, Millis};
use crate::config::Busy;
use crate::engine::claim::{Claim, Notes};
use crate::engine::drive::drive;
use crate::engine::opening::{Found, open};
use crate::engine::screening::{Screened, screen_request};
use crate::engine::stored_answer::answer_from_store;
use crate::engine::submit::{claim_thread, load_conversation, take_out_hidden_keys};
use crate::engine::{RunContext, permits, referrals};
use crate::live::{self, Counted, Feed, Watcher};
use crate::policy::guard::Blocked;
use crate::policy::quota::Permit;
use crate::refusal::{Cause, Refusal};
use crate::store::Conversation;
use crate::thread::{Brought, Plan, Queued, Thread, Work, plan_queued, plan_ruling};

/// For what changes no thread, such as the end of a lease or of a limit. Each look also keeps the run's place.
pub(super) const POLL: Duration = Duration::from_secs(1);

/// How long a page has to bring the results of a run's calls, before the queue passes them over.
const PAGES_TIME: Millis = 10_000;

pub(in crate::engine) struct Waiter {
    pub(super) context: Box<RunContext>,
    /// As it was when the waiter was made.
    pub(super) thread: Thread,
    pub(super) work: Work,
    pub(super) screened: Screened,
    /// Present if the request came to this process.
    pub(super) stream: Option<Arc<Feed>>,
}

enum Turn {
    NotYet,
    Claimed(Box<(Box<Claim>, Found, Permit)>),
    /// The run has left the queue without running here, and this is what its stream says.
    Over(Option<Arc<Feed>>),
    /// It is better off with no waiter, or with another.
    Leave,
}

impl Waiter {
    pub(in crate::engine) async fn serve(mut self: Box<Self>) {
        let turn = self.wait().await;
        let stop = self.reason_to_stop(&turn);
        let Self { mut context, thread, screened, stream, .. } = *self;
        let (engine, run_id) = (Arc::clone(&context.engine), context.input.run_id.clone());
        match turn {
            Turn::Claimed(claimed) => {
                let (claim, found, permit) = *claimed;
                if stream.is_none() {
                    context.input.messages.clear();
                }
                let run = open(context, claim, Found { screened, ..found }, permit);
                // Its caller may come back with the id of the `RUN_STARTED` that it got on entry.
                run.out.feed.mark_resumable();
                // Its messages are stored all the same, and go with the next turn.
                if let Some(reason) = stop {
                    run.out.feed.stop(Ending::Failed(reason));
                }
                if let Some(stream) = stream {
                    stream.continue_in(Arc::clone(&run.out.feed));
                }
                drop(thread);
                return drive(run).await;
            }
            Turn::Over(Some(answer)) => stream.iter().for_each(|stream| stream.continue_in(Arc::clone(&answer))),
            Turn::Over(None) => stream.iter().for_each(|stream| stream.close()),
            Turn::Leave | Turn::NotYet => {
                engine.store.give_up_place(&thread, &run_id).await.ok();
                // With no terminal event, since the run is still to come.
                stream.iter().for_each(|stream| stream.close());
            }
        }
        engine.live.changes.note(&thread.uuid);
    }

    async fn wait(&mut self) -> Turn {
        let engine = Arc::clone(&self.context.engine);
        let _counted = Counted::new(&engine.metrics.queued_runs);
        let mut watcher = Watcher::new(&engine.live, &self.thread);
        let (give_up, at_rest) =
            (Instant::now() + self.context.config.limits.run_duration, self.context.memory.bytes());
        while !engine.live.is_draining() && Instant::now() < give_up {
            match self.look().await {
                Ok(Turn::NotYet) => {}
                Ok(turn) => return turn,
                // The thread has passed to another owner, or is about to be erased.
                Err(refusal) if matches!(refusal.0.cause, Cause::Forbidden | Cause::Erased) => break,
                Err(refusal) if refusal.0.cause == Cause::TooLarge => {
                    tracing::warn!(request_id = self.context.request_id, cause = %refusal.0.message, "a queued run is dropped");
                    if engine.store.drop_queued(&self.thread, Some(&self.context.input.run_id)).await.is_ok() {
                        return self.ending_as(Ending::Failed(Reason::ContextTooLong));
                    }
                }
                // A limit, or the store.
                Err(_) => {}
            }
            self.context.memory.shrink_to(at_rest);
            timeout(POLL, watcher.changed()).await.ok();
        }
        Turn::Leave
    }

    async fn look(&mut self) -> Result<Turn, Refusal> {
        let context = &self.context;
        let Some(ahead) = context.engine.store.keep_place(&self.thread, &context.input.run_id).await? else {
            let stored = context.store().conversation(&self.thread.id, &context.input.run_id, &[]).await?;
            let was_adopted = stored.is_some_and(|stored| stored.run_id_used);
            return Ok(if was_adopted { Turn::Over(None) } else { self.ending_as(Ending::Cancelled) });
        };
        let Some(thread) = context.store().thread(&self.thread.id).await? else { return Ok(Turn::NotYet) };
        if thread.unfinished_run().is_some() {
            if self.interrupts(&thread) {
                live::cancel(&context.engine.live, &thread).await?;
            }
            return Ok(Turn::NotYet);
        }
        // After its last commit, the run ahead still has to count its tokens and give its place back.
        if thread.last_run.as_deref().is_some_and(|run| context.engine.live.runs.is_under_way(&run.uuid)) {
            return Ok(Turn::NotYet);
        }
        let ends_pause = matches!(&self.work, Work::Ruling { request, .. } if request.is_of_pause);
        if thread.machine.is_paused() && !ends_pause {
            return Ok(if self.stream.is_some() { Turn::NotYet } else { Turn::Leave });
        }
        if !ends_pause && (ahead > 0 || awaits_page(&thread)) {
            return Ok(Turn::NotYet);
        }
        Box::pin(self.begin(thread.version)).await
    }

    /// It stops the run that it found, and those of the messages ahead of it, but none that carries out a decision.
    fn interrupts(&self, thread: &Thread) -> bool {
        let (Busy::Interrupt, Some(run)) = (self.context.busy, &thread.last_run) else { return false };
        let is_the_one_found = self.thread.unfinished_run().is_some_and(|found| run.is_named(found));
        run.queued.map_or(is_the_one_found, |queued| queued == Queued::Messages)
    }

    async fn begin(&mut self, version: i64) -> Result<Turn, Refusal> {
        // The wait may have been long, and a key or a rule may have changed.
        if !self.context.reconfigure(self.context.engine.live.config.load_full()) {
            return Ok(Turn::Leave);
        }
        let permit = permits::after_waiting(&self.context).await?;
        let mut stored = load_conversation(&self.context).await?;
        if stored.thread.uuid != self.thread.uuid || stored.thread.version != version {
            return Ok(Turn::NotYet);
        }
        if self.vet_again(&stored).await.is_err() {
            self.context.engine.store.drop_queued(&self.thread, Some(&self.context.input.run_id)).await?;
            return Ok(self.ending_as(Ending::Failed(Reason::Blocked)));
        }
        let context = &mut self.context;
        stored.thread.machine.go_to(&context.agent.backend);
        let mut notes = Notes::default();
        notes.effects.dequeued = Some(context.input.run_id.clone());
        let plan = match &self.work {
            _ if stored.run_id_used => Plan::Refuse(Reason::NothingToSend),
            Work::Messages { new, .. } => {
                context.leave_queue(Queued::Messages);
                plan_queued(&stored.thread, &stored.messages, &stored.superseded, new)
            }
            Work::Ruling { approval, request, ruling } => {
                context.leave_queue(Queued::Ruling);
                let mut plan = plan_ruling(&stored.thread, &stored.messages);
                let stands =
                    referrals::carry_out(context, &stored.thread, (approval, request, ruling), &mut plan, &mut notes);
                if stands { Plan::Run(Box::new(plan)) } else { Plan::NothingNew }
            }
        };
        let Plan::Run(mut plan) = plan else {
            context.engine.store.drop_queued(&self.thread, Some(&context.input.run_id)).await?;
            return Ok(Turn::Over(self.stream.is_some().then(|| answer_from_store(context, stored, &plan))));
        };
        // The page may still be at work on its calls. A model gets the whole thread, so their results can come later.
        if context.agent.upstream.adapter.model().is_some() {
            plan.turn.not_run.clear();
        }
        let claimed = claim_thread(context, stored, *plan, notes).await?;
        Ok(claimed.map_or(Turn::NotYet, |(claim, found)| Turn::Claimed(Box::new((claim, found, permit)))))
    }

    /// Applies the guards and the hidden keys that the agent has gained since the request came.
    async fn vet_again(&mut self, stored: &Conversation) -> Result<(), Blocked> {
        let Self { context, work: Work::Messages { new, guarded_by, .. }, screened, .. } = self else { return Ok(()) };
        if take_out_hidden_keys(context.input.state.as_mut(), &context.agent.hidden_state_keys).is_err() {
            context.input.state = None;
        }
        let guards = context.input_guards();
        let Some(checks) = context.checks.clone().filter(|_| guards != *guarded_by) else { return Ok(()) };
        // The rest of the page's messages are only compared with the thread's.
        swap(&mut context.input.messages, new);
        let changes = screen_request(context, &checks, stored).await;
        swap(&mut context.input.messages, new);
        screened.add(changes?);
        *guarded_by = guards;
        Ok(())
    }

    fn reason_to_stop(&self, turn: &Turn) -> Option<Reason> {
        let Turn::Claimed(claimed) = turn else { return None };
        let is_relayed = |brought: &Brought| {
            self.context.relays(brought.token, |name| brought.headers.iter().any(|sent| sent == name.as_str()))
        };
        let lacks_request =
            self.stream.is_none() && matches!(&self.work, Work::Messages { brought, .. } if is_relayed(brought));
        if lacks_request || !self.context.principal.has(self.context.agent.permission.as_deref()) {
            return Some(Reason::Lost);
        }
        (claimed.2.tokens_left() == Some(0)).then_some(Reason::BudgetSpent)
    }

    fn ending_as(&self, ending: Ending) -> Turn {
        let ids = self.context.run_ids();
        let mut journal = Journal::started(&ids);
        journal.end(&Outcome::new(ids, ending));
        let feed = Feed::new(mint_id(), self.thread.uuid.clone());
        feed.publish(journal.pending());
        Turn::Over(Some(Arc::new(feed)))
    }
}

fn awaits_page(thread: &Thread) -> bool {
    let Some((run, figures)) = thread.last_run.as_deref().and_then(|run| Some((run, run.figures?))) else {
        return false;
    };
    let has_calls = thread.machine.calls.iter().any(|call| call.awaits_page() && call.run == run.id);
    has_calls && clock::now() < run.started_at.saturating_add_unsigned(figures.duration_ms) + PAGES_TIME
}
