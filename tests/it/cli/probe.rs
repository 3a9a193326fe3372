//! `check --probe` says whether an upstream is usable, and what to change if not.

use serde_json::json;

use crate::support::{Launch, Reply, Upstream};
use crate::upstream::kinds::scripts::Script;
use crate::upstream::kinds::{MODEL_KINDS, agent, agent_at};

const KINDS: [&str; 10] =
    ["openai-chat", "openai-responses", "anthropic", "langgraph", "10xgraph", "ag-ui", "a2a", "adk", "ai-sdk", "http"];

async fn probe(config: &str) -> (bool, String) {
    Launch::new(config).output(&["check", "--probe"]).await
}

async fn expect_advice(upstream: &Upstream, kinds: &[&str], advice: &str) {
    for kind in kinds {
        let (passed, output) = probe(&agent(kind, upstream)).await;
        assert!(!passed && output.contains(advice), "{kind}: {output}");
    }
}

/// Lists `models`, and refuses any other request with `status`.
async fn listing(models: &[&str], status: u16) -> Upstream {
    let models = json!({"data": models.iter().map(|id| json!({"id": id})).collect::<Vec<_>>()});
    Upstream::start(move |seen| Reply::json(if seen.path == "/v1/models" { 200 } else { status }, &models)).await
}

#[tokio::test]
async fn a_server_that_is_down() {
    // Bound and not listening, so that no other test can be given the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let config = KINDS.map(|kind| agent_at(kind, &format!("http://{}", socket.local_addr().unwrap()))).concat();
    let (passed, output) = probe(&config).await;
    assert!(!passed && output.matches("check `url` and that the server is running").count() == KINDS.len(), "{output}");
}

#[tokio::test]
async fn a_refused_credential_even_where_models_are_listed_to_anyone() {
    expect_advice(&listing(&["m"], 401).await, &KINDS, "api_key_env").await;
}

#[tokio::test]
async fn a_wrong_address() {
    let upstream = Upstream::start(|_| Reply::json(404, &json!({"detail": "Not Found"}))).await;
    expect_advice(&upstream, &KINDS, "`url`").await;
}

#[tokio::test]
async fn a_missing_model_or_app_is_answered_with_those_that_exist() {
    expect_advice(&listing(&["small", "large"], 400).await, &MODEL_KINDS, "set `model` to one of: small, large").await;
    let apps = Upstream::start(|_| Reply::json(200, &json!(["shop", "help"]))).await;
    expect_advice(&apps, &["adk"], "set `graph` to one of: shop, help").await;
}

#[tokio::test]
async fn a_model_is_found_without_running_it() {
    for listed in ["m", "models/m", "m:latest"] {
        let upstream = listing(&["other", listed], 400).await;
        let (passed, output) = probe(&MODEL_KINDS.map(|kind| agent(kind, &upstream)).concat()).await;
        assert!(passed && output.matches("it has the model m").count() == 3, "{output}");
        assert!(upstream.seen().iter().all(|seen| seen.body["model"].is_null()));
    }
}

#[tokio::test]
async fn an_a2a_agent_must_answer_in_the_version_of_its_card() {
    for (code, usable, says) in [(-32001, true, "A2A 1.0 over JSON-RPC, streaming"), (-32601, false, "`protocol`")] {
        let upstream = Upstream::start(move |seen| match seen.method.as_str() {
            "GET" => Script("a2a").aside(seen).unwrap(),
            _ => Reply::json(200, &json!({"error": {"code": code, "message": "not found"}})),
        });
        let upstream = upstream.await;
        let (passed, output) = probe(&agent("a2a", &upstream)).await;
        assert!(passed == usable && output.contains(says), "{output}");
    }
}
