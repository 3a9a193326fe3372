use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};

use crate::support::company::{Company, Store, columns, list, on_each_store};
use crate::support::*;

on_each_store!(
    every_operator_route_refuses_everyone_else,
    an_operator_reads_a_failed_thread_and_cannot_act_in_it,
    an_export_has_all_of_one_callers_data,
    erasure_leaves_only_a_pseudonym_and_says_what_it_could_not_reach,
    callers_list_and_delete_their_own_uploads,
);

async fn upload(client: &Client, bytes: &[u8]) -> String {
    let form =
        Form::new().part("file", Part::bytes(bytes.to_vec()).file_name("cat.png").mime_str("image/png").unwrap());
    let answer = Answer::to(client.request("POST", "/v1/files/upload").multipart(form)).await;
    answer.json["file_id"].as_str().unwrap().to_owned()
}

/// The description is made from the router's own table.
async fn operator_routes(client: &Client) -> Vec<(String, String)> {
    let paths = client.get("/openapi.json").await.json["paths"].as_object().unwrap().clone();
    let mut routes = Vec::new();
    for (pattern, item) in paths.iter().filter(|(pattern, _)| pattern.starts_with("/v1/admin")) {
        let path = pattern.replace("{id}", "t").replace("{caller}", "jwt:alice") + "?caller=jwt:alice";
        routes.extend(item.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone())));
    }
    routes
}

async fn every_operator_route_refuses_everyone_else(store: Store) {
    let (upstream, _) = chat::echo().await;
    let company = Company::start(store, &chat::agent(&upstream)).await;
    let without_operators = tokens::guarded("[auth]\nallow_anonymous = true").await;
    let open = tokens::guarded("[auth]\nallow_anonymous = true\noperator_permission = 'operate'").await;
    company.user("alice").run(&say("t", "private words")).await;
    let routes = operator_routes(company.anybody()).await;
    assert_eq!((routes.len(), operator_routes(&without_operators).await.len()), (9, 0));

    let as_operator = tokens::signed(json!({"scope": "operate"}));
    let expired = tokens::signed(json!({"scope": "operate", "exp": 1}));
    for (method, path) in &routes {
        for (client, status) in [
            (company.anybody().clone(), 401),
            (company.anybody().with_token(&expired), 401),
            (company.user("alice"), 403),
            (company.member("bob", "operate more"), 403),
            (company.user("operate"), 403),
            ((*open).clone(), 403),
            (without_operators.with_token(&as_operator), 404),
        ] {
            let answer = client.send(method, path, &Value::Null).await;
            assert_eq!(answer.status, status, "{method} {path}");
            assert!(!answer.text.contains("private words"));
        }
        let tunnel =
            json!({"method": "resource/request", "params": {"path": format!("/..{path}"), "httpMethod": method}});
        assert_eq!(company.user("bob").post("/copilotkit", &tunnel).await.status, 404);
    }
    assert_eq!(company.user("alice").messages("t").await.len(), 2);
    for (method, path) in &routes {
        assert_eq!(company.operator().send(method, path, &Value::Null).await.status, 200, "{method} {path}");
    }
    assert_eq!(company.events("action=operator_access").await.len(), routes.len() + 1);
}

