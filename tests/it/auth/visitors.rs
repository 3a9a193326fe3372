//! Callers who are not signed in, and those of them who sign in later.

use serde_json::{Value, json};

use crate::support::company::{Company, Store, columns, list, on_each_store};
use crate::support::*;

on_each_store!(a_claim_hands_over_threads_and_files_once, a_new_token_buys_nothing, a_run_outlives_its_claim);

const OPEN: &str = "allow_anonymous = true";
const PROXIED: &str = "[server]\ntrusted_proxies = ['127.0.0.1']\n";

async fn threads_of(client: &Client) -> Value {
    columns(&list(client.get("/v1/threads").await, "threads"), &["id"])
}

async fn a_claim_hands_over_threads_and_files_once(store: Store) {
    let (upstream, _) = chat::echo().await;
    let config = format!("{}identity = {{ mode = 'header' }}", chat::agent(&upstream));
    let company = Company::start_with_auth(store, OPEN, &config).await;
    let token = company.anybody().visitors_token().await;
    let (visitor, claim) = (|| company.anybody().with_token(&token), json!({"token": token}));
    visitor().run(&say("t", "one")).await;
    let name = upstream.last().header("x-user-id").unwrap().to_owned();
    let file = visitor().upload(vec![1, 2, 3]).await.json["file_id"].clone();
    assert_eq!(threads_of(&visitor()).await, json!([["t"]]));
    assert_eq!(threads_of(&company.anybody().as_visitor().await).await, json!([]));

    assert_eq!(company.anybody().post("/v1/visitors/claim", &claim).await.status, 401);
    assert_eq!(company.anybody().as_visitor().await.post("/v1/visitors/claim", &claim).await.status, 403);
    for wrong in [json!({"token": name}), json!({"token": token[..token.len() - 1]}), json!({}), json!([])] {
        assert_eq!(company.user("alice").post("/v1/visitors/claim", &wrong).await.status, 422, "{wrong}");
    }
    assert_eq!(company.user("alice").post("/v1/visitors/claim", &claim).await.json, json!({"threads": 1, "files": 1}));
    assert_eq!(company.user("bob").post("/v1/visitors/claim", &claim).await.status, 403);
    for _on_each_replica in 0..2 {
        assert_eq!(visitor().post("/v1/ag-ui", &say("new", "hi")).await.status, 401);
    }

    assert_eq!(threads_of(&company.user("alice")).await, json!([["t"]]));
    assert_eq!(list(company.user("alice").get("/v1/files").await, "files")[0]["file_id"], file);
    company.user("alice").run(&say("t", "two")).await;
    assert_eq!((upstream.last().said().len(), upstream.last().header("x-user-id")), (3, Some(name.as_str())));
    company.user("alice").run(&say("other", "three")).await;
    assert_eq!(upstream.last().header("x-user-id"), Some("alice"));

    let erased = company.operator().send("DELETE", "/v1/admin/callers/jwt:alice", &Value::Null).await.json;
    assert_eq!((&erased["threads"], &erased["files"]), (&json!(2), &json!(1)));
    assert!(!json!(company.usage("").await).to_string().contains(&name));
    let claims = list(company.operator().get("/v1/admin/audit?action=visitor_claim").await, "events");
    assert_eq!(columns(&claims, &["visitor", "threads"]), json!([[null, 1]]));
    company.operator().send("DELETE", &format!("/v1/admin/callers/{name}"), &Value::Null).await;
    assert_eq!(visitor().get("/v1/threads").await.status, 401);
    assert!(!company.log().contains(&token));
}

async fn a_run_outlives_its_claim(store: Store) {
    let (upstream, gate) = chat::echo().await;
    let company = Company::start_with_auth(store, OPEN, &chat::agent(&upstream)).await;
    let token = company.anybody().visitors_token().await;
    let mut running = company.anybody().with_token(&token).open("/v1/ag-ui", &say("t", "wait")).await;
    running.until("first").await;
    assert_eq!(company.user("alice").post("/v1/visitors/claim", &json!({"token": token})).await.status, 200);
    gate.open();
    assert_eq!(running.finish().await.text(), "first second");
    assert_eq!(contents(&company.user("alice").messages("t").await), ["wait", "first second"]);
}

