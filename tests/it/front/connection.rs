use std::time::Duration;

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn silence_is_filled_with_comments_and_no_token_is_held_back() {
    let (before_head, between) = (Gate::closed(), Gate::closed());
    let upstream =
        Upstream::replying([Reply::sse().delay_head(&before_head).token("one").wait(&between).token("two").done()])
            .await;
    let gateway = Gateway::start(&format!("[server]\nkeep_alive = '30ms'\n{}", chat::agent(&upstream))).await;
    let mut reader = gateway.open("/v1/ag-ui", &say("t", "hi")).await;
    assert_eq!(reader.until(": keep-alive\n\n: keep-alive\n\n").await.types(), ["RUN_STARTED"]);
    before_head.open();
    assert_eq!(reader.until("\"one\"}\n\n: keep-alive").await.text(), "one");
    between.open();
    assert_eq!(reader.finish().await.text(), "onetwo");
}

#[tokio::test]
async fn a_closed_connection_cancels_the_run_and_frees_the_thread() {
    let replies = [Reply::sse().token("first").hang(), Reply::sse().delay_head(&Gate::closed()), chat::text("again")];
    let upstream = Upstream::replying(replies).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    for (count, marker) in [(1, "first"), (2, "RUN_STARTED")] {
        let mut reader = gateway.open("/v1/ag-ui", &say("t", marker)).await;
        reader.until(marker).await;
        upstream.has_seen(count).await;
        drop(reader);
        upstream.all_closed().await;
    }
    assert_eq!(gateway.run(&say("t", "next")).await.text(), "again");
    assert_eq!(contents(&gateway.messages("t").await), ["first", "first", "RUN_STARTED", "next", "again"]);
    assert_eq!(gateway.metric("agui_runs_total{agent=\"chat\",outcome=\"cancelled\"").await, 2.0);
}

#[tokio::test]
async fn a_stalled_reader_holds_the_upstream_back_and_loses_nothing() {
    const TOKENS: usize = 3000;
    let token = "x".repeat(16 << 10);
    let upstream = Upstream::replying([(0..TOKENS).fold(Reply::sse(), |reply, _| reply.token(&token)).done()]).await;
    let gateway = Gateway::start(&format!(
        "[store]\nurl = 'memory'\n[limits]\nrun_output_size = '1GiB'\n{}",
        chat::agent(&upstream)
    ))
    .await;
    let reader = gateway.open("/v1/ag-ui", &say("t", "hi")).await;
    eventually("the upstream stalls", async || {
        let before = upstream.bytes_sent();
        tokio::time::sleep(Duration::from_millis(500)).await;
        before > 0 && upstream.bytes_sent() == before
    })
    .await;
    assert!(upstream.bytes_sent() < TOKENS * token.len(), "only the sockets' buffers take what the reader does not");
    assert_eq!(reader.finish().await.text().len(), TOKENS * token.len());
}

#[tokio::test]
async fn http2_without_tls_streams_and_cancels() {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
    let post = |body| client.post(format!("{}/v1/ag-ui", gateway.url)).json(&body);
    let waiting = post(say("waiting", "wait")).send().await.unwrap();
    assert_eq!(waiting.version(), http::Version::HTTP_2);
    assert_eq!(Answer::to(post(say("t", "hi"))).await.stream(true).text(), "re: hi");
    upstream.has_seen(2).await;
    drop(waiting);
    upstream.all_closed().await;
}

#[tokio::test]
async fn each_upstream_timeout_ends_the_run() {
    let replies = [Reply::sse().delay_head(&Gate::closed()), Reply::sse().hang(), Reply::sse().token("a").hang()];
    let upstream = Upstream::replying(replies).await;
    for setting in ["first_byte_timeout = '500ms'", "first_byte_timeout = '500ms'", "idle_timeout = '200ms'"] {
        let gateway = Gateway::start(&(chat::agent(&upstream) + setting)).await;
        let stream = gateway.run(&say("t", "hi")).await;
        assert_eq!((stream.ending(), &stream.last()["code"]), ("timeout", &json!("AG_UI_ERROR")));
        upstream.all_closed().await;
    }
}
