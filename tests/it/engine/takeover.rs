//! Runs that outlive a gateway on SQLite. `tests/recovery/` has replicas and real servers.

use serde_json::{Value, json};

use crate::support::*;

const DETACHED: &str = "/v1/ag-ui?detach=true";

fn event(name: &str, data: &Value) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}

fn token(text: &str) -> String {
    event("messages", &json!([{"type": "AIMessageChunk", "id": "m", "content": text}, {"langgraph_node": "talk"}]))
}

fn from_the_start(text: &str) -> Reply {
    let reply = Reply::sse().header("content-location", "/threads/t/runs/r1");
    reply.bytes(event("metadata", &json!({"run_id": "r1"})) + &token(text))
}

/// A LangGraph server with one run, which `start` and `join` stream, and which leaves `state` behind.
async fn graph_server(start: Reply, mut join: impl FnMut() -> Reply + Send + 'static, state: Value) -> Upstream {
    let (mut start, mut metadata) = (Some(start), Value::Null);
    Upstream::start(move |seen| match seen.path.rsplit("/t/").next().unwrap() {
        "runs/stream" => {
            metadata = seen.body["metadata"].clone();
            start.take().unwrap()
        }
        "state" if start.is_some() => Reply::json(404, &json!({})),
        "state" => Reply::json(200, &state),
        "runs" => Reply::json(200, &json!([{"run_id": "r0", "metadata": {}}, {"run_id": "r1", "metadata": metadata}])),
        "runs/r1/stream" => join(),
        path if path.ends_with("/schemas") => Reply::json(200, &json!({"output_schema": {"properties": {"step": {}}}})),
        _ => Reply::json(200, &json!({"status": "success"})),
    })
    .await
}

fn graph(upstream: &Upstream) -> String {
    format!("[agents.g]\nkind = 'langgraph'\nurl = '{}'\ngraph = 'g'\npass_thread_ids = true\n", upstream.url)
}

fn count(upstream: &Upstream, path: &str) -> usize {
    upstream.seen().iter().filter(|seen| seen.path.contains(path)).count()
}

async fn has_stored(client: &Client, texts: &[&str]) {
    eventually("the thread holds the text", async || contents(&client.messages("t").await) == texts).await;
}

async fn has_status(client: &Client, status: &str) {
    eventually(&format!("the thread is {status}"), async || client.thread("t").await["status"] == status).await;
}

#[tokio::test]
async fn a_crash_keeps_the_text_so_far_but_no_open_call_and_the_thread_goes_on() {
    let slow = Reply::sse().token("Half an answer").call("c", "pay", "{}").hang();
    let upstream = Upstream::replying([slow, chat::text("More")]).await;
    let mut gateway = Gateway::start(&chat::agent(&upstream)).await;
    let _run = gateway.open(DETACHED, &say("t", "hi")).await;
    has_stored(&gateway, &["hi", "Half an answer"]).await;
    gateway.crash_and_restart().await;
    assert_eq!((&gateway.thread("t").await["status"], upstream.seen().len()), (&json!("failed"), 1));
    assert!(gateway.messages("t").await[1].get("toolCalls").is_none());
    gateway.run(&say("t", "go on")).await;
    has_stored(&gateway, &["hi", "Half an answer", "go on", "More"]).await;
}

#[tokio::test]
async fn an_answer_that_was_saved_on_the_way_is_stored_once() {
    let gate = Gate::closed();
    let upstream = Upstream::replying([Reply::sse().token("One").wait(&gate).token(" two").done()]).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let run = gateway.open("/v1/ag-ui", &say("t", "hi")).await;
    has_stored(&gateway, &["hi", "One"]).await;
    gate.open();
    assert_eq!(run.finish().await.ending(), "success");
    assert_eq!(contents(&gateway.messages("t").await), ["hi", "One two"]);
}

#[tokio::test]
async fn a_model_is_asked_again_with_the_same_request() {
    let upstream = Upstream::replying([Reply::sse().token("Half").hang(), chat::text("Whole")]).await;
    let mut gateway = tokens::guarded(&format!("{}\nrecover = true", chat::agent(&upstream))).await;
    let tools = json!([{"name": "paint", "description": "Paints", "parameters": {"type": "object"}}]);
    let more = json!({"tools": tools, "context": [{"description": "Page", "value": "home"}], "state": {"n": 1}});
    let _run = gateway.as_user("ada").open(DETACHED, &with(say("t", "hi"), more)).await;
    has_stored(&gateway.as_user("ada"), &["hi", "Half"]).await;
    gateway.crash_and_restart().await;
    let ada = gateway.as_user("ada");
    assert_eq!(contents(&ada.watch("t").await.finish().await.messages(Vec::new())), ["hi", "Whole"]);
    assert_eq!(contents(&ada.messages("t").await), ["hi", "Whole"]);
    assert_eq!(upstream.seen()[0].body, upstream.seen()[1].body);
}

#[tokio::test]
async fn a_takeover_that_fails_leaves_the_text_that_the_user_has_read() {
    let upstream = graph_server(from_the_start("Half").hang(), || Reply::json(404, &json!({})), Value::Null).await;
    let mut gateway = Gateway::start(&graph(&upstream)).await;
    let _run = gateway.open(DETACHED, &say("t", "hi")).await;
    has_stored(&gateway, &["hi", "Half"]).await;
    gateway.crash_and_restart().await;
    has_status(&gateway, "failed").await;
    assert_eq!(contents(&gateway.messages("t").await), ["hi", "Half"]);
}

