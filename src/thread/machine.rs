//! Where a thread stands between runs. Stored as JSON, so fields may be added but never renamed.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agui::{Ending, Interrupt, Message, Outcome, Reason, RunIds};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateMachine {
    pub last_run: Option<LastRun>,
    /// The thread is paused while there are any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interrupts: Vec<Interrupt>,
    /// The client's id for the run that raised them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_by: Option<String>,
    /// Client calls whose results the upstream still awaits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending_calls: Vec<String>,
    /// The ids of the last run's input, for as long as no run has completed on it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub input: Vec<String>,
    /// The part of `input` that the upstream has not accepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undelivered: Vec<String>,
    /// User messages that came with a resume, kept for the next run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Message>,
    /// Messages whose media the upstream refused. Later turns leave that media out, or none could ever run.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub refused_media: BTreeSet<String>,
    /// Input that the upstream kept refusing. It stays in the thread, and what it says no longer goes upstream.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub given_up: BTreeSet<String>,
    /// The upstream's copy holds turns that have been set aside.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rewound: bool,
    /// The upstream has accepted a run.
    pub known_upstream: bool,
    /// The thread's ids for calls that the upstream knows by another.
    #[serde(skip_serializing_if = "HashMap::is_empty")]
    pub renamed_calls: HashMap<String, String>,
    /// The adapter's own note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memo: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    #[serde(rename = "token")]
    pub uuid: String,
    pub id: String,
    pub request_id: String,
    /// A run is stored as lost when it begins, so that one which a crash cuts off needs no recovery.
    /// An interrupted run is stored as a success: its interrupts are the thread's.
    pub ending: Ending,
}

impl StateMachine {
    pub fn is_paused(&self) -> bool {
        !self.interrupts.is_empty()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.last_run, Some(LastRun { ending: Ending::Failed(_), .. }))
    }

    /// Whether the upstream refused the last run for what it held.
    pub(super) fn was_objected_to(&self) -> bool {
        matches!(self.last_run, Some(LastRun { ending: Ending::Failed(Reason::Rejected | Reason::ContextTooLong), .. }))
    }

    /// What ends a stream that reports on an idle thread: its open interrupts, or else how the run `awaited` ended.
    pub fn outcome(&self, mut ids: RunIds, awaited: Option<&str>) -> Outcome {
        let ending = match self.last_run.as_ref().filter(|run| Some(run.uuid.as_str()) == awaited) {
            Some(run) if !run.ending.is_complete() => {
                ids.request.clone_from(&run.request_id);
                run.ending.clone()
            }
            _ if self.is_paused() => Ending::Interrupted(self.interrupts.clone()),
            _ => Ending::Success,
        };
        Outcome { paused_by: self.paused_by.clone(), ..Outcome::new(ids, ending) }
    }

    pub fn input_ids(&self) -> HashSet<&String> {
        self.input.iter().collect()
    }

    /// What the upstream objects to would spoil every turn that it went with, so it gets one more try, with the next
    /// user message. After that a result goes once more as a stand-in, because its call still wants an answer.
    pub(super) fn give_up_refused_input(&mut self, is_users: impl Fn(&str) -> bool) {
        let Some(newest) = self.undelivered.iter().rfind(|id| is_users(id)).cloned() else { return };
        self.undelivered.retain(|id| *id == newest || (self.given_up.insert(id.clone()) && !is_users(id)));
    }

    /// Input that is run again gets another chance, whole.
    pub(super) fn offer_input_again(&mut self) {
        for id in &self.input {
            self.refused_media.remove(id);
            self.given_up.remove(id);
        }
    }

    /// The upstream has accepted the run's input.
    pub fn delivered(&mut self, not_run: &[Message], answered: impl Fn(&str) -> bool) {
        self.undelivered.clear();
        let passed_over: HashSet<_> = not_run.iter().filter_map(|message| message.tool_call_id.as_ref()).collect();
        self.pending_calls.retain(|call| !answered(call) && !passed_over.contains(call));
        self.rewound = false;
        self.known_upstream = true;
    }
}
