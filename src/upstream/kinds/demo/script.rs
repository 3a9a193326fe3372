//! What the demo agent says. A word in the user's message picks the scene.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::agui::approval::{Decision, Proposal};
use crate::agui::{Answer, Interrupt, Role, State, Tool, mint_id};
use crate::upstream::Call;

#[derive(Serialize, Deserialize)]
pub enum Cue {
    Think(String),
    Say(String),
    Call(String),
    Arguments(String),
    State(Map<String, Value>),
    Ask(Box<Interrupt>),
    Fail,
}

const GREETING: &str = "Hello! I am the gateway's scripted demo agent, not a model. Say \"think\", \"tool\", \"state\", \
                        \"approve\", \"slow\" or \"fail\" to see what a run can do.";

/// The cues for this run, and the pause before each.
pub fn for_call(call: &Call<'_>) -> (Vec<Cue>, Duration) {
    const BRISK: Duration = Duration::from_millis(12);
    if let Some(answer) = call.resume.first() {
        let verdict = if is_approval(answer) { "approved" } else { "not approved" };
        return (say(&format!("The demo refund was {verdict}.")).collect(), BRISK);
    }
    let Some(last) = call.history.iter().rfind(|message| matches!(message.role, Role::User | Role::Tool)) else {
        return (say(GREETING).collect(), BRISK);
    };
    let text = last.text();
    if last.role == Role::Tool {
        return (say(&format!("The tool answered: {}", text.chars().take(200).collect::<String>())).collect(), BRISK);
    }
    let scene = text.split(|c: char| !c.is_alphanumeric()).find_map(|word| match word.to_lowercase().as_str() {
        "think" => Some((think(), BRISK)),
        "tool" => Some((use_tool(call.tools.first()), BRISK)),
        "state" => Some((count(call.state), BRISK)),
        "approve" => Some((ask(), BRISK)),
        "slow" => Some(((1..=60).map(|n| Cue::Say(format!("word{n} "))).collect(), Duration::from_millis(250))),
        "fail" => Some((say("This run is about to fail, on purpose.").chain([Cue::Fail]).collect(), BRISK)),
        _ => None,
    });
    scene.unwrap_or_else(|| (say(GREETING).collect(), BRISK))
}

fn words(text: &str, cue: fn(String) -> Cue) -> impl Iterator<Item = Cue> {
    text.split_inclusive(' ').map(move |word| cue(word.to_owned()))
}

fn say(text: &str) -> impl Iterator<Item = Cue> {
    words(text, Cue::Say)
}

fn think() -> Vec<Cue> {
    let thought = words("The user wants to see reasoning. It streams first, as a message of its own.", Cue::Think);
    thought.chain(say("That was scripted reasoning, and this is the answer.")).collect()
}

fn use_tool(tool: Option<&Tool>) -> Vec<Cue> {
    let Some(tool) = tool else {
        return say("This request has no client tools. Send one in `tools` and I will call it.").collect();
    };
    let schema = tool.parameters.to_value();
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    let arguments = Value::Object(properties.map(|(name, schema)| (name.clone(), example(schema))).collect());
    let arguments = arguments.to_string();
    let pieces = arguments.split_inclusive([':', ',']).map(|piece| Cue::Arguments(piece.to_owned()));
    say("I will ask your page.").chain([Cue::Call(tool.name.clone())]).chain(pieces).collect()
}

fn example(schema: &Value) -> Value {
    let given = schema.get("default").or(schema.pointer("/examples/0")).or(schema.pointer("/enum/0"));
    given.cloned().unwrap_or_else(|| match schema.get("type").and_then(Value::as_str) {
        Some("number" | "integer") => json!(1),
        Some("boolean") => json!(true),
        Some("array") => json!([]),
        Some("object") => json!({}),
        _ => json!("teal"),
    })
}

fn count(state: Option<&State>) -> Vec<Cue> {
    let counter = state
        .and_then(|state| state.members()?.0.get("counter")?.get().parse::<i64>().ok())
        .unwrap_or(0)
        .saturating_add(1);
    let keys = Map::from_iter([("counter".to_owned(), counter.into())]);
    [Cue::State(keys)].into_iter().chain(say(&format!("The shared counter is now {counter}."))).collect()
}

fn ask() -> Vec<Cue> {
    let interrupt = Interrupt {
        id: mint_id(),
        reason: Some("confirmation".to_owned()),
        message: Some("Approve a demo refund of $40?".to_owned()),
        response_schema: Some(json!({"type": "object", "properties": {"approved": {"type": "boolean"}}})),
        value: Some(json!({"amount": 40})),
        ..Interrupt::default()
    };
    say("I need your approval first.").chain([Cue::Ask(Box::new(interrupt))]).collect()
}

fn is_approval(answer: &Answer) -> bool {
    Decision::of(&answer.payload, &Proposal::default()) == Some(Decision::Approve)
}
