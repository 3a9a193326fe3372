//! What a real LangGraph server cannot be made to do on cue.

use serde_json::{Value, json};

use super::agent;
use super::scripts::Script;
use crate::support::*;

const LANGGRAPH: Script = Script("langgraph");

#[tokio::test]
async fn a_thread_whose_state_is_over_the_frame_limit_goes_on_without_it() {
    let state = json!({"values": {"report": "x".repeat(200_000)}, "checkpoint": {"checkpoint_id": "k"}});
    let upstream = Upstream::start(move |seen| {
        if seen.path.ends_with("/state") {
            return Reply::json(200, &state);
        }
        LANGGRAPH.aside(seen).unwrap_or_else(|| LANGGRAPH.begin("m", &["Still here"]))
    });
    let upstream = upstream.await;
    let config = format!("[limits]\nupstream_frame_size = 100_000\n{}", agent("langgraph", &upstream));
    let gateway = Gateway::start(&config).await;
    let stream = gateway.run(&with(say("t", "hi"), json!({"state": {"log": ["mine"]}}))).await;
    assert_eq!((stream.text().as_str(), stream.ending()), ("Still here", "success"));

    let run = upstream.seen().into_iter().find(|seen| LANGGRAPH.is_run(seen)).unwrap().body;
    assert_eq!(run["stream_mode"], json!(["messages-tuple", "updates", "custom"]));
    assert_eq!((run["input"]["messages"][0]["content"].as_str(), run["input"].get("log")), (Some("hi"), None));
    gateway.logs("limits.upstream_frame_size").await;
}

#[tokio::test]
async fn a_cancel_and_a_breakpoint_are_in_the_forms_that_aegra_takes() {
    let state = json!({"next": ["pay"], "checkpoint": {"checkpoint_id": "k"}});
    let paused = Reply::sse().bytes("event: updates\ndata: {\"__interrupt__\": []}\n\n");
    let mut runs = [paused, LANGGRAPH.begin("m", &["Paying"]).hang()].into_iter();
    let upstream = Upstream::start(move |seen| {
        if seen.path.ends_with("/state") {
            return Reply::json(200, &state);
        }
        LANGGRAPH.aside(seen).or_else(|| runs.next()).unwrap()
    });
    let upstream = upstream.await;
    let gateway = Gateway::start(&agent("langgraph", &upstream)).await;
    let paused = gateway.run(&say("t", "pay")).await;
    let resume = json!([{"interruptId": paused.interrupts()[0]["id"], "status": "resolved"}]);
    let mut run = gateway.open("/v1/ag-ui", &with(input("t", &[]), json!({"resume": resume}))).await;
    run.until("Paying").await;
    assert!(upstream.last().body["checkpoint"].is_object());

    gateway.cancel("t").await;
    run.finish().await;
    assert!(upstream.last().path.ends_with("/cancel?wait=1"));
}

#[tokio::test]
async fn a_pages_a2ui_components_are_where_graphs_look_for_them() {
    let upstream = Upstream::start(|seen| LANGGRAPH.aside(seen).unwrap_or_else(|| LANGGRAPH.begin("m", &["Hi"]))).await;
    let gateway = Gateway::start(&agent("langgraph", &upstream)).await;
    let page = json!({"description": "Page", "value": "home"});
    let context = json!([{"description": "A2UI Component Schema: what the page can draw", "value": "{}"}, page]);
    gateway.run(&with(say("t", "hi"), json!({"context": context}))).await;
    let run = upstream.seen().into_iter().find(|seen| LANGGRAPH.is_run(seen)).unwrap().body;
    assert_eq!(run["input"]["ag-ui"], json!({"tools": [], "context": [page], "a2ui_schema": "{}"}));
}

#[tokio::test]
async fn without_a_schema_the_mode_that_shows_private_keys_is_not_asked_for() {
    for (status, keys, has_events) in [(403, "", false), (500, "", false), (403, "hidden_state_keys = []", true)] {
        let upstream = Upstream::start(move |seen| match seen.path.starts_with("/assistants") {
            true => Reply::json(status, &json!({})),
            false => LANGGRAPH.aside(seen).unwrap_or_else(|| LANGGRAPH.begin("m", &["Hi"])),
        });
        let upstream = upstream.await;
        let gateway = Gateway::start(&(agent("langgraph", &upstream) + keys)).await;
        assert_eq!(gateway.run(&say("t", "hi")).await.text(), "Hi");
        let run = upstream.seen().into_iter().find(|seen| LANGGRAPH.is_run(seen)).unwrap().body;
        assert_eq!(run["stream_mode"].as_array().unwrap().contains(&json!("events")), has_events, "{status} {keys}");
    }
}

fn event(name: &str, data: Value, id: u32) -> String {
    format!("event: {name}\r\ndata: {data}\r\nid: {id}-0\r\n\r\n")
}

