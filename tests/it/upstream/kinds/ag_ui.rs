//! The AG-UI relay, where a thread, a connection or the configuration plays a part.

use serde_json::{Value, json};

use super::agent;
use crate::support::*;

fn events(events: impl IntoIterator<Item = Value>) -> Reply {
    events.into_iter().fold(Reply::sse(), Reply::data)
}

fn run_saying(run: &Value, id: &str, text: &str) -> [Value; 3] {
    [
        json!({"type": "RUN_STARTED", "runId": run}),
        json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": id, "delta": text}),
        json!({"type": "RUN_FINISHED", "runId": run}),
    ]
}

#[tokio::test]
async fn runs_that_are_replayed_before_the_asked_one_are_not_doubled() {
    let mut log = Vec::new();
    let upstream = Upstream::start(move |seen| {
        let number = log.len() / 3 + 1;
        log.extend(run_saying(&seen.body["runId"], &format!("m{number}"), &format!("answer {number}")));
        events(log.clone())
    });
    let upstream = upstream.await;
    let gateway = Gateway::start(&agent("ag-ui", &upstream)).await;
    assert_eq!(gateway.run(&say("t", "one")).await.text(), "answer 1");
    assert_eq!(gateway.run(&say("t", "two")).await.text(), "answer 2");
    assert_eq!(contents(&gateway.messages("t").await), ["one", "answer 1", "two", "answer 2"]);
}

#[tokio::test]
async fn a_finished_run_stands_if_its_connection_then_stays_open_or_breaks() {
    let endings: [fn(Reply) -> Reply; 3] = [Reply::hang, Reply::reset, |reply| reply.endless(": ping\n\n")];
    for ending in endings {
        let upstream = Upstream::start(move |seen| ending(events(run_saying(&seen.body["runId"], "m", "done")))).await;
        let gateway = Gateway::start(&agent("ag-ui", &upstream)).await;
        assert_eq!(gateway.run(&say("t", "hi")).await.ending(), "success");
    }
}

#[tokio::test]
async fn what_a_snapshot_redacts_is_neither_stored_nor_sent_again() {
    let upstream = Upstream::start(|seen| {
        let mut messages = seen.body["messages"].as_array().unwrap().clone();
        messages[0]["content"] = json!("my card is [redacted]");
        let id = format!("m{}", messages.len());
        messages.push(json!({"id": id, "role": "assistant", "content": "card [redacted]"}));
        let [started, text, finished] = run_saying(&seen.body["runId"], &id, "card 4111");
        events([started, text, json!({"type": "MESSAGES_SNAPSHOT", "messages": messages}), finished])
    });
    let upstream = upstream.await;
    let gateway = Gateway::start(&(agent("ag-ui", &upstream) + "uuid_message_ids = true")).await;
    let asked = vec![user("u1", "my card is 4111")];
    let page = gateway.run(&input("t", &asked)).await.messages(asked);
    assert_eq!(contents(&page), ["my card is [redacted]", "card [redacted]"]);
    assert_eq!(gateway.messages("t").await, page);

    gateway.run(&say("t", "thanks")).await;
    assert!(!upstream.last().body["messages"].to_string().contains("is 4111"));
}

#[tokio::test]
async fn with_identity_the_user_id_in_forwarded_props_is_the_callers() {
    let upstream = Upstream::start(|seen| events(run_saying(&seen.body["runId"], "m", "hi"))).await;
    let gateway = tokens::guarded(&(agent("ag-ui", &upstream) + "identity = { mode = 'header' }")).await;
    for (props, sent) in [
        (
            json!({"user_id": "bob", "userId": "bob", "tone": "dry"}),
            json!({"user_id": "alice", "userId": "alice", "tone": "dry"}),
        ),
        (json!(null), json!({"user_id": "alice"})),
        (json!("text"), json!({"user_id": "alice"})),
    ] {
        gateway.as_user("alice").run(&with(say("t", "hi"), json!({"forwardedProps": props}))).await;
        assert_eq!(upstream.last().body["forwardedProps"], sent);
    }
}

#[tokio::test]
async fn a_parent_run_is_named_upstream_and_a_version_that_is_no_number_is_served() {
    let upstream = Upstream::start(|seen| events(run_saying(&seen.body["runId"], "m", "hi"))).await;
    let gateway = Gateway::start(&agent("ag-ui", &upstream)).await;
    let stream = gateway.run(&with(say("t", "hi"), json!({"parentRunId": "outer", "protocolVersion": "draft"}))).await;
    assert_eq!(stream.last()["outcome"]["type"], "success");
    assert_eq!([&upstream.last().body["parentRunId"], &stream.events[0]["parentRunId"]], ["outer", "outer"]);
}

