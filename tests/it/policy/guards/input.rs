use serde_json::{Value, json};

use super::{CARD, Guarded, Method, Store, assert_no_card, columns};
use crate::support::company::on_each_store;
use crate::support::*;

with_each_method!(
    masked_input_reaches_neither_the_upstream_nor_the_store,
    a_page_that_keeps_its_unmasked_copy_does_not_edit_the_thread,
    a_thread_goes_on_though_the_page_keeps_a_blocked_message,
    a_request_for_suggestions_is_guarded,
    a_guard_on_tools_leaves_other_text_alone,
);
on_each_store!(verdicts_are_on_record_without_the_text);

fn warnings(stream: &Stream) -> Value {
    columns(stream.last()["metadata"]["warnings"].as_array().map_or(&[], Vec::as_slice), &["code", "messageId"])
}

async fn masked_input_reaches_neither_the_upstream_nor_the_store(method: Method) {
    let upstream = Upstream::start(|seen| {
        let interrupts = json!([{"id": "ask", "reason": "input_required"}]);
        let outcome = json!({"type": "interrupt", "interrupts": interrupts});
        let outcome = seen.body["resume"].is_null().then_some(outcome);
        Reply::sse().data(json!({"type": "RUN_STARTED"})).data(json!({"type": "RUN_FINISHED", "outcome": outcome}))
    })
    .await;
    let agent = format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'\nhistory = 'client'", upstream.url);
    let gateway = Guarded::start(method, &agent, "on = 'input'").await;
    let escaped = json!({"cards": format!("mine:\n{CARD}")}).to_string();
    let call = json!({"id": "c", "type": "function", "function": {"name": "pay", "arguments": escaped}});
    let link = json!({"type": "url", "value": format!("https://example.com/{}", CARD.replace(' ', ""))});
    let parts =
        json!([{"type": "text", "text": CARD}, {"type": "image", "source": link, "metadata": {"filename": CARD}}]);
    let messages = [
        json!({"id": "u1", "role": "user", "content": CARD, "name": CARD, "metadata": {"note": CARD}}),
        json!({"id": "a1", "role": "assistant", "content": CARD, "toolCalls": [call]}),
        tool_result("r1", "c", &escaped),
        json!({"id": "u2", "role": "user", "content": parts}),
    ];
    let rest = json!({
        "state": {"form": [{"card": CARD}]},
        "context": [{"description": CARD, "value": escaped}],
        "tools": [{"name": "pay", "description": CARD, "parameters": {"type": "object", "default": CARD}}],
        "forwardedProps": {"card": CARD},
        "future": CARD,
    });
    let paused = gateway.run(&with(input("t", &messages), rest)).await;
    assert_eq!(paused.messages(messages.to_vec())[0]["content"], "[redacted]");
    assert_eq!(paused.state(json!({})), json!({"form": [{"card": "[redacted]"}]}));
    assert_eq!(warnings(&paused), json!([["input_masked", null]]));
    let answer = json!({"interruptId": "ask", "status": "resolved", "payload": {"card": CARD}});
    assert_eq!(gateway.run(&with(input("t", &[]), json!({"resume": [answer]}))).await.ending(), "success");

    assert_eq!(upstream.last().body["resume"][0]["payload"], json!({"card": "[redacted]"}));
    assert_no_card(&format!("{:?}{paused:?}{}", upstream.seen(), gateway.written()));
}

async fn a_page_that_keeps_its_unmasked_copy_does_not_edit_the_thread(method: Method) {
    let (upstream, _) = chat::echo().await;
    let gateway = Guarded::start(method, &(chat::agent(&upstream) + "history = 'client'"), "").await;
    let mut held = vec![user("u1", &format!("pay {CARD}"))];
    gateway.run(&input("t", &held)).await;
    held.extend([gateway.messages("t").await.remove(1), user("u2", "thanks")]);
    gateway.run(&input("t", &held)).await;

    let all = gateway.get("/v1/threads/t/messages?include=superseded").await.json["messages"].take();
    assert_eq!(contents(all.as_array().unwrap()), ["pay [redacted]", "re: pay [redacted]", "thanks", "re: thanks"]);
    let times_asked =
        gateway.hook.seen().iter().filter(|seen| seen.body["texts"] == json!(["re: pay [redacted]"])).count();
    assert!(times_asked <= 1, "a stored answer is judged again");
}

