use serde_json::{Value, json};

use crate::support::relay::{events, ok, relay};
use crate::support::*;

fn pause(values: &[Value]) -> Reply {
    let interrupt = |(at, value)| json!({"id": format!("i{at}"), "reason": "ask", "metadata": {"value": value}});
    let interrupts: Vec<_> = values.iter().enumerate().map(interrupt).collect();
    Reply::sse().data(json!({"type": "RUN_FINISHED", "outcome": {"type": "interrupt", "interrupts": interrupts}}))
}

fn command(answer: Value) -> Value {
    with(input("t", &[]), json!({"forwardedProps": {"command": {"resume": answer}}}))
}

#[tokio::test]
async fn on_interrupt_pauses_with_custom_events_and_a_plain_finish_on_every_route() {
    let upstream = Upstream::replying([pause(&[json!({"steps": [1]}), json!("Sure?")])]).await;
    let gateway = relay(&upstream, "interrupts = 'on_interrupt'").await;
    let streams = [
        gateway.run(&say("t", "one")).await,
        gateway.run_at("/ag-ui/run", &say("t", "still there?")).await,
        gateway.run_at("/copilotkit/agent/a/connect", &input("t", &[])).await,
        gateway.watch("t").await.finish().await,
    ];
    for stream in streams {
        assert_eq!(stream.values("CUSTOM", "name"), ["on_interrupt"; 2]);
        assert_eq!(stream.values("CUSTOM", "value"), ["{\"steps\":[1]}", "Sure?"]);
        assert_eq!((stream.last()["type"].as_str(), stream.last().get("outcome")), (Some("RUN_FINISHED"), None));
    }
    assert_eq!(gateway.thread("t").await["status"], "paused");
}

#[tokio::test]
async fn such_a_pause_is_answered_once_by_command() {
    let two = [json!("A?"), json!("B?")];
    let upstream = Upstream::replying([pause(&two), pause(&two[..1]), ok()]).await;
    let gateway = relay(&upstream, "interrupts = 'on_interrupt'").await;
    gateway.run(&say("t", "one")).await;
    assert_eq!(gateway.run(&command(json!("which one?"))).await.all("CUSTOM").len(), 2);

    gateway.run(&command(json!({"i0": false, "i1": "yes"}))).await;
    let answers = upstream.last().body["resume"].clone();
    assert_eq!((&answers[0]["payload"], &answers[1]["payload"]), (&json!(false), &json!("yes")));
    assert_eq!(gateway.run(&command(json!("{\"approved\":true}"))).await.text(), "ok");
    assert_eq!(upstream.last().body["resume"][0]["payload"], json!({"approved": true}));
    gateway.run(&command(json!("again"))).await;
    assert_eq!(upstream.seen().len(), 3);
}

#[tokio::test]
async fn an_upstreams_own_on_interrupt_event_reaches_the_page_once() {
    let asking = || events(&[json!({"type": "CUSTOM", "name": "on_interrupt", "value": "{\"a\":1}"})]);
    let upstream = Upstream::replying([asking(), ok(), asking()]).await;
    let gateway = relay(&upstream, "interrupts = 'on_interrupt'").await;
    let stream = gateway.run(&say("t", "one")).await;
    assert_eq!((stream.values("CUSTOM", "value"), stream.last().get("outcome")), (vec!["{\"a\":1}"], None));
    gateway.run(&command(json!("{\"b\":2}"))).await;
    assert_eq!(upstream.last().body["forwardedProps"], json!({"command": {"resume": "{\"b\":2}"}}));

    let by_default = relay(&upstream, "").await;
    assert_eq!(by_default.run(&say("t", "one")).await.ending(), "interrupt");
    by_default.logs("interrupts = \"on_interrupt\"").await;
}

#[tokio::test]
async fn a_graphs_question_is_where_copilotkit_pages_look_and_the_log_names_the_key_for_older_ones() {
    let question = json!({"message": "Pick one", "options": ["KLM", "SAS"]});
    let asking = || events(&[json!({"type": "CUSTOM", "name": "on_interrupt", "value": question.to_string()})]);
    let upstream = Upstream::replying([asking(), asking()]).await;
    let gateway = relay(&upstream, "").await;
    let stream = gateway.run_at("/copilotkit/agent/a/run", &say("t", "one")).await;
    assert_eq!(stream.interrupts()[0]["metadata"], json!({"value": question, "langgraph": {"raw": question}}));
    gateway.logs("interrupts = \"on_interrupt\"").await;
    assert_eq!(gateway.run(&say("other", "one")).await.interrupts()[0]["metadata"], json!({"value": question}));
}

#[tokio::test]
async fn a_message_that_comes_with_a_resume_is_answered_after_it_or_said_to_wait() {
    let upstream = Upstream::replying([pause(&[json!("A?")]), pause(&[json!("B?")]), ok(), ok()]).await;
    let gateway = relay(&upstream, "").await;
    gateway.run(&say("t", "one")).await;
    let resume = json!({"resume": [{"interruptId": "i0", "status": "resolved", "payload": true}]});
    let paused_again = gateway.run(&with(input("t", &[user("u2", "meanwhile")]), resume.clone())).await;
    assert_eq!(paused_again.last()["metadata"]["warnings"], json!([{"code": "message_waiting", "messageId": "u2"}]));

    assert_eq!(gateway.run(&with(input("t", &[]), resume)).await.last().get("metadata"), None);
    assert_eq!(contents(&gateway.messages("t").await), ["one", "ok", "meanwhile", "ok"]);
}
