use async_compression::tokio::write::{GzipEncoder, ZlibEncoder};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::*;

fn token(text: &str) -> String {
    format!("data: {}\n\n", chat::chunk(json!({"content": text})))
}

/// The answer `first second`, flushed after its first token.
async fn gzipped() -> (Vec<u8>, Vec<u8>) {
    let mut encoder = GzipEncoder::new(Vec::new());
    encoder.write_all(token("first ").as_bytes()).await.unwrap();
    encoder.flush().await.unwrap();
    let first = std::mem::take(encoder.get_mut());
    encoder.write_all((token("second") + "data: [DONE]\n\n").as_bytes()).await.unwrap();
    encoder.shutdown().await.unwrap();
    (first, encoder.into_inner())
}

fn compressed(coding: &str, bytes: Vec<u8>) -> Reply {
    Reply::sse().header("content-encoding", coding).bytes(bytes)
}

#[tokio::test]
async fn an_answer_that_is_compressed_unasked_still_streams() {
    let ((first, second), gate) = (gzipped().await, Gate::closed());
    let upstream = Upstream::replying([compressed("GZip", first).wait(&gate).bytes(second)]).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let mut run = gateway.open("/v1/ag-ui", &say("t", "hi")).await;
    run.until("first").await;
    gate.open();
    let stream = run.finish().await;
    assert_eq!((stream.text().as_str(), stream.ending()), ("first second", "success"));
    assert_eq!(upstream.last().header("accept-encoding"), Some("identity"));
}

#[tokio::test]
async fn each_coding_is_read_or_named_as_the_fault() {
    let plain = token("ok") + "data: [DONE]\n\n";
    let mut deflated = ZlibEncoder::new(Vec::new());
    deflated.write_all(plain.as_bytes()).await.unwrap();
    deflated.shutdown().await.unwrap();
    let cases = [
        (compressed("deflate", deflated.into_inner()), "success"),
        (compressed("none", plain.clone().into()), "success"),
        (compressed("gzip", gzipped().await.0), "truncated"),
        (compressed("gzip", plain.clone().into()), "malformed"),
        (compressed("br", plain.into()), "malformed"),
    ];
    let (replies, endings): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let upstream = Upstream::replying(replies).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    for (thread, ending) in endings.into_iter().enumerate() {
        assert_eq!(gateway.run(&say(&thread.to_string(), "hi")).await.ending(), ending, "case {thread}");
    }
}
