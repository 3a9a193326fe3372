//! What a real LangGraph server cannot be made to do on cue.

use serde_json::json;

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
