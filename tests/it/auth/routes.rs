//! Every route, against every kind of caller who must not get through.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Public,
    /// Public too, with this answer to a bare request.
    PublicWith(u16),
    /// Open wherever anonymous callers get in.
    Anybody,
    /// Needs a token and names no thread.
    Caller,
    /// Needs the token of the thread's owner.
    Owner,
}

fn table() -> Vec<(&'static str, &'static str, Value, Reach)> {
    use Reach::*;
    let (run, none, rename) = (|| say("t", "mine now"), || Value::Null, || json!({"name": "taken"}));
    let resume = with(input("t", &[]), json!({"resume": [{"interruptId": "i", "status": "resolved"}]}));
    let single = |method: &str, params: Value, body: Value| json!({"method": method, "params": params, "body": body});
    let resource =
        |method: &str| single("resource/request", json!({"path": "/threads/t", "httpMethod": method}), rename());
    let on_thread = || json!({"agentId": "chat", "threadId": "t"});
    vec![
        ("POST", "/v1/ag-ui", run(), Owner),
        ("POST", "/v1/ag-ui", resume, Owner),
        ("POST", "/v1/ag-ui/{agent}", input("t", &[]), Owner),
        ("POST", "/ag-ui/run", run(), Owner),
        ("POST", "/ag-ui/{agent}/run", run(), Owner),
        ("GET", "/v1/agents", none(), Caller),
        ("GET", "/v1/threads", none(), Caller),
        ("GET", "/v1/threads/{id}", none(), Owner),
        ("PATCH", "/v1/threads/{id}", rename(), Owner),
        ("DELETE", "/v1/threads/{id}", none(), Owner),
        ("GET", "/v1/threads/{id}/messages", none(), Owner),
        ("PUT", "/v1/threads/{id}/messages/{messageId}/feedback", json!({"rating": "up"}), Owner),
        ("GET", "/v1/threads/{id}/runs", none(), Owner),
        ("GET", "/v1/threads/{id}/events", none(), Owner),
        ("POST", "/copilotkit/agent/{agent}/suggest", input("t", &[]), Caller),
        ("POST", "/v1/threads/{id}/cancel", none(), Owner),
        ("POST", "/v1/files/upload", none(), Caller),
        ("GET", "/v1/files", none(), Caller),
        ("GET", "/v1/files/{upload}", none(), Caller),
        ("DELETE", "/v1/files/{upload}", none(), Caller),
        ("GET", "/v1/usage", none(), Caller),
        ("GET", "/v1/approvals", none(), Caller),
        ("POST", "/v1/approvals/{approval}", json!({"approved": true}), Caller),
        ("DELETE", "/v1/approvals/{approval}", none(), Caller),
        ("GET", "/v1/connections", none(), Caller),
        ("POST", "/v1/connections/{server}", none(), Caller),
        ("DELETE", "/v1/connections/{server}", none(), Caller),
        ("GET", "/v1/connections/callback", none(), PublicWith(400)),
        ("GET", "/v1/connections/client.json", none(), PublicWith(404)),
        ("POST", "/v1/visitors", none(), Anybody),
        ("POST", "/v1/visitors/claim", none(), Caller),
        ("POST", "/playground/render/markdown", json!({"texts": ["hi"]}), Caller),
        ("GET", "/copilotkit/info", none(), Caller),
        ("POST", "/copilotkit/agent/{agent}/run", run(), Owner),
        ("POST", "/copilotkit/agent/{agent}/connect", input("t", &[]), Owner),
        ("POST", "/copilotkit/agent/{agent}/stop/{id}", none(), Owner),
        ("GET", "/copilotkit/threads", none(), Caller),
        ("PATCH", "/copilotkit/threads/{id}", rename(), Owner),
        ("POST", "/copilotkit/threads/{id}/archive", none(), Owner),
        ("DELETE", "/copilotkit/threads/{id}", none(), Owner),
        ("POST", "/copilotkit", single("info", none(), none()), Caller),
        ("POST", "/copilotkit", single("resource/request", json!({"path": "/threads"}), none()), Caller),
        ("POST", "/copilotkit", single("agent/run", on_thread(), run()), Owner),
        ("POST", "/copilotkit", single("agent/connect", on_thread(), input("t", &[])), Owner),
        ("POST", "/copilotkit", single("agent/stop", on_thread(), none()), Owner),
        ("POST", "/copilotkit", resource("PATCH"), Owner),
        ("POST", "/copilotkit", resource("DELETE"), Owner),
        ("GET", "/healthz", none(), Public),
        ("GET", "/readyz", none(), Public),
        ("GET", "/openapi.json", none(), Public),
        ("GET", "/", none(), Public),
        ("GET", "/playground/{file}", none(), Public),
    ]
}

