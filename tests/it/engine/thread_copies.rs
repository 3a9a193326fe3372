//! A turn that goes on from the copy of its thread which the last run left in memory.

use serde_json::{Value, json};

use crate::support::*;

const WHOLE_READS: &str = "agui_store_latency_seconds_count{operation=\"load\"}";

/// A page that sends its whole history and a large state with each turn.
struct Page {
    messages: Vec<Value>,
    state: Value,
}

impl Page {
    fn new() -> Self {
        Self { messages: Vec::new(), state: json!({"notes": "\"x\" ".repeat(2000), "step": 0}) }
    }

    async fn say(&mut self, gateway: &Gateway, text: &str) {
        self.messages.push(user(text, text));
        self.send(gateway).await;
    }

    async fn send(&mut self, gateway: &Gateway) {
        let stream = gateway.run(&with(input("t", &self.messages), json!({"state": self.state}))).await;
        assert_eq!(stream.ending(), "success");
        self.messages = stream.messages(self.messages.clone());
        self.state = stream.state(self.state.clone());
    }
}

/// What the model was last told, without the state that follows the question.
fn told(upstream: &Upstream) -> Vec<String> {
    let words = |line: &String| line.split_once(": ").unwrap().1.lines().next().unwrap().to_owned();
    upstream.last().said().iter().map(words).collect()
}

#[tokio::test]
async fn turns_read_no_history_until_one_goes_back() {
    let (upstream, _) = chat::echo().await;
    let mut gateway = Gateway::start(&chat::agent(&upstream)).await;
    let mut page = Page::new();
    for text in ["a", "b"] {
        page.say(&gateway, text).await;
    }
    page.state["step"] = 7.into();
    page.say(&gateway, "c").await;
    assert!(upstream.last().said()[4].contains("\"step\":7"));
    assert_eq!(gateway.metric(WHOLE_READS).await, 0.0);

    let used = json!({"runId": gateway.thread("t").await["lastRun"]["id"]});
    assert!(used["runId"].is_string());
    assert_eq!(gateway.post("/v1/ag-ui", &with(say("t", "again"), used)).await.refusal().0, 409);

    page.say(&gateway, "d").await;
    let mut stale = Page { messages: page.messages.clone(), state: page.state.clone() };
    page.messages.truncate(3);
    page.messages[2]["content"] = "edited".into();
    page.send(&gateway).await;
    let reads = gateway.metric(WHOLE_READS).await;
    stale.say(&gateway, "e").await;
    assert_eq!(told(&upstream), ["a", "re: a", "edited", "re: edited", "e"]);
    assert_eq!(gateway.metric(WHOLE_READS).await, reads);

    gateway.crash_and_restart().await;
    assert_eq!(contents(&gateway.messages("t").await), contents(&stale.messages));
}

#[tokio::test]
async fn a_deleted_thread_leaves_nothing_to_the_next_of_its_name() {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    Page::new().say(&gateway, "secret").await;
    gateway.send("DELETE", "/v1/threads/t", &Value::Null).await;
    for (text, expected) in [("a", &["a"][..]), ("b", &["a", "re: a", "b"])] {
        gateway.run(&say("t", text)).await;
        assert_eq!(told(&upstream), expected);
        assert!(!upstream.last().body.to_string().contains("notes"));
    }
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn a_replica_sees_the_turns_that_another_has_taken() {
    let (upstream, _) = chat::echo().await;
    let config = format!("[store]\nurl = '{}'\n{}", postgres::new_database(), chat::agent(&upstream));
    let (first, second) = (Gateway::start(&config).await, Gateway::start(&config).await);
    let mut page = Page::new();
    for (gateway, text) in [(&first, "a"), (&second, "b"), (&first, "c"), (&first, "d")] {
        page.say(gateway, text).await;
    }
    assert_eq!(told(&upstream), ["a", "re: a", "b", "re: b", "c", "re: c", "d"]);
    assert_eq!(first.metric(WHOLE_READS).await, 1.0);
}
