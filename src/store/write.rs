//! What goes into a store.

use super::runs::UNFINISHED;
use super::{AuditEvent, Charge, EncodedState, HookEvent, NewApproval, encode};
use crate::agui::Message;
use crate::clock::{self, Millis};
use crate::thread::{CallRecord, RunRecord, Status, Thread};

pub const MAX_SUPERSEDED: usize = 20_000;

/// A change to a thread. It applies only if the stored thread is still at `version`, and then moves that on by one.
#[derive(Clone, Debug)]
pub struct Write {
    pub id: String,
    pub uuid: String,
    pub owner: String,
    pub agent: String,
    pub preview: String,
    pub updated_at: Millis,
    pub version: i64,
    pub machine: String,
    /// What lists show of `machine`.
    pub status: Status,
    /// When the work began that this comes of. Unless it is `None`, a [fence](super::Ledger::fence) applies.
    pub asked_at: Option<Millis>,
    /// It becomes the thread's last run.
    pub run: Option<EncodedRun>,
    /// All that `run` has used so far. The ledger gets the difference from the last bill that was stored.
    /// Of the writes that begin something, only a new run's has one.
    pub bill: Vec<Charge>,
    /// That last bill, if it is known to be the one that is stored at `version`. It saves the store a read.
    pub booked: Option<Vec<Charge>>,
    pub calls: Vec<EncodedCall>,
    pub state: Option<EncodedState>,
    /// Sets aside the messages from this place on, before `append` is added.
    pub supersede_from: Option<i64>,
    /// The oldest of all that are set aside are then dropped, down to this many bytes and [`MAX_SUPERSEDED`] messages.
    pub superseded_limit: usize,
    pub append: Vec<EncodedMessage>,
    /// Some of `append` may have been set aside before. Those that are unchanged keep their run and their time.
    pub restores: bool,
    /// New bodies for messages that are stored already.
    pub revise: Vec<EncodedMessage>,
    /// The ids of messages that the run had stored and has taken back.
    pub remove: Vec<String>,
    /// Uploads that the thread now names.
    pub files: Vec<String>,
    /// These are on record if, and only if, the change is made.
    pub audit: Vec<AuditEvent>,
    pub effects: Effects,
}

/// What a change does to the queue, the approvals and the outbox. Most do nothing, and repeating one does no harm.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// The id of the queued run that begins with it. If that has left the queue, the change is not made.
    pub dequeued: Option<String>,
    pub requested: Vec<NewApproval>,
    /// The ids of approvals.
    pub withdrawn: Vec<String>,
    pub hook_events: Vec<HookEvent>,
}

/// For [`Write::restores`], on either store. It takes the thread's number and the run's id.
pub(super) const RESTORE_ORIGINS: &str = "
    WITH earlier AS MATERIALIZED (SELECT id, body, run, created_at FROM messages WHERE thread = $1 AND superseded)
    UPDATE messages SET run = earlier.run, created_at = earlier.created_at FROM earlier
    WHERE thread = $1 AND NOT superseded AND messages.run = $2 AND messages.id = earlier.id AND messages.body = earlier.body";

impl Write {
    /// Writes `thread`'s own fields and nothing else.
    pub fn of(thread: &Thread) -> Self {
        Self {
            id: thread.id.clone(),
            uuid: thread.uuid.clone(),
            owner: thread.owner.clone(),
            agent: thread.agent.clone(),
            preview: thread.preview.clone(),
            updated_at: thread.updated_at,
            version: thread.version,
            machine: encode(&thread.machine),
            status: Status::of(&thread.machine, thread.last_run.as_deref()),
            asked_at: None,
            run: None,
            bill: Vec::new(),
            booked: None,
            calls: Vec::new(),
            state: None,
            supersede_from: None,
            superseded_limit: i64::MAX as usize,
            append: Vec::new(),
            restores: false,
            revise: Vec::new(),
            remove: Vec::new(),
            files: Vec::new(),
            audit: Vec::new(),
            effects: Effects::default(),
        }
    }

