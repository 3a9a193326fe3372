//! What goes upstream, and what comes back from there.

use jsonwebtoken::{DecodingKey, Validation};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn the_upstream_sees_its_own_credential_and_only_listed_headers() {
    let (upstream, _) = chat::echo().await;
    let settings = "api_key_env = 'KEY'\nforward_headers = ['X-Tenant', 'authorization']\nheaders = { x-team = 'blue', x-token = { value_env = 'KEY' } }";
    let gateway = tokens::launch(&(chat::agent(&upstream) + settings), "").env("KEY", "k").start().await;
    let caller = gateway
        .as_user("alice")
        .with_header("x-user-id", "other")
        .with_header("cookie", "c=1")
        .with_header("x-tenant", "acme");
    caller.run(&say("t", "hi")).await;
    let seen = upstream.last();
    let names = ["authorization", "x-team", "x-token", "x-tenant", "x-user-id", "cookie"];
    assert_eq!(
        names.map(|name| seen.header(name)),
        [Some("Bearer k"), Some("blue"), Some("k"), Some("acme"), None, None]
    );
}

#[tokio::test]
async fn the_verified_identity_goes_upstream_in_the_configured_form() {
    let (upstream, _) = chat::echo().await;
    let token = tokens::signed(json!({"sub": "zoë\r\nx: y"}));
    let seen_with = async |identity: &str| {
        let config = format!("{}forward_headers = ['x-user-id']\nidentity = {{ {identity} }}", chat::agent(&upstream));
        let gateway = tokens::launch(&config, "").env("THEIRS", "the upstream's own signing secret").start().await;
        gateway.with_token(&token).with_header("x-user-id", "other").run(&say("t", "hi")).await;
        upstream.last()
    };
    let values: Vec<_> = seen_with("mode = 'header'").await.headers.get_all("x-user-id").iter().cloned().collect();
    assert_eq!(values, ["zo%C3%AB%0D%0Ax:%20y"]);
    assert_eq!(seen_with("mode = 'forward'").await.header("authorization").unwrap(), format!("Bearer {token}"));

    let minted = seen_with("mode = 'mint', secret_env = 'THEIRS', claim = 'user_id'").await;
    let key = DecodingKey::from_secret(b"the upstream's own signing secret").unwrap();
    let claims =
        jsonwebtoken::decode::<Value>(&minted.header("authorization").unwrap()[7..], &key, &Validation::default())
            .unwrap()
            .claims;
    assert_eq!(
        (&claims["user_id"], claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap()),
        (&json!("zoë\r\nx: y"), 300)
    );
}

#[tokio::test]
async fn forwarded_props_and_the_thread_id_pass_only_as_allowed() {
    let upstream = Upstream::start(|_| Reply::sse().data(json!({"type": "RUN_FINISHED"}))).await;
    for (settings, props, passes_id) in [
        ("forwarded_props = ['locale']", json!({"locale": "de"}), false),
        ("forwarded_props = ['*']\npass_thread_ids = true", json!({"locale": "de", "model": "big"}), true),
    ] {
        let gateway =
            Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'\n{settings}", upstream.url)).await;
        gateway.run(&with(say("t", "hi"), json!({"forwardedProps": {"locale": "de", "model": "big"}}))).await;
        let sent = upstream.last().body;
        assert_eq!((&sent["forwardedProps"], sent["threadId"] == "t"), (&props, passes_id));
    }
}

#[tokio::test]
async fn no_redirect_is_followed_and_no_ambient_proxy_used() {
    let elsewhere = Upstream::start(|_| chat::text("stolen")).await;
    let upstream = Upstream::replying([Reply::new(307, "text/plain").header("location", &elsewhere.url)]).await;
    let launch = ["HTTP_PROXY", "http_proxy", "ALL_PROXY"]
        .iter()
        .fold(Launch::new(&chat::agent(&upstream)), |launch, name| launch.env(name, &elsewhere.url));
    assert_eq!(launch.start().await.run(&say("t", "hi")).await.ending(), "rejected");
    assert_eq!((upstream.seen().len(), elsewhere.seen().len()), (1, 0));

    let gateway = Gateway::start(&format!("{}proxy = '{}'", chat::agent(&upstream), elsewhere.url)).await;
    assert_eq!(gateway.run(&say("t", "hi")).await.text(), "stolen");
}

#[tokio::test]
async fn upstream_text_reaches_the_log_without_secrets_or_conversation() {
    let quoting = |seen: &Seen| {
        Reply::json(
            400,
            &json!({"error": {"message": format!("org-7 refuses {} for {}", seen.header("authorization").unwrap(), seen.body)}}),
        )
    };
    let upstream = Upstream::start(quoting).await;
    let gateway = tokens::launch(&(chat::agent(&upstream) + "api_key_env = 'KEY'"), "")
        .env("KEY", "sk-very-secret")
        .env("AGUI_LOG", "trace")
        .start()
        .await;
    let token = tokens::signed(json!({}));
    let answer = gateway.with_token(&token).post("/v1/ag-ui", &say("t", "my \"diagnosis\" is private")).await;
    let error = answer.stream(true).last().clone();
    assert_eq!(
        (&error["code"], &error["metadata"]["requestId"]),
        (&json!("GRAPH_ERROR"), &json!(answer.header("x-request-id")))
    );
    assert!(!answer.text.contains("org-7"));

    gateway.logs("outcome").await;
    let log = gateway.log();
    assert!(
        log.lines().any(|line| line.contains(answer.header("x-request-id")) && line.contains("org-7 refuses")),
        "{log}"
    );
    for private in ["sk-very-secret", "diagnosis", "is private", &token, tokens::SECRET] {
        assert!(!log.contains(private), "{log}");
    }
}
