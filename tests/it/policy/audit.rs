use serde_json::{Value, json};

use crate::support::company::{Company, Store, columns, list, on_each_store};
use crate::support::*;
use crate::tools::shop::{Shop, answering, rule, yes};

on_each_store!(
    an_approval_is_on_record_with_its_tool_and_decision_and_no_text,
    refusals_deletions_and_operators_are_on_record,
    the_gateways_tool_calls_are_on_record_before_they_run,
    the_trail_has_its_own_retention,
    a_caller_cannot_flood_the_trail,
);

/// An AG-UI server that asks before each `drop_table`.
async fn asking() -> Upstream {
    let mut calls = 0;
    Upstream::start(move |seen| {
        let started = Reply::sse().data(json!({"type": "RUN_STARTED", "threadId": "t", "runId": "r"}));
        let finished = json!({"type": "RUN_FINISHED", "threadId": "t", "runId": "r"});
        if seen.body["resume"].is_array() {
            return started.data(finished);
        }
        calls += 1;
        let call = format!("call{calls}");
        let interrupts =
            json!([{"id": "ask", "reason": "tool_call", "toolCallId": call, "message": "private question"}]);
        started
            .data(json!({"type": "TOOL_CALL_START", "toolCallId": call, "toolCallName": "drop_table"}))
            .data(json!({"type": "TOOL_CALL_ARGS", "toolCallId": call, "delta": "{\"name\":\"private\"}"}))
            .data(json!({"type": "TOOL_CALL_END", "toolCallId": call}))
            .data(with(finished, json!({"outcome": {"type": "interrupt", "interrupts": interrupts}})))
    })
    .await
}

