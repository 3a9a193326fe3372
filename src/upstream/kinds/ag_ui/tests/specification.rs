//! Rules of the specification's prose that its fixtures do not show.

use serde_json::json;

use super::{RunDecoder, scripted, sse};
use crate::upstream::Framing;
use crate::upstream::kinds::graph::testing::summary;
use crate::upstream::testing::decode;

#[test]
fn each_subagent_has_its_own_lane_of_chunks() {
    let stream = scripted(json!([
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m1", "subagentRunId": "a", "delta": "Dear "},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m2", "subagentRunId": "b", "delta": "Hi "},
        {"type": "CUSTOM", "name": "the agent's own event ends neither"},
        {"type": "TEXT_MESSAGE_CHUNK", "subagentRunId": "a", "delta": "Alice"},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m2", "delta": "Bob"},
        {"type": "TOOL_CALL_CHUNK", "toolCallId": "c1", "toolCallName": "f", "parentMessageId": "m1", "subagentRunId": "a", "delta": "{\"to\":"},
        {"type": "TOOL_CALL_CHUNK", "toolCallId": "c2", "toolCallName": "f", "parentMessageId": "m2", "subagentRunId": "b", "delta": "{\"to\":"},
        {"type": "TOOL_CALL_CHUNK", "subagentRunId": "a", "delta": "\"alice\"}"},
        {"type": "TOOL_CALL_CHUNK", "subagentRunId": "b", "delta": "\"bob\"}"},
    ]));
    assert_eq!(summary(&stream), "Dear Alice f{'to':'alice'} | Hi Bob f{'to':'bob'} | success");
    assert_eq!(stream.all("TEXT_MESSAGE_START").len(), 2);
}

#[test]
fn a_chunk_that_two_subagents_could_own_fails_the_run() {
    let stream = scripted(json!([
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m1", "subagentRunId": "a", "delta": "A"},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m2", "subagentRunId": "b", "delta": "B"},
        {"type": "TEXT_MESSAGE_CHUNK", "delta": "whose?"},
    ]));
    assert_eq!(summary(&stream), "A | B | malformed");
}

#[test]
fn the_last_run_of_a_stream_decides_how_it_ends() {
    let started = json!({"type": "RUN_STARTED", "runId": "any"});
    let usage = |tokens: u32| json!([{"inputTokens": tokens}]);
    let paused = json!({"type": "RUN_FINISHED", "usage": usage(100), "outcome": {"type": "interrupt", "interrupts": [{"id": "i"}]}});
    let finished = json!({"type": "RUN_FINISHED", "usage": usage(7)});
    let failed = json!({"type": "RUN_ERROR", "message": "late"});
    for (events, ending, usage) in [
        (json!([paused, started, finished]), "success", usage(7)),
        (json!([failed, started, finished]), "success", usage(7)),
        (json!([finished, failed]), "upstream_error", usage(7)),
        (json!([finished, started]), "truncated", json!(null)),
    ] {
        let stream = decode(Framing::Sse, &sse(&events), RunDecoder::default);
        assert_eq!((stream.ending(), &stream.last()["usage"]), (ending, &usage), "{events}");
    }
}

#[test]
fn metadata_reaches_its_item_from_every_event() {
    let stream = scripted(json!([
        {"type": "REASONING_MESSAGE_START", "messageId": "r", "metadata": {"a": 1}},
        {"type": "REASONING_MESSAGE_CONTENT", "messageId": "r", "delta": "Hm"},
        {"type": "REASONING_MESSAGE_END", "messageId": "r", "metadata": {"b": 2}},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "Hi"},
        {"type": "TEXT_MESSAGE_CHUNK", "metadata": {"finish": "stop"}},
        {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "f"},
        {"type": "TOOL_CALL_END", "toolCallId": "c", "metadata": {"attempt": 2}},
        {"type": "RUN_FINISHED", "metadata": {"trace": "t-1"}},
    ]));
    let metadata = |kind| &stream.all(kind)[0]["metadata"];
    assert_eq!(metadata("REASONING_MESSAGE_END"), &json!({"a": 1, "b": 2}));
    assert_eq!(metadata("TEXT_MESSAGE_END"), &json!({"finish": "stop"}));
    assert_eq!(metadata("TOOL_CALL_END"), &json!({"attempt": 2}));
    assert_eq!(metadata("RUN_FINISHED"), &json!({"trace": "t-1"}));
}

#[test]
fn an_activity_delta_may_retype_it_replace_it_and_hold_unknown_operations() {
    let delta = |patch| json!({"type": "ACTIVITY_DELTA", "messageId": "p", "activityType": "report", "patch": patch});
    let stream = scripted(json!([
        {"type": "ACTIVITY_SNAPSHOT", "messageId": "p", "activityType": "plan", "content": {"done": 0}},
        delta(json!([{"op": "increment", "path": "/done"}, {"op": "replace", "path": "/done", "value": 1}])),
        delta(json!([{"op": "replace", "path": "", "value": "no object"}])),
        delta(json!([{"op": "replace", "path": "", "value": {"all": true}}])),
    ]));
    assert_eq!(stream.values("ACTIVITY_DELTA", "activityType"), ["report"]);
    assert_eq!(stream.all("ACTIVITY_DELTA")[0]["patch"], json!([{"op": "replace", "path": "/done", "value": 1}]));
    let contents: Vec<_> = stream.all("ACTIVITY_SNAPSHOT").iter().map(|event| &event["content"]).collect();
    assert_eq!(contents, [&json!({"done": 0}), &json!({"all": true})]);
}

#[test]
fn a_known_field_of_the_wrong_type_fails_the_run() {
    for event in [
        json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": 42}),
        json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "f", "delta": {"a": 1}}),
        json!({"type": "STATE_DELTA", "delta": {"op": "add", "path": "/a", "value": 1}}),
        json!({"type": "STATE_DELTA", "delta": [{"op": "add", "value": 1}]}),
        json!({"type": "ACTIVITY_SNAPSHOT", "messageId": "p", "activityType": "plan", "content": "text"}),
        json!({"type": "MESSAGES_SNAPSHOT", "messages": {}}),
        json!({"type": "RUN_FINISHED", "outcome": [{"type": "interrupt"}]}),
        json!({"type": "RUN_FINISHED", "outcome": {"type": "interrupt", "interrupts": "one"}}),
    ] {
        assert_eq!(scripted(json!([event])).ending(), "malformed", "{event}");
    }
}
