//! Client credentials, and how any token is kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::future::join_all;
use serde_json::json;

use super::{fields, signing_in, token};
use crate::support::receiver::{self, Receiver};
use crate::support::*;

const SECRET: &str = "s3cret+with/odd=signs";

fn keys(issuer: &Upstream) -> String {
    let url = &issuer.url;
    format!(
        "kind = 'oauth', token_url = '{url}/token', client_id = 'agui', client_secret_env = 'S', scope = ['a', 'b']"
    )
}

async fn start(upstream: &Upstream, issuer: &Upstream) -> Gateway {
    signing_in(upstream, &keys(issuer)).env("S", SECRET).start().await
}

/// Issues `token-1`, `token-2` and so on.
async fn counting(lifetime: u64) -> Upstream {
    let mut issued = 0;
    Upstream::start(move |_| {
        issued += 1;
        token(&format!("token-{issued}"), lifetime)
    })
    .await
}

#[tokio::test]
async fn many_runs_at_once_share_one_token() {
    let ((upstream, _), issuer) = (chat::echo().await, counting(3600).await);
    let gateway = start(&upstream, &issuer).await;
    let inputs: Vec<_> = (0..8).map(|number| say(&format!("t{number}"), "hi")).collect();
    assert!(join_all(inputs.iter().map(|input| gateway.run(input))).await.iter().all(|run| run.text() == "re: hi"));
    assert!(upstream.seen().iter().all(|seen| seen.header("authorization") == Some("Bearer token-1")));

    let asked = &issuer.seen()[0];
    assert_eq!((&*fields(asked)["grant_type"], &*fields(asked)["scope"]), ("client_credentials", "a b"));
    // agui:s3cret%2Bwith%2Fodd%3Dsigns
    assert_eq!(asked.header("authorization"), Some("Basic YWd1aTpzM2NyZXQlMkJ3aXRoJTJGb2RkJTNEc2lnbnM="));
}

#[tokio::test]
async fn a_token_is_renewed_while_no_run_asks_for_it() {
    let ((upstream, _), issuer) = (chat::echo().await, counting(4).await);
    let gateway = start(&upstream, &issuer).await;
    gateway.run(&say("t", "hi")).await;
    issuer.has_seen(3).await;
    gateway.run(&say("t", "again")).await;
    assert_ne!(upstream.last().header("authorization"), Some("Bearer token-1"));
}

#[tokio::test]
async fn a_revoked_token_is_replaced_within_the_run() {
    let issuer = counting(3600).await;
    let upstream = Upstream::start(|seen| match seen.header("authorization") {
        Some("Bearer token-1") => Reply::json(401, &json!({})),
        _ => chat::text("in"),
    });
    let upstream = upstream.await;
    assert_eq!(start(&upstream, &issuer).await.run(&say("t", "hi")).await.text(), "in");
    assert_eq!(upstream.seen().len(), 2);
}

#[tokio::test]
async fn an_issuer_that_fails_is_upstream_auth_until_it_is_back_and_no_secret_is_logged() {
    let is_back = Arc::new(AtomicBool::new(false));
    let has_recovered = Arc::clone(&is_back);
    // It takes the secret only in the form, and quotes it in its refusals.
    let issuer = Upstream::start(move |seen| match fields(seen).get("client_secret") {
        Some(secret) if secret == SECRET && has_recovered.load(SeqCst) => token("the-issued-token", 3600),
        sent => Reply::json(401, &json!({"error": "invalid_client", "error_description": sent})),
    });
    let upstream = Upstream::start(|seen| match seen.said().last().unwrap().as_str() {
        "user: quote" => Reply::json(403, &json!({"error": {"message": format!("not {:?}", seen.headers)}})),
        _ => chat::text("in"),
    });
    let (upstream, issuer) = (upstream.await, issuer.await);
    let gateway = start(&upstream, &issuer).await;
    assert_eq!(gateway.run(&say("t", "hi")).await.ending(), "upstream_auth");
    gateway.logs("HTTP 401 (invalid_client)").await;
    assert!(upstream.seen().is_empty());

    is_back.store(true, SeqCst);
    assert_eq!(gateway.run(&say("t", "again")).await.text(), "in");
    gateway.run(&say("u", "quote")).await;
    gateway.logs("Bearer [secret]").await;
    assert!(!gateway.log().contains("s3cret") && !gateway.log().contains("the-issued-token"));
}

#[tokio::test]
async fn a_guards_hook_is_signed_in_to_and_blocks_without_a_token() {
    let (upstream, _) = chat::echo().await;
    let hook = Upstream::start(|_| Reply::json(200, &json!({"action": "NONE"}))).await;
    let start = async |issuer: &Upstream| {
        let guard = format!("url = '{}'\nunreachable = 'allow'\ncredentials = {{ {} }}", hook.url, keys(issuer));
        Launch::new(&format!("{}guards = 'g'\n[guards.g]\n{guard}", chat::agent(&upstream)))
            .env("S", SECRET)
            .start()
            .await
    };
    let down = Upstream::start(|_| Reply::json(503, &json!({}))).await;
    start(&down).await.post("/v1/ag-ui", &say("t", "hi")).await;
    assert!(hook.seen().is_empty() && upstream.seen().is_empty());

    let issuer = counting(3600).await;
    assert_eq!(start(&issuer).await.run(&say("t", "hi")).await.text(), "re: hi");
    assert_eq!(hook.last().header("authorization"), Some("Bearer token-1"));
    assert_eq!(upstream.last().header("authorization"), None);
}

#[tokio::test]
async fn a_web_hook_is_signed_in_to_and_its_event_waits_for_a_token() {
    let ((upstream, _), receiver) = (chat::echo().await, Receiver::start().await);
    let mut answers = [Reply::json(503, &json!({}))].into_iter();
    let issuer = Upstream::start(move |_| answers.next().unwrap_or_else(|| token("for-the-hook", 3600))).await;
    let config = format!("{}{}credentials = {{ {} }}", chat::agent(&upstream), receiver.config(), keys(&issuer));
    let gateway = Launch::new(&config).env("S", SECRET).env("HOOK_SECRET", receiver::SECRET).start().await;
    gateway.run(&say("t", "hi")).await;
    receiver.gets("run.finished", 1).await;
    let sent = &receiver.server.seen()[0];
    assert_eq!(sent.header("authorization"), Some("Bearer for-the-hook"));
    assert!(sent.header("webhook-signature").is_some() && upstream.last().header("authorization").is_none());
}
