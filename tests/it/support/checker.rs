//! Judges an AG-UI stream by the specification's rules. It shares no code with the gateway.
#![allow(dead_code, clippy::allow_attributes, reason = "unit and integration tests each use a part")]

use std::collections::{HashMap, HashSet};

use eventsource_stream::Eventsource;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};

#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub events: Vec<Value>,
    /// Each frame's `id:` line, or the last one before it.
    pub ids: Vec<String>,
    /// Each frame's `event:` line, or `message`.
    pub names: Vec<String>,
}

impl Stream {
    pub fn parse(sse: &[u8]) -> Self {
        assert!(!sse.contains(&b'\r'), "frames must end in LF");
        let pieces = sse.split_inclusive(|&byte| byte == b'\n').map(Ok::<_, std::io::Error>);
        let frames: Vec<_> = stream::iter(pieces).eventsource().collect().now_or_never().unwrap();
        let mut parsed = Self::default();
        for frame in frames.into_iter().map(Result::unwrap) {
            parsed.events.push(serde_json::from_str(&frame.data).unwrap());
            parsed.ids.push(frame.id);
            parsed.names.push(frame.event);
        }
        parsed
    }

    /// Panics unless this is one whole, valid run, for a 1.0 client or an older one.
    #[track_caller]
    pub fn checked(self, versioned: bool) -> Self {
        let mut rules = Rules { versioned, ..Rules::default() };
        assert!(self.events.len() >= 2, "not a whole run: {:?}", self.events);
        for (at, event) in self.events.iter().enumerate() {
            let kind = text(event, "type");
            let terminal = kind == "RUN_FINISHED" || kind == "RUN_ERROR";
            let verdict = ensure((kind == "RUN_STARTED") == (at == 0), "RUN_STARTED comes first and once")
                .and(ensure(terminal == (at + 1 == self.events.len()), "a terminal event comes last and once"))
                .and_then(|()| rules.check(event, &self.events[0]));
            if let Err(rule) = verdict {
                panic!("event {at} breaks the rule \"{rule}\": {event}\nin {:?}", self.types());
            }
        }
        self
    }

    pub fn types(&self) -> Vec<&str> {
        self.events.iter().map(|event| text(event, "type")).collect()
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["type"] == kind).collect()
    }

    /// The value of `field` in each event of a type.
    pub fn values(&self, kind: &str, field: &str) -> Vec<&str> {
        self.all(kind).into_iter().map(|event| text(event, field)).collect()
    }

    pub fn text(&self) -> String {
        self.values("TEXT_MESSAGE_CONTENT", "delta").concat()
    }

    pub fn reasoning(&self) -> String {
        self.values("REASONING_MESSAGE_CONTENT", "delta").concat()
    }

    /// Each call as `[id, name, arguments]`.
    pub fn calls(&self) -> Vec<[String; 3]> {
        let call = |start: &Value| {
            let own = self.all("TOOL_CALL_ARGS").into_iter().filter(|args| args["toolCallId"] == start["toolCallId"]);
            [
                text(start, "toolCallId").into(),
                text(start, "toolCallName").into(),
                own.map(|a| text(a, "delta")).collect(),
            ]
        };
        self.all("TOOL_CALL_START").into_iter().map(call).collect()
    }

    pub fn last(&self) -> &Value {
        self.events.last().unwrap()
    }

    /// `success`, `cancelled`, `interrupt`, or a failure's `metadata.reason`.
    pub fn ending(&self) -> &str {
        match text(self.last(), "type") {
            "RUN_ERROR" => text(&self.last()["metadata"], "reason"),
            _ => self.last()["outcome"]["type"].as_str().unwrap_or("success"),
        }
    }

    pub fn interrupts(&self) -> &[Value] {
        self.last()["outcome"]["interrupts"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The state of a client that began with `state`.
    pub fn state(&self, mut state: Value) -> Value {
        for event in &self.events {
            match text(event, "type") {
                "STATE_SNAPSHOT" => state = event["snapshot"].clone(),
                "STATE_DELTA" => {
                    let patch: json_patch::Patch = serde_json::from_value(event["delta"].clone()).unwrap();
                    json_patch::patch(&mut state, &patch).unwrap();
                }
                _ => {}
            }
        }
        state
    }

    /// The messages of a client that began with `messages`.
    pub fn messages(&self, mut messages: Vec<Value>) -> Vec<Value> {
        fn find<'m>(messages: &'m mut Vec<Value>, id: &Value, role: &Value) -> &'m mut Value {
            let at = messages.iter().position(|message| message["id"] == *id).unwrap_or_else(|| {
                messages.push(json!({"id": id, "role": role}));
                messages.len() - 1
            });
            &mut messages[at]
        }
        let append =
            |to: &mut Value, event: &Value| *to = json!(to.as_str().unwrap_or("").to_owned() + text(event, "delta"));
        for event in &self.events {
            match text(event, "type") {
                "TEXT_MESSAGE_START"
                | "REASONING_MESSAGE_START"
                | "TEXT_MESSAGE_CONTENT"
                | "REASONING_MESSAGE_CONTENT" => {
                    append(&mut find(&mut messages, &event["messageId"], &event["role"])["content"], event);
                }
                "TOOL_CALL_START" => {
                    let parent = find(&mut messages, &event["parentMessageId"], &json!("assistant"));
                    let function = json!({"name": event["toolCallName"], "arguments": ""});
                    let calls = parent.as_object_mut().unwrap().entry("toolCalls").or_insert(json!([]));
                    calls
                        .as_array_mut()
                        .unwrap()
                        .push(json!({"id": event["toolCallId"], "type": "function", "function": function}));
                }
                "TOOL_CALL_ARGS" => {
                    let mut calls =
                        messages.iter_mut().filter_map(|m| m.get_mut("toolCalls")?.as_array_mut()).flatten();
                    append(
                        &mut calls.find(|call| call["id"] == event["toolCallId"]).unwrap()["function"]["arguments"],
                        event,
                    );
                }
                "TOOL_CALL_RESULT" => {
                    let result = json!({"id": event["messageId"], "role": "tool", "content": event["content"], "toolCallId": event["toolCallId"]});
                    messages.insert(place_of_result(&messages, &event["toolCallId"]), result);
                }
                "MESSAGES_SNAPSHOT" => {
                    let snapshot = event["messages"].as_array().unwrap();
                    messages.retain(|held| snapshot.iter().any(|message| message["id"] == held["id"]));
                    for message in snapshot {
                        *find(&mut messages, &message["id"], &message["role"]) = message.clone();
                    }
                }
                _ => {}
            }
        }
        messages
    }

    /// What the stream says, without the ids that differ from run to run.
    pub fn shape(&self) -> Vec<Value> {
        let keep = ["type", "delta", "content", "toolCallName", "stepName", "snapshot", "name", "usage", "code"];
        let without_ids = |mut value: Value| {
            if let Some(members) = value.as_object_mut() {
                members.remove("messageId");
            }
            value
        };
        self.events.iter().map(|event| keep.iter().map(|field| without_ids(event[field].clone())).collect()).collect()
    }
}

