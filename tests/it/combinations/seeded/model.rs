//! Plays a script as both models and as the runtime, and keeps its own books.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;

use super::features::{Feature, Features};
use super::script::{BLOCKED, End, HIDDEN, MARGIN, MASKED, PRIVATE, Turn, words};
use crate::combinations::fixtures::replies::{
    call_event, card_result, event, outage, pausing_run, spending, without_usage,
};
use crate::combinations::fixtures::requests::SUGGEST_TOOL;
use crate::support::{Gate, Reply, Seen, Upstream, chat};

pub struct Model {
    pub server: Upstream,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Each request takes the next turn, and gets a plain answer if there is none.
    pub script: VecDeque<Turn>,
    /// While this is set, titles and suggestions wait for it. They report no usage then, since they may be stopped.
    pub side_gate: Option<Gate>,
    pub side_requests: usize,
    pub hangs: usize,
    /// The tokens that each model has reported.
    pub reported: BTreeMap<String, u64>,
    pub has_unreported_turns: bool,
    answers: u64,
}

impl Model {
    pub async fn start(features: Features) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        Self { server: Upstream::start(move |seen| shared.lock().unwrap().answer(seen, &features)).await, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// What a tool returns, whoever runs it.
pub fn result_of(tool: &str, features: &Features) -> String {
    let text = format!("{} {}", words(features), if tool == "open_vault" { HIDDEN } else { "" });
    if features.has(Feature::A2ui) && tool != "pay" { card_result(&text) } else { text }
}

impl State {
    fn answer(&mut self, seen: &Seen, features: &Features) -> Reply {
        if seen.path.starts_with("/runtime") {
            return self.answer_as_runtime(seen, features);
        }
        // A title's request offers no tool.
        match seen.body["tools"][0]["function"]["name"].as_str() {
            None | Some(SUGGEST_TOOL) => self.answer_side_request(seen, features),
            Some(_) => self.take_turn(seen, features),
        }
    }

    fn take_turn(&mut self, seen: &Seen, features: &Features) -> Reply {
        if seen.body["model"] == "first" && self.script.front().is_some_and(|turn| turn.needs_fallback) {
            return outage();
        }
        let turn = self.script.pop_front().unwrap_or_default();
        let [start, end] = MASKED.map(|token| features.text(Feature::Masking, token));
        let mut reply = Reply::sse().token(&format!("On your {PRIVATE}: {start}")).token(&format!("{end}. "));
        for (index, call) in turn.calls.iter().enumerate() {
            let function = json!({"name": call.tool, "arguments": call.arguments.to_string()});
            reply =
                reply.data(chat::chunk(json!({"tool_calls": [{"index": index, "id": call.id, "function": function}]})));
        }
        self.has_unreported_turns |= turn.end != End::Whole;
        self.hangs += usize::from(turn.end == End::Hangs);
        match turn.end {
            End::Whole => self.report_usage(seen, reply),
            End::Hangs => reply.token(start).hang(),
            End::Blocked => reply.token(BLOCKED[0]).token(BLOCKED[1]).token(" and more.").hang(),
        }
    }

    /// It repeats hidden text if it is given any, as a model might.
    fn answer_side_request(&mut self, seen: &Seen, features: &Features) -> Reply {
        let hidden = if seen.body.to_string().contains(HIDDEN) { HIDDEN } else { "" };
        let text = format!("{} {hidden}", words(features));
        let reply = match seen.body.get("tools") {
            Some(_) => Reply::sse().call("s", SUGGEST_TOOL, &json!({"suggestions": [text]}).to_string()),
            None => Reply::sse().token(&text),
        };
        self.side_requests += 1;
        let Some(gate) = &self.side_gate else { return self.report_usage(seen, reply) };
        self.has_unreported_turns = true;
        without_usage(reply).delay_head(gate)
    }

    fn answer_as_runtime(&mut self, seen: &Seen, features: &Features) -> Reply {
        let mut events = vec![event("TEXT_MESSAGE_CHUNK", json!({"messageId": "m", "delta": words(features)}))];
        let state = json!({"note": words(features), "margin": features.text(Feature::State, MARGIN)});
        events.push(event("STATE_SNAPSHOT", json!({"snapshot": state})));
        for call in self.script.pop_front().unwrap_or_default().calls {
            events.push(call_event(&call.id, call.tool, &call.arguments));
            if call.tool != "send" {
                let (id, content) = (format!("result-{}", call.id), result_of(call.tool, features));
                events.push(event(
                    "TOOL_CALL_RESULT",
                    json!({"messageId": id, "toolCallId": call.id, "content": content}),
                ));
            }
        }
        pausing_run(seen, &events)
    }

    /// Far more than any estimate, and different each time.
    fn report_usage(&mut self, seen: &Seen, reply: Reply) -> Reply {
        self.answers += 1;
        let (input, output) = (100_000 + self.answers * 100, 10_000 + self.answers);
        *self.reported.entry(seen.body["model"].as_str().unwrap().to_owned()).or_default() += input + output;
        spending(reply, input, output)
    }
}