async fn an_operator_reads_a_failed_thread_and_cannot_act_in_it(store: Store) {
    let company = Company::start(store, "[agents.demo]\nkind = 'demo'\npermission = 'staff'").await;
    company.user("alice").with_header("x-request-id", "find-me").run(&say("failed", "fail")).await;
    let paused = company.user("alice").run(&say("paused", "approve")).await;

    let listed = list(company.operator().get("/v1/admin/threads?caller=jwt%3Aalice").await, "threads");
    assert_eq!(columns(&listed, &["id", "status"]), json!([["paused", "paused"], ["failed", "failed"]]));
    let failed = company.operator().get("/v1/admin/threads/failed").await.json;
    assert_eq!(failed["caller"], "jwt:alice");
    assert_eq!(columns(&[failed["lastRun"].clone()], &["requestId", "reason"]), json!([["find-me", "upstream_error"]]));
    let messages = list(company.operator().get("/v1/admin/threads/failed/messages").await, "messages");
    assert_eq!(messages, company.user("alice").messages("failed").await);
    for (path, status) in [("threads/none", 404), ("threads", 422), ("callers/alice/export", 422)] {
        assert_eq!(company.operator().get(&format!("/v1/admin/{path}")).await.status, status, "{path}");
    }

    let both = tokens::signed(json!({"sub": "olga", "groups": ["operate", "staff"]}));
    let operator = company.anybody().with_token(&both);
    let yes = json!({"interruptId": paused.interrupts()[0]["id"], "status": "resolved", "payload": {"approved": true}});
    for input in [say("failed", "hi"), with(input("paused", &[]), json!({"resume": [yes]}))] {
        assert_eq!(operator.post("/v1/ag-ui", &input).await.status, 403);
    }
    assert_eq!(company.user("alice").thread("paused").await["status"], "paused");
}

async fn an_export_has_all_of_one_callers_data(store: Store) {
    let (upstream, _) = chat::echo().await;
    let company = Company::start(store, &chat::agent(&upstream)).await;
    let long = "long ".repeat(150_000);
    for text in ["first wording", "second wording"] {
        company.user("a/b").run(&with(input("edited", &[user("m", text)]), json!({"state": {"n": 1}}))).await;
    }
    for _ in 0..2 {
        company.user("a/b").run(&say("long", &long)).await;
    }
    let empty = (0..205).map(async |n| company.user("a/b").run(&input(&n.to_string(), &[])).await);
    futures_util::StreamExt::count(futures_util::StreamExt::buffered(futures_util::stream::iter(empty), 8)).await;
    upload(&company.user("a/b"), &[1, 2, 3]).await;
    company.user("bob").run(&say("other", "of bob")).await;

    let export = company.operator().get("/v1/admin/callers/jwt:a%2Fb/export").await;
    assert!(export.header("content-length").is_empty() && !export.text.contains("bob"));
    let threads = export.json["threads"].as_array().unwrap();
    let thread = |id: &str| threads.iter().find(|thread| thread["id"] == id).unwrap();
    assert_eq!((threads.len(), &thread("edited")["state"]), (207, &json!({"n": 1})));
    assert_eq!(
        contents(thread("edited")["messages"].as_array().unwrap()),
        ["first wording", "re: first wording", "second wording", "re: second wording"]
    );
    assert!(thread("long")["messages"] == json!(company.user("a/b").messages("long").await));
    assert_eq!(columns(export.json["files"].as_array().unwrap(), &["filename", "data"]), json!([["cat.png", "AQID"]]));
    assert_eq!((&export.json["usage"][0]["runs"], &export.json["audit"][0]["caller"]), (&json!(4), &json!("jwt:olga")));
}

