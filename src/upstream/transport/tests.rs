//! Plain HTTP/1.1 against raw sockets. Real servers meet it in every other suite.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::StreamExt;
use http::HeaderMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Settings, Transport};
use crate::agui::Reason;
use crate::upstream::{Endpoint, Link};

async fn server() -> (TcpListener, Link) {
    server_with_scheme("http").await
}

async fn server_with_scheme(scheme: &str) -> (TcpListener, Link) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = Endpoint::parse(&format!("{scheme}://{}/base?key=1", listener.local_addr().unwrap()), &[]).unwrap();
    let transport = Transport::new(Settings {
        connect_timeout: Duration::from_secs(5),
        uses_tls: false,
        extra_roots: Vec::new(),
        proxy: None,
        frame_limit: 1 << 20,
    });
    (listener, transport.link(Arc::new(endpoint), HeaderMap::new()).unwrap())
}

/// Reads one request whose body is `1`, and sends `response` in pieces of `size` bytes.
async fn answer(socket: &mut TcpStream, response: &str, size: usize) -> String {
    let mut request = Vec::new();
    while !request.ends_with(b"\r\n\r\n1") {
        request.push(socket.read_u8().await.unwrap());
    }
    socket.set_nodelay(true).unwrap();
    for piece in response.as_bytes().chunks(size) {
        socket.write_all(piece).await.ok();
        tokio::task::yield_now().await;
    }
    String::from_utf8(request).unwrap()
}

async fn fetch(link: &Link) -> Result<String, Reason> {
    link.fetch(link.post(&["a b\r\n"], &1))
        .await
        .map(|body| String::from_utf8(body).unwrap())
        .map_err(|error| error.reason)
}

#[tokio::test]
async fn every_way_to_end_a_body_is_read_however_it_is_split() {
    let chunked = |body: &str| format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n{body}");
    let cases = [
        ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello".to_owned(), Ok("hello")),
        ("HTTP/1.0 200\r\n\r\nhello".to_owned(), Ok("hello")),
        ("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n".to_owned(), Ok("")),
        (chunked("2;x=y\r\nhe\r\n00A \r\nllo\r\n0\r\n\r\n\r\n0\r\nTrailer: 1\r\n\r\n"), Ok("hello\r\n0\r\n\r\n")),
        (chunked(&"2;long\r\nhe\r\n3;long\r\nllo\r\n0;long\r\n\r\n".replace("long", &"x".repeat(80))), Ok("hello")),
        (chunked("z;x=y\r\nhello\r\n0\r\n\r\n"), Err(Reason::Truncated)),
        (chunked("5\r\nhello\r\n"), Err(Reason::Truncated)),
        (chunked("2\r\nhello\r\n0\r\n\r\n"), Err(Reason::Truncated)),
        (chunked("\r\n0\r\n\r\n"), Err(Reason::Truncated)),
        (chunked("10000000000000000\r\n"), Err(Reason::Truncated)),
        ("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nhello".to_owned(), Err(Reason::Truncated)),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 5\r\n\r\nhello".to_owned(), Err(Reason::Malformed)),
        ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n".to_owned(), Ok("")),
        (format!("HTTP/1.1 200 OK\r\nLong: {}\r\n\r\n", "x".repeat(64 << 10)), Err(Reason::Malformed)),
        (format!("HTTP/1.1 200 OK\r\n{}\r\n", "A: 1\r\n".repeat(128)), Ok("")),
        (format!("HTTP/1.1 200 OK\r\n{}\r\n", "A: 1\r\n".repeat(129)), Err(Reason::Malformed)),
        ("SSH-2.0-OpenSSH\r\n".to_owned(), Err(Reason::Malformed)),
        ("HTTP/1.1 200 OK\r\nContent-".to_owned(), Err(Reason::Unreachable)),
        (String::new(), Err(Reason::Unreachable)),
    ];
    for (response, expected) in cases {
        for size in [1, 3, 1000].into_iter().filter(|size| response.len() / size < 1000) {
            let (listener, link) = server().await;
            let (_, body) = tokio::join!(
                async { answer(&mut listener.accept().await.unwrap().0, &response, size).await },
                fetch(&link)
            );
            assert_eq!(body.as_deref().map_err(|reason| *reason), expected, "{response:?} in pieces of {size}");
        }
    }
}

