use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{raw_server, read_head, read_request};
use crate::support::*;

/// Answers the first request of each connection with one frame, and closes when it has read the start of a second.
/// Also returns the bodies of the requests that it answered.
async fn closing_server(frame: fn(&str) -> Value) -> (String, Arc<Mutex<Vec<String>>>) {
    let answered = Arc::new(Mutex::new(Vec::new()));
    let record = answered.clone();
    let url = raw_server(move |mut socket| {
        let record = record.clone();
        async move {
            let request = read_request(&mut socket).await?;
            let body = format!("data: {}\n\n", frame(&request));
            record.lock().unwrap().push(request);
            let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            socket.write_all(response.as_bytes()).await.ok()?;
            read_head(&mut socket).await.map(drop)
        }
    });
    (url.await, answered)
}

#[tokio::test]
async fn an_approval_never_meets_a_kept_connection_that_is_closing() {
    let (url, answered) = closing_server(|request| {
        let pause = json!({"type": "interrupt", "interrupts": [{"id": "i1", "reason": "approval"}]});
        let outcome = if request.contains("approved") { json!({"type": "success"}) } else { pause };
        json!({"type": "RUN_FINISHED", "threadId": "x", "runId": "y", "outcome": outcome})
    })
    .await;
    let gateway = Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nretries = 0\nurl = '{url}'")).await;
    assert_eq!(gateway.run(&say("t", "refund")).await.interrupts().len(), 1);
    let approval = json!({"resume": [{"interruptId": "i1", "status": "resolved", "payload": {"approved": true}}]});
    assert_eq!(gateway.run(&with(input("t", &[]), approval)).await.ending(), "success");
    assert_eq!(answered.lock().unwrap().len(), 2);
}

#[tokio::test]
async fn a_model_request_that_meets_a_closing_connection_is_sent_again_at_once() {
    let (url, _) =
        closing_server(|_| json!({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]})).await;
    let gateway = Gateway::start(&format!("[agents.a]\nmodel = 'm'\nretries = 0\nurl = '{url}'")).await;
    for _ in 0..3 {
        assert_eq!(gateway.run(&say("t", "hi")).await.text(), "ok");
    }
    assert_eq!(gateway.metric("agui_upstream_retries_total").await, 0.0);
}

#[tokio::test]
async fn a_refusal_is_heard_while_the_request_is_still_being_sent() {
    const WHOLE: &str = "HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno";
    const WITHOUT_END: &str = "HTTP/1.1 413 Too Large\r\n\r\nno";
    for (response, stays_open) in [(WHOLE, true), (WITHOUT_END, true), (WHOLE, false)] {
        let url = raw_server(move |mut socket| async move {
            read_head(&mut socket).await?;
            socket.write_all(response.as_bytes()).await.ok()?;
            if stays_open { std::future::pending().await } else { None }
        })
        .await;
        let gateway = Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nurl = '{url}'")).await;
        let large = with(say("t", "hi"), json!({"forwardedProps": {"file": "x".repeat(9 << 20)}}));
        assert_eq!(gateway.run(&large).await.ending(), "context_too_long", "{response:?}, open: {stays_open}");
    }
}

#[tokio::test]
async fn a_plain_request_goes_to_the_proxy_with_its_whole_url_and_the_credentials() {
    let (proxy, _) = chat::echo().await;
    let behind = Upstream::replying([]).await;
    let with_credentials = proxy.url.replace("//", "//me:p%40ss@");
    let gateway = Gateway::start(&format!("{}proxy = '{with_credentials}'", chat::agent(&behind))).await;
    assert_eq!(gateway.run(&say("t", "hi")).await.text(), "re: hi");
    let seen = proxy.last();
    assert_eq!(seen.path, format!("{}/v1/chat/completions", behind.url));
    assert_eq!(seen.header("host"), behind.url.strip_prefix("http://"));
    assert_eq!(seen.header("proxy-authorization"), Some("Basic bWU6cEBzcw=="));
}