    pub fn of_run(thread: &Thread, run: &RunRecord) -> Self {
        Self { status: Status::of(&thread.machine, Some(run)), run: Some(run.into()), ..Self::of(thread) }
    }

    /// The run and the time of the messages that it adds. Those that are taken over from an upstream have neither.
    pub(super) fn origin(&self) -> (Option<&str>, Option<Millis>) {
        self.run.as_ref().map(|run| (run.id.as_str(), clock::now())).unzip()
    }

    /// What the run's row keeps of the bill. After its last commit a run needs none.
    pub(super) fn bill_to_keep(&self, ends_lease: bool) -> Option<String> {
        let may_go_on = !ends_lease || self.status == Status::Running;
        (may_go_on && !self.bill.is_empty()).then(|| encode(&self.bill))
    }

    /// Whether it has nothing but `append` besides the thread's own fields, the run and its bill. Every field is named,
    /// so that a new one is not overlooked.
    pub(super) fn only_appends(&self) -> bool {
        let Self {
            id: _,
            uuid: _,
            owner: _,
            agent: _,
            preview: _,
            updated_at: _,
            version: _,
            machine: _,
            status: _,
            asked_at: _,
            run: _,
            bill: _,
            booked: _,
            calls,
            state,
            supersede_from,
            superseded_limit: _,
            append: _,
            restores,
            revise,
            remove,
            files,
            audit,
            effects: Effects { dequeued, requested, withdrawn, hook_events },
        } = self;
        let has_effects =
            dequeued.is_some() || !requested.is_empty() || !withdrawn.is_empty() || !hook_events.is_empty();
        let rewrites = supersede_from.is_some() || *restores || !revise.is_empty() || !remove.is_empty();
        let has_more = state.is_some() || !calls.is_empty() || !files.is_empty() || !audit.is_empty();
        !has_effects && !rewrites && !has_more
    }

    /// About how many bytes it adds to the store.
    pub fn size(&self) -> usize {
        let messages: usize = self.append.iter().chain(&self.revise).map(|message| message.body.len()).sum();
        let records = self.run.iter().map(|run| &run.record).chain(self.calls.iter().map(|call| &call.record));
        let records: usize = records.map(String::len).sum();
        self.machine.len() + records + self.state.as_ref().map_or(0, EncodedState::size) + messages
    }
}

#[derive(Clone, Debug)]
pub struct EncodedMessage {
    pub id: String,
    pub body: String,
}

impl From<&Message> for EncodedMessage {
    fn from(message: &Message) -> Self {
        Self { id: message.id.clone(), body: encode(message) }
    }
}

#[derive(Clone, Debug)]
pub struct EncodedRun {
    pub id: String,
    pub record: String,
    pub outcome: &'static str,
    pub started_at: Millis,
    pub duration: Option<i64>,
}

impl From<&RunRecord> for EncodedRun {
    fn from(run: &RunRecord) -> Self {
        let outcome = if run.has_ended() { run.ending().label() } else { UNFINISHED };
        Self {
            id: run.id.clone(),
            record: encode(run),
            outcome,
            started_at: run.started_at,
            duration: run.duration_ms(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct EncodedCall {
    pub run: String,
    pub id: String,
    pub is_needed: bool,
    pub record: String,
}

impl From<&CallRecord> for EncodedCall {
    fn from(call: &CallRecord) -> Self {
        Self { run: call.run.clone(), id: call.id.clone(), is_needed: call.is_needed(), record: encode(call) }
    }
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub run_uuid: String,
    /// Whom limits count this run against.
    pub account: String,
    /// Only a shared store needs to enforce this: a lone replica counts its own runs.
    pub max_concurrent: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Begun {
    Yes,
    /// The thread is busy, or is not as it was read. Read it again.
    Conflict,
    TooManyRuns,
    /// See [`Ledger::fence`](super::Ledger::fence).
    Erased,
}
