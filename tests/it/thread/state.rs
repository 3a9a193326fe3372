//! A request's state is merged against what its client last had.

use serde_json::{Value, json};

use crate::support::relay::{assistant, events, relay};
use crate::support::*;

#[derive(Clone, Default)]
struct Tab {
    messages: Vec<Value>,
    state: Value,
}

impl Tab {
    async fn say(&mut self, gateway: &Gateway, text: &str) -> Stream {
        self.messages.push(user(&uuid::Uuid::new_v4().to_string(), text));
        self.run(gateway, "/v1/ag-ui").await
    }

    async fn run(&mut self, gateway: &Gateway, path: &str) -> Stream {
        let mut request = input("t", &self.messages);
        request["state"] = self.state.clone();
        let stream = gateway.run_at(path, &request).await;
        assert_eq!(stream.ending(), "success");
        self.messages = stream.messages(self.messages.clone());
        self.state = stream.state(self.state.clone());
        stream
    }
}

/// A message that is JSON is the agent's next state.
async fn start(keys: &str) -> (Gateway, Upstream) {
    let upstream = Upstream::start(|seen| {
        let text = seen.body["messages"].as_array().unwrap().last().and_then(|last| last["content"].as_str());
        let state = text.and_then(|text| serde_json::from_str::<Value>(text).ok());
        let mut all = Vec::from_iter(state.map(|state| json!({"type": "STATE_SNAPSHOT", "snapshot": state})));
        all.push(json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": uuid::Uuid::new_v4(), "delta": "ok"}));
        events(&all)
    })
    .await;
    (relay(&upstream, keys).await, upstream)
}

async fn two_tabs(gateway: &Gateway, state: Value) -> (Tab, Tab) {
    let mut tab = Tab { state, ..Tab::default() };
    tab.say(gateway, "hello").await;
    (tab.clone(), tab)
}

#[tokio::test]
async fn a_key_that_a_page_removes_stays_removed_and_hidden_keys_stay() {
    let (gateway, upstream) = start("hidden_state_keys = ['secret']").await;
    let mut tab = Tab::default();
    tab.say(&gateway, r#"{"cart": 1, "coupon": "TEN", "secret": 7}"#).await;
    let mut stale = tab.clone();
    tab.state = json!({"cart": 1});
    for tab in [&mut tab, &mut stale] {
        tab.say(&gateway, "and now?").await;
        assert_eq!(upstream.last().body["state"], json!({"cart": 1, "secret": 7}));
        assert_eq!(tab.state, json!({"cart": 1}));
    }
    for state in [json!({}), Value::Null] {
        stale.state = state;
        stale.say(&gateway, "again").await;
        assert_eq!(stale.state, json!({"cart": 1}));
    }
}

#[tokio::test]
async fn only_what_a_stale_tab_changed_counts() {
    let todo = |id: u8, is_done: bool, text: &str| json!({"id": id, "done": is_done, "text": text});
    let large = |letter: &str| json!(letter.repeat(100_000));
    let many = |range: std::ops::Range<u32>| json!(range.collect::<Vec<_>>());
    let cases = [
        [json!("draft"), json!("final"), json!("draft"), json!("final")],
        [json!("draft"), json!("final"), json!("mine"), json!("mine")],
        [large("a"), large("b"), large("a"), large("b")],
        [json!(1.0), json!(2), json!(1), json!(2)],
        [json!({"a": 1, "b": 1}), json!({"a": 2, "b": 1}), json!({"b": 1, "a": 1}), json!({"a": 2, "b": 1})],
        [json!({"a": 1, "b": 1}), json!({"a": 2, "b": 1}), json!({"a": 1, "c": 3}), json!({"a": 2, "c": 3})],
        [json!(["a"]), json!(["a", "b"]), json!(["a", "c"]), json!(["a", "b", "c"])],
        [json!(["a"]), json!(["a", "b"]), json!(["a", "b", "c"]), json!(["a", "b", "c"])],
        [json!(["a", "b"]), json!(["b", "c"]), json!(["z", "a"]), json!(["z", "c"])],
        [json!(["a", "b"]), json!(["a", "b", "c"]), json!(["b", "a"]), json!(["b", "a", "c"])],
        [json!(["a"]), json!(["b"]), json!(["c"]), json!(["b", "c"])],
        [json!([1, 2]), json!([3, 4]), json!([5, 2]), json!([5, 4])],
        [json!(["", "", ""]), json!(["X", "", ""]), json!(["", "O", ""]), json!(["X", "O", ""])],
        [many(0..9000), many(1..9001), many(0..8999), json!((1..8999).chain([9000]).collect::<Vec<_>>())],
        [
            json!([todo(1, false, "a"), todo(2, false, "b")]),
            json!([todo(1, false, "a"), todo(2, true, "b"), todo(3, false, "c")]),
            json!([todo(2, false, "B")]),
            json!([todo(2, true, "B"), todo(3, false, "c")]),
        ],
    ];
    let (gateway, upstream) = start("").await;
    let mut first = Tab::default();
    for (at, [base, stored, clients, merged]) in cases.into_iter().enumerate() {
        first.state = json!({"doc": base});
        first.say(&gateway, "start").await;
        let mut second = first.clone();
        second.state = json!({"doc": stored});
        second.say(&gateway, "mine").await;
        first.state = json!({"doc": clients});
        first.say(&gateway, "thanks").await;
        let merged = json!({"doc": merged});
        assert!(first.state == merged, "case {at}: {:.200}", first.state.to_string());
        assert!(upstream.last().body["state"] == merged && gateway.thread("t").await["state"] == merged, "case {at}");
    }
}

#[tokio::test]
async fn a_base_outlasts_a_restart_and_a_regenerate_in_another_tab() {
    let (mut gateway, _upstream) = start("").await;
    let (mut first, mut second) = two_tabs(&gateway, json!({"doc": "draft", "n": 1})).await;
    first.messages.pop();
    first.state["doc"] = json!("final");
    first.run(&gateway, "/v1/ag-ui").await;
    first.say(&gateway, r#"{"doc": "final", "n": 1, "by": "agent"}"#).await;
    gateway.crash_and_restart().await;
    second.state["n"] = json!(2);
    second.say(&gateway, "thanks").await;
    assert_eq!(second.state, json!({"doc": "final", "n": 2, "by": "agent"}));
}

#[tokio::test]
async fn a_tab_that_lost_its_connection_does_not_undo_the_rest_of_the_run() {
    let (gateway, _upstream) = start("").await;
    let (mut tab, _) = two_tabs(&gateway, json!({"doc": "draft"})).await;
    for held in [Vec::new(), vec!["o"]] {
        tab.state = json!({"doc": "draft"});
        tab.say(&gateway, r#"{"doc": "final"}"#).await;
        let answer = tab.messages.pop().unwrap();
        tab.messages.extend(held.iter().map(|text| assistant(answer["id"].as_str().unwrap(), text)));
        tab.state = json!({"doc": "draft"});
        tab.say(&gateway, "still there?").await;
        assert_eq!(tab.state, json!({"doc": "final"}));
    }
}

#[tokio::test]
async fn a_base_that_is_too_old_to_be_kept_removes_nothing() {
    let (gateway, _upstream) = start("").await;
    let (mut first, mut second) = two_tabs(&gateway, json!({"a": 1, "b": 1})).await;
    for turn in 0..8 {
        first.state[format!("{turn}").repeat(3000)] = json!(turn);
        first.say(&gateway, "more").await;
    }
    second.state = json!({"a": 2});
    second.say(&gateway, "back").await;
    assert_eq!(second.state, with(first.state, json!({"a": 2})));
}

#[tokio::test]
async fn on_copilotkits_route_a_changed_state_runs_with_no_new_message() {
    const RUN: &str = "/copilotkit/agent/default/run";
    let (gateway, upstream) = start("").await;
    let (mut tab, mut stale) = two_tabs(&gateway, json!({"doc": "draft"})).await;
    tab.state = json!({"doc": "typed"});
    tab.run(&gateway, RUN).await;
    assert_eq!((&tab.state, &upstream.last().body["state"]), (&json!({"doc": "typed"}), &json!({"doc": "typed"})));

    tab.run(&gateway, RUN).await;
    stale.run(&gateway, RUN).await;
    assert_eq!(stale.state, tab.state);
    tab.state = json!({"doc": "elsewhere"});
    tab.run(&gateway, "/v1/ag-ui").await;
    assert_eq!(upstream.seen().len(), 2);
}

#[tokio::test]
async fn an_empty_state_clears_the_stored_one_only_on_request_and_spares_hidden_keys() {
    let (gateway, upstream) = start("hidden_state_keys = 'secret'").await;
    let mut tab = Tab::default();
    tab.say(&gateway, r#"{"shown": 1, "secret": 2}"#).await;
    for (path, left) in
        [("/v1/ag-ui", json!({"shown": 1, "secret": 2})), ("/v1/ag-ui?clearState=true", json!({"secret": 2}))]
    {
        tab.state = json!({});
        tab.messages.push(user(path, "next"));
        tab.run(&gateway, path).await;
        assert_eq!(upstream.last().body["state"], left);
    }
    assert_eq!(gateway.thread("t").await["state"], json!({}));
}
