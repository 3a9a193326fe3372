//! The rules of a conversation: what a request means for a stored thread. No I/O.

mod client_copy;
mod machine;
mod plan;

use serde_json::Value;

pub use self::client_copy::ClientCopy;
pub use self::machine::{LastRun, StateMachine};
#[cfg(fuzzing)]
pub use self::plan::HistorySource;
pub use self::plan::{Plan, Rules, Turn, plan};

/// The client's keys laid over the stored state. A state that is not an object can only replace or be replaced.
pub fn overlay_state(stored: Option<Value>, clients: Option<&Value>) -> Option<Value> {
    match (stored, clients) {
        (Some(Value::Object(mut members)), Some(Value::Object(changes))) => {
            members.extend(changes.clone());
            Some(Value::Object(members))
        }
        (stored, clients) => clients.cloned().or(stored),
    }
}
