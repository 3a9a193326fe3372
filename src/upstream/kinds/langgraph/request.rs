//! The body of `POST /threads/{id}/runs/stream`.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::checkpoint::{Checkpoint, Memo, TURN_KEY};
use super::wire::Author;
use super::{LangGraph, is_private};
use crate::agui::{Content, MediaKind, Message, Part, Role, Source};
use crate::upstream::kinds::graph;
use crate::upstream::{Call, UpstreamError};

type Object = Map<String, Value>;

/// The id under which a later edit or regenerate finds this run.
pub fn turn_id<'c>(call: &Call<'c>) -> Option<&'c str> {
    call.input.iter().find(|message| message.role == Role::User).map(|message| message.id.as_str())
}

impl LangGraph {
    /// A run with new input. It goes on from `latest`, or branches off at `fork`.
    pub(super) fn turn_request(&self, call: &Call<'_>, latest: &Checkpoint, fork: Option<&Checkpoint>) -> Value {
        let base = fork.unwrap_or(latest);
        let mut input = graph::changed_keys(fork.and_then(|fork| fork.input.as_ref()), &Map::new(), is_private);
        input.extend(self.state_input(if latest.exists() { call.client_state } else { call.state }, latest));
        input.extend(client_keys(call));

        let messages = if !base.exists() {
            whole_history(call).collect()
        } else if call.rewound && !leads_up_to_turn(base, call) {
            let remove_all = json!({"type": "remove", "id": "__remove_all__", "content": ""});
            std::iter::once(remove_all).chain(whole_history(call)).collect()
        } else {
            new_messages(call, base)
        };
        input.insert("messages".to_owned(), messages);

        let mut body = self.run_options(call, "create");
        body["input"] = input.into();
        if let Some(turn) = turn_id(call) {
            body["metadata"] = json!({TURN_KEY: turn});
        }
        if let Some(fork) = fork {
            body["checkpoint"] = json!({"checkpoint_id": fork.id});
        }
        body
    }

    pub(super) fn resume_request(&self, call: &Call<'_>, latest: &Checkpoint) -> Result<Value, UpstreamError> {
        let mut body = self.run_options(call, "reject");
        if call.resume.iter().any(graph::is_breakpoint) {
            return if latest.next.is_empty() { Err(graph::pause_lost()) } else { Ok(body) };
        }
        let mut answers = Object::new();
        for answer in call.resume {
            if !latest.interrupt_ids.contains(&answer.interrupt.id) {
                return Err(graph::pause_lost());
            }
            let value = if answer.cancelled { &self.cancelled_value } else { &answer.payload };
            answers.insert(answer.interrupt.id.clone(), value.clone());
        }
        body["command"] = json!({"resume": answers});

        let memo = Memo::of(call);
        let mut update = self.state_input(call.client_state, latest);
        update.retain(|key, _| memo.reported_keys.contains(key));
        if !update.is_empty() && memo.updated_checkpoint != latest.id {
            body["command"]["update"] = update.into();
        }
        Ok(body)
    }

    fn run_options(&self, call: &Call<'_>, if_not_exists: &str) -> Value {
        let mut modes = vec!["messages-tuple", "updates", "values", "custom"];
        modes.extend(self.dispatched_events.then_some("events"));
        let mut config = json!({"configurable": self.configurable(call)});
        if let Some(limit) = self.recursion_limit {
            config["recursion_limit"] = limit.into();
        }
        json!({
            "assistant_id": self.graph,
            "config": config,
            "stream_mode": modes,
            "stream_subgraphs": true,
            "if_not_exists": if_not_exists,
            "multitask_strategy": "reject",
            "on_disconnect": "cancel",
        })
    }

    fn configurable(&self, call: &Call<'_>) -> Object {
        let mut configurable = self.configurable.clone();
        if let Some(props) = call.forwarded_props {
            let offered = |key: &String| props["config"]["configurable"].get(key).or(props.get(key)).cloned();
            configurable.extend(self.client_configurable.iter().filter_map(|key| Some((key.clone(), offered(key)?))));
            configurable.insert("forwarded_props".to_owned(), props.clone());
        }
        configurable.insert("user_id".to_owned(), call.caller.user_id().into());
        configurable
    }

    /// Input goes through the graph's reducers, so it holds only what the client has changed.
    fn state_input(&self, state: Option<&Value>, latest: &Checkpoint) -> Object {
        let mut changed = graph::changed_keys(state, &latest.values, is_private);
        for key in &self.append_only_keys {
            let (Some(Value::Array(wanted)), Some(Value::Array(held))) = (changed.get(key), latest.values.get(key))
            else {
                continue;
            };
            let write = match wanted.strip_prefix(held.as_slice()) {
                Some(added) => added.into(),
                // The client has not seen the latest entries.
                None if held.starts_with(wanted) => json!([]),
                None => json!({"__overwrite__": wanted}),
            };
            changed.insert(key.clone(), write);
        }
        changed
    }
}