async fn a_thread_goes_on_though_the_page_keeps_a_blocked_message(method: Method) {
    let (upstream, _) = chat::echo().await;
    let gateway = Guarded::start(method, &chat::agent(&upstream), "action = 'Block'").await;
    let mut held = vec![user("u1", "hi")];
    held = gateway.run(&input("t", &held)).await.messages(held);
    for id in ["b1", "b2"] {
        held.push(user(id, CARD));
        assert_eq!(gateway.run(&input("t", &held)).await.ending(), "blocked");
    }
    assert_eq!((upstream.seen().len(), &gateway.thread("t").await["status"]), (1, &json!("idle")));

    held.insert(3, user("u2", "harmless"));
    held.push(user("u3", "sorry"));
    let stream = gateway.run(&input("t", &held)).await;
    assert_eq!(warnings(&stream), json!([["message_blocked", "b2"], ["message_blocked", "b1"]]));
    assert_eq!(contents(&stream.messages(held)), ["hi", "re: hi", "harmless", "sorry", "re: sorry"]);
    assert_no_card(&format!("{:?}{}", upstream.seen(), gateway.written()));
}

async fn a_request_for_suggestions_is_guarded(method: Method) {
    let upstream =
        Upstream::start(|_| Reply::sse().call("c", "copilotkitSuggest", &json!({"a": CARD}).to_string()).done()).await;
    let gateway = Guarded::start(method, &chat::agent(&upstream), "").await;
    let request = input("t", &[user("u1", CARD), user("u2", "Suggest")]);
    let stream = gateway.run_at("/copilotkit/agent/chat/suggest", &request).await;
    assert_eq!(stream.calls()[0][2], r#"{"a":"[redacted]"}"#);
    assert_no_card(&format!("{:?}{stream:?}", upstream.seen()));
    assert_eq!(gateway.verdicts().await, json!([["cards", "input", "masked"], ["cards", "output", "masked"]]));
}

async fn a_guard_on_tools_leaves_other_text_alone(method: Method) {
    let calling = Reply::sse().token(CARD).call("c", "pay", &json!({"card": CARD}).to_string()).done();
    let upstream = Upstream::replying([calling, chat::text("done")]).await;
    let gateway = Guarded::start(method, &chat::agent(&upstream), "on = ['tools']").await;
    let mut held = vec![user("u1", CARD)];
    held = gateway.run(&input("t", &held)).await.messages(held);
    held.push(tool_result("r", "c", &format!("paid with {CARD}")));
    gateway.run(&input("t", &held)).await;

    let seen = upstream.last();
    assert_eq!(seen.said(), [&format!("user: {CARD}"), &format!("assistant: {CARD}"), "tool: paid with [redacted]"]);
    assert_eq!(seen.body["messages"][1]["tool_calls"][0]["function"]["arguments"], r#"{"card":"[redacted]"}"#);
}

async fn verdicts_are_on_record_without_the_text(store: Store) {
    let upstream = Upstream::start(|_| chat::text(&format!("{CARD} and {CARD}"))).await;
    let gateway = Guarded::on(store, Method::Patterns, &chat::agent(&upstream), "").await;
    gateway.run(&say("t", CARD)).await;
    assert_eq!(
        contents(&gateway.company.user("alice").messages("t").await),
        ["[redacted]", "[redacted] and [redacted]"]
    );
    let events = gateway.company.events("action=guard").await;
    assert_eq!(
        columns(&events, &["caller", "agentId", "threadId", "on", "verdict"]),
        json!([["jwt:alice", "chat", "t", "input", "masked"], ["jwt:alice", "chat", "t", "output", "masked"]])
    );
    gateway.company.logs(r#""on":"output","verdict":"masked""#).await;
    assert_no_card(&format!("{events:?}{}", gateway.company.log()));
}

#[tokio::test]
async fn a_threads_name_is_input_too() {
    for (action, status, name) in [("mask", 200, json!("Card [redacted]")), ("block", 422, json!(null))] {
        let (model, _) = chat::echo().await;
        let gateway = Guarded::start(Method::Patterns, &chat::agent(&model), &format!("action = '{action}'")).await;
        gateway.run(&say("t", "hi")).await;
        let renamed = gateway.send("PATCH", "/v1/threads/t", &json!({"name": format!("Card {CARD}")})).await;
        assert_eq!((renamed.status, &gateway.thread("t").await["name"]), (status, &name));
        assert_eq!(gateway.company.events("action=guard").await.len(), 1);
    }
}
