use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Recovery;
use crate::agui::{Ending, Extra, Reason, RunIds};

/// The newest run of a thread, finished or not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    #[serde(rename = "token")]
    pub uuid: String,
    /// The client's id for it.
    pub id: String,
    pub request_id: String,
    ending: StoredEnding,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub figures: Option<Figures>,
    /// Present for as long as another process is to take the run over, should it have no lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) recovery: Option<Box<Recovery>>,
    /// The UUIDs that the run had before it was taken over. Each process's part of a run has its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_uuids: Vec<String>,
    #[serde(flatten)]
    unknown: Extra,
}

/// Of a run that has ended. Times count from its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Figures {
    pub duration_ms: u64,
    pub first_output_ms: Option<u64>,
    pub tokens: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredEnding {
    Known(Ending),
    /// Written by a later release that shares the store.
    Unknown(Value),
}

impl LastRun {
    /// A run is stored as lost when it begins, which is what it is if a crash cuts it off and nobody takes it over.
    pub(super) fn beginning(uuid: &str, ids: &RunIds) -> Self {
        Self {
            uuid: uuid.to_owned(),
            id: ids.run.clone(),
            request_id: ids.request.clone(),
            ending: StoredEnding::Known(Ending::Failed(Reason::Lost)),
            figures: None,
            recovery: None,
            earlier_uuids: Vec::new(),
            unknown: Extra::new(),
        }
    }

    pub(super) fn pass_to(&mut self, uuid: &str) {
        const REMEMBERED: usize = 32;
        self.earlier_uuids.insert(0, std::mem::replace(&mut self.uuid, uuid.to_owned()));
        self.earlier_uuids.truncate(REMEMBERED);
    }

    /// Whether the run has this UUID, or had it before it was taken over.
    pub fn is_named(&self, uuid: &str) -> bool {
        self.uuid == uuid || self.earlier_uuids.iter().any(|earlier| earlier == uuid)
    }

    /// An interrupted run is stored as a success: its interrupts are the thread's.
    pub(super) fn end(&mut self, ending: &Ending) {
        self.recovery = None;
        self.ending = StoredEnding::Known(match ending {
            Ending::Interrupted(_) => Ending::Success,
            other => other.clone(),
        });
    }

    pub fn ending(&self) -> Ending {
        match &self.ending {
            StoredEnding::Known(ending) => ending.clone(),
            StoredEnding::Unknown(_) => Ending::Failed(Reason::Internal),
        }
    }
}