#[tokio::test]
async fn a_graphs_run_is_found_though_its_id_never_arrived() {
    let unanswered = Reply::sse().delay_head(&Gate::closed());
    let upstream = graph_server(unanswered, || from_the_start("Whole"), Value::Null).await;
    let mut gateway = Gateway::start(&graph(&upstream)).await;
    let _run = gateway.open(DETACHED, &say("t", "hi")).await;
    eventually("the graph is started", async || count(&upstream, "runs/stream") == 1).await;
    gateway.crash_and_restart().await;
    has_status(&gateway, "idle").await;
    assert_eq!(contents(&gateway.messages("t").await), ["hi", "Whole"]);
}

#[tokio::test]
async fn a_replay_that_lacks_its_beginning_gives_way_to_the_graphs_state() {
    let said = |kind, id, text| json!({"type": kind, "id": id, "content": text});
    let messages = [said("ai", "older", "Never shown"), said("human", "u", "hi"), said("ai", "m", "Half and the rest")];
    let tasks = json!([{"name": "ask", "interrupts": [{"id": "i", "value": "Go on?"}]}]);
    let state = json!({"values": {"messages": messages, "step": 2, "private": 1}, "next": ["ask"], "tasks": tasks});
    let upstream = graph_server(from_the_start("Half").hang(), || Reply::sse().bytes(token("rest")), state).await;
    let mut gateway = Gateway::start(&graph(&upstream)).await;
    gateway.open(DETACHED, &input("t", &[user("u", "hi")])).await.until("Half").await;
    gateway.crash_and_restart().await;
    has_status(&gateway, "paused").await;
    let stream = gateway.watch("t").await.finish().await;
    assert_eq!(contents(&stream.messages(Vec::new())), ["hi", "Half and the rest"]);
    assert_eq!((stream.state(json!({})), &stream.interrupts()[0]["id"]), (json!({"step": 2}), &json!("i")));
}

#[tokio::test]
async fn a_run_that_keeps_crashing_is_given_up_and_cancelled_upstream() {
    let upstream = graph_server(from_the_start("Half").hang(), || from_the_start("Half").hang(), Value::Null).await;
    let mut gateway = Gateway::start(&graph(&upstream)).await;
    gateway.open(DETACHED, &say("t", "hi")).await.until("Half").await;
    for takeovers in 1..=6 {
        assert_eq!(count(&upstream, "cancel"), 0);
        gateway.crash_and_restart().await;
        eventually("the run is joined", async || count(&upstream, "r1/stream") == takeovers).await;
    }
    has_status(&gateway, "failed").await;
    assert_eq!(count(&upstream, "cancel"), 1);
}

#[tokio::test]
async fn a_run_that_would_go_on_without_its_connection_is_cancelled_however_it_fails() {
    for start in [from_the_start("Half").reset(), Reply::sse().delay_head(&Gate::closed())] {
        let upstream = graph_server(start, || Reply::sse().hang(), Value::Null).await;
        let gateway = Gateway::start(&(graph(&upstream) + "first_byte_timeout = '2s'")).await;
        assert_eq!(gateway.run_at(DETACHED, &say("t", "hi")).await.last()["type"], "RUN_ERROR");
        assert_eq!(count(&upstream, "r1/cancel"), 1);
    }
}

#[tokio::test]
async fn a_run_that_nobody_could_take_over_still_ends_with_its_connection() {
    for (path, keys, goes_on) in [
        (DETACHED, "", true),
        (DETACHED, "identity = { mode = 'header' }", true),
        ("/v1/ag-ui", "", false),
        (DETACHED, "recover = false", false),
        (DETACHED, "identity = { mode = 'forward' }", false),
        (DETACHED, "[store]\nurl = 'memory'", false),
    ] {
        let upstream = graph_server(from_the_start("Whole"), Reply::sse, Value::Null).await;
        let gateway = tokens::guarded(&(graph(&upstream) + keys)).await;
        gateway.as_user("ada").run_at(path, &say("t", "hi")).await;
        let start = upstream.seen().into_iter().find(|seen| seen.method == "POST").unwrap();
        assert_eq!(start.body["on_disconnect"], if goes_on { "continue" } else { "cancel" }, "{path} {keys}");
    }
}

#[tokio::test]
async fn a_run_whose_agent_has_gone_is_lost_and_frees_its_thread() {
    let upstream = graph_server(from_the_start("Half").hang(), Reply::sse, Value::Null).await;
    let mut gateway = Gateway::start(&graph(&upstream)).await;
    gateway.open(DETACHED, &say("t", "hi")).await.until("Half").await;
    gateway.launch.write("gateway.toml", "[agents.other]\nkind = 'demo'");
    gateway.crash_and_restart().await;
    has_status(&gateway, "failed").await;
    assert_eq!(gateway.send("DELETE", "/v1/threads/t", &Value::Null).await.status, 204);
}

#[tokio::test]
async fn recover_is_refused_for_a_kind_that_cannot_be_rejoined() {
    let launch = Launch::new("[agents.a]\nkind = 'adk'\nurl = 'http://127.0.0.1:1'\napp = 'a'\nrecover = true");
    let (passed, output) = launch.output(&["check"]).await;
    assert!(!passed && output.contains("agents.a.recover"), "{output}");
}