#[tokio::test]
async fn every_route_needs_a_credential() {
    let (upstream, gate) = chat::echo().await;
    let gateway = tokens::guarded(&format!("[auth]\npermission = 'graph:stream'\n{}", chat::agent(&upstream))).await;

    // The description is made from the router's own table, so a route that this test lacks shows up here.
    let paths = gateway.get("/openapi.json").await.json["paths"].as_object().unwrap().clone();
    let routed = paths.iter().flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(
        routed.collect::<BTreeSet<_>>(),
        table().iter().map(|(method, path, ..)| format!("{method} {path}")).collect()
    );

    let (alice, bob) = (gateway.as_user("alice"), gateway.as_user("bob"));
    let (forger, unentitled) =
        (gateway.with_token("not.a.token"), gateway.with_token(&tokens::signed(json!({"scope": "other"}))));
    alice.run(&say("t", "private words")).await;
    let mut running = Some(alice.open("/v1/ag-ui", &say("t", "wait")).await);
    for _while_busy_then_idle in 0..2 {
        for (method, pattern, body, reach) in table() {
            let path = pattern.replace("{agent}", "chat").replace("{id}", "t").replace("{file}", "main.js");
            for (client, status) in [(&*gateway, 401), (&forger, 401), (&unentitled, 403)] {
                let answer = client.send(method, &path, &body).await;
                let status = match reach {
                    Reach::Public => 200,
                    Reach::PublicWith(status) => status,
                    _ => status,
                };
                assert_eq!(answer.status, status, "{method} {path}");
                assert_eq!(answer.header("www-authenticate").starts_with("Bearer"), answer.status == 401);
            }
            let others = bob.send(method, &path, &body).await;
            assert_eq!(others.status == 403, matches!(reach, Reach::Owner | Reach::Anybody), "{method} {path} {body}");
            assert!(!others.text.contains("private words") && !others.text.contains("alice"), "{method} {path}");
        }
        gate.open();
        if let Some(reader) = running.take() {
            assert_eq!(reader.finish().await.text(), "first second");
        }
    }
    assert_eq!(
        (alice.messages("t").await.len(), &alice.thread("t").await["name"], upstream.seen().len()),
        (4, &Value::Null, 2)
    );
}