async fn erasure_leaves_only_a_pseudonym_and_says_what_it_could_not_reach(store: Store) {
    let (model, _gate) = chat::echo().await;
    let server = Upstream::start(|seen| match (seen.method.as_str(), seen.path.as_str()) {
        ("DELETE", path) if path.ends_with("/stuck") => Reply::json(500, &Value::Null),
        (_, "/run_sse") => Reply::sse().data(json!({"author": "g", "content": {"parts": [{"text": "ok"}]}})),
        (_, "/plain") => Reply::sse().data(json!({"type": "RUN_STARTED"})).data(json!({"type": "RUN_FINISHED"})),
        _ => Reply::json(200, &json!({})),
    })
    .await;
    let config = format!(
        "{}[agents.adk]\nkind = 'adk'\ngraph = 'g'\npass_thread_ids = true\nurl = '{url}'\n\
         [agents.plain]\nkind = 'ag-ui'\nurl = '{url}/plain'\n[limits]\ntokens_per_month = 1000",
        chat::agent(&model),
        url = server.url
    );
    let company = Company::start(store, &config).await;
    for (agent, thread) in [("chat", "of-alice"), ("adk", "kept"), ("adk", "stuck"), ("plain", "remembered")] {
        company.user("alice").run_at(&format!("/v1/ag-ui/{agent}"), &say(thread, "hi")).await;
    }
    company.user("bob").run_at("/v1/ag-ui/chat", &say("b", "hi")).await;
    company.user("alice").get("/v1/threads/b").await;
    company.user("bob").get("/v1/threads/of-alice").await;
    company.operator().get("/v1/admin/threads/of-alice").await;
    upload(&company.user("alice"), b"loose").await;
    let mut running = company.user("alice").open("/v1/ag-ui/chat?detach=true", &say("running", "wait")).await;
    running.until("first").await;

    let erased = company.operator().send("DELETE", "/v1/admin/callers/jwt:alice", &Value::Null).await;
    assert_eq!((&erased.json["threads"], &erased.json["files"]), (&json!(5), &json!(1)));
    let pseudonym = erased.json["pseudonym"].clone();
    let unreached = columns(&list(erased, "unreached"), &["threadId", "reason"]);
    assert_eq!(unreached, json!([["remembered", "cannot_delete"], ["stuck", "upstream_error"]]));
    assert!(server.seen().iter().any(|seen| seen.method == "DELETE" && seen.path.ends_with("/alice/sessions/kept")));
    assert_eq!(running.finish().await.ending(), "cancelled");

    let (usage, events) = (company.usage("").await, company.events("").await);
    assert_eq!(columns(&usage, &["caller", "runs"]), json!([[pseudonym, 5], ["jwt:bob", 1]]));
    assert!(!json!(events).to_string().contains("alice"), "{events:?}");
    assert!(events.iter().any(|event| event["action"] == "erasure" && event["owner"] == pseudonym));
    let left = company.operator().get("/v1/admin/callers/jwt:alice/export").await.json;
    assert_eq!(columns(&[left], &["threads", "files", "usage"]), json!([[[], [], []]]));
    assert_eq!(company.user("alice").get("/v1/usage").await.json["budgets"][0]["spent"], 0);
    assert_eq!(company.user("bob").messages("b").await.len(), 2);
    assert_eq!(company.operator().send("DELETE", "/v1/admin/callers/jwt:olga", &Value::Null).await.status, 403);
}

async fn callers_list_and_delete_their_own_uploads(store: Store) {
    let upstream = Upstream::start(|_| chat::text("a cat")).await;
    let company = Company::start(store, &(chat::agent(&upstream) + "[limits]\nfile_storage = 4")).await;
    let id = upload(&company.user("alice"), &[1, 2, 3]).await;
    let parts = json!([{"type": "text", "text": "see"}, {"type": "image", "source": {"type": "file", "value": id}}]);
    company.user("alice").run(&input("t", &[json!({"role": "user", "content": parts})])).await;
    let listed = async |name| columns(&list(company.user(name).get("/v1/files").await, "files"), &["file_id", "size"]);
    assert_eq!((listed("alice").await, listed("bob").await), (json!([[id, 3]]), json!([])));

    for (name, status) in [("bob", 404), ("alice", 204), ("alice", 404)] {
        assert_eq!(company.user(name).send("DELETE", &format!("/v1/files/{id}"), &Value::Null).await.status, status);
    }
    assert_eq!(company.user("alice").run(&say("t", "and now")).await.ending(), "success");
    assert!(!upstream.last().body.to_string().contains("AQID"));
    upload(&company.user("alice"), &[4, 5, 6]).await;
    assert_eq!(columns(&company.events("action=file_deletion").await, &["fileId"]), json!([[id]]));
}
