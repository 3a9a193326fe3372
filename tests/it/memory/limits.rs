//! What one caller can make the gateway hold.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const MIB: usize = 1 << 20;
const RESERVED: &str = "agui_reserved_memory_bytes";

async fn limited(limits: &str, upstream: &Upstream) -> Gateway {
    Gateway::start(&format!(
        "[server]\ntrusted_proxies = ['127.0.0.1/32']\n[limits]\n{limits}\n{}",
        chat::agent(upstream)
    ))
    .await
}

/// Anonymous callers are told apart by address.
fn caller(gateway: &Gateway, number: u8) -> Client {
    gateway.with_header("x-forwarded-for", &format!("192.0.2.{number}"))
}

/// A run's head, and none of its body.
async fn announce_body(gateway: &Gateway, caller: u8, size: usize) -> TcpStream {
    let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
    let head = format!(
        "POST /v1/ag-ui HTTP/1.1\r\nhost: localhost\r\nx-forwarded-for: 192.0.2.{caller}\r\n\
         content-type: application/json\r\ncontent-length: {size}\r\n\r\n"
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    socket
}

async fn status_line(mut socket: TcpStream) -> String {
    let mut line = [0; 12];
    tokio::time::timeout(PATIENCE, socket.read_exact(&mut line)).await.unwrap().unwrap();
    String::from_utf8_lossy(&line).into_owned()
}

/// A request whose member `name` is `value`, as it is written.
fn request_with(thread: &str, name: &str, value: &str) -> String {
    format!("{{\"{name}\": {value},{}", &say(thread, "hi").to_string()[1..])
}

#[tokio::test]
async fn json_that_would_be_a_huge_tree_is_refused_unless_it_can_stay_text() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = Gateway::start(&format!("{}send_state = false", chat::agent(&upstream))).await;
    let nested = format!("{{\"rows\":[{}0]}}", "[[[[0]]]],".repeat(200_000));

    let refused = gateway.post_bytes("/v1/ag-ui", request_with("t", "forwardedProps", &nested)).await;
    assert_eq!(refused.refusal(), (413, "PAYLOAD_TOO_LARGE"));
    assert!(refused.text.contains("memory that limits."), "{}", refused.text);
    for _ in 0..2 {
        let spaced = request_with("t", "state", &nested.replacen(':', " :\r\n ", 1));
        assert_eq!(gateway.post_bytes("/v1/ag-ui", spaced).await.stream(true).ending(), "success");
    }
    let thread = gateway.request("GET", "/v1/threads/t").send().await.unwrap().text().await.unwrap();
    assert!(thread.contains(&nested));
    assert!(gateway.peak_memory() < 150 * MIB, "{}", gateway.peak_memory());
}

#[tokio::test]
async fn bodies_on_their_way_take_their_callers_share_and_no_more() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = limited("memory = '12MiB'\ncaller_memory = '8MiB'", &upstream).await;
    let stalled = announce_body(&gateway, 1, 1_900_000).await;
    eventually("the body has its room", async || gateway.metric(RESERVED).await > 7e6).await;

    let large = say("large", &"x".repeat(MIB));
    let (first, second) = (caller(&gateway, 1), caller(&gateway, 2));
    let (own, others) = tokio::join!(first.post("/v1/ag-ui", &large), second.post("/v1/ag-ui", &large));
    assert_eq!((own.refusal(), own.header("retry-after")), ((429, "TOO_MUCH_AT_ONCE"), "1"));
    assert!(own.text.contains("limits.caller_memory"));
    assert_eq!((others.refusal(), others.header("retry-after")), ((503, "OVERLOADED"), "1"));
    assert_eq!(second.run(&say("small", "hi")).await.ending(), "success");

    drop(stalled);
    assert_eq!(first.run(&large).await.ending(), "success");
    eventually("all is given back", async || gateway.metric(RESERVED).await == 0.0).await;
}

#[tokio::test]
async fn a_caller_over_a_limit_is_refused_before_the_body_is_read() {
    let (upstream, _gate) = chat::echo().await;
    let gateway = limited("runs_per_minute = 1\nburst = 2\nconcurrent_runs = 1", &upstream).await;
    for thread in ["a", "b"] {
        caller(&gateway, 1).run(&say(thread, "hi")).await;
    }
    let _running = caller(&gateway, 2).open("/v1/ag-ui", &say("c", "wait")).await;
    for caller in [1, 2] {
        assert_eq!(status_line(announce_body(&gateway, caller, MIB).await).await, "HTTP/1.1 429");
    }
}

#[tokio::test]
async fn readers_of_one_thread_share_one_copy() {
    const READERS: usize = 24;
    let (upstream, gate) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let text = "x".repeat(3 * MIB);
    gateway.run(&say("t", &text)).await;
    let idle = join_all((0..READERS).map(|_| gateway.watch("t"))).await;
    let _run = gateway.open("/v1/ag-ui?detach=true", &say("t", "wait")).await;
    let joined = join_all((0..READERS).map(|_| gateway.watch("t"))).await;
    gate.open();

    assert!(gateway.peak_memory() < 200 * MIB, "{}", gateway.peak_memory());
    for (mut readers, count) in [(idle, 2), (joined, 4)] {
        let messages = readers.pop().unwrap().finish().await.messages(Vec::new());
        assert!(messages.len() == count && messages[0]["content"] == text);
    }
}

