//! Any sequence of updates makes a valid stream, and the stored transcript is what a client ends up with.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Sequencer, ThreadAtStart};
use crate::agui::*;
use crate::upstream::testing::read;

/// Few names, so that keys collide with each other and with the history all the time.
const KEYS: [&str; 7] = ["a", "b", "c", "u1", "a1", "c1", ""];
const TEXTS: [&str; 6] = ["", " ", "x", "{\"q\":1}", "line\nbreak\r\u{2028}", "€\"\\"];

fn ids() -> RunIds {
    RunIds { thread: "t\n".into(), run: "r".into(), request: "q".into() }
}

fn history() -> Vec<Message> {
    let mut assistant = Message::new("a1", Role::Assistant, None);
    assistant.tool_calls.push(ToolCall::new("c1", "find", "{}"));
    vec![Message::new("u1", Role::User, Some(Content::Text("hi".into()))), assistant]
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn random_value(rng: &mut Rng) -> Value {
    let long = "long enough that a delta is the smaller event, even when it has a few operations in it".repeat(3);
    match rng.u8(..6) {
        0 => json!(null),
        1 => json!([1, pick(rng, &TEXTS)]),
        _ => json!({pick(rng, &KEYS): pick(rng, &TEXTS), "secret": rng.u8(..2), "long": long}),
    }
}

fn random_patch(rng: &mut Rng) -> json_patch::Patch {
    let paths = ["", "/a", "/b", "/a/0", "/secret", "/-"];
    let (op, path, from) =
        (pick(rng, &["add", "remove", "replace", "copy", "move"]), pick(rng, &paths), pick(rng, &paths[1..4]));
    serde_json::from_value(json!([{"op": op, "path": path, "from": from, "value": rng.u8(..)}])).unwrap()
}

fn push_random(rng: &mut Rng, out: &mut Sequencer) -> Result<(), Violation> {
    let (key, other, text, value) = (pick(rng, &KEYS), pick(rng, &KEYS), pick(rng, &TEXTS), random_value(rng));
    let (maybe, subagent) = (rng.bool().then_some(other), pick(rng, &["s1", "s2"]));
    let object = value.as_object().cloned().unwrap_or_default();
    let update = match rng.u8(..30) {
        0 => Update::TextStart { key, role: pick(rng, &[Role::Assistant, Role::User, Role::Tool]), name: None },
        1..=3 => Update::Text { key, delta: text },
        4 => Update::TextEnd { key },
        5 | 6 => Update::Reasoning { key, delta: text },
        7 => Update::ReasoningEnd { key },
        8 | 9 => Update::ToolCall { key, name: "find", parent: maybe },
        10 | 11 => Update::ToolArgs { key, delta: text },
        12 => Update::ToolCallEnd { key },
        13 => Update::ToolResult { call: key, key: maybe, content: Content::Text(text.into()) },
        14 => Update::Encrypted {
            entity: pick(rng, &[Entity::Message(key), Entity::Reasoning(key), Entity::ToolCall(key)]),
            value: "e",
        },
        15 => Update::StepStart { name: key },
        16 => Update::StepEnd { name: key },
        17 => Update::State(value.clone()),
        18 => Update::StateKeys(object),
        19 => Update::StatePatch(random_patch(rng)),
        20 => Update::Activity { key, activity_type: "plan", content: object, replace: rng.bool() },
        21 => Update::ActivityPatch { key, activity_type: maybe, patch: random_patch(rng) },
        22 => Update::SubagentStart(Subagent {
            id: subagent,
            name: "helper",
            description: None,
            parent_subagent: Some("s1"),
            parent_call: maybe,
            parent_message: maybe,
        }),
        23 => Update::SubagentEnd {
            id: subagent,
            end: pick(rng, &[SubagentEnd::Failed, SubagentEnd::Finished { result: None }]),
        },
        24 => Update::Custom { name: key, value: &value },
        25 => Update::Usage(Usage { input_tokens: Some(rng.u64(..)), ..Usage::default() }),
        26 => Update::Withdraw(pick(rng, &[Entity::Message(key), Entity::Reasoning(key), Entity::ToolCall(key)])),
        27 | 28 => {
            let role = pick(rng, &[Role::Assistant, Role::User, Role::Tool, Role::Reasoning, Role::Activity]);
            Update::Rewrite(Box::new(Message {
                tool_calls: vec![ToolCall::new(other, "edited", text)],
                tool_call_id: Some(key.into()),
                ..Message::new(key, role, Some(Content::Text(text.into())))
            }))
        }
        _ => Update::Result(value.clone()),
    };
    let extra = Extra::from_iter([("metadata".to_owned(), json!({other: 1}))]);
    let extra = (rng.u8(..6) == 0).then_some(&extra);
    out.push_marked(update, Marks { subagent: (rng.u8(..5) == 0).then_some(subagent), extra })
}

fn random_ending(rng: &mut Rng) -> Ending {
    let interrupt = |id: &str| Interrupt { id: id.into(), tool_call_id: Some("a".into()), ..Interrupt::default() };
    match rng.u8(..6) {
        0 => Ending::Cancelled,
        1 => Ending::Failed(Reason::Truncated),
        2 => Ending::TokenLimit,
        3 => Ending::Interrupted(["i", "j", "i"][..rng.usize(..4)].iter().copied().map(interrupt).collect()),
        _ => Ending::Success,
    }
}

/// What has to agree between the store and a client: each message's id, text and calls.
fn essentials(messages: Vec<Value>) -> Vec<Value> {
    let calls = |m: &Value| {
        m["toolCalls"].as_array().into_iter().flatten().map(|c| json!([c["id"], c["function"]])).collect::<Value>()
    };
    let shown = messages.iter().filter(|message| message["role"] != "activity");
    shown.map(|m| json!([m["id"], m["role"], m["content"].as_str().unwrap_or_default(), calls(m)])).collect()
}

#[test]
fn any_updates_make_a_valid_stream() {
    for seed in 0..3000 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let hidden: Arc<[String]> = Arc::new(["secret".to_owned()]);
        let opening = ThreadAtStart {
            history: Arc::new(history()),
            view: crate::agui::View::new(Default::default(), Default::default(), Some(hidden.clone())),
            resumed: rng.bool(),
            ..ThreadAtStart::default()
        };
        let mut out = Sequencer::start(ids(), opening);
        // A real run ends at its first violation. Going on shows that one leaves nothing half done.
        for _ in 0..rng.usize(..60) {
            // A repeated delta takes a shorter path.
            if rng.bool() {
                push_random(&mut rng.clone(), &mut out).ok();
            }
            push_random(rng, &mut out).ok();
        }
        let unsealed = out.journal().pending().to_vec();
        let ending = out.seal(random_ending(rng), rng.u8(..8) == 0);
        let stored: Vec<Value> = out.transcript().all().map(|message| json!(message)).collect();
        let state = out.state().map_or(json!({}), |state| state.without(&hidden).to_value());
        let journal = out.finish(ending, None);

        for versioned in [true, false] {
            let stream = read(&journal, versioned);
            assert_eq!(stream.state(json!({})), state);
            assert_eq!(
                essentials(stream.messages(history().iter().map(|m| json!(m)).collect())),
                essentials(stored.clone())
            );

            let mut rest = Journal::taking_over(&unsealed);
            rest.end(&Outcome::new(ids(), Ending::Failed(Reason::Lost)));
            assert_eq!(read(&[&unsealed, rest.pending()].concat(), versioned).ending(), "lost");
        }
    }
}