async fn a_new_token_buys_nothing(store: Store) {
    let (upstream, _) = chat::echo().await;
    for limit in ["runs_per_minute = 1", "tokens_per_day = 5", "tokens_per_month = 5"] {
        let config = format!("{PROXIED}[limits]\nfile_storage = 1500\n{limit}\n{}", chat::agent(&upstream));
        let company = Company::start_with_auth(store, OPEN, &config).await;
        let at = |host: u8| company.anybody().with_header("x-forwarded-for", &format!("192.0.2.{host}"));
        let token = at(1).visitors_token().await;
        let cases = [
            ("a visitor", at(1).with_token(&token), true),
            ("a new token there", at(1).as_visitor().await, false),
            ("no token there", at(1), false),
            ("the same token elsewhere", at(2).with_token(&token), false),
            ("no token elsewhere", at(3), true),
            ("none at yet another address", at(4), true),
            ("a user there", at(1).as_user("alice"), true),
        ];
        for (case, client, has_room) in cases {
            let statuses =
                (client.post("/v1/ag-ui", &say(case, "hi")).await.status, client.upload(vec![0; 1000]).await.status);
            assert_eq!(statuses, if has_room { (200, 200) } else { (429, 413) }, "{limit}: {case}");
        }
        at(1).as_user("bob").post("/v1/visitors/claim", &json!({"token": token})).await;
        assert_eq!(
            (at(1).upload(vec![0; 1000]).await.status, at(1).as_user("bob").upload(vec![0; 1000]).await.status),
            (413, 413)
        );
        company.operator().send("DELETE", "/v1/admin/callers/jwt:bob", &Value::Null).await;
        assert_eq!(at(1).upload(vec![0; 1000]).await.status, 200);
    }
}

#[tokio::test]
async fn minting_is_bounded_and_only_where_anonymous_callers_get_in() {
    let open = Gateway::start(PROXIED).await;
    let token = open.visitors_token().await;
    let answers = futures_util::future::join_all((0..400).map(|_| open.post("/v1/visitors", &Value::Null))).await;
    assert!(answers.iter().any(|answer| answer.refusal() == (429, "RATE_LIMITED")));
    open.with_header("x-forwarded-for", "192.0.2.1").visitors_token().await;
    assert_eq!(open.with_token(&token.replacen('_', "_0", 1)).get("/v1/agents").await.status, 401);

    for auth in ["", "[auth]\nallow_anonymous = true\npermission = 'graph:stream'"] {
        let closed = tokens::guarded(auth).await;
        assert_eq!(closed.post("/v1/visitors", &Value::Null).await.status, 401);
        assert_eq!(closed.with_token(&token).get("/v1/agents").await.status, 401);
    }
}

#[tokio::test]
async fn with_no_auth_only_the_printed_link_lists_everybodys_threads() {
    let mut gateway = Gateway::start("").await;
    gateway.run(&say("anybodys", "hi")).await;
    gateway.as_visitor().await.run(&say("visitors", "hi")).await;
    for client in [(*gateway).clone(), gateway.with_token("one that is meant for the upstream")] {
        for path in ["/v1/threads", "/v1/files", "/copilotkit/threads", "/v1/admin/threads?caller=anonymous"] {
            assert_eq!(client.get(path).await.status, 403, "{path}");
        }
        assert_eq!(client.messages("anybodys").await.len(), 2);
    }

    let earlier = gateway.launch.read("out").split_once("#token=").unwrap().1.lines().next().unwrap().to_owned();
    gateway.crash_and_restart().await;
    assert_eq!(gateway.with_token(&earlier).get("/v1/threads").await.status, 401);
    let operator = gateway.operator();
    assert_eq!(threads_of(&operator).await, json!([["visitors"], ["anybodys"]]));
    assert_eq!(list(operator.get("/v1/admin/threads").await, "threads").len(), 2);
    assert_eq!(
        (operator.messages("visitors").await.len(), operator.run(&say("anybodys", "more")).await.ending()),
        (2, "success")
    );
    assert_eq!(operator.post("/v1/ag-ui", &say("visitors", "mine now")).await.status, 403);
}
