//! Sign-in that a browser adds by itself: a cookie, or a session at a proxy.

use serde_json::{Value, json};

use crate::support::*;

const PROXY: &str = "[auth.proxy]\nuser_header = 'X-User'\npermissions_header = 'X-Groups'";

async fn caller(client: &Client) -> Value {
    let answer = client.get("/v1/agents").await;
    if answer.status == 200 { answer.json["caller"].clone() } else { answer.status.into() }
}

#[tokio::test]
async fn a_cookie_is_read_as_browsers_send_it() {
    let gateway = tokens::launch("[auth]\nallow_anonymous = true", "cookie = 'session'").start().await;
    let [alice, bob, expired] = [json!({}), json!({"sub": "bob"}), json!({"exp": 1})].map(tokens::signed);
    let cases = [
        (format!("session={alice}"), json!("jwt:alice")),
        (format!("name=Zoë; flag;session = \"{alice}\" ; x=a=b"), json!("jwt:alice")),
        (format!("session={alice}; session={alice}; session="), json!("jwt:alice")),
        (format!("my_session={alice}; Session={alice}; session="), json!("anonymous")),
        (format!("session={alice}; session={bob}"), json!(401)),
        (format!("session={expired}"), json!(401)),
    ];
    for (cookie, expected) in cases {
        assert_eq!(caller(&gateway.with_header("cookie", &cookie)).await, expected, "{cookie}");
    }
    let browser = gateway.with_header("cookie", &format!("session={alice}"));
    assert_eq!(
        (caller(&browser.with_token(&bob)).await, caller(&browser.with_token(&expired)).await),
        (json!("jwt:bob"), json!(401))
    );

    assert_eq!(caller(&browser.with_header("authorization", "Basic Ym86eA==")).await, "jwt:alice");

    let token = gateway.with_header("cookie", &format!("session={expired}")).visitors_token().await;
    let page = browser.with_token(&token);
    page.run(&say("t", "before")).await;
    assert_eq!(page.post("/v1/visitors/claim", &json!({"token": token})).await.json["threads"], 1);
    assert_eq!((caller(&page).await, page.messages("t").await.len()), (json!("jwt:alice"), 2));
}

#[tokio::test]
async fn only_the_gateways_own_pages_and_those_listed_by_name_use_a_session() {
    let config =
        format!("[server]\ncors_origins = ['*', 'https://app.example']\ntrusted_proxies = ['127.0.0.1']\n{PROXY}");
    let gateway = tokens::launch(&config, "cookie = 'session'").start().await;
    let cookie = format!("session={}", tokens::signed(json!({})));
    let cases = [
        (None, None, 200),
        (None, Some("none"), 200),
        (Some(gateway.url.as_str()), None, 200),
        (Some("https://behind-a-proxy.example"), Some("same-origin"), 200),
        (Some("https://app.example"), Some("cross-site"), 200),
        (Some("https://other.app.example"), Some("same-site"), 403),
        (Some(gateway.url.as_str()), Some("cross-site"), 403),
        (Some("null"), None, 403),
        (Some("*"), None, 403),
        (None, Some("cross-site"), 403),
    ];
    for (origin, site, status) in cases {
        let mut page = (*gateway).clone();
        for (name, value) in [("origin", origin), ("sec-fetch-site", site)] {
            page = value.map_or(page.clone(), |value| page.with_header(name, value));
        }
        for browser in [page.with_header("cookie", &cookie), page.with_header("x-user", "alice")] {
            let statuses = [browser.get("/v1/threads").await.status, browser.upload(vec![1]).await.status];
            assert_eq!(statuses, [status; 2], "{origin:?} {site:?}");
        }
        assert_eq!(page.as_user("alice").get("/v1/threads").await.status, 200);
    }
}

#[tokio::test]
async fn a_proxys_word_counts_only_from_a_trusted_address() {
    let (started, said) = Launch::new(PROXY).output(&["check"]).await;
    assert!(!started && said.contains("trusted_proxies"), "{said}");
    let elsewhere = Gateway::start(&format!("[server]\ntrusted_proxies = ['10.0.0.1']\n{PROXY}")).await;
    assert_eq!(caller(&elsewhere.with_header("x-user", "alice").with_header("x-forwarded-for", "10.0.0.1")).await, 401);

    let config = format!("[server]\ntrusted_proxies = ['127.0.0.1']\n[auth]\npermission = 'Finance Team'\n{PROXY}");
    let gateway = Gateway::start(&config).await;
    let member = gateway.with_header("x-groups", "staff , Finance Team,");
    assert_eq!(caller(&member.with_header("x-user", "Zoë")).await, "proxy:Zoë");
    assert_eq!(
        caller(&member.with_header("x-user", "bo").with_header("authorization", "Basic Ym86eA==")).await,
        "proxy:bo"
    );
    assert_eq!(caller(&member.with_header("x-user", "")).await, 401);
    assert_eq!(caller(&gateway.with_header("x-user", "bo").with_header("x-groups", "Finance")).await, 403);
    let twice = member.with_header("x-user", "alice").request("GET", "/v1/agents").header("x-user", "bo");
    assert_eq!(Answer::to(twice).await.status, 401);
}