async fn an_approval_is_on_record_with_its_tool_and_decision_and_no_text(store: Store) {
    let upstream = asking().await;
    let company = Company::start(store, &format!("[agents.db]\nkind = 'ag-ui'\nurl = '{}'", upstream.url)).await;
    let answers = [
        ("approved", json!({"status": "resolved", "payload": {"approved": true, "note": "private"}})),
        ("declined", json!({"status": "resolved", "payload": {"approved": false}})),
        ("answered", json!({"status": "resolved", "payload": "private"})),
        ("cancelled", json!({"status": "cancelled"})),
    ];
    for (thread, answer) in &answers {
        let paused = company.user("alice").run(&say(thread, "private")).await;
        let entry = with(answer.clone(), json!({"interruptId": paused.interrupts()[0]["id"]}));
        for _only_the_first_counts in 0..2 {
            company.user("alice").run(&with(input(thread, &[]), json!({"resume": [entry]}))).await;
        }
        let events = company.events(&format!("action=approval&threadId={thread}")).await;
        let shown = columns(&events, &["caller", "agentId", "tool", "decision"]);
        assert_eq!(shown, json!([["jwt:alice", "db", "drop_table", thread]]));
    }
    company.logs(r#""tool":"drop_table","decision":"cancelled""#).await;
    assert!(!json!(company.events("").await).to_string().contains("private") && !company.log().contains("private"));
}

async fn refusals_deletions_and_operators_are_on_record(store: Store) {
    let (upstream, _) = chat::echo().await;
    let company = Company::start(store, &chat::agent(&upstream)).await;
    company.user("alice").run(&say("t", "hi")).await;
    company.user("bob").get("/v1/threads/t").await;
    company.user("bob").get("/v1/admin/usage").await;
    company.operator().get("/v1/admin/threads/t/messages").await;
    company.user("alice").send("DELETE", "/v1/threads/t", &Value::Null).await;

    let mut paged = Vec::new();
    let mut cursor = String::new();
    while paged.len() < 5 {
        let page = company.operator().get(&format!("/v1/admin/audit?limit=2&cursor={cursor}")).await;
        cursor = page.json["nextCursor"].as_str().unwrap_or_default().to_owned();
        paged.extend(list(page, "events"));
    }
    assert_eq!(
        columns(&paged, &["action", "caller", "owner", "threadId", "route"]),
        json!([
            ["operator_access", "jwt:olga", null, null, "GET /v1/admin/audit"],
            ["thread_deletion", "jwt:alice", null, "t", null],
            ["operator_access", "jwt:olga", "jwt:alice", "t", "GET /v1/admin/threads/{id}/messages"],
            ["forbidden", "jwt:bob", null, null, "GET /v1/admin/usage"],
            ["forbidden", "jwt:bob", "jwt:alice", "t", "GET /v1/threads/{id}"],
        ])
    );
    assert_eq!(cursor, "");
    assert_eq!(company.events("caller=jwt:bob&action=Forbidden&from=2020-01-01").await.len(), 2);
    assert!(company.events("to=2020-01-01").await.is_empty());
}

async fn the_gateways_tool_calls_are_on_record_before_they_run(store: Store) {
    let shop = Shop::start().await;
    let company = Company::start(store, &shop.config(&rule("look", "action = 'deny'\nwhen = 'args.n == 1'"))).await;
    let paused = company.user("alice").run(&say("t", "look {\"n\":1}\npay {}\nslow_pay {\"to\":\"private\"}")).await;
    // To the gateway's own tools, an unclear answer is a no.
    let resumed = company.user("alice").open("/v1/ag-ui", &answering("t", &paused, &[json!("maybe"), yes()])).await;
    eventually("the tool runs", async || !shop.calls().is_empty()).await;

    let events = company.events("threadId=t").await;
    assert_eq!(
        columns(&events, &["action", "tool", "server", "decision"]),
        json!([
            ["tool_call", "look", null, "denied"],
            ["approval", "pay", null, "declined"],
            ["approval", "slow_pay", null, "approved"],
            ["tool_call", "slow_pay", "shop", "run"],
        ])
    );
    shop.gate.open();
    resumed.finish().await;
    assert_eq!(company.events("threadId=t").await, events);
    assert!(!json!(events).to_string().contains("private"));
}

async fn the_trail_has_its_own_retention(store: Store) {
    let (upstream, _) = chat::echo().await;
    let short_threads = Company::start(store, &format!("retention = '300ms'\n{}", chat::agent(&upstream))).await;
    short_threads.user("alice").run(&say("t", "hi")).await;
    let swept = async || columns(&short_threads.events("action=thread_deletion").await, &["caller", "owner"]);
    eventually("the sweep is on record", async || swept().await == json!([["retention", "jwt:alice"]])).await;

    let short_trail = Company::start(store, &format!("audit_retention = '300ms'\n{}", chat::agent(&upstream))).await;
    short_trail.user("alice").run(&say("t", "hi")).await;
    assert_eq!(short_trail.user("bob").get("/v1/threads/t").await.status, 403);
    eventually("the event is swept", async || short_trail.events("action=forbidden").await.is_empty()).await;
    assert_eq!((short_trail.user("alice").messages("t").await.len(), short_trail.usage("").await.len()), (2, 1));
}

async fn a_caller_cannot_flood_the_trail(store: Store) {
    let company = Company::start(store, "").await;
    let mallory = company.user("mallory");
    for _ in 0..200 {
        assert_eq!(mallory.get("/v1/admin/audit").await.status, 403);
    }
    company.user("bob").get("/v1/admin/audit").await;
    let events = company.events("action=forbidden&limit=1000").await;
    assert!((61..200).contains(&events.len()) && events.last().unwrap()["caller"] == "jwt:bob");
}

#[tokio::test]
async fn an_upstreams_complaint_does_not_bring_a_short_message_into_the_log() {
    let pydantic = json!({"detail": [{"type": "missing", "msg": "Field required", "input": {"text": "hello"}}]});
    let complaints = [pydantic, json!({"detail": "Field required: \"hello\" and 'hello' lack a topic"})];
    let upstream = Upstream::replying(complaints.iter().map(|body| Reply::json(422, body))).await;
    let gateway = Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'", upstream.url)).await;
    for thread in ["t", "u"] {
        assert_eq!(gateway.run(&say(thread, "hello")).await.ending(), "rejected");
    }
    gateway.logs("lack a topic").await;
    assert!(gateway.log().matches("Field required").count() == 2 && !gateway.log().contains("hello"));
}
