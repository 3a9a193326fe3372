//! The state and activities, whose values have keys, may be numbers, and may grow.

use serde_json::{Value, json};

use super::{CARD, Guarded, Method};
use crate::support::*;
use crate::upstream::kinds::agent;

with_each_method!(keys_and_numbers_are_masked_in_both_directions, nothing_is_shown_of_a_card_that_grows);

fn answer(events: impl IntoIterator<Item = Value>) -> Reply {
    events.into_iter().fold(Reply::sse(), Reply::data)
}

async fn keys_and_numbers_are_masked_in_both_directions(method: Method) {
    let state = json!({"card": 4_111_111_111_111_111_u64, "owners": {CARD: "vip"}});
    let masked = json!({"card": "[redacted]", "owners": {"[redacted]": "vip"}});
    let snapshot = json!({"type": "STATE_SNAPSHOT", "snapshot": {"own": state}});
    let upstream = Upstream::replying([answer([snapshot, json!({"type": "RUN_FINISHED"})])]).await;
    let gateway = Guarded::start(method, &agent("ag-ui", &upstream), "").await;
    let stream = gateway.run(&with(say("t", "hi"), json!({"state": state}))).await;
    assert_eq!((&upstream.last().body["state"], stream.state(state)), (&masked, json!({"own": masked})));
}

async fn nothing_is_shown_of_a_card_that_grows(method: Method) {
    fn set(draft: &str) -> Value {
        json!([{"op": "add", "path": "/draft", "value": draft}])
    }
    let forms: [fn(&str) -> Value; 4] = [
        |draft| json!({"type": "STATE_SNAPSHOT", "snapshot": {"draft": draft}}),
        |draft| json!({"type": "STATE_DELTA", "delta": set(draft)}),
        |draft| json!({"type": "ACTIVITY_SNAPSHOT", "messageId": "v", "activityType": "note", "content": {"draft": draft}}),
        |draft| json!({"type": "ACTIVITY_DELTA", "messageId": "v", "activityType": "note", "patch": set(draft)}),
    ];
    let text = format!("Pay with {CARD} by day 9");
    for (at, form) in forms.into_iter().enumerate() {
        let (gate, versions) =
            (Gate::closed(), |ends: std::ops::RangeInclusive<usize>| ends.map(|end| form(&text[..end])));
        let said = json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "Halfway."});
        let first = answer([forms[at & 2]("")].into_iter().chain(versions(1..=27)).chain([said]));
        let first = first.data(json!({"type": "CUSTOM", "name": "halfway", "value": 1})).wait(&gate);
        let upstream = Upstream::replying([versions(28..=text.len())
            .fold(first, Reply::data)
            .data(json!({"type": "RUN_FINISHED"}))])
        .await;
        let gateway = Guarded::start(method, &agent("ag-ui", &upstream), "").await;
        let mut run = gateway.open("/v1/ag-ui", &say("t", "hi")).await;
        let early = format!("{:?}", run.until("halfway").await);
        assert_eq!(early.contains("Pay with"), matches!(method, Method::Patterns), "{early}");
        gate.open();
        let stream = run.finish().await;
        assert!(!format!("{stream:?}").contains("with 4"), "{stream:?}");
        let stored = gateway.messages("t").await.into_iter().find(|message| message["role"] == "activity");
        let last = stored.map_or_else(|| stream.state(json!({})), |activity| activity["content"].clone());
        assert_eq!(last, json!({"draft": "Pay with [redacted] by day 9"}), "form {at}");
    }
}

#[tokio::test]
async fn a_value_that_waits_holds_up_no_other_key_and_is_dropped_if_the_answer_breaks_off() {
    let snapshot = json!({"type": "STATE_SNAPSHOT", "snapshot": {"draft": "4111 1111", "step": "writing", "done": 2}});
    let upstream = Upstream::replying([answer([snapshot, json!({"type": "RUN_ERROR", "message": "boom"})])]).await;
    let gateway = Guarded::start(Method::Patterns, &agent("ag-ui", &upstream), "").await;
    assert_eq!(gateway.run(&say("t", "hi")).await.state(json!({})), json!({"step": "writing", "done": 2}));
}
