//! `credentials`, against loopback stand-ins of the issuers' documented endpoints.

mod clouds;
mod oauth;

use std::collections::HashMap;

use serde_json::json;

use crate::support::*;

/// The members of a form, or else of the query.
fn fields(seen: &Seen) -> HashMap<String, String> {
    let query = seen.path.split_once('?').map(|(_, query)| query.as_bytes());
    form_urlencoded::parse(query.unwrap_or(&seen.bytes)).into_owned().collect()
}

fn token(text: &str, lifetime: u64) -> Reply {
    Reply::json(200, &json!({"access_token": text, "token_type": "Bearer", "expires_in": lifetime}))
}

fn signing_in(upstream: &Upstream, credentials: &str) -> Launch {
    Launch::new(&format!("{}credentials = {{ {credentials} }}\n", chat::agent(upstream)))
}

#[tokio::test]
async fn mistakes_are_all_named() {
    let agent = |name: &str, keys: &str| format!("[agents.{name}]\nkind = 'ag-ui'\nurl = 'http://127.0.0.1'\n{keys}\n");
    let config = [
        agent("a", "credentials = { kind = 'ibm' }"),
        agent("b", "credentials = { kind = 'oauth', client_secret = 'x' }"),
        agent("c", "credentials = { kind = 'AWS' }"),
        agent("d", "credentials = { kind = 'azure' }\napi_key_env = 'KEY'"),
        agent("e", "credentials = { kind = 'google' }\nidentity = { mode = 'forward' }"),
    ];
    let (is_valid, printed) = Launch::new(&config.concat()).env("KEY", "k").output(&["check"]).await;
    assert!(!is_valid);
    for said in [
        "a.credentials.kind",
        "b.credentials.token_url: is required",
        "b.credentials.client_id: is required",
        "b.credentials.client_secret: a secret is never written",
        "c.credentials.region: is required",
        "c.credentials.service: is required",
        "d.credentials.scope: is required",
        "d.credentials: needs the Authorization header",
        "e.identity: needs a `header` of its own",
    ] {
        assert!(printed.contains(said), "{said} in {printed}");
    }
}

#[tokio::test]
async fn without_a_source_nothing_is_sent_and_the_probe_says_why() {
    let (upstream, _) = chat::echo().await;
    for (credentials, cause) in [
        ("kind = 'aws', region = 'eu-west-1', service = 'bedrock'", "no AWS keys"),
        ("kind = 'google'", "GOOGLE_APPLICATION_CREDENTIALS is not set"),
        ("kind = 'azure', scope = 'api://a'", "the issuer's address"),
    ] {
        let gateway = signing_in(&upstream, credentials).start().await;
        assert_eq!(gateway.run(&say("t", "hi")).await.ending(), "upstream_auth");
        gateway.logs(cause).await;
        let (passed, printed) = gateway.launch.output(&["check", "--probe"]).await;
        assert!(!passed && printed.contains(cause), "{printed}");
    }
    assert!(upstream.seen().is_empty());
}
