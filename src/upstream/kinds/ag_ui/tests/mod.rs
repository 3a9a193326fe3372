mod snapshots;
mod specification;

use std::sync::Arc;

use serde_json::{Value, json};

use super::{AgUi, RunDecoder, ending};
use crate::agui::{Answer, Message, Role, ThreadAtStart};
use crate::upstream::kinds::graph::testing::{
    answer, assert_summaries, call, calling, each, paused_before, said, summary,
};
use crate::upstream::testing::{Stream, decode, decode_in, fixtures};
use crate::upstream::{Call, Framing};

/// The pydantic-ai streams are recordings; the others are written from what those servers' source does.
const SERVERS: &str = include_str!("../../../../../tests/fixtures/ag-ui/expected.txt");

const TENXGRAPH_BUILT_IN: &str = include_str!("../../../../../tests/fixtures/10xgraph/expected-native-agui.txt");

fn sse(events: &Value) -> Vec<u8> {
    events.as_array().unwrap().iter().flat_map(|event| format!("data: {event}\r\n\r\n").into_bytes()).collect()
}

/// Decodes `events`, followed by a plain `RUN_FINISHED`, on a thread that holds `history`.
fn after(history: &[Message], events: Value) -> Stream {
    let body = [sse(&events), sse(&json!([{"type": "RUN_FINISHED", "threadId": "own", "runId": "own"}]))].concat();
    let opening = || ThreadAtStart { history: Arc::new(history.to_vec()), resumed: true, ..ThreadAtStart::default() };
    decode_in(opening, Framing::Sse, &body, RunDecoder::default)
}

fn scripted(events: Value) -> Stream {
    after(&[], events)
}

fn recordings(folder: &str, suffix: &str) -> impl Iterator<Item = (String, Stream)> {
    fixtures(folder, suffix).into_iter().map(|(name, body)| {
        let resumes = !str::from_utf8(&body).unwrap().contains("TOOL_CALL_START");
        let opening = || if resumes { paused_before(&body) } else { ThreadAtStart::default() };
        let stream = decode_in(opening, Framing::Sse, &body, RunDecoder::default);
        assert!(!stream.last().to_string().contains("password"), "{name} leaks the server's error");
        (name, stream)
    })
}

fn recorded(name: &str) -> Stream {
    let (_, body) = fixtures("ag-ui", ".response.sse").into_iter().find(|(found, _)| found == name).unwrap();
    decode(Framing::Sse, &body, RunDecoder::default)
}

fn request(adapter: &AgUi, call: &Call<'_>) -> Value {
    json!(adapter.request(call))
}

#[test]
fn every_recording_gives_its_conversation() {
    assert_summaries(recordings("ag-ui", ".response.sse"), SERVERS);
    assert_summaries(recordings("10xgraph", ".native-agui.sse"), TENXGRAPH_BUILT_IN);
}

#[test]
fn agentcs_state_progress_signature_and_question_arrive() {
    let stream = recorded("agentc-tools");
    assert_eq!(stream.state(json!({})), json!({"sums": [49]}));
    assert_eq!(stream.values("CUSTOM", "name"), ["ACTIVITY_DELTA"]);
    assert_eq!(stream.values("REASONING_ENCRYPTED_VALUE", "encryptedValue"), ["sealed"]);
    assert!(!json!(stream.events).to_string().contains("operator's prompt"));
    let question = json!({"question": "continue?"});
    assert_eq!(
        recorded("agentc-interrupt").interrupts()[0]["metadata"],
        json!({"payload": question, "value": question})
    );
}

#[test]
fn nulls_in_data_stay_and_nulls_for_absent_go() {
    let stream = recorded("pydantic-ai-state");
    assert_eq!(stream.state(json!({})), json!({"steps": ["one"], "note": null, "owner": null}));
    assert_eq!(stream.all("CUSTOM")[0].get("value"), Some(&Value::Null));

    let stream = scripted(json!([
        {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "f", "parentMessageId": null, "metadata": null},
        {"type": "RUN_FINISHED", "outcome": null, "result": null, "timestamp": null, "usage": null},
    ]));
    assert_eq!(summary(&stream), "f{} | success");
}

#[test]
fn what_is_left_open_is_closed_under_the_callers_ids() {
    let stream = scripted(json!([
        {"type": "RUN_STARTED", "threadId": "own", "runId": "other"},
        {"type": "STEP_STARTED", "stepName": "s"},
        {"type": "TEXT_MESSAGE_START", "messageId": "m1"},
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m1", "delta": "Hi"},
        {"type": "TOOL_CALL_START", "toolCallId": "c1", "toolCallName": "f"},
        {"type": "TOOL_CALL_ARGS", "toolCallId": "c1", "delta": "{}"},
        {"type": "TOOL_CALL_END", "toolCallId": "c1"},
    ]));
    assert_eq!(stream.values("TEXT_MESSAGE_END", "messageId"), ["m1"]);
    assert_eq!((&stream.last()["threadId"], &stream.last()["runId"]), (&json!("t"), &json!("r")));
}

