//! Providers that are not to be trusted, and grants over time. `tests/tools/` has a real provider.

use serde_json::{Value, json};

use super::shop::{Shop, serve};
use crate::support::{Client, Gate, Gateway, Reply, Seen, Upstream, eventually, say, tokens};

/// A shop that is its own provider, whose metadata has `changes`. `store` are further keys of that table.
async fn open(changes: Value, store: &str) -> (Shop, Gateway) {
    let script = move |seen: &Seen| {
        let own = format!("http://{}", seen.header("host").unwrap());
        let metadata = json!({
            "issuer": own,
            "authorization_endpoint": format!("{own}/authorize"),
            "token_endpoint": format!("{own}/token"),
            "revocation_endpoint": format!("{own}/revoke"),
            "client_id_metadata_document_supported": true,
        });
        match seen.path.as_str() {
            "/mcp" if seen.header("authorization") == Some("Bearer token") => serve(seen, &Gate::closed()),
            "/mcp" => Reply::new(401, "text/plain"),
            "/token" => Reply::json(200, &json!({"access_token": "token", "token_type": "Bearer"})),
            "/revoke" => Reply::new(200, "text/plain"),
            "/.well-known/oauth-authorization-server" => {
                Reply::json(200, &crate::support::with(metadata, changes.clone()))
            }
            _ => Reply::new(404, "text/plain"),
        }
    };
    let shop = Shop { server: Upstream::start(script).await, ..Shop::start().await };
    let tables =
        format!("[server]\npublic_url = 'https://agents.example.com'\n[store]\nsecret_env = 'JWT_SECRET'\n{store}");
    let gateway = tokens::guarded(&shop.config(&tables).replacen('\n', "\noauth = true\n", 1)).await;
    (shop, gateway)
}

async fn query_of_link(caller: &Client) -> Value {
    let paused = caller.run(&say("t", "connect_shop {}")).await;
    let link = url::Url::parse(paused.interrupts()[0]["metadata"]["value"]["url"].as_str().unwrap()).unwrap();
    Value::from_iter(link.query_pairs().into_owned())
}

#[tokio::test]
async fn a_visitors_grant_is_revoked_when_the_visitor_is_claimed() {
    let (shop, gateway) = open(json!({}), "[auth]\nallow_anonymous = true").await;
    let token = gateway.visitors_token().await;
    let visitor = gateway.with_token(&token);
    let state = query_of_link(&visitor).await["state"].clone();
    assert_eq!(visitor.post("/v1/connections/shop", &json!({"code": "c", "state": state})).await.status, 200);
    assert_eq!(gateway.as_user("alice").post("/v1/visitors/claim", &json!({"token": token})).await.status, 200);
    assert!(shop.server.seen().iter().any(|seen| seen.path == "/revoke" && seen.bytes.starts_with(b"token=token&")));
    gateway.logs("account_disconnect").await;
}

#[tokio::test]
async fn a_page_to_sign_in_at_that_is_no_web_page_is_never_shown() {
    let (_shop, gateway) = open(json!({"authorization_endpoint": "javascript:alert(1)//"}), "").await;
    let stream = gateway.as_user("alice").run(&say("t", "connect_shop {}")).await;
    assert!(stream.ending() == "success" && stream.text().contains("cannot be connected"), "{:?}", stream.events);
}

#[tokio::test]
async fn a_provider_without_registrations_gets_a_document_and_an_unused_grant_goes_with_retention() {
    let (_shop, gateway) = open(json!({}), "retention = '3s'").await;
    let alice = gateway.as_user("alice");
    let query = query_of_link(&alice).await;
    let document = gateway.get("/v1/connections/client.json").await.json;
    assert_eq!((&query["client_id"], &query["redirect_uri"]), (&document["client_id"], &document["redirect_uris"][0]));

    let connected = alice.post("/v1/connections/shop", &json!({"code": "c", "state": query["state"]})).await;
    assert_eq!(connected.json["server"], "shop", "{}", connected.text);
    eventually("the grant is swept", async || alice.get("/v1/connections").await.json["connections"] == json!([]))
        .await;
}