#[tokio::test]
async fn the_metadata_of_a_resume_entry_reaches_the_server() {
    let pause = json!({"type": "RUN_FINISHED", "outcome": {"type": "interrupt", "interrupts": [{"id": "i"}]}});
    let upstream = Upstream::replying([events([pause]), events([json!({"type": "RUN_FINISHED"})])]).await;
    let gateway = Gateway::start(&agent("ag-ui", &upstream)).await;
    gateway.run(&say("t", "hi")).await;
    let resume = json!([{"interruptId": "i", "status": "resolved", "payload": true, "metadata": {"by": "button"}}]);
    gateway.run(&with(input("t", &[]), json!({"resume": resume}))).await;
    assert_eq!(upstream.last().body["resume"], resume);
}

#[tokio::test]
async fn numbers_that_only_went_through_javascript_stay_as_the_server_wrote_them() {
    let state = json!({"order": {"id": 9_007_199_254_740_993_u64, "price": 2.0, "note": ""}});
    let reply = || events([json!({"type": "STATE_SNAPSHOT", "snapshot": state}), json!({"type": "RUN_FINISHED"})]);
    let upstream = Upstream::replying([reply(), reply()]).await;
    let gateway = Gateway::start(&agent("ag-ui", &upstream)).await;
    gateway.run(&say("t", "one")).await;
    let pages = json!({"order": {"id": 9_007_199_254_740_992_u64, "price": 2, "note": "rush"}});
    gateway.run(&with(say("t", "two"), json!({"state": pages}))).await;
    assert_eq!(upstream.last().body["state"], with(state, json!({"order": {"note": "rush"}})));
}

#[tokio::test]
async fn the_probe_tells_an_ag_ui_endpoint_from_another() {
    let objecting_to = |field: &str| json!({"detail": [{"type": "missing", "loc": ["body", field]}]});
    for (status, body, is_ag_ui) in [
        (422, objecting_to("runId"), true),
        (400, json!({"error": "invalid input"}), true),
        (422, objecting_to("question"), false),
        (422, objecting_to("messages"), false),
        (200, json!({"answer": "hello"}), false),
    ] {
        let upstream = Upstream::start(move |_| Reply::json(status, &body)).await;
        let (passed, output) = Launch::new(&agent("ag-ui", &upstream)).output(&["check", "--probe"]).await;
        assert_eq!(passed, is_ag_ui, "{output}");
    }
}

#[tokio::test]
async fn each_start_or_end_that_is_missing_or_doubled_counts_as_a_repair() {
    let (start, words, end) = ("TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END");
    let thinking = ["REASONING_START", "REASONING_MESSAGE_START", "REASONING_MESSAGE_END", "REASONING_END"];
    let cases: [(&[&str], f64); 18] = [
        (&["STEP_STARTED", start, words, words, end, "STEP_FINISHED"], 0.0),
        (&["TEXT_MESSAGE_CHUNK", "TEXT_MESSAGE_CHUNK"], 0.0),
        (&thinking, 0.0),
        (&["TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END", "TOOL_CALL_RESULT"], 0.0),
        (&["SUBAGENT_STARTED", "SUBAGENT_FINISHED"], 0.0),
        (&["SUBAGENT_STARTED"], 1.0),
        (&["SUBAGENT_FINISHED"], 1.0),
        (&["SUBAGENT_STARTED", "SUBAGENT_STARTED", "SUBAGENT_FINISHED"], 1.0),
        (&thinking[..3], 1.0),
        (&[start, words], 1.0),
        (&[words, words, end], 1.0),
        (&[start, start, words, end], 1.0),
        (&[start, words, end, end], 1.0),
        (&[start, words, end, "STEP_FINISHED"], 1.0),
        (&["STEP_STARTED", start, words, end], 1.0),
        (&["TOOL_CALL_START", "TOOL_CALL_END", "TOOL_CALL_ARGS"], 1.0),
        (&["TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_RESULT", "TOOL_CALL_END"], 1.0),
        (&[start, words, end, "RUN_FINISHED"], 1.0),
    ];
    let event = |kind: &&str| {
        let names = json!({"messageId": "m", "toolCallId": "c", "toolCallName": "look", "stepName": "s"});
        with(names, json!({"type": kind, "delta": "{}", "subagentRunId": kind.starts_with("SUB").then_some("a")}))
    };
    let whole = |kinds: &[&str]| events([&["RUN_STARTED"], kinds, &["RUN_FINISHED"]].concat().iter().map(event));
    let upstream = Upstream::replying(cases.map(|(kinds, _)| whole(kinds))).await;
    let gateway = Gateway::start(&agent("ag-ui", &upstream)).await;
    for (at, (kinds, repairs)) in cases.into_iter().enumerate() {
        let before = gateway.metric("agui_upstream_repairs_total").await;
        assert_eq!(gateway.run(&say(&format!("t{at}"), "hi")).await.ending(), "success", "{kinds:?}");
        assert_eq!(gateway.metric("agui_upstream_repairs_total").await - before, repairs, "{kinds:?}");
    }
}
