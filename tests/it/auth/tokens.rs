use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

use crate::support::tokens::{claims, signed};
use crate::support::*;

const PARTIES: &str = "issuer = 'https://id.example.com'\naudience = 'agui'";

fn parties() -> Value {
    json!({"iss": "https://id.example.com", "aud": ["other", "agui"]})
}

async fn status(gateway: &Gateway, token: &str) -> u16 {
    gateway.with_token(token).get("/v1/agents").await.status
}

struct Key {
    algorithm: Algorithm,
    private: EncodingKey,
    pair: rcgen::KeyPair,
}

impl Key {
    fn new(algorithm: Algorithm) -> Self {
        let (kind, read): (_, fn(&[u8]) -> _) = match algorithm {
            Algorithm::ES256 => (&rcgen::PKCS_ECDSA_P256_SHA256, EncodingKey::from_ec_pem),
            Algorithm::EdDSA => (&rcgen::PKCS_ED25519, EncodingKey::from_ed_pem),
            _ => (&rcgen::PKCS_RSA_SHA256, EncodingKey::from_rsa_pem),
        };
        let pair = rcgen::KeyPair::generate_for(kind).unwrap();
        Self { algorithm, private: read(pair.serialize_pem().as_bytes()).unwrap(), pair }
    }

    fn jwk(&self, id: &str) -> Value {
        match self.algorithm {
            Algorithm::EdDSA => {
                json!({"kid": id, "kty": "OKP", "crv": "Ed25519", "x": URL_SAFE_NO_PAD.encode(self.pair.public_key_raw())})
            }
            _ => with(json!(Jwk::from_encoding_key(&self.private, self.algorithm).unwrap()), json!({"kid": id})),
        }
    }

    fn sign(&self, id: &str) -> String {
        sign(self.algorithm, &self.private, id)
    }
}

fn sign(algorithm: Algorithm, key: &EncodingKey, id: &str) -> String {
    let mut header = Header::new(algorithm);
    header.kid = Some(id.to_owned());
    jsonwebtoken::encode(&header, &claims(parties()), key).unwrap()
}

#[tokio::test]
async fn a_token_needs_a_good_signature_and_every_claim() {
    let gateway = tokens::launch("", PARTIES).start().await;
    let now = get_current_timestamp();
    assert_eq!(status(&gateway, &signed(with(parties(), json!({"nbf": now})))).await, 200);
    let changes = [
        json!({"exp": now - 30}),
        json!({"exp": null}),
        json!({"exp": "never"}),
        json!({"nbf": now + 600}),
        json!({"sub": null}),
        json!({"sub": " "}),
        json!({"iss": null}),
        json!({"iss": "https://evil.example.com"}),
        json!({"aud": null}),
        json!({"aud": []}),
        json!({"aud": "other"}),
    ];
    let secret = |secret: &str| EncodingKey::from_secret(secret.as_bytes()).unwrap();
    for change in changes {
        let token =
            jsonwebtoken::encode(&Header::default(), &with(claims(parties()), change.clone()), &secret(tokens::SECRET))
                .unwrap();
        assert_eq!(status(&gateway, &token).await, 401, "{change}");
    }
    let part = |value: Value| URL_SAFE_NO_PAD.encode(value.to_string());
    let unsigned = format!("{}.{}.", part(json!({"alg": "none"})), part(claims(parties())));
    for token in [
        unsigned,
        sign(Algorithm::HS256, &secret("another secret, just as long as ours"), "k"),
        Key::new(Algorithm::ES256).sign("k"),
    ] {
        assert_eq!(status(&gateway, &token).await, 401);
    }
    assert_eq!(
        gateway.with_header("authorization", &format!("bearer  {} ", signed(parties()))).get("/v1/agents").await.status,
        200
    );
}

#[tokio::test]
async fn a_public_key_decides_the_algorithm() {
    for key in [Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA].map(Key::new) {
        let pem = format!("\u{feff}{}", key.pair.public_key_pem().replace('\n', "\r\n"));
        let gateway = Launch::new(&format!("[auth.jwt]\npublic_key_file = 'key.pem'\n{PARTIES}"))
            .file("key.pem", &pem)
            .start()
            .await;
        assert_eq!(status(&gateway, &key.sign("any")).await, 200);
        let confused =
            sign(Algorithm::HS256, &EncodingKey::from_secret(key.pair.public_key_pem().as_bytes()).unwrap(), "any");
        assert_eq!(status(&gateway, &confused).await, 401);
    }
}

