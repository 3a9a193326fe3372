//! What a page cannot show. `tests/browser` has the flows themselves.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_busy_thread_a_late_stop_and_an_unknown_thread() {
    let (upstream, _gate) = chat::echo().await;
    let gateway =
        Gateway::start(&format!("[limits]\nruns_per_minute = 1\nburst = 2\n{}", chat::agent(&upstream))).await;
    let at = |action: &str| format!("/copilotkit/agent/default/{action}");
    let unknown = gateway.post(&at("connect"), &input("t", &[])).await;
    assert_eq!((unknown.status, unknown.text.as_str()), (200, ""));

    gateway.open(&at("run"), &with(say("t", "wait"), json!({"runId": "r1"}))).await.until("first").await;
    assert_eq!(gateway.run_at(&at("run"), &say("t", "meanwhile")).await.last()["code"], "THREAD_ALREADY_RUNNING");
    let reloaded = gateway.open(&at("connect"), &input("t", &[])).await;
    assert_eq!(gateway.post(&at("stop/t"), &json!({"runId": "r0"})).await.json, json!({"stopped": false}));
    assert_eq!(gateway.post(&at("stop/t"), &Value::Null).await.json, json!({"stopped": true}));
    assert_eq!(contents(&reloaded.finish().await.messages(Vec::new())), ["wait", "first "]);
    assert_eq!(gateway.post(&at("run"), &say("t", "over the limit")).await.status, 429);
}

#[tokio::test]
async fn the_single_endpoint_stands_for_the_rest_routes() {
    let server = Gateway::start("").await;
    let gateway = server.as_visitor().await;
    let call = async |method: &str, params: Value, body: Value| {
        gateway.post("/copilotkit", &json!({"method": method, "params": params, "body": body})).await
    };
    let info = call("info", Value::Null, Value::Null).await.json;
    assert_eq!(info, gateway.get("/copilotkit/info").await.json);
    assert!(info["agents"]["default"].is_object() && !info.to_string().to_lowercase().contains("licen"));

    call("agent/run", json!({"agentId": "default"}), say("t", "approve")).await.stream(true);
    assert_eq!(
        call("agent/connect", json!({"agentId": "demo"}), input("t", &[])).await.stream(true).ending(),
        "interrupt"
    );
    call("resource/request", json!({"path": "/threads/t", "httpMethod": "PATCH"}), json!({"name": "Trip"})).await;
    let listed =
        call("resource/request", json!({"path": "/threads?agentId=default", "httpMethod": "GET"}), Value::Null)
            .await
            .json;
    assert_eq!([&listed["threads"][0]["name"], &listed["threads"][0]["agentId"]], ["Trip", "default"]);
    assert_eq!(call("resource/request", json!({"path": "/memories"}), Value::Null).await.status, 404);
    assert_eq!(call("agent/run", json!([]), Value::Null).await.status, 422);
}

#[tokio::test]
async fn an_archived_thread_is_listed_only_on_request_until_it_is_brought_back() {
    let server = Gateway::start("").await;
    let gateway = server.as_visitor().await;
    gateway.run(&say("t", "hello")).await;
    gateway.send("PATCH", "/copilotkit/threads/t", &json!({"name": "Trip"})).await;
    let listed = async |query: &str| gateway.get(&format!("/copilotkit/threads{query}")).await.json["threads"].clone();

    assert_eq!(gateway.post("/copilotkit/threads/t/archive", &json!({"agentId": "default"})).await.status, 200);
    assert_eq!((listed("").await, &listed("?includeArchived=true").await[0]["archived"]), (json!([]), &json!(true)));
    gateway.send("PATCH", "/copilotkit/threads/t", &json!({"agentId": "default", "archived": false})).await;
    assert_eq!(listed("").await[0]["name"], "Trip");
}