#[test]
fn a_state_change_takes_the_smaller_event() {
    let big = json!({"notes": "n".repeat(200), "count": 1});
    let mut out = Sequencer::start(ids(), ThreadAtStart { state: Some(State::of(&big)), ..ThreadAtStart::default() });
    for state in [big.clone(), json!({"notes": big["notes"], "count": 2}), json!({"count": 3})] {
        out.push(Update::State(state)).unwrap();
    }
    let stream = read(&out.finish(Ending::Success, None), true);
    assert_eq!(stream.types(), ["RUN_STARTED", "STATE_DELTA", "STATE_SNAPSHOT", "RUN_FINISHED"]);
    assert_eq!(stream.events[1]["delta"], json!([{"op": "replace", "path": "/count", "value": 2}]));
}

#[test]
fn a_patch_cannot_double_the_state_without_end() {
    let doubling = (0..64).map(|n| json!({"op": "copy", "from": "/a", "path": format!("/a/{n}")})).collect();
    let state = json!({"a": {"text": "x".repeat(1 << 20)}});
    let mut out = Sequencer::start(ids(), ThreadAtStart { state: Some(State::of(&state)), ..ThreadAtStart::default() });
    out.push(Update::StatePatch(serde_json::from_value(doubling).unwrap())).unwrap();
    assert_eq!((out.state(), out.repairs()), (Some(&State::of(&state)), 1));
}

#[test]
fn many_small_patches_cannot_copy_without_end() {
    let state = json!({"a": "x".repeat(6 << 20)});
    let mut out = Sequencer::start(ids(), ThreadAtStart { state: Some(State::of(&state)), ..ThreadAtStart::default() });
    for path in ["/b", "/c", "/d", "/e"] {
        let patch = serde_json::from_value(json!([{"op": "copy", "from": "/a", "path": path}])).unwrap();
        out.push(Update::StatePatch(patch)).unwrap();
    }
    assert_eq!((out.state().unwrap().to_value().as_object().unwrap().len(), out.repairs()), (3, 2));
}

#[test]
fn a_snapshot_too_large_for_clients_loses_inline_media_first() {
    let picture = |id: &str| {
        let content = json!([{"type": "text", "text": id}, {"type": "image", "source": {"type": "data", "mimeType": "image/png", "value": "A".repeat(6 << 20)}}]);
        Message::new(id, Role::User, Some(parse_content(content).unwrap()))
    };
    let mut out = Sequencer::start(
        ids(),
        ThreadAtStart { history: Arc::new(vec![picture("old"), picture("new")]), ..ThreadAtStart::default() },
    );
    out.sync_messages(&[]);
    let messages = read(&out.finish(Ending::Success, None), true).messages(Vec::new());
    assert_eq!(messages.iter().map(|message| message["content"].as_array().unwrap().len()).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn an_encrypted_values_type_is_stored_with_it_and_goes_with_it() {
    let mut out = Sequencer::start(ids(), ThreadAtStart::default());
    let typed = Extra::from_iter([("encryptedValueType".to_owned(), json!("acme.key"))]);
    for (extra, stored) in [(Some(&typed), json!("acme.key")), (None, json!(null))] {
        let update = Update::Encrypted { entity: Entity::Reasoning("r"), value: "e" };
        out.push_marked(update, Marks { subagent: None, extra }).unwrap();
        assert_eq!(json!(out.transcript().added())[0]["encryptedValueType"], stored);
    }
}