#[tokio::test]
async fn an_upload_counts_each_time_that_it_is_named() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = limited("caller_memory = '16MiB'", &upstream).await;
    let form = reqwest::multipart::Form::new().part("file", reqwest::multipart::Part::bytes(vec![7; MIB]));
    let id = Answer::to(gateway.request("POST", "/v1/files/upload").multipart(form)).await.json["file_id"].take();
    let part = json!({"type": "image", "source": {"type": "file", "value": id, "mimeType": "image/png"}});
    let naming = |times| input("t", &[json!({"id": "u", "role": "user", "content": vec![&part; times]})]);
    assert_eq!(gateway.post("/v1/ag-ui", &naming(5)).await.refusal(), (413, "PAYLOAD_TOO_LARGE"));
    assert_eq!(gateway.run(&naming(3)).await.ending(), "success");
}

#[tokio::test]
async fn finished_runs_are_kept_within_a_part_of_the_share() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = limited("caller_memory = '8MiB'", &upstream).await;
    for thread in 0..20 {
        let request = with(say(&thread.to_string(), "hi"), json!({"state": {"notes": "n".repeat(200_000)}}));
        assert_eq!(gateway.run_at("/v1/ag-ui?detach=true", &request).await.ending(), "success");
    }
    let kept = async || gateway.metric(RESERVED).await as usize;
    eventually("the last run is over", async || (MIB..=2 * MIB).contains(&kept().await)).await;
}

#[tokio::test]
async fn what_an_upstream_builds_up_counts_wherever_it_is_kept() {
    let add = |path: &str, value: Value| json!({"type": "STATE_DELTA", "delta": [{"op": "add", "path": path, "value": value}]});
    let endless = |event: Value| {
        let start = json!({"type": "STATE_SNAPSHOT", "snapshot": {"secret": [], "shown": []}});
        Reply::sse().data(start).endless(format!("data: {event}\n\n"))
    };
    let cases = [
        ("run_output_size = '1MiB'", endless(add("/secret/-", "x".repeat(9000).into())), "run_output_size"),
        ("caller_memory = '4MiB'", endless(add("/shown/-", vec![[[0]]; 1000].into())), "caller_memory"),
        ("caller_memory = '4MiB'", Reply::sse().bytes("data: ").endless("x".repeat(9000)), "caller_memory"),
    ];
    for (limit, reply, key) in cases {
        let upstream = Upstream::replying([reply]).await;
        let agent = format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'\nhidden_state_keys = ['secret']", upstream.url);
        let gateway = Gateway::start(&format!("[limits]\n{limit}\n{agent}")).await;
        assert_eq!(gateway.run(&say("t", "hi")).await.ending(), "output_too_large");
        gateway.logs(key).await;
    }
}

#[tokio::test]
async fn edits_cannot_grow_a_thread_without_end() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = limited("thread_size = '100KB'", &upstream).await;
    for edit in 0..10 {
        gateway.run(&input("t", &[user("u", &edit.to_string().repeat(30_000))])).await;
    }
    let all = gateway.get("/v1/threads/t/messages?include=superseded").await.json["messages"].take();
    let wordings = contents(all.as_array().unwrap()).into_iter().filter(|text| *text != "ok");
    assert_eq!(wordings.map(|text| &text[..1]).collect::<String>(), "6789");
}

#[tokio::test]
async fn an_http2_connection_has_the_idle_and_send_timeouts() {
    let token = format!("data: {}\n\n", chat::chunk(json!({"content": "x".repeat(9000)})));
    let upstream = Upstream::replying([Reply::sse().endless(token)]).await;
    let gateway = limited("header_timeout = '500ms'\nsend_timeout = '500ms'", &upstream).await;
    let http2 = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge();
    let http2 = http2.pool_idle_timeout(Duration::from_hours(1)).build().unwrap();

    let unread = http2.post(format!("{}/v1/ag-ui", gateway.url)).json(&say("t", "hi")).send().await.unwrap();
    assert_eq!(unread.status(), 200);
    upstream.has_seen(1).await;
    upstream.all_closed().await;
    eventually("the idle connection is closed", async || gateway.metric("agui_connections").await == 0.0).await;
    assert!(unread.bytes().await.is_err());
}

#[tokio::test]
async fn connections_beyond_the_file_descriptors_get_503() {
    let gateway = Launch::new("[server]\nworkers = 1\n[agents.demo]\nkind = 'demo'").ulimit("-n 128").start().await;
    let idle = join_all((0..150).map(|_| TcpStream::connect(gateway.address()))).await;
    assert_eq!(status_line(announce_body(&gateway, 1, 0).await).await, "HTTP/1.1 503");
    assert_eq!(gateway.metric("agui_connections").await, 48.0);
    drop(idle);
    eventually("there is room again", async || gateway.metric("agui_connections").await == 0.0).await;
    assert_eq!(gateway.get("/readyz").await.status, 200);
}
