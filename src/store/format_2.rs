//! Formats 1 and 2 kept a thread's last run and its open calls inside its state machine. This makes records of them.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;

use super::{EncodedCall, EncodedRun, decode, encode};
use crate::agui::{Ending, Message, Reason, RunIds, ToolCall};
use crate::clock::Millis;
use crate::thread::{
    CallStatus, Calls, Executor, Figures, Phase, Purpose, Question, Receipt, Recovery, ReplyTo, RunRecord, SideInput,
    StateMachine, Status, TurnRecord, Wait,
};

/// Whether an agent's rules hide a tool. Those formats did not store which calls had been hidden.
pub type HidesTool<'a> = dyn Fn(&str, &str) -> bool + Sync + 'a;

pub(super) struct OldThread {
    machine: StateMachine,
    moved: Moved,
}

/// The members that the state machine no longer has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Moved {
    last_run: Option<OldRun>,
    pending_calls: Vec<String>,
    hides_tools: bool,
}

#[derive(Deserialize)]
struct OldRun {
    token: String,
    id: String,
    request_id: String,
    ending: Value,
    figures: Option<Figures>,
    recovery: Option<OldRecovery>,
    #[serde(default)]
    earlier_uuids: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldRecovery {
    request: OldRequest,
    crashes: u32,
    is_handed_over: bool,
    whole_messages: usize,
    turn: OldTurn,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldRequest {
    /// Its `permissions` and `limited_as`.
    caller: Recovery,
    had_state: bool,
    was_empty: bool,
    #[serde(flatten)]
    input: SideInput,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldTurn {
    number: u32,
    id: String,
    has_answers: bool,
    is_accepted: bool,
    handle: Option<Value>,
}

/// The `memo` of an interrupt that the gateway raised.
#[derive(Deserialize)]
struct HeldCall {
    call_id: String,
    target: Option<(String, String)>,
    asked: Option<Asked>,
}

#[derive(Deserialize)]
struct Asked {
    question: Value,
    way_back: ReplyTo,
}

pub(super) struct Upgraded {
    pub(super) machine: String,
    pub(super) status: Status,
    pub(super) run: Option<EncodedRun>,
    pub(super) calls: Vec<EncodedCall>,
}

impl OldThread {
    /// `None` if it is damaged, and is to be left as it is.
    pub(super) fn read(standing: &str) -> Option<Self> {
        Some(Self { machine: decode(standing)?, moved: decode(standing)? })
    }

    pub(super) fn has_calls(&self) -> bool {
        let Self { machine, moved } = self;
        let is_held = machine.interrupts().iter().any(|interrupt| interrupt.by_gateway);
        is_held || moved.hides_tools || !moved.pending_calls.is_empty() || !machine.own_calls().is_empty()
    }

    /// `bodies` are all of its messages, oldest first, and are needed only if it [has calls](Self::has_calls).
    pub(super) fn upgrade(self, updated_at: Millis, bodies: &[String], hides: impl Fn(&str) -> bool) -> Upgraded {
        let messages: Vec<Message> = bodies.iter().filter_map(|body| decode(body)).collect();
        let calls = self.calls(&messages, hides);
        let run = self.moved.last_run.map(|run| run.upgrade(updated_at));
        Upgraded {
            machine: encode(&self.machine),
            status: Status::of(&self.machine, run.as_ref()),
            run: run.as_ref().map(EncodedRun::from),
            calls: calls.iter().map(EncodedCall::from).collect(),
        }
    }

    fn calls(&self, messages: &[Message], hides: impl Fn(&str) -> bool) -> Calls {
        let made: HashMap<&str, &ToolCall> =
            messages.iter().flat_map(|message| &message.tool_calls).map(|call| (call.id.as_str(), call)).collect();
        let answered: HashSet<&String> = messages.iter().filter_map(|message| message.tool_call_id.as_ref()).collect();
        let tool = |id: &str| made.get(id).map_or("", |call| &call.function.name);

        let mut calls = Calls::default();
        for id in &self.moved.pending_calls {
            calls.add(id, tool(id), "", CallStatus::Waiting(Wait::Page));
        }
        for id in self.machine.own_calls().iter().filter(|id| !answered.contains(id)) {
            calls.add(id, tool(id), "", CallStatus::Started);
        }
        for interrupt in self.machine.interrupts().iter().filter(|interrupt| interrupt.by_gateway) {
            let Some(held) = interrupt.memo.as_ref().and_then(|memo| HeldCall::deserialize(memo).ok()) else {
                continue;
            };
            let mut questions = match calls.get(&held.call_id).map(|call| &call.status) {
                Some(CallStatus::Waiting(Wait::Questions(earlier))) => earlier.clone(),
                _ => Vec::new(),
            };
            let question = held.asked.map(|asked| Question { params: asked.question, reply_to: asked.way_back });
            questions.extend(question.map(|question| (interrupt.id.clone(), question)));
            let wait =
                if questions.is_empty() { Wait::Approval(interrupt.id.clone()) } else { Wait::Questions(questions) };
            calls.add(&held.call_id, tool(&held.call_id), "", CallStatus::Waiting(wait)).executor =
                held.target.map_or(Executor::BuiltIn, |(server, tool)| Executor::Mcp { server, tool });
        }
        let is_hidden = |call: &&&ToolCall| self.moved.hides_tools && hides(&call.function.name);
        for call in made.values().filter(is_hidden) {
            calls.hide(call);
        }
        calls
    }
}

impl OldRun {
    fn upgrade(self, started_at: Millis) -> RunRecord {
        let ids = RunIds { thread: String::new(), run: self.id, request: self.request_id };
        let mut run = RunRecord {
            uuid: self.token,
            earlier_uuids: self.earlier_uuids,
            started_at,
            figures: self.figures,
            ..RunRecord::new(&ids, Purpose::Chat)
        };
        let Some(OldRecovery { request, crashes, is_handed_over, whole_messages, turn }) = self.recovery else {
            run.phase = Phase::Ended(Ending::deserialize(self.ending).unwrap_or(Ending::Failed(Reason::Internal)));
            return run;
        };
        let OldTurn { number, id, has_answers, is_accepted, handle } = turn;
        let receipt = if is_accepted { Receipt::Accepted } else { Receipt::Unknown };
        run.turn = TurnRecord { number, id, receipt, has_answers, handle, ..TurnRecord::default() };
        let OldRequest { caller, had_state, was_empty, input } = request;
        run.is_empty = was_empty;
        run.recovery = Some(Box::new(Recovery { input, had_state, crashes, is_handed_over, whole_messages, ..caller }));
        run
    }
}