#[test]
fn chunks_are_expanded_and_one_without_an_id_continues() {
    let stream = scripted(json!([
        {"type": "REASONING_MESSAGE_CHUNK", "messageId": "m1", "delta": "H"},
        {"type": "REASONING_MESSAGE_CHUNK", "delta": "m"},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m1", "role": "assistant", "delta": "O"},
        {"type": "RAW", "event": {}},
        {"type": "TEXT_MESSAGE_CHUNK", "role": "assistant", "delta": "ne"},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m2", "delta": "Two"},
        {"type": "TOOL_CALL_CHUNK", "toolCallId": "c1", "toolCallName": "f", "parentMessageId": "m2", "delta": "{\"a\""},
        {"type": "TOOL_CALL_CHUNK", "toolCallId": "c2", "toolCallName": "g", "delta": "{\"b\""},
        {"type": "TOOL_CALL_CHUNK", "delta": ":2}"},
        {"type": "TOOL_CALL_CHUNK", "toolCallId": "c1", "delta": ":1}"},
    ]));
    assert_eq!(summary(&stream), "(Hm) | One | Two f{'a':1} g{'b':2} | success");
    assert_eq!(stream.all("TEXT_MESSAGE_START").len(), 2);
}

#[test]
fn a_whole_call_ends_at_once_and_is_not_repeated() {
    let call = [
        json!({"type": "TOOL_CALL_START", "toolCallId": "c1", "toolCallName": "f"}),
        json!({"type": "TOOL_CALL_ARGS", "toolCallId": "c1", "delta": "{\"a\":1}"}),
        json!({"type": "TOOL_CALL_END", "toolCallId": "c1"}),
    ];
    let stream = scripted(json!([&call[..], &[json!({"type": "CUSTOM", "name": "n"})], &call].concat()));
    assert_eq!(stream.types()[1..], ["TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END", "CUSTOM", "RUN_FINISHED"]);

    let result = json!({"type": "TOOL_CALL_RESULT", "messageId": "t1", "toolCallId": "c1", "content": {"paid": 40}});
    let resumed = after(&[calling("a1", &["c1"])], json!([&call[..], &[result]].concat()));
    assert_eq!(summary(&resumed), "<{'paid':40}> | success", "a paused call is not announced again");
}

#[test]
fn raw_events_are_dropped_unless_asked_for() {
    let events = json!([
        {"type": "RAW", "event": {"prompt": "secret"}, "source": "graph"},
        {"type": "CUSTOM", "name": "PredictState", "value": [], "rawEvent": {"prompt": "secret"}},
        {"type": "FROM_THE_FUTURE", "prompt": "secret"},
        {"type": "RUN_FINISHED"},
    ]);
    for (raw_events, secrets) in [(false, 0), (true, 2)] {
        let stream = decode(Framing::Sse, &sse(&events), || RunDecoder::new(raw_events));
        assert_eq!(json!(stream.events).to_string().matches("secret").count(), secrets);
        assert_eq!(stream.values("CUSTOM", "name"), ["PredictState"]);
    }
}

#[test]
fn unknown_fields_activity_subagents_and_usage_are_kept() {
    let stream = scripted(json!([
        {"type": "SUBAGENT_STARTED", "subagentRunId": "s1", "name": "scout"},
        {"type": "REASONING_MESSAGE_START", "messageId": "r1", "subagentRunId": "s1", "role": "reasoning"},
        {"type": "REASONING_MESSAGE_CONTENT", "messageId": "r1", "delta": "Hm"},
        {"type": "TEXT_MESSAGE_START", "messageId": "m1", "subagentRunId": "s1", "metadata": {"k": null}},
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m1", "delta": "Hi", "mood": "calm"},
        {"type": "SUBAGENT_FINISHED", "subagentRunId": "s1", "result": 7},
        {"type": "SUBAGENT_STARTED", "subagentRunId": "s2", "name": "clerk"},
        {"type": "SUBAGENT_ERROR", "subagentRunId": "s2", "message": "secret"},
        {"type": "ACTIVITY_SNAPSHOT", "messageId": "p", "activityType": "plan", "content": {"done": 0}},
        {"type": "ACTIVITY_DELTA", "messageId": "p", "activityType": "plan", "patch": [{"op": "add", "path": "/done", "value": 1}]},
        {"type": "RUN_FINISHED", "result": "ok", "usage": [{"model": "m", "inputTokens": 2, "outputTokens": 1}]},
    ]));
    let first = |kind| stream.all(kind)[0];
    assert_eq!(first("REASONING_MESSAGE_CONTENT")["subagentRunId"], "s1");
    assert_eq!(first("TEXT_MESSAGE_START")["metadata"], json!({"k": null}));
    assert_eq!(first("TEXT_MESSAGE_CONTENT")["mood"], "calm");
    assert_eq!(first("SUBAGENT_FINISHED")["result"], 7);
    assert!(!first("SUBAGENT_ERROR").to_string().contains("secret"));
    assert_eq!(first("ACTIVITY_DELTA")["patch"][0]["value"], 1);
    assert_eq!((&stream.last()["result"], &stream.last()["usage"][0]["totalTokens"]), (&json!("ok"), &json!(3)));
}

