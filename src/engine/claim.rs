//! A run's hold on its thread: the records, and the commits that store them.
//! However the claim is dropped, a panic included, the thread is freed and the stream ends.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use tokio::task::JoinHandle;

use super::bill::{assumed, bill};
use super::output::Output;
use super::saved::{Extent, Saved};
use super::state::RunsChange;
use super::stops::Abort;
use super::thread_copy::{Start, leave_copy};
use super::{Engine, RunContext, trail};
use crate::agui::{Ending, Journal, Message, Outcome, Reason, RunIds, Sequencer};
use crate::audit;
use crate::live::{self, Feed, ThreadSnapshot};
use crate::memory::{Reservation, off_worker_when_large};
use crate::policy::quota::too_many_runs;
use crate::refusal::Refusal;
use crate::store::{self, AuditEvent, Begun, Effects, Lease, Write};
use crate::thread::{Purpose, RunRecord, Thread, Totals, TurnInput};
use crate::upstream::Traffic;

pub(super) struct Claim {
    /// With the version that the store holds, the state machine as the run has left it, and the run before this one.
    pub(super) thread: Thread,
    pub(super) run: RunRecord,
    pub(super) turn: TurnInput,
    /// An earlier process may have sent the turn.
    pub(super) is_turn_inherited: bool,
    /// Another process goes on with the run if this one cannot.
    pub(super) is_recoverable: bool,
    /// What has gone upstream in the turn's current try.
    pub(super) traffic: Traffic,
    /// What the last commit booked for a turn that was yet to be asked.
    pub(super) assumed_tokens: u64,
    /// These go with the next commit.
    pub(super) events: Vec<AuditEvent>,
    pub(super) effects: Effects,
    /// Absent if the store may hold anything but that and what the run has added.
    pub(super) start: Option<Start>,
    engine: Arc<Engine>,
    saved: Saved,
    /// Present once the run has changed the state.
    change: Option<Box<RunsChange>>,
    progress: Option<Box<Progress>>,
    holds_lease: bool,
    /// Present while it is the claim's to end.
    feed: Option<Arc<Feed>>,
}

/// What goes with a commit besides the thread's own records.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) events: Vec<AuditEvent>,
    pub(super) effects: Effects,
}

/// A write that the run does not wait for.
struct Progress {
    writing: JoinHandle<store::Result<bool>>,
    appended: Vec<String>,
    after: Saved,
}

impl Claim {
    /// For a run that stores nothing, until [`Claim::take_thread`]. `saved` is what the store has of the thread.
    /// It is boxed, since it is large and passes through many hands.
    pub(super) fn new(
        context: &RunContext,
        thread: Thread,
        mut run: RunRecord,
        turn: TurnInput,
        saved: Saved,
    ) -> Box<Self> {
        // The first commit can settle calls too, such as one that a crash has cut off.
        run.note_calls(&thread.machine.calls, saved.calls(), &HashMap::new());
        Box::new(Self {
            is_turn_inherited: !run.earlier_uuids.is_empty(),
            is_recoverable: run.recovery.is_some(),
            traffic: Traffic::default(),
            assumed_tokens: 0,
            events: Vec::new(),
            effects: Effects::default(),
            start: None,
            engine: Arc::clone(&context.engine),
            change: None,
            progress: None,
            holds_lease: false,
            feed: None,
            thread,
            run,
            turn,
            saved,
        })
    }

    /// For the next commit.
    pub(super) fn note(&mut self, Notes { events, effects }: Notes) {
        self.events.extend(events);
        self.effects.dequeued = self.effects.dequeued.take().or(effects.dequeued);
        self.effects.requested.extend(effects.requested);
        self.effects.withdrawn.extend(effects.withdrawn);
        self.effects.hook_events.extend(effects.hook_events);
    }

    /// The start of a first commit, which has the records. The caller adds what else changes.
    pub(super) fn first_write(&self) -> Write {
        let calls = self.saved.changed_calls(&self.thread.machine.calls);
        Write { calls, audit: self.events.clone(), effects: self.effects.clone(), ..self.write_of_records() }
    }

