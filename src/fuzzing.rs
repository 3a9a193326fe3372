//! Entry points for `fuzz/`. Each gives journals, which the fuzzer reads as a client would and judges.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::json;

use crate::agui::{
    BodyText, Content, Contract, Ending, InputLimits, Message, Role, RunInput, Sequencer, State, StatePlace,
    ThreadAtStart, ToolCall, json,
};
use crate::thread::{CallStatus, Thread, Wait};
use crate::thread::{ClientCopy, HistorySource, Plan, Rules, Seen, Sent, StateHistory, StateMachine, Trigger, plan};
pub use crate::upstream::replay::sse_of;
use crate::upstream::replay::{journal_of, run_ids};

/// A resumed run whose upstream answers with `body`, in pieces of `size` bytes. `None` for an unknown target.
pub fn answer(target: &str, body: &[u8], size: usize) -> Option<Vec<u8>> {
    let opening = ThreadAtStart { history: Arc::new(thread()), resumed: true, ..ThreadAtStart::default() };
    Some(journal_of(opening, crate::upstream::fuzzing::reading(target)?, body, size))
}

/// The runs that a request starts, on a thread in each of three states and under each source of history.
pub fn request(body: &[u8]) -> Vec<Vec<u8>> {
    let limits = InputLimits { json_depth: 32, id_length: 128, messages: 100 };
    let Ok(Ok(input)) = BodyText::new(body.to_vec(), StatePlace::Top, |_| None)
        .parse()
        .map(|body| RunInput::parse(body, Contract::Run, limits))
    else {
        return Vec::new();
    };
    let machines = [
        json!({"waiting": [said("u3", Role::User)]}),
        json!({"interrupts": [{"id": "i1", "tool_call_id": "call_2"}]}),
        json!({"input": ["u2"], "undelivered": ["u2"]}),
    ];
    let mut machines: Vec<StateMachine> = machines.into_iter().flat_map(serde_json::from_value).collect();
    machines[0].calls.add("call_2", "f", "", CallStatus::Waiting(Wait::Page));
    let under = |history| {
        let (rules, input) = (
            Rules {
                history,
                rewind: true,
                allow_system_messages: false,
                empty_runs: false,
                approves_by_result: true,
                ignores_repeats: false,
            },
            &input,
        );
        machines.iter().filter_map(move |machine| run(rules, machine, input))
    };
    [HistorySource::Stored, HistorySource::Branch, HistorySource::Client].into_iter().flat_map(under).collect()
}

fn run(rules: Rules, machine: &StateMachine, input: &RunInput) -> Option<Vec<u8>> {
    let (mut history, mut sent) = (thread(), input.messages.clone());
    let request = Sent {
        messages: &mut sent,
        resume: &input.resume,
        trigger: Trigger::Messages,
        set_aside: &[],
        at: SystemTime::now(),
    };
    let stored = Thread { machine: machine.clone(), ..Thread::new("t", "o", "a") };
    let Plan::Run(turn) = plan(rules, &stored, &history, request) else { return None };
    for message in &turn.append {
        let speaks_for_the_caller = matches!(message.role, Role::User | Role::Tool);
        assert!(!message.role.instructs() && (speaks_for_the_caller || rules.history != HistorySource::Stored));
        let read_back = serde_json::from_slice::<Message>(&json::to_vec(message));
        assert!(read_back.is_ok_and(|stored| stored.says_the_same(message)), "cannot be stored: {message:?}");
    }
    let superseded: HashSet<String> = history.drain(turn.keep..).map(|message| message.id).collect();
    history.extend(turn.append);
    assert!(turn.machine.input().iter().all(|id| history.iter().any(|message| message.id == *id)), "input was lost");

    let copy = ClientCopy::compare(sent, &history, &superseded, turn.machine.input(), &Default::default());
    let (base, current) =
        (State::of(&json!({"counter": 0, "log": [1]})), State::of(&json!({"counter": 1, "log": [1, {}]})));
    let mut states = StateHistory::default();
    states.note_change(Some(&base), &current, 1);
    let seen = Seen::Part { moments: 1..=2, set_aside: None };
    let state = Some(input.state.as_ref().map_or(current.clone(), |sent| states.merge(&current, sent, &seen, &[])));
    let opening =
        ThreadAtStart { history: Arc::new(history), foreign: copy.foreign, state, ..ThreadAtStart::default() };
    let mut out = Sequencer::start(run_ids(), opening);
    out.sync_messages(&copy.held);
    out.sync_state(input.state.as_ref());
    Some(out.finish(Ending::Success, None))
}

/// Two turns, the second of which waits for a tool's result.
fn thread() -> Vec<Message> {
    let calling = |id, call| Message { tool_calls: vec![ToolCall::new(call, "f", "{}")], ..said(id, Role::Assistant) };
    let result = Message::tool_result("t1", "call_0", Content::Text("hi".into()));
    vec![said("u1", Role::User), calling("a1", "call_0"), result, said("u2", Role::User), calling("a2", "call_2")]
}

fn said(id: &str, role: Role) -> Message {
    Message::new(id, role, Some(Content::Text("hi".into())))
}