fn text<'v>(value: &'v Value, field: &str) -> &'v str {
    value[field].as_str().unwrap_or_default()
}

type Verdict = Result<(), &'static str>;

fn ensure(holds: bool, rule: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(rule) }
}

#[derive(Default)]
struct Rules {
    versioned: bool,
    /// What is open, by family and id, with its owner.
    open: HashMap<(&'static str, String), Value>,
    /// The role and owner of each message id.
    messages: HashMap<String, (Value, Value)>,
    calls: Vec<String>,
    answered: HashSet<String>,
    subagents: HashSet<String>,
}

impl Rules {
    fn check(&mut self, event: &Value, first: &Value) -> Verdict {
        let is_data = |name: &str| matches!(name, "snapshot" | "value" | "event");
        ensure(
            event.as_object().unwrap().iter().all(|(name, value)| !value.is_null() || is_data(name)),
            "no null fields",
        )?;
        ensure(event.get("timestamp").is_none_or(Value::is_u64), "timestamps are integers")?;
        ensure(event.get("delta").is_none_or(|delta| delta != ""), "no empty deltas")?;
        let owner = &event["subagentRunId"];
        ensure(self.versioned || owner.is_null(), "old clients know no subagents")?;
        let step = format!("{} of {owner}", event["stepName"]);
        let (message, call, subagent) =
            (text(event, "messageId"), text(event, "toolCallId"), text(event, "subagentRunId"));
        match text(event, "type") {
            "RUN_STARTED" => ensure(event["threadId"].is_string() && event["runId"].is_string(), "a run has ids"),
            "TEXT_MESSAGE_START" => self.claim(message, &event["role"], owner).and(self.start("text", message, owner)),
            "TEXT_MESSAGE_CONTENT" => self.within("text", message, owner),
            "TEXT_MESSAGE_END" => self.end("text", message, owner),
            "REASONING_START" => self.start("span", message, owner),
            "REASONING_END" => self.end("span", message, owner),
            "REASONING_MESSAGE_START" => {
                ensure(event["role"] == "reasoning", "reasoning has its own role")?;
                self.claim(message, &event["role"], owner).and(self.start("reasoning", message, owner))
            }
            "REASONING_MESSAGE_CONTENT" => self.within("reasoning", message, owner),
            "REASONING_MESSAGE_END" => self.end("reasoning", message, owner),
            "TOOL_CALL_START" => {
                ensure(!self.calls.iter().any(|id| id == call), "call ids are unique")?;
                ensure(!text(event, "toolCallName").is_empty(), "a call has a name")?;
                self.calls.push(call.to_owned());
                self.claim(text(event, "parentMessageId"), &json!("assistant"), owner)
                    .and(self.start("call", call, owner))
            }
            "TOOL_CALL_ARGS" => self.within("call", call, owner),
            "TOOL_CALL_END" => self.end("call", call, owner),
            "TOOL_CALL_RESULT" => {
                ensure(!self.open.contains_key(&("call", call.to_owned())), "a call ends before its result")?;
                ensure(self.answered.insert(call.to_owned()), "a call has one result")?;
                ensure(!self.messages.contains_key(message), "a result has its own message id")?;
                ensure(self.versioned || event["content"].is_string(), "old clients take text results only")?;
                self.claim(message, &json!("tool"), owner)
            }
            "STEP_STARTED" => self.start("step", &step, owner),
            "STEP_FINISHED" => self.end("step", &step, owner),
            "SUBAGENT_STARTED" => {
                let parent = event["parentSubagentRunId"].as_str();
                ensure(parent.is_none_or(|id| self.subagents.contains(id)), "a parent subagent has started")?;
                ensure(self.subagents.insert(subagent.to_owned()), "a subagent starts once")?;
                self.start("subagent", subagent, owner)
            }
            "SUBAGENT_FINISHED" | "SUBAGENT_ERROR" => self.end("subagent", subagent, owner),
            "ACTIVITY_SNAPSHOT" => {
                ensure(event["content"].is_object(), "an activity is an object")?;
                self.claim(message, &json!("activity"), &Value::Null)
            }
            "ACTIVITY_DELTA" => {
                ensure(self.messages.get(message).is_some_and(|m| m.0 == "activity"), "a delta follows a snapshot")
            }
            "MESSAGES_SNAPSHOT" => {
                let messages = event["messages"].as_array().unwrap();
                let ids: HashSet<&str> = messages.iter().map(|message| text(message, "id")).collect();
                let calls: Vec<_> =
                    messages.iter().filter_map(|message| message["toolCalls"].as_array()).flatten().collect();
                self.calls.retain(|id| calls.iter().any(|call| call["id"] == **id));
                ensure(ids.len() == messages.len() && !ids.contains(""), "message ids are unique")
            }
            "STATE_SNAPSHOT" | "STATE_DELTA" | "CUSTOM" | "RAW" | "REASONING_ENCRYPTED_VALUE" => Ok(()),
            "RUN_FINISHED" => self.finished(event, first),
            "RUN_ERROR" => {
                ensure(event["message"].is_string() && self.open.is_empty(), "an error has a message and closes all")
            }
            _ => Err("only known event types"),
        }
    }

