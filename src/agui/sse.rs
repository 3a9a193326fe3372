//! SSE frames and terminal events, in each route's dialect.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::BytesMut;
use serde::Serialize;
use serde_json::{Value, json};

use super::pause::bind;
use super::{Ending, Extra, Interrupt, Outcome, PauseForm, Reason, Usage, json as encode};

/// A comment, which keeps proxies from closing a quiet stream and which clients pass over.
pub const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

pub(super) const END_OF_FRAME: &[u8] = b"\n\n";

/// The two endpoint contracts that the gateway honours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    /// `/v1/ag-ui`, as 10xGraph defines it.
    V1,
    /// `<base_path>/run`, as agentc defines it.
    Run,
}

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub contract: Contract,
    /// Whether the reader declared a protocol version, as clients do from 1.0 on.
    pub versioned: bool,
    pub pause: PauseForm,
    /// On CopilotKit's routes, a `RUN_FINISHED` says what is left of a pause before the error of a request that answered
    /// it, and a graph's question is also where LangGraph's own integration puts it.
    pub is_copilotkits: bool,
}

impl Dialect {
    pub fn new(contract: Contract, versioned: bool) -> Self {
        Self { contract, versioned, pause: PauseForm::Outcome, is_copilotkits: false }
    }
}

pub(super) struct Framer<'a> {
    dialect: Dialect,
    id_prefix: Option<&'a str>,
    /// Present where frames carry an `event:` line and a timestamp.
    now_ms: Option<u128>,
}

impl<'a> Framer<'a> {
    pub(super) fn new(dialect: Dialect, id_prefix: Option<&'a str>) -> Self {
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        Self { dialect, id_prefix, now_ms: (dialect.contract == Contract::Run).then(now) }
    }

    fn frame(&self, offset: usize, event: &[u8], out: &mut BytesMut) {
        self.begin_frame(offset, event, out);
        out.extend_from_slice(END_OF_FRAME);
    }

    /// Begins the frame of the event whose JSON starts with `head`, which holds the `type` member.
    pub(super) fn begin_frame(&self, offset: usize, head: &[u8], out: &mut BytesMut) {
        let mut put = |pieces: &[&[u8]]| pieces.iter().for_each(|piece| out.extend_from_slice(piece));
        let mut digits = itoa::Buffer::new();
        if let Some(prefix) = self.id_prefix {
            put(&[b"id: ", prefix.as_bytes(), digits.format(offset).as_bytes(), b"\n"]);
        }
        match self.now_ms.and_then(|now| Some((now, split_type(head)?))) {
            Some((now, (name, rest))) => {
                put(&[b"event: ", name, b"\ndata: {\"type\":\"", name, b"\",\"timestamp\":"]);
                put(&[digits.format(now).as_bytes(), rest]);
            }
            None => put(&[b"data: ", head]),
        }
    }

    pub(super) fn terminal(&self, offset: usize, outcome: &[u8], out: &mut BytesMut) {
        let event = match serde_json::from_slice::<Outcome>(outcome) {
            Ok(outcome) => {
                self.custom_events_for_pause(&outcome, out);
                let terminal = Terminal::new(&outcome, self.dialect);
                if self.dialect.is_copilotkits && matches!(terminal, Terminal::RunError { .. }) {
                    self.settle_pause(&outcome, out);
                }
                encode::to_vec(&terminal)
            }
            // A journal that came through the store may be damaged.
            Err(_) => encode::to_vec(&Terminal::error(Reason::Internal, None)),
        };
        self.frame(offset, &event, out);
    }

    /// A client forgets its interrupts only at a `RUN_FINISHED`, and refuses to send a message while it has any.
    /// CopilotKit has taken their prompts off the page by now, so its user could do nothing but reload.
    fn settle_pause(&self, failed: &Outcome, out: &mut BytesMut) {
        let Some(open) = failed.still_open.clone() else { return };
        let ending = match open.is_empty() {
            true if self.dialect.versioned => Ending::Cancelled,
            true => Ending::Success,
            false => Ending::Interrupted(open),
        };
        // An earlier run raised them.
        let settled = Outcome { paused_by: Some(String::new()), ..Outcome::new(failed.ids.clone(), ending) };
        self.custom_events_for_pause(&settled, out);
        Self { id_prefix: None, ..*self }.frame(0, &encode::to_vec(&Terminal::new(&settled, self.dialect)), out);
    }

    /// These have no ids, so a reader that comes back before the terminal event gets them again.
    fn custom_events_for_pause(&self, outcome: &Outcome, out: &mut BytesMut) {
        let (PauseForm::CustomEvent, Ending::Interrupted(interrupts)) = (self.dialect.pause, &outcome.ending) else {
            return;
        };
        for interrupt in interrupts {
            let upstream_has_just_sent_it = interrupt.by_command && outcome.paused_by.is_none();
            if !upstream_has_just_sent_it {
                let event = encode::to_vec(&interrupt.to_custom_event(self.dialect));
                Self { id_prefix: None, ..*self }.frame(0, &event, out);
            }
        }
    }
}

