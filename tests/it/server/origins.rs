use serde_json::Value;

use crate::support::*;

const PAGE: &str = "https://app.example.com";

#[tokio::test]
async fn cors_is_answered_before_auth_and_on_refusals() {
    let gateway = tokens::guarded(
        "[server]\ncors_origins = ['HTTPS://App.Example.com:443/']\n[limits]\nruns_per_minute = 1\nburst = 2",
    )
    .await;
    let asking = gateway
        .with_header("access-control-request-method", "POST")
        .with_header("access-control-request-headers", "authorization, content-type");
    let preflight = asking.with_header("origin", PAGE).send("OPTIONS", "/v1/ag-ui", &Value::Null).await;
    assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (200, PAGE));
    assert_eq!(preflight.header("access-control-allow-headers"), "authorization, content-type");
    assert!(
        preflight.header("access-control-allow-methods").contains("DELETE")
            && !preflight.header("access-control-max-age").is_empty()
    );
    let foreign = asking
        .with_header("origin", "https://app.example.com.evil.example")
        .send("OPTIONS", "/v1/ag-ui", &Value::Null)
        .await;
    assert_eq!(foreign.header("access-control-allow-origin"), "");
    gateway.logs(r#"not in server.cors_origins origin="https://app.example.com.evil.example""#).await;

    let page = gateway.with_header("origin", PAGE);
    let (alice, bob) = (page.as_user("alice"), page.as_user("bob"));
    for (client, status) in [(&page, 401), (&alice, 200), (&bob, 403), (&alice, 200), (&alice, 429)] {
        let answer = client.post("/v1/ag-ui", &input("t", &[])).await;
        assert_eq!((answer.status, answer.header("access-control-allow-origin")), (status, PAGE));
        assert!(answer.header("access-control-expose-headers").contains("retry-after"));
    }
}

#[tokio::test]
async fn a_foreign_page_cannot_drive_a_gateway_without_auth() {
    let gateway = Gateway::start(&format!("[server]\ncors_origins = ['{PAGE}']")).await;
    let rebound = gateway.with_header("host", "evil.example:8080");
    let cases = [
        (gateway.with_header("origin", &gateway.url), 200),
        (gateway.with_header("origin", PAGE), 200),
        (gateway.with_header("host", "localhost:1"), 200),
        (gateway.with_header("origin", "https://evil.example"), 403),
        (gateway.with_header("origin", "null"), 403),
        (rebound.with_header("origin", "http://evil.example:8080"), 403),
        (rebound, 403),
    ];
    for (client, status) in cases {
        assert_eq!(client.post("/v1/ag-ui", &input("t", &[])).await.status, status);
        assert_eq!((client.cancel("t").await.status, client.get("/v1/agents").await.status), (status, status));
    }
}

#[tokio::test]
async fn listening_beyond_loopback_takes_a_decision_about_auth() {
    let (started, said) = Launch::new("").output(&["--listen", "0.0.0.0:0"]).await;
    assert!(!started && said.contains("allow_anonymous"), "{said}");

    let gateway = Launch::new("[auth]\nallow_anonymous = true").args(&["--listen", "0.0.0.0:0"]).start().await;
    gateway.run(&input("t", &[])).await;
    for (path, status) in [("/v1/threads/t", 200), ("/v1/threads", 403), ("/copilotkit/threads", 403), ("/", 404)] {
        assert_eq!(gateway.get(path).await.status, status, "{path}");
    }
}
