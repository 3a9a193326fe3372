//! What a run's record keeps of its calls, for whoever looks into the run later. A call that is made in one run and
//! answered in another is in both, as it stood when each ended.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{CallOutcome, CallStatus, Calls, Executor, RunRecord};
use crate::clock::Millis;

/// Of one run. The record is written with each commit.
pub const MAX_TIMED_CALLS: usize = 500;

/// A model may make up any name.
const MAX_NAME: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Times {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimedCall {
    pub id: String,
    pub tool: String,
    pub executor: Executor,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hidden: bool,
    /// `None` while it is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<CallOutcome>,
    #[serde(default)]
    pub times: Times,
}

impl RunRecord {
    /// Notes the calls that the run has made or moved on since `before`. `times` are by the call's id.
    pub fn note_calls(&mut self, calls: &Calls, before: &Calls, times: &HashMap<String, Times>) {
        let was_open = |id: &str| before.get(id).is_some_and(|call| call.is_open());
        for call in calls.changed_since(before).filter(|call| call.run == self.id || was_open(&call.id)) {
            let place = self.calls.iter().position(|timed| timed.id == call.id);
            let earlier = place.map(|at| self.calls[at].times).unwrap_or_default();
            let timed = TimedCall {
                id: call.id.clone(),
                tool: call.tool[..call.tool.floor_char_boundary(MAX_NAME)].to_owned(),
                executor: call.executor.clone(),
                is_hidden: call.is_hidden,
                outcome: if let CallStatus::Done(outcome) = call.status { Some(outcome) } else { None },
                times: times.get(&call.id).map_or(earlier, |now| Times { start: now.start.or(earlier.start), ..*now }),
            };
            match place {
                Some(at) => self.calls[at] = timed,
                None if self.calls.len() < MAX_TIMED_CALLS => self.calls.push(timed),
                None => {}
            }
        }
    }
}