fn split_type(event: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = event.strip_prefix(br#"{"type":""#)?;
    let (name, rest) = rest.split_at(memchr::memchr(b'"', rest)?);
    Some((name, &rest[1..]))
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE", rename_all_fields = "camelCase")]
enum Terminal<'a> {
    RunFinished {
        thread_id: &'a str,
        run_id: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        outcome: Option<WireOutcome<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        result: Option<&'a Value>,
        #[serde(skip_serializing_if = "<[Usage]>::is_empty")]
        usage: &'a [Usage],
        #[serde(skip_serializing_if = "Extra::is_empty")]
        metadata: Extra,
    },
    RunError {
        message: &'a str,
        code: &'a str,
        #[serde(skip_serializing_if = "<[Usage]>::is_empty")]
        usage: &'a [Usage],
        metadata: Value,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum WireOutcome<'a> {
    Success {
        #[serde(skip_serializing_if = "<[String]>::is_empty")]
        pending_tool_call_ids: &'a [String],
    },
    Interrupt {
        interrupts: Vec<Value>,
    },
    Cancelled,
}

impl<'a> Terminal<'a> {
    fn new(outcome: &'a Outcome, dialect: Dialect) -> Self {
        let Outcome { ids, usage, .. } = outcome;
        let has_outcomes = dialect.versioned || dialect.contract == Contract::Run;
        let wire = match &outcome.ending {
            Ending::Failed(reason) => return Self::error(*reason, Some(outcome)),
            Ending::Cancelled if !has_outcomes => {
                // The code that clients give their own aborts: no success, yet CopilotKit raises no error for it.
                let metadata = error_metadata("cancelled", Some(outcome));
                return Self::RunError { message: "The run was stopped.", code: "abort", usage, metadata };
            }
            Ending::Cancelled => Some(WireOutcome::Cancelled),
            Ending::Interrupted(_) if dialect.pause == PauseForm::CustomEvent => None,
            Ending::Interrupted(interrupts) => {
                let lone = dialect.contract == Contract::Run && interrupts.len() == 1;
                let run_id = lone.then(|| outcome.paused_by.as_deref().unwrap_or(&ids.run));
                let mut interrupts: Vec<_> = interrupts.iter().map(|open| open.to_wire(dialect, run_id)).collect();
                if dialect.pause == PauseForm::BoundOutcome {
                    interrupts.iter_mut().for_each(|interrupt| bind(interrupt, &ids.run));
                }
                Some(WireOutcome::Interrupt { interrupts })
            }
            Ending::Success | Ending::TokenLimit => has_outcomes.then_some(WireOutcome::Success {
                pending_tool_call_ids: if dialect.versioned { &outcome.pending_calls } else { &[] },
            }),
        };
        let mut metadata = outcome.metadata.clone();
        if outcome.ending == Ending::TokenLimit {
            metadata.insert("finishReason".to_owned(), "length".into());
        }
        Self::RunFinished {
            thread_id: &ids.thread,
            run_id: &ids.run,
            outcome: wire,
            result: outcome.result.as_ref(),
            usage,
            metadata,
        }
    }

    fn error(reason: Reason, outcome: Option<&'a Outcome>) -> Self {
        let usage = outcome.map(|outcome| outcome.usage.as_slice()).unwrap_or_default();
        let metadata = error_metadata(reason.name(), outcome);
        Self::RunError { message: reason.message(), code: reason.code(), usage, metadata }
    }
}

fn error_metadata(reason: &str, outcome: Option<&Outcome>) -> Value {
    let mut metadata = json!({"reason": reason, "requestId": outcome.map(|outcome| &outcome.ids.request)});
    if let Some(warnings) = outcome.and_then(|outcome| outcome.metadata.get("warnings")) {
        metadata["warnings"] = warnings.clone();
    }
    metadata
}

impl Interrupt {
    /// The interrupt as a client sees it, under `id` if that is given.
    pub fn to_wire(&self, dialect: Dialect, id: Option<&str>) -> Value {
        let mut metadata = self.metadata.clone();
        let value_key = if dialect.contract == Contract::Run { "payload" } else { "value" };
        if let Some(value) = &self.value {
            metadata.entry(value_key).or_insert_with(|| value.clone());
        }
        if dialect.is_copilotkits && self.by_langgraph {
            // Pages written for `@ag-ui/langgraph` look here.
            metadata.insert("langgraph".to_owned(), json!({"raw": self.value}));
        }
        metadata.extend(self.node.clone().map(|node| ("node".to_owned(), node.into())));

        let text = |text: &Option<String>| text.clone().map(Value::String);
        let fields = [
            ("id", Some(id.unwrap_or(&self.id).into())),
            ("reason", Some(self.reason.as_deref().unwrap_or("input_required").into())),
            ("message", text(&self.message)),
            ("toolCallId", text(&self.tool_call_id)),
            ("responseSchema", self.response_schema.clone().filter(Value::is_object)),
            ("expiresAt", text(&self.expires_at)),
            ("subagentRunId", text(&self.subagent_run_id).filter(|_| dialect.versioned)),
            ("metadata", (!metadata.is_empty()).then_some(Value::Object(metadata))),
        ];
        let mut wire: Extra = self.extra.clone();
        wire.extend(fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        Value::Object(wire)
    }
}