fn token(text: &str, id: u32) -> String {
    event("messages", json!([{"type": "AIMessageChunk", "id": "m", "content": text}, {}]), id)
}

fn stream(events: &[String]) -> Reply {
    Reply::sse().header("content-location", "/threads/t/runs/run-1").bytes(events.concat())
}

#[tokio::test]
async fn a_resumable_run_is_rejoined_where_its_connection_dropped() {
    let gate = Gate::closed();
    let begun = [event("metadata", json!({"run_id": "run-1"}), 1), token("One ", 2), token("two ", 3)[..40].to_owned()];
    // It breaks inside an event, cannot be reached, is ended cleanly by a proxy, and then repeats an event.
    let replies = [
        stream(&begun).wait(&gate).reset(),
        Reply::json(503, &json!({})),
        stream(&[token("two ", 3)]),
        stream(&[token("two ", 3), token("three", 4)]),
    ];
    let mut replies = replies.into_iter();
    let upstream = Upstream::start(move |seen| match seen.path.ends_with("/run-1") && replies.len() > 0 {
        true => Reply::json(200, &json!({"status": "running"})),
        false => LANGGRAPH.aside(seen).or_else(|| replies.next()).unwrap(),
    });
    let upstream = upstream.await;
    let gateway = Gateway::start(&(agent("langgraph", &upstream) + "recover = true")).await;
    let mut run = gateway.open("/v1/ag-ui?detach=true", &say("t", "count")).await;
    run.until("One").await;
    gate.open();
    let stream = run.finish().await;
    assert_eq!((stream.text().as_str(), stream.ending()), ("One two three", "success"));

    let seen = upstream.seen();
    assert_eq!(Vec::from_iter(seen.iter().filter_map(|seen| seen.header("last-event-id"))), ["2-0", "2-0", "3-0"]);
    assert!(seen.iter().all(|seen| !seen.path.contains("cancel")));
}

#[tokio::test]
async fn what_an_attempt_said_is_taken_back_when_the_server_retries_the_run() {
    let attempt = |number: u32| event("metadata", json!({"run_id": "run-1", "attempt": number}), number * 10);
    let events = [attempt(1), token("First try", 11), attempt(2), token("Second try", 21)];
    let upstream = Upstream::start(move |seen| LANGGRAPH.aside(seen).unwrap_or_else(|| stream(&events))).await;
    let gateway = Gateway::start(&agent("langgraph", &upstream)).await;
    let shown = gateway.run(&input("t", &[user("u", "hi")])).await.messages(vec![user("u", "hi")]);
    assert_eq!([contents(&shown), contents(&gateway.messages("t").await)], [["hi", "Second try"]; 2]);
}

#[tokio::test]
async fn a_graph_that_a_tool_invokes_is_a_subagent() {
    let arguments = |task: &str| json!({"description": task, "subagent_type": "clerk"});
    let calls = ["a", "b"].map(|id| json!({"id": id, "name": "task", "args": arguments(&format!("Errand {id}"))}));
    let asking = json!({"type": "ai", "id": "asking", "content": "", "tool_calls": calls});
    let results =
        ["a", "b"].map(|id| json!({"type": "tool", "id": format!("of-{id}"), "tool_call_id": id, "content": id}));
    let frames = [
        ("metadata", json!({"run_id": "run-1"})),
        ("values", json!({"messages": []})),
        ("values", json!({"messages": [asking]})),
        ("values|tools:2", json!({"messages": [{"type": "human", "id": "h", "content": "Errand b"}]})),
        ("messages|tools:2", json!([{"type": "AIMessageChunk", "id": "inner", "content": "On it"}, {}])),
        ("updates", json!({"tools": {"messages": results}})),
        ("values", json!({"messages": [asking, results[0], results[1]]})),
    ];
    let events: Vec<String> = frames.into_iter().zip(1..).map(|((name, data), id)| event(name, data, id)).collect();
    let upstream = Upstream::start(move |seen| LANGGRAPH.aside(seen).unwrap_or_else(|| stream(&events))).await;
    let gateway = Gateway::start(&agent("langgraph", &upstream)).await;
    let stream = gateway.run(&say("t", "go")).await;
    let started = stream.all("SUBAGENT_STARTED")[0];
    assert_eq!([&started["name"], &started["parentToolCallId"]], ["clerk", "b"]);
    assert_eq!(stream.values("TEXT_MESSAGE_CONTENT", "subagentRunId"), ["tools:2"]);
    assert_eq!(stream.all("SUBAGENT_FINISHED").len(), 1);
    assert!(gateway.messages("t").await.iter().any(|m| m["content"] == "On it" && m["subagentRunId"] == "tools:2"));

    // The scripted server has no thread, so it is given the whole history.
    gateway.run(&say("t", "again")).await;
    let run = upstream.seen().into_iter().rfind(|seen| LANGGRAPH.is_run(seen)).unwrap().body.to_string();
    assert!(run.contains("Errand b") && !run.contains("On it"));
}