#[tokio::test]
async fn no_sort_of_caller_gets_at_the_threads_or_files_of_another() {
    const PARTNERS: &str = "the secret of another identity provider";
    let config = "[server]\ntrusted_proxies = ['127.0.0.1']\n[agents.chat]\nkind = 'demo'\n\
        [auth]\nallow_anonymous = true\noperator_permission = 'operate'\n[auth.proxy]\nuser_header = 'X-User'\n\
        [[auth.api_keys]]\nsubject = 'alice'\nkey_env = 'KEY'\n\
        [[auth.jwt]]\nissuer = 'staff'\nsecret_env = 'STAFF'\ncookie = 'session'\n\
        [[auth.jwt]]\nissuer = 'partners'\nsecret_env = 'PARTNERS'\nname = 'partners'";
    let launch = Launch::new(config).env("KEY", "alices-key").env("STAFF", tokens::SECRET).env("PARTNERS", PARTNERS);
    let gateway = launch.start().await;
    let staff = |name: &str, scope: &str| tokens::signed(json!({"iss": "staff", "sub": name, "scope": scope}));
    let partner = tokens::claims(json!({"iss": "partners", "permissions": ["operate"]}));
    let key = jsonwebtoken::EncodingKey::from_secret(PARTNERS.as_bytes()).unwrap();
    let visitor = gateway.as_visitor().await;
    let visitors_name = visitor.get("/v1/agents").await.json["caller"].as_str().unwrap().to_owned();
    let callers = [
        ("none", (*gateway).clone()),
        ("visitor", visitor),
        ("second-visitor", gateway.as_visitor().await),
        ("token", gateway.with_token(&staff("alice", ""))),
        ("named-like-the-visitor", gateway.with_token(&staff(&visitors_name, ""))),
        ("cookie", gateway.with_header("cookie", &format!("session={}", staff("bob", "")))),
        ("key", gateway.with_token("alices-key")),
        ("proxy", gateway.with_header("x-user", "alice")),
        ("partner", gateway.with_token(&jsonwebtoken::encode(&Default::default(), &partner, &key).unwrap())),
        ("operator", gateway.with_token(&staff("olga", "operate"))),
    ];
    let routed = gateway.get("/openapi.json").await.json["paths"].as_object().unwrap().clone();

    for (sort, owner) in &callers {
        owner.run(&say("t", "private words")).await;
        let file = owner.upload(b"private bytes".to_vec()).await.json["file_id"].as_str().unwrap().to_owned();
        let name = owner.get("/v1/agents").await.json["caller"].as_str().unwrap().to_owned();
        let fill = |pattern: &str| {
            let path = pattern.replace("{agent}", "chat").replace("{id}", "t").replace("{file}", "main.js");
            path.replace("{upload}", &file).replace("{caller}", &name)
        };
        for (other_sort, other) in callers.iter().filter(|(other_sort, _)| other_sort != sort) {
            for (method, pattern, body, reach) in table() {
                let answer = other.send(method, &fill(pattern), &body).await;
                let case = format!("{other_sort} at {sort}'s {method} {pattern}: {}", answer.status);
                assert!(reach != Reach::Owner || answer.status == 403, "{case}");
                assert!(!pattern.contains("{upload}") || answer.status == 404, "{case}");
                assert!(!answer.text.contains("private ") || reach == Reach::Public, "{case}");
                assert!(!answer.text.contains(&file), "{case}");
            }
            let naming =
                json!({"role": "user", "content": [{"type": "image", "source": {"type": "file", "value": file}}]});
            assert_eq!(other.post("/v1/ag-ui", &input("u", &[naming])).await.status, 422, "{other_sort} at {sort}'s");
            for (pattern, item) in routed.iter().filter(|(path, _)| path.starts_with("/v1/admin/")) {
                let is_operator = *other_sort == "operator";
                for method in item.as_object().unwrap().keys().filter(|method| *method == "get" || !is_operator) {
                    let path = format!("{}?caller={name}", fill(pattern));
                    let status = other.send(&method.to_uppercase(), &path, &Value::Null).await.status;
                    assert_eq!(status, if is_operator { 200 } else { 403 }, "{other_sort} at {path}");
                }
            }
        }
        assert_eq!(owner.messages("t").await.len(), 2, "{sort}");
        for path in ["/v1/threads/t".to_owned(), format!("/v1/files/{file}")] {
            assert_eq!(owner.send("DELETE", &path, &Value::Null).await.status, 204, "{sort}");
        }
    }
}

#[tokio::test]
async fn an_agents_permission_covers_its_runs_its_threads_and_its_listing() {
    let gateway =
        tokens::guarded("[agents.open]\nkind = 'demo'\n[agents.vip]\nkind = 'demo'\npermission = 'vip'").await;
    for claim in [
        json!({"scope": "a vip"}),
        json!({"scp": ["a", "vip"]}),
        json!({"scp": "vip"}),
        json!({"permissions": ["vip"]}),
    ] {
        gateway.with_token(&tokens::signed(claim)).run_at("/v1/ag-ui/vip", &input("t", &[])).await;
    }
    let plain = gateway.with_token(&tokens::signed(json!({"scope": "vips vip:read"})));
    assert_eq!(plain.post("/v1/ag-ui/vip", &input("t", &[])).await.refusal(), (403, "FORBIDDEN"));
    assert_eq!(plain.get("/v1/threads/t/messages").await.status, 403);
    for path in ["/v1/agents", "/copilotkit/info"] {
        let listing = plain.get(path).await.text;
        assert!(listing.contains("open") && !listing.contains("vip"));
    }
}
