use crate::support::*;

#[tokio::test]
async fn sigterm_lets_runs_finish_and_refuses_new_ones() {
    let (upstream, gate) = chat::echo().await;
    let mut gateway = Gateway::start(&chat::agent(&upstream)).await;
    let reader = gateway.open("/v1/ag-ui", &say("t", "wait")).await;
    assert_eq!(gateway.get("/readyz").await.status, 200);
    gateway.signal("TERM");
    eventually("readiness fails", async || gateway.get("/readyz").await.status == 503).await;
    assert_eq!(gateway.get("/healthz").await.status, 200);
    assert_eq!(gateway.post("/v1/ag-ui", &say("u", "hi")).await.refusal(), (503, "SHUTTING_DOWN"));
    gate.open();
    assert_eq!(reader.finish().await.text(), "first second");
    assert_eq!(gateway.exit_status().await.code(), Some(0));
}

#[tokio::test]
async fn runs_that_outlast_the_drain_are_ended_and_stored() {
    let (upstream, _gate) = chat::echo().await;
    let mut gateway = Gateway::start(&format!("[server]\ndrain = '100ms'\n{}", chat::agent(&upstream))).await;
    let mut reader = gateway.open("/v1/ag-ui", &say("t", "wait")).await;
    reader.until("first").await;
    gateway.signal("TERM");
    assert_eq!(reader.finish().await.ending(), "shutdown");
    assert_eq!(gateway.exit_status().await.code(), Some(0));
    gateway.crash_and_restart().await;
    assert_eq!(contents(&gateway.messages("t").await), ["wait", "first "]);
}

#[tokio::test]
async fn a_changed_file_applies_without_dropping_a_stream_and_a_bad_one_does_not() {
    let (upstream, gate) = chat::echo().await;
    let auth = "[[auth.api_keys]]\nsubject = 'job'\nkey_file = 'key'\n";
    let gateway = Launch::new(&format!("{auth}{}", chat::agent(&upstream))).file("key", "old").start().await;
    let (old, new) = (gateway.with_token("old"), gateway.with_token("new"));
    let reader = old.open("/v1/ag-ui", &say("t", "wait")).await;

    gateway.launch.write("key", "new");
    eventually("the new key works", async || new.get("/v1/agents").await.status == 200).await;
    assert_eq!(old.get("/v1/agents").await.status, 401);
    gateway.launch.write("gateway.toml", &format!("{auth}[agents.other]\nkind = 'demo'"));
    eventually("the new agent is there", async || new.get("/v1/agents").await.json["defaultAgent"] == "other").await;

    for (bad, why) in
        [(format!("{auth}[limits]\nbogus = 1"), "gateway.toml:5: limits.bogus"), (String::new(), "[auth] is gone")]
    {
        gateway.launch.write("gateway.toml", &bad);
        gateway.signal("HUP");
        gateway.logs(why).await;
        assert_eq!(
            (new.get("/v1/agents").await.json["defaultAgent"].as_str(), gateway.get("/v1/agents").await.status),
            (Some("other"), 401)
        );
    }
    gate.open();
    assert_eq!(reader.finish().await.text(), "first second");
}