#[tokio::test]
async fn a_connection_is_used_again_only_while_it_is_in_step() {
    const WHOLE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
    let (listener, link) = server().await;
    let (mut socket, mut kept) = (None, Vec::new());
    for (response, ends_use) in [
        (WHOLE, false),
        (&format!("{WHOLE}more"), true),
        (&WHOLE.replace("OK", "OK\r\nconnection: close"), true),
        (WHOLE, false),
    ] {
        let serve = async {
            if socket.is_none() {
                socket = Some(listener.accept().await.unwrap().0);
            }
            answer(socket.as_mut().unwrap(), response, 1000).await
        };
        let (request, body) = tokio::join!(serve, fetch(&link));
        assert!(request.starts_with("POST /base/a%20b"), "{request}");
        assert!(
            request.contains(&format!("?key=1 HTTP/1.1\r\nhost: {}\r\n", listener.local_addr().unwrap())),
            "{request}"
        );
        assert_eq!(body.unwrap(), "ok");
        kept.extend(socket.take_if(|_| ends_use));
    }

    drop(socket);
    tokio::time::sleep(Duration::from_millis(20)).await;
    let (_, body) =
        tokio::join!(async { answer(&mut listener.accept().await.unwrap().0, WHOLE, 1000).await }, fetch(&link));
    assert_eq!(body.unwrap(), "ok");
}

#[tokio::test]
async fn chunks_that_arrive_together_are_ready_together_and_wake_nobody() {
    struct Wakes(AtomicUsize);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }
    let (listener, link) = server().await;
    let response = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{}", "1\r\nx\r\n".repeat(200));
    let serve = async {
        let mut socket = listener.accept().await.unwrap().0;
        answer(&mut socket, &response, usize::MAX).await;
        socket
    };
    let (_open, response) = tokio::join!(serve, link.send(link.post(&[], &1)));
    let mut body = response.unwrap().into_body();

    let wakes = Arc::new(Wakes(AtomicUsize::new(0)));
    let waker = Waker::from(wakes.clone());
    let mut chunks = 0;
    while let Poll::Ready(Some(Ok(bytes))) = body.poll_next_unpin(&mut Context::from_waker(&waker)) {
        chunks += bytes.len();
    }
    assert_eq!((chunks, wakes.0.load(Ordering::SeqCst)), (200, 0));
}

#[tokio::test]
async fn nothing_counts_as_sent_before_a_connection_has_the_request() {
    let (listener, link) = server_with_scheme("https").await;
    let input = link.for_input(false);
    tokio::select! {
        biased;
        _ = async { listener.accept().await.unwrap().0.read_u8().await } => {}
        _ = fetch(&input) => panic!("the TLS handshake cannot end"),
    }
    assert!(!input.may_have_sent());

    let (listener, link) = server().await;
    let input = link.for_input(false);
    let (_, body) = tokio::join!(async { answer(&mut listener.accept().await.unwrap().0, "", 1).await }, fetch(&input));
    assert_eq!((body, input.may_have_sent(), link.may_have_sent()), (Err(Reason::Unreachable), true, false));
}

#[tokio::test]
async fn what_precedes_a_broken_chunk_is_delivered() {
    let (listener, link) = server().await;
    let response = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\nno size\r\n";
    let serve = async { answer(&mut listener.accept().await.unwrap().0, response, usize::MAX).await };
    let (_, response) = tokio::join!(serve, link.send(link.post(&[], &1)));
    let chunks: Vec<_> = response.unwrap().into_body().map(|chunk| chunk.map_err(|error| error.reason)).collect().await;
    assert_eq!(chunks, [Ok("hello".into()), Err(Reason::Truncated)]);
}

#[tokio::test]
async fn a_request_goes_on_after_its_answer_has_begun() {
    let (listener, link) = server().await;
    let large = "x".repeat(16 << 20);
    let serve = async {
        let mut socket = listener.accept().await.unwrap().0;
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n").await.unwrap();
        let mut request = Vec::new();
        while !request.ends_with(b"x\"") {
            assert!(socket.read_buf(&mut request).await.unwrap() > 0);
        }
        socket.write_all(b"ok").await.unwrap();
        request.len()
    };
    let (received, body) = tokio::join!(serve, link.fetch(link.post(&[], &large)));
    assert!(received > large.len());
    assert_eq!(body.unwrap(), b"ok");
}
