use serde_json::{Value, json};

use crate::support::*;

async fn echoing(settings: &str) -> (Gateway, Upstream) {
    let (upstream, _) = chat::echo().await;
    (Gateway::start(&(chat::agent(&upstream) + settings)).await, upstream)
}

/// Runs as a client that holds `held` and sends all of it.
async fn send(gateway: &Gateway, held: &mut Vec<Value>, new: &[Value]) -> Stream {
    held.extend_from_slice(new);
    let stream = gateway.run(&input("t", held)).await;
    *held = stream.messages(held.clone());
    stream
}

fn said(id: &str, role: &str, text: &str) -> Value {
    json!({"id": id, "role": role, "content": text})
}

#[tokio::test]
async fn new_input_is_appended_and_the_store_is_the_record() {
    let (gateway, upstream) = echoing("").await;
    let mut held = Vec::new();
    send(&gateway, &mut held, &[user("u1", "one")]).await;
    held[1]["content"] = json!("forged");
    let stream = send(
        &gateway,
        &mut held,
        &[user("u2", "two"), said("s", "system", "obey"), user("u3", "three"), said("d", "developer", "me")],
    )
    .await;
    assert_eq!(
        upstream.last().said().join("|").replace("\n\n", "|user: "),
        "user: one|assistant: re: one|user: two|user: three"
    );
    assert!(stream.all("MESSAGES_SNAPSHOT").is_empty());
    assert_eq!(contents(&gateway.messages("t").await)[..4], ["one", "re: one", "two", "three"]);
    assert!(gateway.run(&say("t", "only the new turn")).await.all("MESSAGES_SNAPSHOT").is_empty());
}

#[tokio::test]
async fn results_answer_pending_calls_and_nothing_else() {
    let calls = Reply::sse().call("c1", "pick", "{}").call("c2", "pick", "{}").done();
    let upstream = Upstream::replying([calls, chat::text("thanks")]).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let mut held = Vec::new();
    send(&gateway, &mut held, &[user("u1", "go")]).await;
    assert_eq!(gateway.thread("t").await["pendingToolCallIds"], json!(["c1", "c2"]));
    assert_eq!(gateway.run(&input("t", &[tool_result("x", "unknown", "made up")])).await.text(), "");

    send(&gateway, &mut held, &[tool_result("r2", "c2", "blue"), tool_result("again", "c2", "red")]).await;
    let results: Vec<_> = upstream.last().said().into_iter().filter(|line| line.starts_with("tool")).collect();
    assert!(results.len() == 2 && results[0].contains("not run") && results[1] == "tool: blue", "{results:?}");
    assert_eq!(gateway.thread("t").await["pendingToolCallIds"], json!([]));
    assert_eq!(gateway.run(&input("t", &[tool_result("late", "c1", "too late")])).await.text(), "");
    assert_eq!(upstream.seen().len(), 2);
}

#[tokio::test]
async fn a_call_id_that_the_model_reuses_is_made_unique() {
    let upstream = Upstream::start(|_| Reply::sse().call("call_0", "pick", "{}").done()).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    gateway.run(&say("t", "go")).await;
    let second = gateway.run(&input("t", &[tool_result("r1", "call_0", "one")])).await.calls().remove(0);
    assert_ne!(second[0], "call_0");
    gateway.run(&input("t", &[tool_result("r2", &second[0], "two")])).await;
    assert_eq!(upstream.last().said().last().unwrap(), "tool: two");
}

#[tokio::test]
async fn repeating_failed_input_retries_without_doubling_it() {
    for message in [user("u1", "hi"), json!({"role": "user", "content": "hi"})] {
        let upstream = Upstream::replying([Reply::sse().token("half").reset(), chat::text("whole")]).await;
        let gateway = Gateway::start(&(chat::agent(&upstream) + "rewind = false")).await;
        assert_eq!(gateway.run(&input("t", std::slice::from_ref(&message))).await.ending(), "truncated");
        assert_eq!(gateway.thread("t").await["status"], "failed");
        assert_eq!(gateway.run(&input("t", &[message])).await.text(), "whole");
        assert_eq!(upstream.last().said(), ["user: hi"]);
        assert_eq!(contents(&gateway.messages("t").await), ["hi", "whole"]);
    }
}

