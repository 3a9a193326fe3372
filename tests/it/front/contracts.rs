use serde_json::{Value, json};

use crate::support::*;

fn old_client(input: Value) -> Value {
    with(input, json!({"protocolVersion": null}))
}

#[tokio::test]
async fn the_v1_route_keeps_its_contract() {
    let gateway = Gateway::start("").await;
    let body = json!({"threadId": "t1", "runId": "r1", "messages": [user("u1", "What is the weather in Paris?")]});
    let answer = gateway.with_token("ignored").post("/v1/ag-ui", &body).await;
    let headers =
        ["content-type", "cache-control", "x-accel-buffering", "content-encoding"].map(|name| answer.header(name));
    assert_eq!(headers, ["text/event-stream", "no-cache, no-transform", "no", "identity"]);
    assert!(answer.text.lines().all(|line| line.is_empty() || line.starts_with("data: {")));
    let stream = answer.stream(false);
    assert!(stream.text().contains("scripted demo agent"));
    assert_eq!(stream.last(), &json!({"type": "RUN_FINISHED", "threadId": "t1", "runId": "r1"}));

    let refused = gateway.post("/v1/ag-ui", &json!({"runId": "r", "messages": []})).await;
    let details = json!([{"field": "threadId", "message": "threadId is required"}]);
    assert_eq!(refused.status, 422);
    assert_eq!(
        refused.json,
        json!({"error": {"code": "INVALID_INPUT", "message": "threadId is required", "details": details}})
    );
}

#[tokio::test]
async fn the_run_route_keeps_its_contract() {
    let gateway = Gateway::start("").await;
    let stream =
        gateway.run_at("/ag-ui/run", &json!({"messages": [{"role": "user", "content": "What is 42 plus 7?"}]})).await;
    assert_eq!(stream.names, stream.types());
    assert!(stream.events.iter().all(|event| event["timestamp"].as_u64().unwrap() > 1_700_000_000_000));
    assert_eq!(stream.last()["outcome"], json!({"type": "success"}));
    let thread = stream.events[0]["threadId"].as_str().unwrap();
    assert!(uuid::Uuid::parse_str(thread).is_ok());

    gateway
        .run_at("/ag-ui/run", &json!({"threadId": thread, "messages": [{"role": "user", "content": "And then?"}]}))
        .await;
    assert_eq!(gateway.messages(thread).await.len(), 4);
    let refused = gateway.post("/ag-ui/run", &json!({})).await;
    assert_eq!((refused.status, refused.json), (400, json!({"code": 400000, "message": "messages is required"})));
}

#[tokio::test]
async fn outcomes_follow_the_route_and_the_clients_version() {
    let upstream = Upstream::start(|seen| match seen.said()[0].as_str() {
        "user: call" => Reply::sse().call("c1", "pick", "{}").done(),
        _ => Reply::sse().token("first").hang(),
    });
    let upstream = upstream.await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let (success, cancelled) = (json!({"type": "success"}), json!({"type": "cancelled"}));
    let pending = json!({"type": "success", "pendingToolCallIds": ["c1"]});
    let cases = [
        ("/v1/ag-ui", true, &pending, &cancelled),
        ("/v1/ag-ui", false, &Value::Null, &Value::Null),
        ("/ag-ui/run", true, &pending, &cancelled),
        ("/ag-ui/run", false, &success, &cancelled),
    ];
    for (n, (path, versioned, after_call, after_stop)) in cases.into_iter().enumerate() {
        let request = |thread: &str, text| if versioned { say(thread, text) } else { old_client(say(thread, text)) };
        let called = gateway.run_at(path, &request(&format!("call{n}"), "call")).await;
        assert_eq!(&called.last()["outcome"], after_call);
        assert_eq!(called.last()["usage"][0]["totalTokens"], 10);

        let mut reader = gateway.open(path, &request(&format!("stop{n}"), "stop")).await;
        reader.until("first").await;
        assert_eq!(gateway.cancel(&format!("stop{n}")).await.json, json!({"cancelled": true}));
        let stopped = reader.rest().await.checked(versioned);
        assert_eq!(&stopped.last()["outcome"], after_stop);
        assert_eq!(stopped.last()["code"] == "abort", after_stop.is_null());
    }
}

#[tokio::test]
async fn agents_are_found_by_path() {
    let agents = "[agents.a]\nkind = 'demo'\n[agents.b]\nkind = 'demo'\n[agents.off]\nkind = 'demo'\nenabled = false\n";
    let gateway = Gateway::start(&format!("[server]\nbase_path = 'custom/path/'\ndefault_agent = 'b'\n{agents}")).await;
    for (path, agent) in
        [("/v1/ag-ui/", "b"), ("/v1/ag-ui/a", "a"), ("/custom/path/run/", "b"), ("/custom/path/a/run", "a")]
    {
        let thread = path.replace('/', "-");
        gateway.run_at(path, &input(&thread, &[])).await;
        assert_eq!(gateway.thread(&thread).await["agentId"], agent);
    }
    for path in ["/v1/ag-ui/off", "/v1/ag-ui/nobody", "/ag-ui/run", "/custom/path/off/run"] {
        assert_eq!(gateway.post(path, &say("t", "hi")).await.status, 404, "{path}");
    }
    assert_eq!(gateway.post("/v1/ag-ui/a", &say("-v1-ag-ui-", "hi")).await.refusal(), (409, "WRONG_AGENT"));
    let wrong_method = gateway.get("/custom/path/run").await;
    assert_eq!((wrong_method.header("allow"), &wrong_method.json["code"]), ("POST", &json!(405000)));
    let listed = gateway.get("/v1/agents").await.json;
    assert_eq!((listed["agents"].as_array().unwrap().len(), &listed["defaultAgent"]), (2, &json!("b")));
}

#[tokio::test]
async fn a_half_made_call_is_withdrawn_before_the_end() {
    let half = || Reply::sse().token("Let me").call("whole", "pick", "{}").call("half", "pick", "{\"col");
    let cut = half().data(json!({"choices": [{"delta": {}, "finish_reason": "length"}]})).data("[DONE]");
    let upstream = Upstream::replying([half().reset(), cut]).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    for (thread, ending, calls_left) in [("failed", "truncated", 0), ("cut", "success", 1)] {
        let sent = [json!({"id": "s", "role": "system", "content": "the page's own"}), user("u", "go")];
        let stream = gateway.run(&input(thread, &sent)).await;
        let held = stream.messages(sent.to_vec());
        assert_eq!((stream.ending(), contents(&held)), (ending, vec!["the page's own", "go", "Let me"]));
        assert_eq!(held[2]["toolCalls"].as_array().map_or(0, Vec::len), calls_left);
        assert_eq!(gateway.messages(thread).await, held[1..]);
    }
}

#[tokio::test]
async fn an_agent_can_end_each_run_with_a_snapshot() {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&(chat::agent(&upstream) + "messages_snapshot = true")).await;
    gateway.run(&say("t", "one")).await;
    let stream = gateway.run(&say("t", "two")).await;
    assert_eq!(stream.types()[stream.events.len() - 2], "MESSAGES_SNAPSHOT");
    assert_eq!(
        contents(stream.all("MESSAGES_SNAPSHOT")[0]["messages"].as_array().unwrap()),
        ["one", "re: one", "two", "re: two"]
    );
}
