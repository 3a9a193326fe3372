//! A question that pauses a thread, and its answer.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use time::format_description::well_known::{Iso8601, Rfc3339};
use time::{OffsetDateTime, PrimitiveDateTime};

use super::approval::Decision;
use super::{Extra, ResumeEntry};

/// This is the stored form; each route has its own wire form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interrupt {
    pub id: String,
    /// `input_required` if absent.
    pub reason: Option<String>,
    pub message: Option<String>,
    /// An adapter gives the call's key here, and the sequencer turns it into the call's id.
    pub tool_call_id: Option<String>,
    pub response_schema: Option<Value>,
    pub expires_at: Option<String>,
    pub subagent_run_id: Option<String>,
    /// What the agent asked with: `metadata.value` or `metadata.payload`, by route.
    pub value: Option<Value>,
    /// The graph node that paused.
    pub node: Option<String>,
    pub metadata: Extra,
    /// Unknown fields from an upstream that speaks AG-UI.
    pub extra: Extra,
    /// The upstream asked in the way that predates `resume`, so a client may answer in `forwardedProps.command.resume`.
    pub by_command: bool,
    /// The gateway raised it, for a tool that it runs, and takes the answer itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub by_gateway: bool,
    /// `value` is what a graph passed to LangGraph's `interrupt()`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub by_langgraph: bool,
    /// What the adapter needs in order to resume. Never sent to a client.
    pub memo: Option<Value>,
}

impl Interrupt {
    pub fn of_gateway(call_id: Option<&str>) -> Self {
        Self { id: super::mint_id(), tool_call_id: call_id.map(str::to_owned), by_gateway: true, ..Self::default() }
    }

    /// A time that cannot be read never comes, as in clients.
    pub fn has_expired(&self, now: SystemTime) -> bool {
        self.expires_at.as_deref().and_then(parse_time).is_some_and(|expiry| expiry <= now)
    }
}

/// An ISO 8601 time. One without an offset is taken as UTC.
pub fn parse_time(text: &str) -> Option<SystemTime> {
    let text = text.trim();
    let time = OffsetDateTime::parse(text, &Rfc3339)
        .or_else(|_| OffsetDateTime::parse(text, &Iso8601::PARSING))
        .or_else(|_| PrimitiveDateTime::parse(text, &Iso8601::PARSING).map(PrimitiveDateTime::assume_utc));
    time.ok().map(SystemTime::from)
}

/// A caller's answer to an open interrupt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// As the adapter reported it.
    pub interrupt: Interrupt,
    pub cancelled: bool,
    /// `null` if absent or cancelled.
    pub payload: Value,
    /// The entry's `metadata` and unknown fields.
    pub extra: Extra,
    /// For an approval, what is to become of each of its calls. Adapters go by these, and not by the payload.
    pub decisions: Vec<Decision>,
}

impl Answer {
    pub fn new(interrupt: &Interrupt, entry: &ResumeEntry) -> Self {
        Self {
            interrupt: interrupt.clone(),
            cancelled: entry.cancelled,
            payload: entry.payload.clone(),
            extra: entry.extra.clone(),
            decisions: Vec::new(),
        }
    }

    pub fn cancelling(interrupt: &Interrupt) -> Self {
        Self {
            interrupt: interrupt.clone(),
            cancelled: true,
            payload: Value::Null,
            extra: Extra::new(),
            decisions: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_is_read_as_javascript_and_python_write_it() {
        let noon = humantime::parse_rfc3339("2030-01-01T12:00:00Z").unwrap();
        let has_expired =
            |text: &str| Interrupt { expires_at: Some(text.into()), ..Interrupt::default() }.has_expired(noon);
        for past in [
            "2030-01-01T11:59:59.999Z",
            "2030-01-01T13:00:00+02:00",
            "2030-01-01 11:00:00+00:00",
            "2030-01-01T11:00:00.123456",
        ] {
            assert!(has_expired(past), "{past}");
        }
        for not_yet in ["2030-01-01T12:00:01Z", "2030-01-01T11:00:00-02:00", "2030-01-01T12:00:01", "soon", ""] {
            assert!(!has_expired(not_yet), "{not_yet}");
        }
    }
}
