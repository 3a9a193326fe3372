use serde_json::{Value, json};

use crate::support::relay::{ok, relay};
use crate::support::*;

fn with_props(request: Value, props: Value) -> Value {
    with(request, json!({"forwardedProps": props}))
}

#[tokio::test]
async fn a_request_with_nothing_new_runs_only_where_the_operator_says_so() {
    for (keys, requests) in [("empty_runs = true", 1), ("", 0)] {
        let upstream = Upstream::start(|_| ok()).await;
        let gateway = relay(&upstream, keys).await;
        assert_eq!(gateway.run(&with(input("t", &[]), json!({"state": {"topic": "owls"}}))).await.ending(), "success");
        assert_eq!(upstream.seen().len(), requests);
        match upstream.seen().first() {
            Some(seen) => {
                assert_eq!((&seen.body["messages"], &seen.body["state"]), (&json!([]), &json!({"topic": "owls"})))
            }
            None => gateway.logs("empty_runs = true").await,
        }
    }
}

#[tokio::test]
async fn an_action_always_runs_and_never_regenerates() {
    let upstream = Upstream::start(|_| ok()).await;
    let gateway = relay(&upstream, "").await;
    gateway.run(&input("t", &[user("u1", "one")])).await;
    for (name, held) in [("a2uiAction", gateway.messages("t").await), ("__proxiedMCPRequest", vec![user("u1", "one")])]
    {
        let before = gateway.messages("t").await.len();
        assert_eq!(gateway.run(&with_props(input("t", &held), json!({name: {"n": 1}}))).await.text(), "ok");
        assert_eq!(upstream.last().body["forwardedProps"], json!({name: {"n": 1}}));
        assert_eq!(gateway.messages("t").await.len(), before + 1);
    }
}

#[tokio::test]
async fn an_apps_request_leaves_a_pause_and_pending_calls_as_they_are() {
    let call = json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "pick", "delta": "{}"});
    let outcome = json!({"type": "interrupt", "interrupts": [{"id": "i", "reason": "approval"}]});
    let pause = Reply::sse().data(call).data(json!({"type": "RUN_FINISHED", "outcome": outcome}));
    let resource = Reply::sse().data(json!({"type": "RUN_FINISHED", "result": {"contents": []}}));
    let upstream = Upstream::replying([pause, Reply::json(400, &json!({})), resource]).await;
    let gateway = relay(&upstream, "").await;
    gateway.run(&with(say("t", "one"), json!({"tools": [{"name": "pick"}]}))).await;

    let read = || with_props(input("t", &[]), json!({"__proxiedMCPRequest": {"method": "resources/read"}}));
    assert_eq!(gateway.run(&read()).await.ending(), "rejected");
    assert_eq!(gateway.run(&read()).await.last()["result"], json!({"contents": []}));
    let thread = gateway.thread("t").await;
    assert_eq!((&thread["status"], &thread["pendingToolCallIds"]), (&json!("paused"), &json!(["c"])));
}

#[tokio::test]
async fn a_model_is_told_of_a_click_after_its_own_answer() {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    gateway.run(&say("t", "one")).await;
    let click = json!({"a2uiAction": {"userAction": {"name": "book_table"}}});
    let stream = gateway.run(&with_props(input("t", &gateway.messages("t").await), click)).await;
    let said = upstream.last().said();
    assert!(
        said[1] == "assistant: re: one" && said[2].starts_with("user: ") && said[2].contains("book_table"),
        "{said:?}"
    );
    assert_eq!((stream.last().get("metadata"), gateway.messages("t").await.len()), (None, 3));
}
