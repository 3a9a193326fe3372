//! The rules of a conversation: what a request means for a stored thread, and where a run leaves it. No I/O.

mod client_copy;
mod ids;
mod index;
mod last_run;
mod machine;
#[cfg(test)]
mod model_test;
mod plan;

use serde_json::Value;

pub use self::client_copy::ClientCopy;
pub use self::last_run::LastRun;
pub use self::machine::{Receipt, StateMachine, Turn, TurnEnd};
#[cfg(fuzzing)]
pub use self::plan::HistorySource;
pub use self::plan::{Plan, Rules, RunPlan, Sent, plan};
use crate::agui::json::undo_javascript;

/// The client's keys laid over the stored state. A state that is not an object can only replace or be replaced.
pub fn overlay_state(stored: Option<Value>, clients: Option<&Value>) -> Option<Value> {
    match (stored, clients) {
        (Some(Value::Object(mut members)), Some(Value::Object(changes))) => {
            for (key, value) in changes {
                let mut value = value.clone();
                if let Some(stored) = members.get(key) {
                    undo_javascript(&mut value, stored);
                }
                members.insert(key.clone(), value);
            }
            Some(Value::Object(members))
        }
        (stored, clients) => clients.cloned().or(stored),
    }
}
