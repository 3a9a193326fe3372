//! What lasts from one turn to the next, with replies written from Dify's description.

use serde_json::{Value, json};

use super::{answering, service};
use crate::support::*;

fn dify(upstream: &Upstream) -> String {
    format!("[agents.dify]\npreset = 'dify'\nurl = '{}/v1'", upstream.url)
}

fn message(conversation: &str, task: &str) -> Value {
    json!({"event": "message", "answer": "ok", "conversation_id": conversation, "task_id": task})
}

fn answer(conversation: &str, task: &str) -> Reply {
    Reply::sse().data(message(conversation, task)).data(json!({"event": "message_end"}))
}

#[tokio::test]
async fn a_deleted_conversation_gives_way_to_a_new_one_that_is_told_the_earlier_turns() {
    let gone = Reply::json(404, &json!({"code": "not_found", "message": "Conversation Not Exists."}));
    let upstream = Upstream::replying([answer("old", "1"), gone, answer("new", "2"), answer("new", "3")]).await;
    let gateway = Gateway::start(&dify(&upstream)).await;
    for text in ["No nuts", "Dessert?", "Thanks"] {
        assert_eq!(gateway.run(&say("t", text)).await.text(), "ok");
    }
    let seen = upstream.seen();
    let conversations: Vec<_> = seen.iter().map(|seen| seen.body["conversation_id"].as_str()).collect();
    assert_eq!(conversations, [None, Some("old"), None, Some("new")]);
    let retold = seen[2].body["query"].as_str().unwrap();
    assert!(retold.contains("user: No nuts") && retold.ends_with("Dessert?"), "{retold}");
}

#[tokio::test]
async fn a_cancel_before_the_first_event_never_stops_the_previous_turns_task() {
    for names_its_task in [true, false] {
        let gate = Gate::closed();
        let late = Reply::sse().data(json!({"event": "ping"})).wait(&gate).data(message("c", "second")).hang();
        let upstream = Upstream::replying([answer("c", "first"), late, Reply::json(200, &json!({}))]).await;
        let gateway = Gateway::start(&dify(&upstream)).await;
        gateway.run(&say("t", "one")).await;
        let run = gateway.open("/v1/ag-ui", &say("t", "two")).await;
        upstream.has_seen(2).await;
        let name_the_task = async {
            if names_its_task {
                gate.open();
            }
        };
        tokio::join!(gateway.cancel("t"), name_the_task);
        run.finish().await;
        let stops: Vec<String> = upstream.seen().into_iter().skip(2).map(|seen| seen.path).collect();
        assert_eq!(stops, Vec::from_iter(names_its_task.then_some("/v1/chat-messages/second/stop")));
    }
}

#[tokio::test]
async fn a_service_that_keeps_the_thread_refuses_a_regenerate() {
    let upstream = answering().await;
    let gateway =
        Gateway::start(&service(&upstream, "request = { q = '{{text}}', id = '{{thread}}' }\ntext = '/answer'")).await;
    gateway.run(&input("t", &[user("u", "Well?")])).await;
    assert_eq!(gateway.run(&input("t", &[user("u", "Well?")])).await.ending(), "cannot_rewind");
    assert_eq!((upstream.seen().len(), contents(&gateway.messages("t").await)), (1, vec!["Well?", "Yes"]));
}