#[tokio::test]
async fn a_key_set_is_followed_through_rotation_and_an_outage() {
    let [rsa, ec, ed] = [Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA].map(Key::new);
    let symmetric = json!({"kty": "oct", "kid": "shared", "k": URL_SAFE_NO_PAD.encode(tokens::SECRET)});
    let published = Arc::new(Mutex::new(None));
    let shared = published.clone();
    let provider = Upstream::start(move |_| {
        shared.lock().unwrap().as_ref().map_or(Reply::new(500, "text/plain"), |set| Reply::json(200, set))
    })
    .await;
    let publish = |keys: Option<Value>| *published.lock().unwrap() = keys.map(|keys| json!({"keys": keys}));
    let gateway = Gateway::start(&format!(
        "[auth.jwt]\njwks_url = '{}/keys'\njwks_min_interval = '50ms'\njwks_max_age = '300ms'\n{PARTIES}",
        provider.url
    ))
    .await;
    let becomes = async |token: String, wanted| {
        eventually("the key set is fetched", async || status(&gateway, &token).await == wanted).await
    };
    assert_eq!(status(&gateway, &rsa.sign("one")).await, 503);

    publish(Some(json!([rsa.jwk("one"), symmetric, {"kty": "future"}])));
    becomes(rsa.sign("one"), 200).await;
    let by_secret = sign(Algorithm::HS256, &EncodingKey::from_secret(tokens::SECRET.as_bytes()).unwrap(), "shared");
    for token in [by_secret, sign(Algorithm::RS512, &rsa.private, "one"), ec.sign("one"), ec.sign("two")] {
        assert_eq!(status(&gateway, &token).await, 401);
    }

    publish(Some(json!([ec.jwk("two"), ed.jwk("three")])));
    becomes(rsa.sign("one"), 401).await;
    assert_eq!((status(&gateway, &ec.sign("two")).await, status(&gateway, &ed.sign("three")).await), (200, 200));

    publish(None);
    let fetches = provider.seen().len();
    eventually("fetches have failed", async || {
        status(&gateway, &rsa.sign("unknown")).await == 401 && provider.seen().len() > fetches + 1
    })
    .await;
    provider.stop().await;
    gateway.signal("HUP");
    gateway.logs("was reloaded").await;
    assert_eq!(status(&gateway, &ec.sign("two")).await, 200);
}

#[tokio::test]
async fn a_fetch_of_the_key_set_outlives_the_caller_who_started_it() {
    let (key, gate) = (Key::new(Algorithm::ES256), Gate::closed());
    let provider = Upstream::replying([Reply::json(200, &json!({"keys": [key.jwk("one")]})).delay_head(&gate)]).await;
    let gateway =
        Gateway::start(&format!("[auth.jwt]\njwks_url = '{}'\njwks_min_interval = '1h'\n{PARTIES}", provider.url))
            .await;
    let token = key.sign("one");
    tokio::select! {
        _ = status(&gateway, &token) => panic!("the key set has not been served"),
        () = provider.has_seen(1) => {}
    }
    eventually("the caller has hung up", async || gateway.metric("agui_connections").await == 0.0).await;
    gate.open();
    assert_eq!((status(&gateway, &token).await, provider.seen().len()), (200, 1));
}

#[tokio::test]
async fn the_key_set_comes_from_its_own_address_with_or_without_a_slash() {
    let key = Key::new(Algorithm::ES256);
    let set = json!({"keys": [key.jwk("one")]});
    let provider = Upstream::start(move |seen| match seen.path.as_str() {
        "/keys" | "/slashed/" => Reply::json(200, &set),
        "/slashed" => Reply::new(307, "text/plain").header("location", "/slashed/"),
        "/moved" => Reply::new(307, "text/plain").header("location", "/keys"),
        "/endless" => Reply::new(200, "application/json").endless(" ".repeat(1 << 16)),
        _ => Reply::new(404, "text/plain"),
    })
    .await;
    for (path, wanted) in [("/keys/", 200), ("/slashed", 200), ("/moved", 503), ("/endless", 503)] {
        let launch = Launch::new(&format!("[auth.jwt]\njwks_url = '{}{path}'\n{PARTIES}", provider.url));
        let gateway = launch.env("HTTP_PROXY", &provider.url).start().await;
        assert_eq!(status(&gateway, &key.sign("one")).await, wanted, "{path}");
    }
}

#[tokio::test]
async fn unknown_key_ids_do_not_flood_the_provider() {
    let key = Key::new(Algorithm::ES256);
    let set = json!({"keys": [key.jwk("one")]});
    let provider = Upstream::start(move |_| Reply::json(200, &set)).await;
    let gateway =
        Gateway::start(&format!("[auth.jwt]\njwks_url = '{}'\njwks_min_interval = '1h'\n{PARTIES}", provider.url))
            .await;
    for n in 0..20 {
        assert_eq!(
            (status(&gateway, &key.sign("one")).await, status(&gateway, &key.sign(&n.to_string())).await),
            (200, 401)
        );
    }
    assert_eq!(provider.seen().len(), 2);
}

#[tokio::test]
async fn callers_from_different_sources_never_collide() {
    let keys = "[auth]\nallow_anonymous = true\n[[auth.api_keys]]\nsubject = 'alice'\nkey_file = 'key'";
    let gateway = tokens::launch(keys, "").file("key", "the-batch-key\r\n").start().await;
    let callers = [
        gateway.clone(),
        gateway.with_token("the-batch-key"),
        gateway.as_user("alice"),
        gateway.as_user("key:alice"),
        gateway.as_user("anonymous"),
    ];
    for (owner, client) in callers.iter().enumerate() {
        client.run(&input(&owner.to_string(), &[])).await;
        for (reader, client) in callers.iter().enumerate() {
            assert_eq!(
                client.get(&format!("/v1/threads/{owner}")).await.status,
                if reader == owner { 200 } else { 403 }
            );
        }
    }
    assert_eq!(gateway.with_header("x-api-key", "the-batch-key").get("/v1/threads/1").await.status, 200);
    assert_eq!(status(&gateway, "the-batch-ke").await, 401);
}

#[tokio::test]
async fn the_token_command_makes_a_token_that_passes() {
    let gateway =
        tokens::launch("[auth]\npermission = 'b'", &format!("{PARTIES}\nsubject_claim = 'user_id'")).start().await;
    let (succeeded, token) = gateway.launch.output(&["token", "--sub", "carol", "--scope", "a", "--scope", "b"]).await;
    assert!(succeeded);
    assert_eq!(status(&gateway, token.trim()).await, 200);
}
