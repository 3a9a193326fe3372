use serde_json::{Value, json};

use crate::support::relay::{assistant, events, ok, relay};
use crate::support::*;

async fn two_turns(keys: &str) -> (Gateway, Upstream, Vec<Value>) {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&format!("{}{keys}", chat::agent(&upstream))).await;
    gateway.run(&input("t", &[user("u1", "one")])).await;
    let mut held = gateway.messages("t").await;
    held.push(user("u2", "two"));
    gateway.run(&input("t", &held)).await;
    let held = gateway.messages("t").await;
    (gateway, upstream, held)
}

#[tokio::test]
async fn an_edit_under_a_new_id_forks_and_the_old_branch_comes_back_from_the_store() {
    let (gateway, upstream, held) = two_turns("history = 'branch'").await;
    let edited = [held[0].clone(), held[1].clone(), user("u3", "three")];
    let stream = gateway.run(&input("t", &edited)).await;
    assert_eq!(upstream.last().said(), ["user: one", "assistant: re: one", "user: three"]);
    assert_eq!(contents(&stream.messages(edited.into())), ["one", "re: one", "three", "re: three"]);

    let mut back = held.clone();
    back[3]["content"] = "forged".into();
    back.extend([assistant("made up", "forged"), user("u4", "four")]);
    gateway.run(&input("t", &back)).await;
    assert_eq!(contents(&gateway.messages("t").await), ["one", "re: one", "two", "re: two", "four", "re: four"]);
    assert!(!upstream.last().body.to_string().contains("forged"));
}

#[tokio::test]
async fn only_assistant_uis_ids_make_it_an_edit_by_default() {
    let (upstream, _) = chat::echo().await;
    let cases = [
        ("", "Run1234", "First12", "Edit123", 1),
        ("", "a longer run id", "First12", "Edit123", 3),
        ("", "Run1234", "First12", "edit-12", 3),
        ("", "Run1234", "another client's", "Edit123", 3),
        ("history = 'stored'", "Run1234", "First12", "Edit123", 3),
    ];
    for (keys, run, first, edit, prompt_length) in cases {
        let gateway = Gateway::start(&(chat::agent(&upstream) + keys)).await;
        gateway.run(&input("t", &[user(first, "pay 400")])).await;
        gateway.run(&with(input("t", &[user(edit, "pay 40")]), json!({"runId": run}))).await;
        assert_eq!(upstream.last().said().len(), prompt_length, "{keys} {run} {first} {edit}");
    }
}

#[tokio::test]
async fn a_page_with_its_own_ids_for_answers_does_not_fork() {
    let (gateway, upstream, held) = two_turns("history = 'branch'").await;
    let sent =
        [held[0].clone(), assistant("x", "re: one"), held[2].clone(), assistant("y", "re: two"), user("u3", "three")];
    gateway.run(&input("t", &sent)).await;
    assert_eq!(upstream.last().said().len(), 5);
}

#[tokio::test]
async fn a_fork_needs_rewind() {
    let (gateway, _upstream, held) = two_turns("history = 'branch'\nrewind = false").await;
    let stream = gateway.run(&input("t", &[held[0].clone(), held[1].clone(), user("u3", "three")])).await;
    assert_eq!((stream.ending(), gateway.messages("t").await), ("cannot_rewind", held));
}

#[tokio::test]
async fn by_default_such_a_request_is_a_stale_tab_and_the_log_names_the_key() {
    let (gateway, upstream, held) = two_turns("").await;
    gateway.run(&input("t", &[held[0].clone(), held[1].clone(), user("u3", "three")])).await;
    assert_eq!(upstream.last().said().len(), 5);
    gateway.logs("history = \"branch\"").await;
}

#[tokio::test]
async fn a_branching_page_replaces_the_state_but_not_its_hidden_keys() {
    let snapshot = json!({"type": "STATE_SNAPSHOT", "snapshot": {"a": 1, "b": 2, "secret": 3}});
    let upstream = Upstream::replying([events(&[snapshot]), ok()]).await;
    let gateway = relay(&upstream, "history = 'branch'\nhidden_state_keys = 'secret'").await;
    gateway.run(&input("t", &[user("u1", "one")])).await;
    let stream =
        gateway.run(&with(input("t", &[user("u1", "one"), user("u2", "two")]), json!({"state": {"a": 1}}))).await;
    assert_eq!(upstream.last().body["state"], json!({"a": 1, "secret": 3}));
    assert_eq!(
        (stream.state(json!({"a": 1})), &gateway.thread("t").await["state"]),
        (json!({"a": 1}), &json!({"a": 1}))
    );
}

#[tokio::test]
async fn what_only_went_through_javascript_is_no_edit() {
    let state = json!({"type": "STATE_SNAPSHOT", "snapshot": {"score": 1.0, "id": 9_007_199_254_740_993_u64}});
    let call =
        json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "f", "delta": "{\"b\": 1.0, \"a\": 2}"});
    let upstream = Upstream::replying([events(&[state.clone(), call]), ok()]).await;
    let gateway = relay(&upstream, "history = 'client'").await;
    gateway.run(&input("t", &[user("u1", "one")])).await;

    let mut held = gateway.messages("t").await;
    held[1]["toolCalls"][0]["function"]["arguments"] = "{\"a\":2,\"b\":1}".into();
    held.push(tool_result("r", "c", "done"));
    let copy = json!({"state": {"score": 1, "id": 9_007_199_254_740_992_u64}});
    assert!(gateway.run(&with(input("t", &held), copy)).await.all("STATE_SNAPSHOT").is_empty());
    assert_eq!(upstream.last().body["state"], state["snapshot"]);
    assert!(!gateway.get("/v1/threads/t/messages?include=superseded").await.text.contains("superseded"));
}

#[tokio::test]
async fn a_request_that_asks_to_branch_goes_back_to_before_an_edit_that_kept_the_id() {
    let (gateway, upstream, held) = two_turns("").await;
    for words in ["two, edited", "two, edited again"] {
        gateway.run(&input("t", &[held[0].clone(), held[1].clone(), user("u2", words)])).await;
    }
    let page = gateway.get("/v1/threads/t/messages?include=superseded").await.json;
    let times: Vec<_> = page["details"].as_array().unwrap().iter().map(|it| it["supersededAt"].as_str()).collect();
    assert_eq!(times, [None, None, times[2], times[2], times[4], times[4], None, None]);
    assert!(times[2].is_some() && times[2] <= times[4]);

    let mut back = held.clone();
    back[3]["content"] = "forged".into();
    back.push(user("u3", "three"));
    gateway.run_at("/v1/ag-ui?branch=true", &input("t", &back)).await;
    assert_eq!(contents(&gateway.messages("t").await), ["one", "re: one", "two", "re: two", "three", "re: three"]);
    assert_eq!(upstream.last().said()[2..4], ["user: two", "assistant: re: two"]);
}