#[test]
fn no_member_of_an_upstreams_event_replaces_one_of_ours() {
    let body = br#"
data: {"type":"TEXT_MESSAGE_START","messageId":"first","name":"n","messageId":"m","type":"TEXT_MESSAGE_START"}

data: {"type":"STATE_DELTA","delta":[{"op":"add","path":"/a","value":1}],"snapshot":"stray"}

data: {"type":"RUN_FINISHED"}
"#;
    let stream = decode(Framing::Sse, body, RunDecoder::default);
    assert_eq!(stream.values("TEXT_MESSAGE_START", "messageId"), ["m"]);
    assert_eq!(stream.state(json!({})), json!({"a": 1}));
}

#[test]
fn a_failure_is_never_a_success_and_no_terminal_event_is_one() {
    for (body, ending) in [
        ("data: {\"type\":\"RUN_ERROR\",\"code\":null}\n\ndata: {\"type\":\"RUN_FINISHED\"}\n\n", "upstream_error"),
        ("data: {\"type\":\"RUN_ERROR\",\"code\":\"abort\"}\n\n", "cancelled"),
        ("event: error\ndata: not JSON\n\n", "upstream_error"),
        ("data: {\"error\":\"boom\"}\n\n", "upstream_error"),
        ("data: {\"type\":\"RUN_STARTED\"}\n\n: ping\r\n\r\ndata: [DONE]\n\n", "truncated"),
        ("<html>Sign in</html>", "truncated"),
        ("data: {\"type\":\"RUN_FINISHED\",\"outcome\":\"interrupt\",\"interrupt\":{\"id\":\"i\"}}\n\n", "interrupt"),
    ] {
        assert_eq!(decode(Framing::Sse, body.as_bytes(), RunDecoder::default).ending(), ending, "{body}");
    }
}

#[test]
fn an_on_interrupt_event_pauses_the_thread_and_is_answered_by_command() {
    let value = json!(r#"{"message":"Pay?"}"#);
    let stream = scripted(json!([{"type": "CUSTOM", "name": "on_interrupt", "value": value}]));
    assert_eq!((summary(&stream).as_str(), &stream.all("CUSTOM")[0]["value"]), ("interrupt | [Pay?]", &value));

    let resume =
        [Answer { interrupt: ending::legacy_interrupt("on_interrupt", &value).unwrap(), ..answer("", json!("yes")) }];
    let props = json!({"command": {"goto": "pay"}, "node_name": "pay", "theme": "dark"});
    let body = request(&AgUi::default(), &Call { resume: &resume, forwarded_props: Some(&props), ..call(&[], 0) });
    assert_eq!(body["forwardedProps"], json!({"theme": "dark", "command": {"resume": "yes"}}));
    assert_eq!(body.get("resume"), None);
}

#[test]
fn a_resume_brings_the_stored_history_with_its_call_unanswered() {
    let history = [said("u1", Role::User, "approve"), calling("a1", &["c1"])];
    let resume = [answer("i1", json!(false)), answer("i2", json!(null))];
    let body = request(&AgUi::default(), &Call { resume: &resume, ..call(&history, 0) });
    assert_eq!(each(&body["messages"], "id"), json!(["u1", "a1"]));
    let entries = json!([{"interruptId": "i1", "status": "resolved", "payload": false}, {"interruptId": "i2", "status": "cancelled"}]);
    assert_eq!(body["resume"], entries);
}

#[test]
fn unknown_members_pass_but_cannot_stand_in_for_known_ones() {
    let extra = json!({"thread_id": "another", "Messages": [], "forwarded_props": {}, "locale": "fr"});
    let body = request(&AgUi::default(), &Call { extra: extra.as_object().unwrap(), ..call(&[], 0) });
    let kept: Vec<_> = extra.as_object().unwrap().keys().filter(|key| body.get(key).is_some()).collect();
    assert_eq!(kept, ["locale"]);
}

#[test]
fn message_ids_can_be_made_uuids_that_stay_the_same() {
    let adapter = AgUi { uuid_message_ids: true, ..AgUi::default() };
    let history = [said("u1", Role::User, "hi")];
    let id = |thread| request(&adapter, &Call { thread, ..call(&history, 1) })["messages"][0]["id"].clone();
    assert!(uuid::Uuid::try_parse(id("a").as_str().unwrap()).is_ok());
    assert_eq!(id("a"), id("a"));
    assert_ne!(id("a"), id("b"));
}
