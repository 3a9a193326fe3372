//! The body of `POST /threads/{id}/runs/stream`.

use serde_json::{Map, Value, json};

use super::checkpoint::{Checkpoint, Memo, TURN_KEY};
use super::rejoin::RUN_KEY;
use super::schema::Schema;
use super::{LangGraph, is_private, messages, state};
use crate::agui::{Role, State, WarningCode, a2ui};
use crate::upstream::kinds::graph;
use crate::upstream::{Call, UpstreamError};

type Object = Map<String, Value>;

/// The id under which a later edit or regenerate finds this run.
pub fn turn_id<'c>(call: &Call<'c>) -> Option<&'c str> {
    call.input.iter().find(|message| message.role == Role::User).map(|message| message.id.as_str())
}

impl LangGraph {
    /// A run with new input. It goes on from `latest`, or branches off at `fork`.
    pub(super) fn turn_request(
        &self,
        call: &Call<'_>,
        latest: &Checkpoint,
        fork: Option<&Checkpoint>,
        schema: &Schema,
    ) -> Value {
        let first_input = fork.and_then(|fork| fork.input.as_ref()).map(State::of);
        let mut input = graph::changed_keys(first_input.as_ref(), &Map::new(), is_private);
        state::add_writes(&mut input, state::writes(call, latest, schema), latest);
        input.retain(|key, _| schema.takes(key) != Some(false));
        input.extend(client_keys(call));
        input.insert(
            "messages".to_owned(),
            messages::for_turn(call, fork.unwrap_or(latest), self.shares_threads).into(),
        );

        let mut body = self.run_options(call, latest, schema, "create");
        body["input"] = input.into();
        if let Some(turn) = turn_id(call) {
            body["metadata"][TURN_KEY] = turn.into();
        }
        if let Some(fork) = fork {
            body["checkpoint"] = json!({"checkpoint_id": fork.id});
        }
        body
    }

    pub(super) fn resume_request(
        &self,
        call: &Call<'_>,
        latest: &Checkpoint,
        schema: &Schema,
    ) -> Result<Value, UpstreamError> {
        let mut body = self.run_options(call, latest, schema, "reject");
        if call.resume.iter().any(graph::is_breakpoint) {
            if latest.next.is_empty() && !latest.is_too_large {
                return Err(graph::pause_lost());
            }
            // Aegra refuses a run that has no input, command or checkpoint. This one names the latest.
            body["checkpoint"] = json!({"checkpoint_ns": ""});
            return Ok(body);
        }
        let mut answers = Object::new();
        for answer in call.resume {
            if !latest.interrupt_ids.contains(&answer.interrupt.id) && !latest.is_too_large {
                return Err(graph::pause_lost());
            }
            answers.insert(answer.interrupt.id.clone(), graph::answer_value(answer, &self.cancelled_value));
        }
        body["command"] = json!({"resume": answers});

        let memo = Memo::of(call);
        let mut update = state::writes(call, latest, schema);
        let changes = update.len();
        let is_taken = |key: &String| schema.takes(key).unwrap_or_else(|| memo.reported_keys.contains(key));
        update.retain(|key, _| is_taken(key) && memo.updated_checkpoint != latest.id);
        if update.len() < changes {
            call.warnings.add(WarningCode::StateIgnored, None);
        }
        if !update.is_empty() {
            body["command"]["update"] = update.into();
        }
        Ok(body)
    }

    fn run_options(&self, call: &Call<'_>, latest: &Checkpoint, schema: &Schema, if_not_exists: &str) -> Value {
        let mut modes = vec!["messages-tuple", "updates", "values", "custom"];
        if latest.is_too_large {
            modes.retain(|mode| *mode != "values");
        } else if self.reads_events(schema) && (!latest.is_large || self.dispatched_events == Some(true)) {
            modes.push("events");
        }
        let mut config = json!({"configurable": self.configurable(call)});
        if let Some(limit) = self.recursion_limit {
            config["recursion_limit"] = limit.into();
        }
        let mut options = json!({
            "assistant_id": self.graph,
            "config": config,
            "stream_mode": modes,
            "stream_subgraphs": true,
            "if_not_exists": if_not_exists,
            "multitask_strategy": "reject",
            "on_disconnect": "cancel",
        });
        if call.recoverable {
            options["on_disconnect"] = "continue".into();
            options["stream_resumable"] = true.into();
            options["metadata"] = json!({RUN_KEY: call.run});
        }
        options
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
}

/// Where graphs written for the AG-UI and CopilotKit integrations look for the client's tools and context.
fn client_keys(call: &Call<'_>) -> [(String, Value); 3] {
    let tools = call.tools.iter().map(|tool| {
        let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
        json!({"type": "function", "name": tool.name, "function": function})
    });
    let tools: Value = tools.collect();
    let (schemas, context): (Vec<_>, Vec<_>) = call.context.iter().partition(|entry| a2ui::is_schema(entry));
    let mut ag_ui = json!({"tools": tools, "context": context});
    if let Some(schema) = schemas.first() {
        ag_ui["a2ui_schema"] = schema.value.as_str().into();
    }
    // With no entry, CopilotKit's middleware shows the model the run's `configurable` instead, and so the caller's name.
    let context = match call.context {
        [] => json!([{"description": "Context from the page", "value": "none"}]),
        entries => json!(entries),
    };
    [
        ("ag-ui".to_owned(), ag_ui),
        ("copilotkit".to_owned(), json!({"actions": tools, "context": context})),
        ("tools".to_owned(), tools),
    ]
}