    /// Makes the first commit, and takes the lease. False if another request changed the thread first.
    pub(super) async fn take_thread(
        &mut self,
        context: &RunContext,
        write: Write,
        max_concurrent: Option<u32>,
    ) -> Result<bool, Refusal> {
        let account = context.account.as_ref().map(|account| account.name.clone()).unwrap_or_default();
        let lease = Lease { run_uuid: self.run.uuid.clone(), account, max_concurrent };
        let bill = write.bill.clone();
        match self.engine.store.begin(write, Some(lease)).await? {
            Begun::Yes => {}
            Begun::Conflict => return Ok(false),
            Begun::TooManyRuns => return Err(too_many_runs(max_concurrent.unwrap_or_default())),
            Begun::Erased => return Err(Refusal::erased()),
        }
        self.holds_lease = true;
        self.effects = Effects::default();
        self.thread.version += 1;
        self.saved.note_first_commit(&self.thread.machine.calls, bill);
        audit::log(&take(&mut self.events));
        Ok(true)
    }

    /// Makes the run's feed, whose journal starts with `first_bytes`, and lets readers find it.
    pub(super) fn open_feed(&mut self, snapshot: ThreadSnapshot, memory: Reservation, first_bytes: &[u8]) -> Arc<Feed> {
        let thread_uuid = if self.holds_lease { self.thread.uuid.clone() } else { String::new() };
        let feed = Arc::new(Feed::new(self.run.uuid.clone(), thread_uuid).with_thread(snapshot).with_memory(memory));
        feed.publish(first_bytes);
        self.engine.live.runs.register(&feed);
        if self.holds_lease && self.run.purpose == Purpose::Chat && self.run.earlier_uuids.is_empty() {
            self.engine.live.changes.note_run(&self.thread, &feed);
        }
        self.feed = Some(Arc::clone(&feed));
        feed
    }

    pub(super) fn begin_turn(&mut self, turn: TurnInput) {
        self.run.begin_turn();
        self.turn = turn;
        self.traffic = Traffic::default();
        self.is_turn_inherited = false;
    }

    /// Gives each call that the upstream has made a record.
    pub(super) fn observe_calls(&mut self, out: &Sequencer) {
        self.thread.machine.calls.observe(&self.run.id, out.transcript(), |call| out.view().hides_call(call));
    }

    /// What an earlier process had said of a turn that it did not finish.
    pub(super) fn inherited_messages(&self) -> &[Message] {
        self.saved.inherited()
    }

    /// Stores the run so far, all of which is final, and keeps the lease.
    pub(super) async fn commit(&mut self, context: &RunContext, out: &mut Output) -> Result<(), Abort> {
        if !self.holds_lease {
            return Ok(());
        }
        let (write, after) = self.next_write(context, out, Extent::Whole).await;
        self.save(context, out, write, false).await?;
        self.thread.version += 1;
        self.saved = after;
        Ok(())
    }

    /// Stores the rest and ends the lease, at once.
    pub(super) async fn last_commit(&mut self, context: &RunContext, out: &mut Output) -> Result<(), Abort> {
        if self.holds_lease {
            let (write, _) = self.next_write(context, out, Extent::Last).await;
            let saved = self.save(context, out, write, true).await;
            audit::log(&take(&mut self.events));
            saved?;
            self.thread.version += 1;
            leave_copy(context, self, &out.sequencer);
        }
        if self.run.purpose != Purpose::Chat {
            let store = &*self.engine.store;
            self.events.extend(trail::verdicts(context));
            audit::record(store, take(&mut self.events), context.asked_at).await;
            for charge in bill(context, &self.run, Totals::default()) {
                store.charge(charge, context.asked_at).await?;
            }
        }
        Ok(())
    }

    /// Begins to store an unfinished turn, and says whether it has: a slow store holds up no token.
    pub(super) async fn start_saving_progress(&mut self, context: &RunContext, out: &mut Output) -> bool {
        if self.progress.as_ref().is_some_and(|progress| !progress.writing.is_finished()) {
            return false;
        }
        let (write, after) = self.next_write(context, out, Extent::MidTurn).await;
        let appended = write.append.iter().map(|message| message.id.clone()).collect();
        let (store, run_uuid, feed) = (Arc::clone(&self.engine.store), self.run.uuid.clone(), Arc::clone(&out.feed));
        let saving = Box::pin(async move {
            let saved = store.save(write, &run_uuid, false).await;
            // If renewals fail, this is the first news that another run has the thread.
            if let Ok(false) = saved {
                feed.stop(Ending::Failed(Reason::Lost));
            }
            saved
        });
        let writing = tokio::spawn(off_worker_when_large(context.memory.clone(), saving));
        self.progress = Some(Box::new(Progress { writing, appended, after }));
        true
    }

    /// A run that can be taken over does not end with its process.
    pub(super) fn leaves_on(&self, abort: &Abort) -> bool {
        self.is_recoverable && abort.is(Reason::Shutdown)
    }

