//! The record of a thread, without its messages and its state.

use super::{RunRecord, StateMachine};
use crate::agui::{Ending, Outcome, RunIds, mint_id};
use crate::clock::{Millis, now};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    /// The client's name for it.
    pub id: String,
    /// Minted with the thread. It is the id that upstreams get, and it tells a thread from a deleted namesake.
    pub uuid: String,
    pub owner: String,
    pub agent: String,
    pub name: Option<String>,
    pub archived: bool,
    /// The start of the first user message.
    pub preview: String,
    pub created_at: Millis,
    /// When the last run began.
    pub updated_at: Millis,
    /// Counts writes. Zero until the thread is stored.
    pub version: i64,
    pub machine: StateMachine,
    /// The newest run, finished or not.
    pub last_run: Option<Box<RunRecord>>,
    /// The UUID of the run that holds the lease.
    pub running: Option<String>,
    /// Runs wait for it.
    pub has_queue: bool,
}

impl Thread {
    pub fn new(id: &str, owner: &str, agent: &str) -> Self {
        let created_at = now();
        Self {
            id: id.to_owned(),
            uuid: mint_id(),
            owner: owner.to_owned(),
            agent: agent.to_owned(),
            name: None,
            archived: false,
            preview: String::new(),
            created_at,
            updated_at: created_at,
            version: 0,
            machine: StateMachine::default(),
            last_run: None,
            running: None,
            has_queue: false,
        }
    }

    /// The UUID of the thread's run, which holds the lease or waits to be taken over.
    pub fn unfinished_run(&self) -> Option<&str> {
        self.running.as_deref().or(self.recoverable_run().map(|run| run.uuid.as_str()))
    }

    /// The last run, if it has not ended and another process could take it over.
    pub fn recoverable_run(&self) -> Option<&RunRecord> {
        self.last_run.as_deref().filter(|run| run.recovery.is_some())
    }

    /// The last run, if it has this UUID or had it before it was taken over.
    pub fn run_named(&self, uuid: &str) -> Option<&RunRecord> {
        self.last_run.as_deref().filter(|run| run.is_named(uuid))
    }

    /// The thread came from the upstream, and has had no run here. Its page may never have been shown it.
    pub fn is_newly_adopted(&self) -> bool {
        self.machine.is_known_upstream() && self.last_run.is_none()
    }

    pub fn awaits_takeover(&self) -> bool {
        self.running.is_none() && self.recoverable_run().is_some()
    }

    /// Whether this UUID is that of a run which has gone on in another process, or is about to.
    pub fn has_passed_on(&self, run_uuid: &str) -> bool {
        self.run_named(run_uuid).is_some_and(|run| run.uuid != run_uuid || self.awaits_takeover())
    }

    /// What ends a stream that reports on an idle thread: its open interrupts, or else how the run `awaited` ended.
    pub fn outcome(&self, mut ids: RunIds, awaited: Option<&str>) -> Outcome {
        let ending = match awaited.and_then(|uuid| self.run_named(uuid)) {
            Some(run) if !run.ending().is_complete() => {
                ids.request.clone_from(&run.request_id);
                run.ending()
            }
            _ if !self.machine.interrupts().is_empty() => Ending::Interrupted(self.machine.interrupts().to_vec()),
            _ => Ending::Success,
        };
        Outcome { paused_by: self.machine.paused_by().map(str::to_owned), ..Outcome::new(ids, ending) }
    }

    pub fn summary(&self) -> ThreadSummary {
        ThreadSummary {
            id: self.id.clone(),
            uuid: self.uuid.clone(),
            agent: self.agent.clone(),
            name: self.name.clone(),
            archived: self.archived,
            preview: self.preview.clone(),
            created_at: self.created_at,
            updated_at: self.updated_at,
            status: if self.running.is_some() {
                Status::Running
            } else {
                Status::of(&self.machine, self.last_run.as_deref())
            },
        }
    }
}

/// What a list shows of a thread.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadSummary {
    pub id: String,
    pub uuid: String,
    pub agent: String,
    pub name: Option<String>,
    pub archived: bool,
    pub preview: String,
    pub created_at: Millis,
    pub updated_at: Millis,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Paused,
    Failed,
    Idle,
}

impl Status {
    /// The status of a thread that has no lease.
    pub fn of(machine: &StateMachine, last_run: Option<&RunRecord>) -> Self {
        if last_run.is_some_and(|run| run.recovery.is_some()) {
            Self::Running
        } else if machine.is_paused() {
            Self::Paused
        } else if last_run.is_some_and(RunRecord::has_failed) {
            Self::Failed
        } else {
            Self::Idle
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Failed => "failed",
            Self::Idle => "idle",
        }
    }

    pub fn named(name: &str) -> Self {
        [Self::Running, Self::Paused, Self::Idle]
            .into_iter()
            .find(|status| status.name() == name)
            .unwrap_or(Self::Failed)
    }
}
