//! Tokens of each provider's documented shape, against the configuration that `docs/sign-in.md` gives for it.

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::support::*;

const AGENTS: &str = "[agents.open]\nkind = 'demo'\n[agents.team]\nkind = 'demo'\npermission = 'PERMISSION'\n";

/// Publishes an RS256 key, as all six do.
struct Provider {
    keys: Upstream,
    private: EncodingKey,
}

impl Provider {
    async fn start() -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        let private = EncodingKey::from_rsa_pem(pair.serialize_pem().as_bytes()).unwrap();
        let key = with(json!(Jwk::from_encoding_key(&private, Algorithm::RS256).unwrap()), json!({"kid": "k"}));
        Self { keys: Upstream::start(move |_| Reply::json(200, &json!({"keys": [key]}))).await, private }
    }

    fn sign(&self, claims: Value) -> String {
        let mut header = Header::new(Algorithm::RS256);
        header.kid = Some("k".to_owned());
        let expiry = json!({"exp": jsonwebtoken::get_current_timestamp() + 3600});
        jsonwebtoken::encode(&header, &with(claims, expiry), &self.private).unwrap()
    }

    /// The first example below `heading`, with this provider's keys.
    fn documented_config(&self, heading: &str) -> String {
        let (_, section) = include_str!("../../../docs/sign-in.md").split_once(&format!("### {heading}\n")).unwrap();
        let example = section.split("```").nth(1).unwrap().trim_start_matches("toml");
        let local = format!("jwks_url = '{}/keys'", self.keys.url);
        example
            .lines()
            .map(|line| if line.starts_with("jwks_url") { &local } else { line })
            .collect::<Vec<_>>()
            .join("\n")
    }
}

