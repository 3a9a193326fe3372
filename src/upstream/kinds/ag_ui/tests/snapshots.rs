//! A server's `MESSAGES_SNAPSHOT` as its last word.

use serde_json::{Value, json};

use super::{after, scripted};
use crate::agui::Role;
use crate::upstream::kinds::graph::testing::{said, summary};

fn text(id: &str, delta: &str) -> Value {
    json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": id, "delta": delta})
}

fn call(id: &str, arguments: &str) -> Value {
    json!({"type": "TOOL_CALL_CHUNK", "toolCallId": id, "toolCallName": "f", "delta": arguments})
}

fn snapshot(messages: Value) -> Value {
    json!({"type": "MESSAGES_SNAPSHOT", "messages": messages})
}

fn reply(id: &str, content: &str) -> Value {
    json!({"id": id, "role": "assistant", "content": content, "toolCalls": null})
}

#[test]
fn a_snapshot_adds_only_what_was_not_streamed() {
    let call = json!({"id": "c1", "function": {"name": "f", "arguments": "{}"}});
    let events = |asked| {
        json!([
            {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m1", "delta": "Streamed"},
            {"type": "MESSAGES_SNAPSHOT", "messages": [
                {"id": "k1", "role": "assistant", "content": "An earlier turn"},
                {"id": "k2", "role": "user", "content": asked},
                {"id": "k9", "role": "assistant", "content": "Streamed"},
                {"id": "k10", "role": "assistant", "content": "Only here", "toolCalls": [call]},
                {"id": "k11", "role": "tool", "toolCallId": "c1", "content": "ok"},
            ]},
        ])
    };
    let history = [said("u1", Role::User, "hi")];
    let stream = after(&history, events("hi"));
    assert_eq!(summary(&stream), "Streamed | Only here f{} | <ok> | success");
    assert_eq!(stream.values("TEXT_MESSAGE_START", "messageId"), ["m1", "k10"]);
    assert_eq!(summary(&after(&history, events("the turn before"))), "Streamed | success");
}

#[test]
fn a_snapshot_rewrites_and_removes_what_was_streamed() {
    let edited = json!([{"id": "c1", "function": {"name": "f", "arguments": "{\"to\":\"[email]\"}"}}]);
    let result = |call: &str| json!({"type": "TOOL_CALL_RESULT", "messageId": format!("r{call}"), "toolCallId": call, "content": "raw"});
    let cases = [
        (json!([text("m1", "card 4111"), snapshot(json!([reply("m1", "card [x]")]))]), "card [x] | success"),
        (json!([text("m1", "card 4111"), snapshot(json!([reply("other", "card [x]")]))]), "card [x] | success"),
        (
            json!([text("m1", "route"), call("c1", "{}"), text("m2", "Hi"), snapshot(json!([reply("m2", "Hi")]))]),
            "Hi | success",
        ),
        (
            json!([call("c1", "{}"), result("c1"), text("m2", "Hi"), snapshot(json!([reply("m2", "Hi")]))]),
            "Hi | success",
        ),
        (
            json!([
                call("c1", "{\"to\":\"bob\"}"),
                result("c1"),
                snapshot(json!([
                    {"id": "k1", "role": "assistant", "toolCalls": edited},
                    {"id": "k2", "role": "tool", "toolCallId": "c1", "content": "clean"},
                ]))
            ]),
            "f{'to':'[email]'} | <clean> | success",
        ),
    ];
    for (events, expected) in cases {
        assert_eq!(summary(&scripted(events)), expected);
    }
}

#[test]
fn a_snapshot_says_nothing_of_what_follows_it_and_the_last_one_counts() {
    let stream = scripted(json!([
        text("m1", "One"),
        snapshot(json!([reply("m1", "One")])),
        text("m1", " more"),
        text("m2", "Two")
    ]));
    assert_eq!(summary(&stream), "One more | Two | success");
    let stream = scripted(json!([text("m1", "One"), snapshot(json!([])), snapshot(json!([reply("m1", "One")]))]));
    assert_eq!(summary(&stream), "One | success");
    assert!(stream.all("MESSAGES_SNAPSHOT").is_empty(), "nothing changed");
}

#[test]
fn earlier_turns_are_rewritten_but_never_removed() {
    let history =
        [said("u1", Role::User, "old"), said("a1", Role::Assistant, "ok"), said("u2", Role::User, "mail bob")];
    let stream = after(
        &history,
        json!([snapshot(json!([{"id": "u2", "role": "user", "content": "mail [x]"}, reply("m", "Hi")]))]),
    );
    assert_eq!(summary(&stream), "Hi | old | ok | mail [x] | success");
}

#[test]
fn what_only_a_snapshot_holds_arrives() {
    let messages = json!([
        {"id": "r1", "role": "reasoning", "content": "", "encryptedValue": "sealed", "encryptedValueType": "acme.key"},
        {"id": "p1", "role": "activity", "activityType": "plan", "content": {"done": 1}},
        {"id": "m1", "role": "assistant", "content": "Hi", "metadata": {"source": "kb"}},
    ]);
    let stream = scripted(json!([text("m1", "Hi"), snapshot(messages.clone())]));
    assert_eq!(stream.all("MESSAGES_SNAPSHOT")[0]["messages"], json!([messages[2], messages[0], messages[1]]));
}
