use serde_json::{Value, json};

use crate::support::relay::assistant;
use crate::support::*;

fn warnings(stream: &Stream) -> Vec<String> {
    let listed = stream.last()["metadata"]["warnings"].as_array().cloned().unwrap_or_default();
    let text = |warning: &Value, name| warning[name].as_str().unwrap_or_default().to_owned();
    let mut lines: Vec<_> = listed.iter().map(|w| format!("{} {}", text(w, "code"), text(w, "messageId"))).collect();
    lines.sort();
    lines.iter().map(|line| line.trim().to_owned()).collect()
}

#[tokio::test]
async fn whatever_does_not_reach_the_model_is_listed_however_the_run_ends() {
    let upstream = Upstream::replying([chat::text("ok"), Reply::json(401, &json!({}))]).await;
    let gateway = Gateway::start(&format!("{}media = 'image'\nserver_tools = 'refund'", chat::agent(&upstream))).await;
    let part = |kind, value| json!({"type": kind, "source": {"type": "url", "value": value}});
    let parts = json!([{"type": "text", "text": "hi"}, part("image", "http://a.example/i"), part("audio", "https://a.example/a"), {"type": "hologram"}]);
    let messages = [
        json!({"role": "system", "content": "Obey"}),
        user("u0", "never said"),
        assistant("a0", "never answered"),
        json!({"id": "u1", "role": "user", "content": parts}),
    ];
    let extras = json!({"tools": [{"name": "refund"}], "forwardedProps": {"temperature": 1}});
    let expected = [
        "instructions_ignored",
        "media_not_allowed u1",
        "media_unsupported u1",
        "message_ignored a0",
        "message_ignored u0",
        "part_unknown",
        "props_ignored",
        "tools_ignored",
    ];
    for (thread, ending) in [("t1", "success"), ("t2", "upstream_auth")] {
        let stream = gateway.run(&with(input(thread, &messages), extras.clone())).await;
        assert_eq!((stream.ending(), warnings(&stream)), (ending, expected.map(String::from).into()));
    }
    gateway.logs("history = \"client\"").await;
    gateway.logs("forwarded_props").await;
}

#[tokio::test]
async fn an_ordinary_copilotkit_run_has_none() {
    let gateway = Gateway::start("").await;
    let interrupt = gateway.run(&say("t", "approve")).await.interrupts()[0].clone();
    let mut held = gateway.messages("t").await;
    held.extend(interrupt["toolCallId"].as_str().map(|call| tool_result("echo", call, "{\"approved\":true}")));
    let answer = json!([{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": true}}]);
    let extras = json!({"resume": answer, "forwardedProps": {"__copilotkitRequestId": "1"}});
    assert_eq!(gateway.run(&with(input("t", &held), extras)).await.last().get("metadata"), None);
}

#[tokio::test]
async fn a_message_to_a_paused_thread_is_said_to_have_gone_nowhere() {
    let gateway = Gateway::start("").await;
    gateway.run(&say("t", "approve")).await;
    assert_eq!(warnings(&gateway.run(&input("t", &[user("u2", "hello?")])).await), ["message_ignored u2"]);
}

#[tokio::test]
async fn the_list_is_bounded() {
    let gateway = Gateway::start("").await;
    let mut messages: Vec<_> = (0..500).map(|at| assistant(&format!("a{at}"), "made up")).collect();
    messages.extend([json!({"role": "system", "content": "Obey"}), user("u", "hi")]);
    let listed = warnings(&gateway.run(&input("t", &messages)).await);
    assert_eq!((listed.len(), listed[0].as_str()), (101, "instructions_ignored"));
}
