//! `write_state`.

use serde_json::json;

use super::shop::obey;
use crate::support::{Gateway, Upstream, chat, say, with};

async fn start() -> (Upstream, Gateway) {
    let model = Upstream::start(obey).await;
    let gateway = Gateway::start(&(chat::agent(&model) + "write_state = true\nhidden_state_keys = ['plan']")).await;
    (model, gateway)
}

#[tokio::test]
async fn the_model_patches_and_replaces_the_state_and_sees_what_it_wrote() {
    let (model, gateway) = start().await;
    let before = json!({"todo": ["milk"]});
    let add = r#"AGUISendStateDelta {"delta":[{"op":"add","path":"/todo/-","value":"quince"}]}"#;
    let patched = gateway.run(&with(say("t", add), json!({"state": before}))).await;
    assert_eq!(patched.state(before), json!({"todo": ["milk", "quince"]}));
    assert!(model.last().said().concat().contains(r#"["milk","quince"]"#), "{:?}", model.last().said());

    gateway.run(&say("t", r#"AGUISendStateSnapshot {"snapshot":{"done":true,"plan":"gold"}}"#)).await;
    assert_eq!(gateway.thread("t").await["state"], json!({"done": true}));
}

#[tokio::test]
async fn a_patch_that_does_not_apply_or_touches_a_hidden_key_changes_nothing() {
    let (_model, gateway) = start().await;
    for operation in [r#""op":"replace","path":"/a/b","value":1"#, r#""op":"add","path":"/plan","value":"gold""#] {
        let text = format!(r#"AGUISendStateDelta {{"delta":[{{"op":"add","path":"/n","value":2}},{{{operation}}}]}}"#);
        let stream = gateway.run(&with(say("t", &text), json!({"state": {"n": 1}}))).await;
        assert!(stream.text().contains("The state is unchanged."), "{}", stream.text());
        assert_eq!(gateway.thread("t").await["state"], json!({"n": 1}));
    }
}