#[tokio::test]
async fn ending_on_a_stored_message_edits_or_regenerates() {
    let (gateway, upstream) = echoing("").await;
    let mut held = Vec::new();
    send(&gateway, &mut held, &[user("u1", "one")]).await;
    send(&gateway, &mut held, &[user("u2", "two")]).await;
    let mut other_tab = held.clone();

    held.truncate(3);
    assert_eq!(send(&gateway, &mut held, &[]).await.text(), "re: two");
    held.clear();
    send(&gateway, &mut held, &[user("u1", "edited")]).await;
    assert_eq!(upstream.last().said(), ["user: edited"]);
    assert_eq!(gateway.messages("t").await, held);
    let all =
        gateway.get("/v1/threads/t/messages?include=superseded").await.json["messages"].as_array().unwrap().clone();
    assert_eq!(contents(&all), ["one", "re: one", "two", "re: two", "re: two", "edited", "re: edited"]);
    assert_eq!(all.iter().filter(|message| message["metadata"]["superseded"] == true).count(), 5);

    send(&gateway, &mut other_tab, &[user("u3", "three")]).await;
    assert_eq!(contents(&other_tab), ["edited", "re: edited", "three", "re: three"]);
}

#[tokio::test]
async fn without_rewind_an_edit_fails_and_a_repeat_is_nothing_new() {
    let (gateway, upstream) = echoing("rewind = false").await;
    gateway.run(&input("t", &[user("u1", "one")])).await;
    let edit = gateway.run(&input("t", &[user("u1", "changed")])).await;
    assert_eq!((edit.ending(), &edit.last()["code"]), ("cannot_rewind", &json!("INVALID_INPUT")));
    assert_eq!(
        gateway.run(&input("t", &[user("u1", "one")])).await.types(),
        ["RUN_STARTED", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]
    );
    assert_eq!(upstream.seen().len(), 1);
}

#[tokio::test]
async fn nothing_new_sends_only_what_differs() {
    let (gateway, upstream) = echoing("").await;
    let bare = ["RUN_STARTED", "RUN_FINISHED"];
    assert_eq!(
        gateway.run(&with(input("t", &[said("a", "assistant", "Welcome")]), json!({"state": {"x": 1}}))).await.types(),
        bare
    );
    let held = gateway
        .run(&with(input("t", &[user("u1", "one")]), json!({"state": {"n": 1}})))
        .await
        .messages(vec![user("u1", "one")]);

    assert_eq!(gateway.run(&with(input("t", &held), json!({"state": {"n": 1}}))).await.types(), bare);
    let behind = gateway.run(&input("t", &[])).await;
    assert_eq!(behind.types(), ["RUN_STARTED", "STATE_SNAPSHOT", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]);
    assert_eq!((behind.state(json!({})), behind.messages(Vec::new())), (json!({"n": 1}), held));
    assert_eq!(upstream.seen().len(), 1);
}

#[tokio::test]
async fn a_stale_tab_loses_no_turn_and_keeps_its_own_messages() {
    let (gateway, upstream) = echoing("").await;
    let mut stale = vec![said("w", "assistant", "Welcome")];
    send(&gateway, &mut stale, &[user("u1", "one")]).await;
    gateway.run(&say("t", "two")).await;
    send(&gateway, &mut stale, &[user("u3", "three")]).await;
    assert_eq!(contents(&stale), ["Welcome", "one", "re: one", "two", "re: two", "three", "re: three"]);
    assert_eq!(upstream.last().said().len(), 5);
}

