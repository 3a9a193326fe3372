//! What a token or a configuration cannot do unless the operator says so.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_scope_does_not_pass_for_a_group() {
    let auth = "[auth]\npermission = 'openid'\noperator_permission = 'ops'";
    for (keys, by_scope) in
        [("", 200), ("permission_claims = ['groups']", 403), ("permission_claims = ['groups', 'scope']", 200)]
    {
        let gateway = tokens::launch(auth, keys).start().await;
        let scoped = gateway.with_token(&tokens::signed(json!({"scope": "openid ops"})));
        assert_eq!(
            (scoped.get("/v1/agents").await.status, scoped.get("/v1/admin/usage").await.status),
            (200, by_scope),
            "{keys}"
        );
        let (_, made) = gateway.launch.output(&["token", "--sub", "olga", "--scope", "openid", "--scope", "ops"]).await;
        assert_eq!(gateway.with_token(made.trim()).get("/v1/admin/usage").await.status, 200, "{keys}: {made}");
    }
}

#[tokio::test]
async fn another_provider_makes_an_operator_only_if_it_is_allowed_to() {
    for (keys, status) in [("", 403), ("allowed_permissions = ['admin']", 200)] {
        let provider = |issuer: &str| format!("[[auth.jwt]]\nissuer = '{issuer}'\nsecret_env = 'S'\n");
        let config = format!(
            "[auth]\noperator_permission = 'admin'\n{}{}name = 'partners'\n{keys}",
            provider("a"),
            provider("b")
        );
        let gateway = Launch::new(&config).env("S", tokens::SECRET).start().await;
        for (issuer, status) in [("a", 200), ("b", status)] {
            let admin = gateway.with_token(&tokens::signed(json!({"iss": issuer, "permissions": ["admin"]})));
            assert_eq!(admin.get("/v1/admin/usage").await.status, status, "{issuer} {keys}");
        }
    }
}

#[tokio::test]
async fn a_token_for_some_audience_is_not_for_a_gateway_that_has_none() {
    let gateway = tokens::guarded("").await;
    for (audience, status) in
        [(json!("password-reset"), 401), (json!(["a", "b"]), 401), (json!([]), 200), (json!(null), 200)]
    {
        let client = gateway.with_token(&tokens::signed(json!({"aud": audience})));
        assert_eq!(client.get("/v1/agents").await.status, status, "{audience}");
    }
}

#[tokio::test]
async fn a_short_secret_is_refused_and_not_shown() {
    for (length, is_valid) in [(31, false), (32, true)] {
        let launch = Launch::new("[auth.jwt]\nsecret_env = 'S'").env("S", &"z".repeat(length));
        let (passed, said) = launch.output(&["check"]).await;
        assert!(passed == is_valid && (passed || said.contains("32 bytes")) && !said.contains("zzz"), "{said}");
    }
}

#[tokio::test]
async fn a_reload_never_swaps_agents_for_the_demo() {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    gateway.launch.write("gateway.toml", "");
    gateway.logs("there are no agents any more").await;
    assert_eq!(gateway.run(&say("t", "hi")).await.text(), "re: hi");
}