/// The heading, a member's token, its caller, the permission, the claim that grants it, and the audience's claim.
fn providers() -> [(&'static str, Value, &'static str, &'static str, &'static str, &'static str); 7] {
    const TENANT: &str = "11111111-1111-1111-1111-111111111111";
    let entra = json!({
        "aud": "22222222-2222-2222-2222-222222222222", "iss": format!("https://login.microsoftonline.com/{TENANT}/v2.0"),
        "azp": "app", "oid": "object-1", "sub": "pairwise", "tid": TENANT, "scp": "access_as_user", "ver": "2.0",
        "roles": ["Finance"], "groups": ["33333333-3333-3333-3333-333333333333"],
    });
    let okta = json!({
        "ver": 1, "jti": "AT.x", "iss": "https://acme.okta.com/oauth2/default", "aud": "api://default", "cid": "0oa1",
        "uid": "00u1", "scp": ["openid"], "sub": "alice@example.com", "groups": ["Everyone", "Finance Team"],
    });
    let auth0 = json!({
        "iss": "https://acme.eu.auth0.com/", "sub": "auth0|42", "azp": "app", "scope": "openid profile",
        "aud": ["https://agents.example.com", "https://acme.eu.auth0.com/userinfo"], "permissions": ["read:agents"],
        "https://example.com/roles": ["finance"],
    });
    let keycloak = json!({
        "iss": "https://id.example.com/realms/acme", "aud": ["agui", "account"], "sub": "f:1:alice", "typ": "Bearer",
        "azp": "web", "scope": "openid email", "realm_access": {"roles": ["offline_access"]},
        "resource_access": {"agui": {"roles": ["finance"]}, "account": {"roles": ["manage-account"]}},
    });
    let cognito = json!({
        "sub": "c-1", "cognito:groups": ["finance"], "version": 2, "client_id": "1example23456789", "token_use": "access",
        "iss": "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_example", "scope": "openid", "username": "alice",
    });
    let clerk = json!({
        "azp": "https://app.example.com", "iss": "https://clerk.example.com", "sid": "sess_1", "sub": "user_1", "v": 2,
        "fva": [7, -1], "o": {"id": "org_1", "rol": "admin", "slg": "acme", "per": "read,manage"},
    });
    let google = json!({
        "iss": "accounts.google.com", "aud": "1234.apps.googleusercontent.com", "sub": "1076", "hd": "example.com",
    });
    [
        ("Microsoft Entra ID", entra, "jwt:object-1", "Finance", "roles", "aud"),
        ("Okta", okta, "jwt:00u1", "Finance Team", "groups", "aud"),
        ("Auth0", auth0, "jwt:auth0|42", "finance", "https://example.com/roles", "aud"),
        ("Keycloak", keycloak, "jwt:f:1:alice", "finance", "resource_access", "aud"),
        ("Amazon Cognito", cognito, "jwt:c-1", "finance", "cognito:groups", "client_id"),
        ("Clerk", clerk, "jwt:user_1", "org_1", "o", "azp"),
        ("Google", google, "jwt:1076", "example.com", "hd", "aud"),
    ]
}

#[tokio::test]
async fn each_documented_provider_gives_an_agent_to_a_group() {
    let provider = Provider::start().await;
    for (heading, claims, caller, permission, granting, audience) in providers() {
        let agents = AGENTS.replace("PERMISSION", permission);
        let gateway = Gateway::start(&format!("{agents}{}", provider.documented_config(heading))).await;
        let client = |changes| gateway.with_token(&provider.sign(with(claims.clone(), changes)));
        let status = async |changes| client(changes).get("/v1/usage?agentId=team").await.status;
        assert_eq!(client(json!({})).get("/v1/usage?agentId=team").await.json["caller"], caller, "{heading}");
        assert_eq!(status(json!({granting: null})).await, 403, "{heading}");
        for change in [json!({audience: null}), json!({audience: "another"}), json!({"iss": "https://other.example"})] {
            assert_eq!(status(change.clone()).await, 401, "{heading} {change}");
        }
    }
}

#[tokio::test]
async fn a_groups_name_is_never_split_or_guessed_at() {
    let config = AGENTS.replace("PERMISSION", "admin");
    let gateway = tokens::launch(&config, "permission_claims = ['groups', 'a.b.c']").start().await;
    for (claims, status) in [
        (json!({"groups": "admin"}), 200),
        (json!({"groups": {"admin": {"1": "example.com"}}}), 200),
        (json!({"a.b": {"c": ["admin"]}}), 200),
        (json!({"groups": "former admin"}), 403),
        (json!({"groups": ["Admin", 7, null, {"admin": true}]}), 403),
        (json!({"groups": {"admin": false}}), 403),
        (json!({"roles": ["admin"], "a": "b"}), 403),
    ] {
        let client = gateway.with_token(&tokens::signed(claims.clone()));
        assert_eq!(client.get("/v1/usage?agentId=team").await.status, status, "{claims}");
    }
}

#[tokio::test]
async fn two_providers_share_neither_keys_nor_callers_nor_permissions() {
    let (own, partner) = (Provider::start().await, Provider::start().await);
    let (upstream, _) = chat::echo().await;
    let table = |issuer: &str, provider: &Provider| {
        format!("[[auth.jwt]]\nissuer = '{issuer}'\naudience = 'agui'\njwks_url = '{}'\n", provider.keys.url)
    };
    let gateway = Gateway::start(&format!(
        "{}identity.mode = 'header'\n[auth]\noperator_permission = 'operate'\n{}{}name = 'partner'\nallowed_permissions = ['x']",
        chat::agent(&upstream),
        table("own", &own),
        table("partner", &partner),
    ))
    .await;
    let client = |provider: &Provider, issuer: &str, subject: &str| {
        gateway.with_token(&provider.sign(json!({"iss": issuer, "aud": "agui", "sub": subject, "scope": "operate"})))
    };
    let callers =
        [client(&own, "own", "alice"), client(&partner, "partner", "alice"), client(&own, "own", "jwt.partner:alice")];
    let mut names = Vec::new();
    for (thread, caller) in callers.iter().enumerate() {
        caller.run(&say(&thread.to_string(), "hi")).await;
        names.push(upstream.last().header("x-user-id").unwrap().to_owned());
    }
    assert_eq!(names, ["alice", "jwt.partner:alice", "jwt:jwt.partner:alice"]);
    assert_eq!(callers[1].get("/v1/threads/0").await.status, 403);
    assert_eq!(callers[0].get("/v1/admin/usage").await.status, 200);
    assert_eq!(callers[1].get("/v1/admin/usage").await.status, 403);
    for forged in [client(&partner, "own", "alice"), client(&own, "nobody", "alice"), gateway.with_token("a.b.c")] {
        assert_eq!(forged.get("/v1/agents").await.status, 401);
    }
}

#[tokio::test]
async fn permissions_go_upstream_with_the_identity_and_the_caller_cannot_add_any() {
    let (upstream, _) = chat::echo().await;
    let config = chat::agent(&upstream)
        + "forward_headers = ['x-groups']\nidentity = { mode = 'mint', secret_env = 'JWT_SECRET', permissions_header = 'X-Groups' }";
    let gateway = tokens::launch(&config, "permission_claims = ['groups']").start().await;
    let token = tokens::signed(json!({"scope": "read", "groups": ["former admin", "a,b"]}));
    gateway.with_token(&token).with_header("x-groups", "admin").run(&say("t", "hi")).await;

    let seen = upstream.last();
    assert_eq!(Vec::from_iter(seen.headers.get_all("x-groups")), ["former%20admin,a%2Cb"]);
    let minted = seen.header("authorization").unwrap().trim_start_matches("Bearer ");
    let claims = jsonwebtoken::dangerous::insecure_decode::<Value>(minted).unwrap().claims;
    assert_eq!((&claims["scope"], &claims["permissions"]), (&json!("a,b"), &json!(["former admin"])));
}

#[tokio::test]
async fn a_key_set_is_fetched_through_its_proxy() {
    let proxy = Upstream::replying([]).await;
    let keys = format!("jwks_url = 'http://id.invalid/keys'\nissuer = 'i'\naudience = 'a'\nproxy = '{}'", proxy.url);
    Launch::new(&format!("[agents.chat]\nkind = 'demo'\n[auth.jwt]\n{keys}")).output(&["check", "--probe"]).await;
    assert_eq!(proxy.last().path, "http://id.invalid/keys");
}