    /// Asks the store, since a process that was frozen or cut off does not know that its run has been taken over.
    pub(super) async fn still_holds(&self) -> bool {
        let Some(cluster) = self.engine.store.cluster() else { return true };
        cluster.renew(std::slice::from_ref(&self.run.uuid)).await.is_ok_and(|held| !held.is_empty())
    }

    /// Stores the run as it stands and ends the lease, but not the run.
    pub(super) async fn hand_over(&mut self, context: &RunContext, out: &mut Output, is_mid_turn: bool) {
        if let Some(recovery) = &mut self.run.recovery {
            recovery.is_handed_over = true;
        }
        let (write, _) = self.next_write(context, out, if is_mid_turn { Extent::MidTurn } else { Extent::Whole }).await;
        if let Err(Abort::Gateway(_, error)) = self.save(context, out, write, true).await {
            tracing::error!(request_id = context.request_id, error, "the run's last words are lost");
        }
        self.leave(context, out);
    }

    /// Readers follow the run to wherever it goes on.
    pub(super) fn leave(&mut self, context: &RunContext, out: &mut Output) {
        tracing::info!(request_id = context.request_id, thread = self.thread.id, "the run is left to another process");
        out.publish();
        self.feed = None;
        let thread = Thread { last_run: Some(Box::new(self.run.clone())), ..self.thread.clone() };
        live::leave(&self.engine.live, thread, Arc::clone(&out.feed));
    }

    /// Only a chat's run becomes the thread's last.
    fn write_of_records(&self) -> Write {
        if self.run.purpose == Purpose::Chat { Write::of_run(&self.thread, &self.run) } else { Write::of(&self.thread) }
    }

    fn note_state(&mut self, out: &Sequencer) {
        let (history, stored) = (&mut self.thread.machine.states, self.saved.state());
        if self.change.is_some() || out.state() != stored {
            self.change.get_or_insert_with(|| Box::new(RunsChange::new(history, stored))).note(history, out);
        }
    }

    /// Returns what the store holds after the write too.
    async fn next_write(&mut self, context: &RunContext, out: &mut Output, extent: Extent) -> (Write, Saved) {
        if let Some(progress) = self.progress.take() {
            if let Ok(Ok(true)) = progress.writing.await {
                self.thread.version += 1;
                self.saved = progress.after;
            } else {
                self.saved.doubt(progress.appended);
                self.start = None;
            }
        }
        out.memory.before_storing().await;
        self.observe_calls(&out.sequencer);
        if let Some(recovery) = self.run.recovery.as_mut().filter(|_| extent != Extent::MidTurn) {
            recovery.whole_messages = out.sequencer.transcript().all().count();
        }
        self.note_state(&out.sequencer);
        self.run.note_calls(&self.thread.machine.calls, self.saved.calls(), &out.call_times);
        let mut write = self.write_of_records();
        if write.run.is_some() {
            let records = (&self.run, &self.thread.machine.calls);
            let assumed = assumed(context, records, out.sequencer.transcript().all(), out.sequencer.state());
            self.assumed_tokens = assumed.tokens().unsigned_abs();
            write.bill = bill(context, &self.run, assumed);
        }
        let after = self.saved.add_changes(&mut write, &self.thread.machine.calls, &out.sequencer, extent);
        (write, after)
    }

    async fn save(
        &mut self,
        context: &RunContext,
        out: &mut Output,
        mut write: Write,
        ends_lease: bool,
    ) -> Result<(), Abort> {
        // Readers need not wait for the store.
        out.publish();
        self.events.extend(trail::verdicts(context));
        write.audit.clone_from(&self.events);
        write.effects.clone_from(&self.effects);
        if !self.engine.store.save(write, &self.run.uuid, ends_lease).await.inspect_err(|_| self.start = None)? {
            return Err(Abort::Gateway(Reason::Lost, "the run no longer holds its thread".to_owned()));
        }
        self.holds_lease = !ends_lease;
        self.effects = Effects::default();
        audit::log(&take(&mut self.events));
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.holds_lease {
            self.engine.store.release(&self.thread, &self.run.uuid);
        }
        let Some(feed) = self.feed.take() else { return };
        if !feed.is_ended() {
            let ids = RunIds {
                thread: self.thread.id.clone(),
                run: self.run.id.clone(),
                request: self.run.request_id.clone(),
            };
            let mut journal = feed.with_journal(Journal::taking_over);
            journal.end(&Outcome::new(ids, Ending::Failed(Reason::Internal)));
            feed.publish(journal.pending());
        }
        self.engine.live.runs.retire(&feed);
        self.engine.live.changes.note(&self.thread.uuid);
    }
}