    fn finished(&self, event: &Value, first: &Value) -> Verdict {
        ensure(self.open.is_empty(), "everything is closed at the end")?;
        ensure(event["threadId"] == first["threadId"] && event["runId"] == first["runId"], "ids are echoed")?;
        let outcome = &event["outcome"];
        if let Some(pending) = outcome.get("pendingToolCallIds") {
            ensure(self.versioned, "old clients reject pendingToolCallIds")?;
            let unanswered: HashSet<&str> =
                self.calls.iter().filter(|id| !self.answered.contains(*id)).map(String::as_str).collect();
            let pending: HashSet<&str> = pending.as_array().unwrap().iter().filter_map(Value::as_str).collect();
            ensure(self.calls.is_empty() || pending == unanswered, "pending calls are the unanswered ones")?;
        }
        if outcome["type"] == "interrupt" {
            let interrupts = outcome["interrupts"].as_array().unwrap();
            let ids: HashSet<&str> = interrupts.iter().map(|interrupt| text(interrupt, "id")).collect();
            ensure(!ids.is_empty() && ids.len() == interrupts.len(), "one or more interrupts, each with its own id")?;
            ensure(interrupts.iter().all(|interrupt| interrupt["reason"].is_string()), "an interrupt has a reason")?;
        }
        Ok(())
    }

    fn claim(&mut self, id: &str, role: &Value, owner: &Value) -> Verdict {
        let claimed = self.messages.entry(id.to_owned()).or_insert((role.clone(), owner.clone()));
        ensure(!id.is_empty() && claimed.0 == *role && claimed.1 == *owner, "a message id keeps its role and owner")
    }

    fn start(&mut self, family: &'static str, id: &str, owner: &Value) -> Verdict {
        ensure(
            !id.is_empty() && self.open.insert((family, id.to_owned()), owner.clone()).is_none(),
            "nothing opens twice",
        )
    }

    fn within(&self, family: &'static str, id: &str, owner: &Value) -> Verdict {
        ensure(self.open.get(&(family, id.to_owned())) == Some(owner), "content goes to something open, from its owner")
    }

    fn end(&mut self, family: &'static str, id: &str, owner: &Value) -> Verdict {
        ensure(self.open.remove(&(family, id.to_owned())).as_ref() == Some(owner), "only what is open ends")
    }
}

/// Clients put a result behind its call and the call's other results, so that no later reply comes between them.
fn place_of_result(messages: &[Value], call: &Value) -> usize {
    let makes =
        |message: &Value| message["toolCalls"].as_array().is_some_and(|all| all.iter().any(|c| c["id"] == *call));
    let behind = messages.iter().rposition(makes).map_or(0, |at| at + 1);
    if messages[behind..].iter().all(|message| message["role"] != "assistant") {
        return messages.len();
    }
    behind + messages[behind..].iter().take_while(|message| message["role"] == "tool").count()
}
