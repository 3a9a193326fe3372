use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::*;

#[tokio::test]
async fn a_request_may_reach_each_limit_but_not_pass_it() {
    let gateway = Gateway::start("[limits]\nbody_size = '4KiB'\njson_depth = 10\nid_length = 40\nmessages = 5").await;
    let nested = |depth: usize| (1..depth).fold(json!(1), |inner, _| json!([inner]));
    let changed = |change: Value| with(input("t", &[]), change).to_string();
    let greeting = |id: String| json!({"id": id, "role": "assistant"});
    let cases: [(_, _, &dyn Fn(usize) -> String); _] = [
        (4096, 413, &|size| format!("{:size$}", changed(json!({})))),
        (10, 422, &|depth| changed(json!({"state": nested(depth)}))),
        (10, 422, &|depth| changed(json!({"forwardedProps": nested(depth)}))),
        (40, 422, &|length| changed(json!({"threadId": "é".repeat(length)}))),
        (40, 422, &|length| changed(json!({"runId": "r".repeat(length)}))),
        (40, 422, &|length| changed(json!({"messages": [greeting("m".repeat(length))]}))),
        (5, 422, &|count| changed(json!({"messages": (0..count).map(|n| greeting(n.to_string())).collect::<Value>()}))),
    ];
    for (limit, refusal, body) in cases {
        assert_eq!(gateway.post_bytes("/v1/ag-ui", body(limit)).await.status, 200, "{}", body(limit));
        assert_eq!(gateway.post_bytes("/v1/ag-ui", body(limit + 1)).await.status, refusal, "{}", body(limit + 1));
    }
}

#[tokio::test]
async fn a_full_thread_refuses_more_and_loses_nothing() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = Gateway::start(&format!("[limits]\nthread_size = 1000\n{}", chat::agent(&upstream))).await;
    let sized = |size: usize| input("t", &[user("u", &"x".repeat(size - user("u", "").to_string().len()))]);
    assert_eq!(gateway.post("/v1/ag-ui", &sized(1001)).await.refusal(), (413, "PAYLOAD_TOO_LARGE"));
    gateway.run(&sized(1000)).await;
    assert_eq!(gateway.post("/v1/ag-ui", &say("t", "more")).await.status, 413);
    assert_eq!(gateway.messages("t").await.len(), 2);
}

#[tokio::test]
async fn an_upstream_may_reach_each_limit_but_not_pass_it() {
    let frame = |size: usize| {
        Reply::sse().token(&"x".repeat(size - chat::chunk(json!({"content": ""})).to_string().len())).done()
    };
    let output = |tokens| (0..tokens).fold(Reply::sse(), |reply, _| reply.token(&"x".repeat(996))).done();
    let endless_line = Reply::sse().bytes("data: ").endless("x".repeat(1000));
    let upstream = Upstream::replying([frame(2000), frame(2001), endless_line, output(9), output(10)]).await;
    let gateway = Gateway::start(&format!(
        "[limits]\nupstream_frame_size = 2000\nrun_output_size = 10000\n{}",
        chat::agent(&upstream)
    ))
    .await;
    for ending in ["success", "frame_too_large", "frame_too_large", "success", "output_too_large"] {
        assert_eq!(gateway.run(&say("t", "go")).await.ending(), ending);
        upstream.all_closed().await;
    }
}

async fn read_to_close(mut socket: TcpStream) -> String {
    let mut answer = Vec::new();
    timeout(PATIENCE, socket.read_to_end(&mut answer)).await.unwrap().ok();
    String::from_utf8_lossy(&answer).into_owned()
}

async fn connect(gateway: &Gateway, first_bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
    socket.write_all(first_bytes.as_bytes()).await.unwrap();
    socket
}

#[tokio::test]
async fn a_request_that_does_not_arrive_is_dropped_but_a_long_run_is_not() {
    let (upstream, gate) = chat::echo().await;
    let gateway =
        Gateway::start(&format!("[limits]\nheader_timeout = '1s'\nbody_timeout = '1s'\n{}", chat::agent(&upstream)))
            .await;
    let reader = gateway.open("/v1/ag-ui", &say("t", "wait")).await;
    let head = "POST /v1/ag-ui HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: 9\r\n";
    let starts =
        [String::new(), "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_owned(), head.to_owned(), format!("{head}\r\n{{")];
    let answers = futures_util::future::join_all(
        starts.iter().map(async |start| read_to_close(connect(&gateway, start).await).await),
    )
    .await;
    assert!(answers[0].is_empty() && answers[3].starts_with("HTTP/1.1 408"), "{answers:?}");
    gate.open();
    assert_eq!(reader.finish().await.ending(), "success");
}

#[tokio::test]
async fn a_reader_that_stops_reading_is_dropped() {
    let upstream = Upstream::replying([
        Reply::sse().endless(format!("data: {}\n\n", chat::chunk(json!({"content": "x".repeat(9000)}))))
    ])
    .await;
    let gateway = Gateway::start(&format!(
        "[limits]\nsend_timeout = '500ms'\nrun_output_size = '1GiB'\n{}",
        chat::agent(&upstream)
    ))
    .await;
    let _stalled = gateway.open("/v1/ag-ui", &say("t", "go")).await;
    gateway.logs("outcome=\"cancelled\"").await;
}

#[tokio::test]
async fn connections_past_the_limit_are_turned_away() {
    const ASK: &str = "GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
    let gateway = Gateway::start("[limits]\nconnections = 2").await;
    let (_first, mut second) = (connect(&gateway, "").await, connect(&gateway, "").await);
    assert!(read_to_close(connect(&gateway, ASK).await).await.starts_with("HTTP/1.1 503"));
    second.write_all(ASK.as_bytes()).await.unwrap();
    assert!(read_to_close(second).await.starts_with("HTTP/1.1 200"));
    eventually("the place is free", async || {
        read_to_close(connect(&gateway, ASK).await).await.starts_with("HTTP/1.1 200")
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn oversized_bodies_are_refused_without_being_kept() {
    const MIB: usize = 1 << 20;
    let gateway = Gateway::start("[limits]\nbody_size = '1MiB'").await;
    let piece = bytes::Bytes::from(vec![b' '; 16 * MIB]);
    let chunked = || reqwest::Body::wrap_stream(stream::repeat(piece.clone()).take(1).map(Ok::<_, std::io::Error>));
    assert_eq!(gateway.post_bytes("/v1/ag-ui", chunked()).await.status, 413);
    let before = gateway.peak_memory();
    for _ in 0..10 {
        assert_eq!(gateway.post_bytes("/v1/ag-ui", piece.clone()).await.status, 413);
        assert_eq!(gateway.post_bytes("/v1/ag-ui", chunked()).await.status, 413);
    }
    assert!(gateway.peak_memory() - before < 8 * MIB);
}
