use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    #[serde(flatten)]
    unknown: Extra,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredEnding {
    Known(Ending),
    /// Written by a later release that shares the store.
    Unknown(Value),
}

impl LastRun {
    /// A run is stored as lost when it begins, so that one which a crash cuts off needs no recovery.
    pub(super) fn beginning(uuid: &str, ids: &RunIds) -> Self {
        Self {
            uuid: uuid.to_owned(),
            id: ids.run.clone(),
            request_id: ids.request.clone(),
            ending: StoredEnding::Known(Ending::Failed(Reason::Lost)),
            unknown: Extra::new(),
        }
    }

    /// An interrupted run is stored as a success: its interrupts are the thread's.
    pub(super) fn end(&mut self, ending: &Ending) {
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
