//! What upstreams and tool servers are told of who is calling.

use std::collections::HashSet;

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_caller_with_no_credential_is_one_user_in_a_thread_and_another_in_the_next() {
    let (upstream, _) = chat::echo().await;
    let mut gateway =
        Gateway::start(&format!("{}identify_user = true\nidentity = {{ mode = 'header' }}", chat::agent(&upstream)))
            .await;
    gateway.run(&say("t", "one")).await;
    gateway.run(&say("u", "one")).await;
    gateway.crash_and_restart().await;
    gateway.run(&say("t", "two")).await;
    let seen = upstream.seen();
    let names: Vec<_> =
        seen.iter().map(|seen| [seen.header("x-user-id"), seen.body["safety_identifier"].as_str()]).collect();
    assert_eq!(names[0], names[2]);
    assert_eq!(names.iter().flatten().flatten().collect::<HashSet<_>>().len(), 4, "{names:?}");
}

#[tokio::test]
async fn a_page_cannot_name_another_user_to_an_ag_ui_server() {
    let events = |_: &Seen| Reply::sse().data(json!({"type": "RUN_STARTED"})).data(json!({"type": "RUN_FINISHED"}));
    let upstream = Upstream::start(events).await;
    let config = format!("[auth]\nallow_anonymous = true\n[agents.a]\nkind = 'ag-ui'\nurl = '{}'", upstream.url);
    let gateway = tokens::guarded(&config).await;
    for (client, name) in
        [(gateway.as_user("bob"), "bob"), (gateway.as_visitor().await, "visitor:"), ((*gateway).clone(), "anonymous:")]
    {
        client.run(&with(say(name, "hi"), json!({"forwardedProps": {"user_id": "alice", "userId": "alice"}}))).await;
        let props = upstream.last().body["forwardedProps"].take();
        assert!(props["user_id"].as_str().unwrap().starts_with(name) && props["userId"] == props["user_id"], "{props}");
    }
}

#[tokio::test]
async fn with_auth_a_10xgraph_agent_needs_a_choice_of_identity() {
    let agent = "[agents.a]\nkind = '10xgraph'\nurl = 'http://127.0.0.1:1'\n";
    let (is_valid, said) = tokens::launch(agent, "").output(&["check"]).await;
    assert!(
        !is_valid && said.contains("agents.a.identity") && said.contains("mint") && said.contains("none"),
        "{said}"
    );
    for mode in ["none", "forward"] {
        assert!(tokens::launch(&format!("{agent}identity = {{ mode = '{mode}' }}"), "").output(&["check"]).await.0);
    }
}

#[tokio::test]
async fn an_upstream_is_not_sent_to_fetch_from_a_private_address() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let picture =
        |host: &str| json!({"type": "image", "source": {"type": "url", "value": format!("https://{host}/a.png")}});
    let parts = ["127.0.0.1", "db.internal", "example.com"].map(picture);
    gateway.run(&input("t", &[json!({"role": "user", "content": parts})])).await;
    let sent = upstream.last().body.to_string();
    assert!(sent.matches("https://").count() == 1 && sent.contains("https://example.com/a.png"), "{sent}");
}