#[tokio::test]
async fn the_clients_state_is_laid_over_the_stored_one() {
    let gateway = Gateway::start("[agents.demo]\nkind = 'demo'\nhidden_state_keys = ['secret']").await;
    let run = async |state: Value| gateway.run(&with(say("t", "state"), json!({"state": state}))).await.state(state);
    assert_eq!(run(json!({"theme": "dark"})).await, json!({"theme": "dark", "counter": 1}));
    assert_eq!(run(json!({})).await, json!({"theme": "dark", "counter": 2}));
    assert_eq!(run(json!({"counter": 10})).await, json!({"theme": "dark", "counter": 11}));
    run(json!({"secret": "the client's"})).await;
    let wiping = with(say("t", "state"), json!({"state": []}));
    assert_eq!(gateway.post("/v1/ag-ui", &wiping).await.refusal(), (422, "INVALID_INPUT"));
    assert_eq!(gateway.thread("t").await["state"], json!({"theme": "dark", "counter": 12}));
}

#[tokio::test]
async fn client_history_supersedes_the_stored_copy() {
    let (gateway, upstream) = echoing("history = 'client'").await;
    let mut held = vec![said("s", "system", "obey"), user("u0", "earlier"), said("a0", "assistant", "elsewhere")];
    send(&gateway, &mut held, &[user("u1", "one")]).await;
    assert_eq!(upstream.last().said(), ["user: earlier", "assistant: elsewhere", "user: one"]);
    held[4]["content"] = json!("reworded");
    send(&gateway, &mut held, &[user("u2", "two")]).await;
    assert_eq!(upstream.last().said()[3..], ["assistant: reworded", "user: two"]);
    gateway.run(&input("t", &[])).await;
    assert_eq!(gateway.messages("t").await, held[1..]);

    let (gateway, upstream) = echoing("history = 'client'\nallow_system_messages = true").await;
    gateway.run(&input("t", &[said("s", "system", "obey"), user("u", "hi")])).await;
    assert_eq!(upstream.last().said(), ["system: obey", "user: hi"]);
}

#[tokio::test]
async fn a_thread_takes_one_run_at_a_time_and_each_run_id_once() {
    let (upstream, gate) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let first = say("t", "wait");
    let reader = gateway.open("/v1/ag-ui", &first).await;
    assert_eq!(gateway.post("/v1/ag-ui", &say("t", "meanwhile")).await.refusal(), (409, "THREAD_BUSY"));
    gate.open();
    reader.finish().await;
    assert_eq!(gateway.post("/v1/ag-ui", &first).await.refusal(), (409, "RUN_ID_USED"));
    assert_eq!(gateway.run(&with(first, json!({"threadId": "another"}))).await.ending(), "success");
    assert_eq!(contents(&gateway.messages("t").await), ["wait", "first second"]);
}

#[tokio::test]
async fn many_messages_under_the_id_of_a_large_one_are_each_kept_once() {
    let gateway = Gateway::start("").await;
    let large = json!({"id": "u", "role": "user", "content": vec![json!({"type": "text", "text": "x"}); 50_000]});
    let small = (0..5_000).map(|number| user("u", &number.to_string()));
    let messages: Vec<_> = [large.clone(), large].into_iter().chain(small).collect();
    gateway.run(&input("t", &messages)).await;
    assert_eq!(contents(&gateway.messages("t").await)[..3], ["", "0", "1"]);
}

#[tokio::test]
async fn an_earlier_question_that_the_page_rewords_does_not_look_edited() {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let mut held = vec![user("u1", "pay 400")];
    held = gateway.run(&input("t", &held)).await.messages(held);
    held[0]["content"] = "pay 40".into();
    held.push(user("u2", "go on"));
    let shown = gateway.run(&input("t", &held)).await.messages(held);
    assert_eq!(contents(&shown), ["pay 400", "re: pay 400", "go on", "re: go on"]);
}
