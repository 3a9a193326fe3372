//! What the tests of the runtime adapters share.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::agui::{Answer, Content, Extra, Interrupt, Message, Role, ThreadAtStart, ToolCall, Warnings};
use crate::auth::Caller;
use crate::upstream::Call;
use crate::upstream::testing::Stream;

/// What a client ends up with, on one line: each message, then the ending.
pub fn summary(stream: &Stream) -> String {
    let describe = |message: &Value| {
        let text = message["content"].as_str().map(|text| match message["role"].as_str() {
            Some("reasoning") => format!("({text})"),
            Some("tool") => format!("<{text}>"),
            _ => text.to_owned(),
        });
        let calls = message["toolCalls"].as_array().into_iter().flatten().map(|call| {
            let arguments: Value = serde_json::from_str(call["function"]["arguments"].as_str().unwrap()).unwrap();
            format!("{}{arguments}", call["function"]["name"].as_str().unwrap())
        });
        text.into_iter().chain(calls).collect::<Vec<_>>().join(" ")
    };
    let mut messages = stream.messages(Vec::new());
    // The calls of `paused_before` are made up, so a runtime's record of them is a rewrite, which a snapshot then shows.
    messages.retain(|message| message["id"] != "paused");
    let questions =
        stream.interrupts().iter().map(|i| format!("[{}]", i["message"].as_str().or(i["reason"].as_str()).unwrap()));
    let parts: Vec<_> = messages.iter().map(describe).chain([stream.ending().to_owned()]).chain(questions).collect();
    parts.join(" | ").replace('"', "'").replace('\n', "")
}

/// Checks every recording against a table of lines `name: summary`.
pub fn assert_summaries(actual: impl Iterator<Item = (String, Stream)>, table: &str) {
    let actual: Vec<String> = actual.map(|(name, stream)| format!("{name}: {}", summary(&stream))).collect();
    let expected: Vec<&str> = table.trim().lines().map(str::trim).collect();
    let unexpected: Vec<&str> = actual.iter().map(String::as_str).filter(|line| !expected.contains(line)).collect();
    assert!(unexpected.is_empty(), "not in the table:\n{}", unexpected.join("\n"));
    assert_eq!(actual.len(), expected.len());
}

/// A thread that is paused at every call that `recording` mentions.
pub fn paused_before(recording: &[u8]) -> ThreadAtStart {
    let text = str::from_utf8(recording).unwrap();
    let ids = text.match_indices("\"call_").filter_map(|(at, _)| text[at + 1..].split('"').next());
    let mut ids: Vec<&str> = ids.filter(|id| *id != "call_id").collect();
    ids.sort_unstable();
    ids.dedup();
    ThreadAtStart { history: Arc::new(vec![calling("paused", &ids)]), resumed: true, ..ThreadAtStart::default() }
}

pub fn said(id: &str, role: Role, text: &str) -> Message {
    Message::new(id, role, Some(Content::Text(text.into())))
}

pub fn calling(id: &str, calls: &[&str]) -> Message {
    let tool_calls = calls.iter().map(|call| ToolCall::new(*call, "refund", "{}")).collect();
    Message { tool_calls, ..Message::new(id, Role::Assistant, None) }
}

pub fn answer(id: &str, payload: Value) -> Answer {
    Answer {
        interrupt: Interrupt { id: id.into(), ..Interrupt::default() },
        cancelled: payload.is_null(),
        payload,
        extra: Extra::new(),
        decisions: Vec::new(),
    }
}

/// A call whose input is the last `new` messages of `history`.
pub fn call(history: &[Message], new: usize) -> Call<'_> {
    static CALLER: LazyLock<Caller> = LazyLock::new(Caller::anonymous);
    static EXTRA: LazyLock<Extra> = LazyLock::new(Extra::new);
    static WARNINGS: LazyLock<Warnings> = LazyLock::new(Warnings::default);
    Call {
        recoverable: false,
        thread: "thread",
        run: "run",
        caller: &CALLER,
        names_the_caller: false,
        history,
        input: &history[history.len() - new..],
        retried: &[],
        rewound: false,
        moved: false,
        first: false,
        resume: &[],
        tools: &[],
        tool_notes: None,
        context: &[],
        state: None,
        client_state: None,
        removed_keys: &[],
        forwarded_props: None,
        extra: &EXTRA,
        continues: false,
        profile: None,
        refusal: None,
        memo: None,
        required_tool: None,
        warnings: &WARNINGS,
    }
}

/// The value of `field` in each item of a list.
pub fn each(list: &Value, field: &str) -> Value {
    json!(list.as_array().unwrap().iter().map(|item| &item[field]).collect::<Vec<_>>())
}
