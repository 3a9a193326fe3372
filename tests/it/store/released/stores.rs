use serde_json::{Value, json};

use super::{recorded, sample};
use crate::support::postgres::psql;
use crate::support::*;

#[tokio::test]
async fn its_sqlite_store_opens_whole_and_goes_on() {
    let (model, _gate) = chat::echo().await;
    let launch = launch(&model, "sqlite://released.db");
    std::fs::write(launch.path("released.db"), std::fs::read(sample("sqlite.db")).unwrap()).unwrap();
    opens_whole_and_goes_on(launch, &model, &recorded("sqlite")).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn its_postgres_store_opens_whole_and_goes_on() {
    let database = postgres::new_database();
    psql(&database, "--file", sample("postgres.sql").to_str().unwrap());
    // The crashed run's lease must have run out, whatever this machine's clock says.
    psql(&database, "--command", "UPDATE leases SET expires_at = least(expires_at, now())");

    let (model, _gate) = chat::echo().await;
    opens_whole_and_goes_on(launch(&model, &database), &model, &recorded("postgres")).await;
}

fn launch(model: &Upstream, store: &str) -> Launch {
    let agents = format!("[agents.default]\nurl = '{}/v1'\nmodel = 'm'\n[agents.demo]\nkind = 'demo'", model.url);
    tokens::launch(&format!("[auth]\noperator_permission = 'operate'\n[store]\nurl = '{store}'\n{agents}"), "")
}

async fn opens_whole_and_goes_on(launch: Launch, model: &Upstream, answers: &Value) {
    let mut gateway = launch.start().await;
    answers_as_recorded(&gateway.as_user("alice"), answers).await;
    // The first start migrated the store. The second reads what that left.
    gateway.crash_and_restart().await;
    let alice = gateway.as_user("alice");
    answers_as_recorded(&alice, answers).await;
    assert_eq!(gateway.as_user("bob").get("/v1/threads").await.json["threads"], json!([]));

    chats_go_on(&alice, model).await;
    the_pending_call_takes_its_result(&alice, model).await;
    the_upload_still_reaches_the_model(&alice, model).await;
    the_pause_is_answered_once(&alice).await;
    the_state_counts_on(&alice).await;
    a_new_thread_joins_the_old_ones(&alice).await;
    an_operator_accounts_for_and_erases_it_all(&gateway).await;
}

async fn answers_as_recorded(alice: &Client, answers: &Value) {
    for (path, then) in answers.as_object().unwrap() {
        let now = alice.get(path).await.json;
        assert!(only_adds_to(then, &now), "GET {path}\nthen: {then}\nnow:  {now}");
    }
}

/// Whether `now` is `then`, apart from new members of objects.
fn only_adds_to(then: &Value, now: &Value) -> bool {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| only_adds_to(then, now)))
        }
        (Value::Array(then), Value::Array(now)) => {
            then.len() == now.len() && then.iter().zip(now).all(|(then, now)| only_adds_to(then, now))
        }
        _ => then == now,
    }
}

/// Runs `agent` as a page does: with the thread's messages and one more.
async fn add(alice: &Client, agent: &str, thread: &str, message: Value) -> Stream {
    let mut messages = alice.messages(thread).await;
    messages.push(message);
    let stream = alice.run_at(&format!("/v1/ag-ui/{agent}"), &input(thread, &messages)).await;
    assert_eq!(stream.ending(), "success", "{thread}");
    assert_eq!(contents(&alice.messages(thread).await), contents(&stream.messages(messages)), "{thread}");
    assert_eq!(alice.thread(thread).await["status"], "idle", "{thread}");
    stream
}

async fn chats_go_on(alice: &Client, model: &Upstream) {
    let histories = [
        ("chat", vec!["user: Grüße 👋", "assistant: ok", "user: and again", "assistant: ok", "user: next"]),
        ("edited", vec!["user: second wording", "assistant: ok", "user: next"]),
        ("failed", vec!["user: cut", "assistant: Pay 4", "user: next"]),
        ("crashed", vec!["user: slow 100", "user: next"]),
    ];
    for (thread, history) in histories {
        assert_eq!(add(alice, "default", thread, user("next", "next")).await.text(), "re: next");
        assert_eq!(model.last().said(), history);
    }
    assert_eq!(alice.thread("chat").await["name"], "A named thread");
}

async fn the_pending_call_takes_its_result(alice: &Client, model: &Upstream) {
    let call = alice.thread("pending-call").await["pendingToolCallIds"][0].take();
    add(alice, "default", "pending-call", tool_result("result", call.as_str().unwrap(), "12 left")).await;
    assert_eq!(model.last().said(), ["user: tool", "assistant: ", "tool: 12 left"]);
    assert_eq!(model.last().body["messages"][2]["tool_call_id"], call);
    assert_eq!(alice.thread("pending-call").await["pendingToolCallIds"], json!([]));
}

async fn the_upload_still_reaches_the_model(alice: &Client, model: &Upstream) {
    add(alice, "default", "upload", user("next", "next")).await;
    let first = model.last().body["messages"][0].to_string();
    assert!(first.contains("shelf 7 holds the washers"), "{first}");
}

async fn the_pause_is_answered_once(alice: &Client) {
    let interrupt = alice.thread("paused").await["interrupts"][0]["id"].take();
    let resume = json!({"resume": [{"interruptId": interrupt, "status": "resolved", "payload": {"approved": true}}]});
    let stream = alice.run_at("/v1/ag-ui/demo", &with(input("paused", &[]), resume.clone())).await;
    assert_eq!(stream.text(), "The demo refund was approved.");
    assert_eq!(alice.thread("paused").await["interrupts"], json!([]));

    alice.post("/v1/ag-ui/demo", &with(input("paused", &[]), resume)).await;
    assert_eq!(alice.messages("paused").await.len(), 3);
}

async fn the_state_counts_on(alice: &Client) {
    assert_eq!(add(alice, "demo", "state", user("next", "state")).await.text(), "The shared counter is now 2.");
    assert_eq!(alice.thread("state").await["state"], json!({"counter": 2}));
}

async fn a_new_thread_joins_the_old_ones(alice: &Client) {
    assert_eq!(alice.run_at("/v1/ag-ui/default", &say("new", "hello")).await.text(), "re: hello");
    assert_eq!(alice.get("/v1/threads").await.json["threads"].as_array().unwrap().len(), 9);
}

async fn an_operator_accounts_for_and_erases_it_all(gateway: &Gateway) {
    let operator = gateway.with_token(&tokens::signed(json!({"sub": "olga", "scope": "operate"})));
    let export = operator.get("/v1/admin/callers/jwt:alice/export").await.json;
    assert_eq!((export["threads"].as_array().unwrap().len(), export["files"].as_array().unwrap().len()), (9, 1));
    assert_eq!(operator.get("/v1/admin/usage").await.json["rows"][0]["runs"], 9);
    assert_eq!(operator.get("/v1/admin/audit?action=approval").await.json["events"][0]["decision"], "approved");
    let erased = operator.send("DELETE", "/v1/admin/callers/jwt:alice", &Value::Null).await.json;
    assert_eq!((&erased["threads"], &erased["files"]), (&json!(9), &json!(1)));
}
