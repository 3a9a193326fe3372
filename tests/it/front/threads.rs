use serde_json::{Value, json};

use crate::support::*;

/// The value of `member` in each item of every page.
async fn pages(gateway: &Client, path: &str, list: &str, member: &str) -> Vec<Vec<Value>> {
    let (mut pages, mut cursor) = (Vec::new(), json!(""));
    while let Some(next) = cursor.as_str() {
        let page = gateway.get(&format!("{path}?limit=2&cursor={next}")).await.json;
        pages.push(page[list].as_array().unwrap().iter().map(|item| item[member].clone()).collect());
        cursor = page["nextCursor"].clone();
    }
    pages
}

#[tokio::test]
async fn threads_and_messages_come_in_pages() {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    for (thread, text) in [("a", "one"), ("b", "x"), ("c", "x"), ("a", "two")] {
        gateway.run(&say(thread, text)).await;
    }
    assert_eq!(json!(pages(&gateway.operator(), "/v1/threads", "threads", "id").await), json!([["a", "c"], ["b"]]));
    assert_eq!(
        json!(pages(&gateway, "/v1/threads/a/messages", "messages", "content").await),
        json!([["one", "re: one"], ["two", "re: two"]])
    );
    assert_eq!(gateway.operator().get("/v1/threads?agentId=other").await.json["threads"], json!([]));
    for path in [
        "/v1/threads?limit=0",
        "/v1/threads?cursor=x",
        "/v1/threads/a/messages?include=all",
        "/v1/threads/a/events?protocolVersion=9",
    ] {
        assert_eq!(gateway.operator().get(path).await.refusal(), (422, "INVALID_INPUT"), "{path}");
    }
}

#[tokio::test]
async fn a_thread_can_be_renamed_and_deleted_even_while_it_runs() {
    let (upstream, _gate) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let mut reader = gateway.open("/v1/ag-ui", &say("t", "wait")).await;
    reader.until("first").await;
    let rename = async |name: Value| gateway.send("PATCH", "/v1/threads/t", &json!({"name": name})).await;
    assert_eq!(rename(json!(" <b>Trip</b> ")).await.json["name"], "<b>Trip</b>");
    assert_eq!((rename(json!("n".repeat(257))).await.status, rename(json!(7)).await.status), (422, 422));
    let thread = gateway.thread("t").await;
    assert_eq!([&thread["name"], &thread["preview"], &thread["status"]], ["<b>Trip</b>", "wait", "running"]);

    assert_eq!(gateway.send("DELETE", "/v1/threads/t", &Value::Null).await.status, 204);
    assert_eq!(reader.finish().await.ending(), "cancelled");
    assert_eq!(gateway.get("/v1/threads/t/messages").await.status, 404);
    gateway.run(&say("t", "afresh")).await;
    assert_eq!(upstream.last().said(), ["user: afresh"]);
}

#[tokio::test]
async fn retention_sweeps_idle_threads_and_spares_running_ones() {
    let (upstream, _gate) = chat::echo().await;
    let gateway = Gateway::start(&format!("[store]\nretention = '1s'\n{}", chat::agent(&upstream))).await;
    let _reader = gateway.open("/v1/ag-ui", &say("running", "wait")).await;
    gateway.run(&say("idle", "hi")).await;
    eventually("the idle thread is gone", async || gateway.get("/v1/threads/idle").await.status == 404).await;
    assert_eq!(gateway.thread("running").await["status"], "running");
}

#[tokio::test]
async fn the_openapi_description_has_no_dangling_reference() {
    fn references<'v>(value: &'v Value, found: &mut Vec<&'v str>) {
        found.extend(value["$ref"].as_str());
        value
            .as_object()
            .into_iter()
            .flat_map(|members| members.values())
            .chain(value.as_array().into_iter().flatten())
            .for_each(|inner| references(inner, found));
    }
    let gateway = Gateway::start("").await;
    let (document, mut found) = (gateway.get("/openapi.json").await.json, Vec::new());
    references(&document, &mut found);
    assert!(found.len() > 100);
    for reference in found {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
    }
    gateway.run(&say("t", "hi")).await;
    let names = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(names(&gateway.thread("t").await), names(&document["components"]["schemas"]["Thread"]["properties"]));
}

#[test]
#[should_panic(expected = "is not answered as described")]
fn an_answer_that_differs_from_its_description_fails_any_test() {
    openapi::check(&http::Method::GET, "/v1/threads", 200, &json!({"threads": [{"id": "t"}], "nextCursor": null}));
}