/// Where graphs written for the AG-UI and CopilotKit integrations look for the client's tools and context.
fn client_keys(call: &Call<'_>) -> [(String, Value); 3] {
    let tools = call.tools.iter().map(|tool| {
        let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
        json!({"type": "function", "name": tool.name, "function": function})
    });
    let tools: Value = tools.collect();
    [
        ("ag-ui".to_owned(), json!({"tools": tools, "context": call.context})),
        ("copilotkit".to_owned(), json!({"actions": tools, "context": call.context})),
        ("tools".to_owned(), tools),
    ]
}

/// Whether `checkpoint` holds just the conversation that comes before this run's input.
fn leads_up_to_turn(checkpoint: &Checkpoint, call: &Call<'_>) -> bool {
    let input: HashSet<&str> = call.input.iter().map(|message| message.id.as_str()).collect();
    let earlier =
        call.history.iter().filter(|m| matches!(m.role, Role::User | Role::Assistant) && !input.contains(&*m.id));
    let saved = checkpoint.messages.iter().filter(|saved| matches!(saved.author, Author::Human | Author::Ai));
    let earlier = earlier.map(Message::text).filter(|text| !text.is_empty());
    earlier.eq(saved.map(|saved| saved.text.as_str()).filter(|text| !text.is_empty()))
}

/// A result for every call that the checkpoint leaves open, then the user messages that it lacks.
/// A message whose id it has would overwrite the saved one.
fn new_messages(call: &Call<'_>, checkpoint: &Checkpoint) -> Value {
    let unsent = graph::unsent(call);
    let results = checkpoint.open_calls().into_iter().filter_map(|open| {
        match unsent.iter().rfind(|message| message.tool_call_id.as_deref() == Some(open)) {
            Some(result) => to_langchain(result),
            None => to_langchain(&Message::not_run(open)),
        }
    });
    let saved: HashSet<&str> = checkpoint.messages.iter().map(|saved| saved.id.as_str()).collect();
    let said = unsent.iter().filter(|message| message.role == Role::User && !saved.contains(&*message.id));
    results.chain(said.filter_map(|message| to_langchain(message))).collect()
}

fn whole_history(call: &Call<'_>) -> impl Iterator<Item = Value> {
    graph::paired(call.history, false).into_iter().filter_map(|message| to_langchain(&message))
}

fn to_langchain(message: &Message) -> Option<Value> {
    let (id, text) = (&message.id, message.text());
    let content = match &message.content {
        Some(Content::Parts(parts)) if message.media().next().is_some() => parts.iter().map(to_block).collect(),
        _ => json!(message.error.as_deref().filter(|_| text.is_empty()).unwrap_or(&text)),
    };
    Some(match message.role {
        Role::User => json!({"type": "human", "id": id, "content": content}),
        Role::System | Role::Developer => json!({"type": "system", "id": id, "content": content}),
        Role::Tool => {
            let status = if message.error.is_some() { "error" } else { "success" };
            json!({"type": "tool", "id": id, "content": content, "tool_call_id": message.tool_call_id, "status": status})
        }
        Role::Assistant => {
            let calls = message.tool_calls.iter().map(|call| {
                let args: Object = serde_json::from_str(&call.function.arguments).unwrap_or_default();
                json!({"id": call.id, "name": call.function.name, "args": args})
            });
            json!({"type": "ai", "id": id, "content": content, "tool_calls": calls.collect::<Value>()})
        }
        Role::Reasoning | Role::Activity => return None,
    })
}

/// Images take the `image_url` form, which every LangChain version reads, and other media a standard block.
fn to_block(part: &Part) -> Value {
    let Some((kind, media)) = part.media() else { return json!({"type": "text", "text": part.text()}) };
    let image = |url: &str| json!({"type": "image_url", "image_url": {"url": url}});
    let field = match (&media.source, kind) {
        (Source::Data { value, mime_type }, MediaKind::Image) => {
            return image(&format!("data:{mime_type};base64,{value}"));
        }
        (Source::Url { value, .. }, MediaKind::Image) => return image(value),
        (Source::Data { .. }, _) => "base64",
        (Source::Url { .. }, _) => "url",
        (Source::File { .. }, _) => "file_id",
    };
    let kind = if kind == MediaKind::Document { json!("file") } else { json!(kind) };
    let mut block = json!({"type": kind, field: media.source.value()});
    for (key, value) in [("mime_type", media.source.mime_type()), ("filename", media.filename())] {
        if let Some(value) = value {
            block[key] = value.into();
        }
    }
    block
}
