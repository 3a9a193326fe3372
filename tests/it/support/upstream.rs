//! A scripted HTTP server, for faults and edge cases.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};

use super::eventually;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub bytes: Bytes,
    /// `null` unless the body is JSON.
    pub body: Value,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

/// Holds replies at some point until the test lets them on.
#[derive(Clone)]
pub struct Gate(Arc<Semaphore>);

impl Gate {
    pub fn closed() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }

    /// Lets all through, from now on.
    pub fn open(&self) {
        self.0.close();
    }
}

enum Step {
    Send(Bytes),
    Wait(Gate),
    Repeat(Bytes),
    Reset,
}

pub struct Reply {
    head: http::response::Builder,
    before_head: Option<Gate>,
    steps: VecDeque<Step>,
}

impl Reply {
    pub fn new(status: u16, content_type: &str) -> Self {
        let head = http::Response::builder().status(status).header("content-type", content_type);
        Self { head, before_head: None, steps: VecDeque::new() }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::new(status, "application/json").bytes(body.to_string())
    }

    pub fn sse() -> Self {
        Self::new(200, "text/event-stream")
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    /// One write.
    pub fn bytes(self, bytes: impl Into<Bytes>) -> Self {
        self.then(Step::Send(bytes.into()))
    }

    /// One SSE frame.
    pub fn data(self, data: impl std::fmt::Display) -> Self {
        self.bytes(format!("data: {data}\n\n"))
    }

    pub fn wait(self, gate: &Gate) -> Self {
        self.then(Step::Wait(gate.clone()))
    }

    pub fn hang(self) -> Self {
        self.wait(&Gate::closed())
    }

    /// Holds back even the status line.
    pub fn delay_head(self, gate: &Gate) -> Self {
        Self { before_head: Some(gate.clone()), ..self }
    }

    /// Sends `bytes` until the other side hangs up.
    pub fn endless(self, bytes: impl Into<Bytes>) -> Self {
        self.then(Step::Repeat(bytes.into()))
    }

    /// Drops the connection without ending the body.
    pub fn reset(self) -> Self {
        self.then(Step::Reset)
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push_back(step);
        self
    }
}

#[derive(Default)]
struct Record {
    seen: Mutex<Vec<Seen>>,
    open: AtomicUsize,
    sent: AtomicUsize,
}

struct OpenRequest(Arc<Record>);

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, SeqCst);
    }
}

pub struct Upstream {
    /// `http://127.0.0.1:PORT`
    pub url: String,
    record: Arc<Record>,
    server: JoinHandle<()>,
}

impl Upstream {
    pub async fn start(script: impl FnMut(&Seen) -> Reply + Send + 'static) -> Self {
        Self::serve(listen_on_own_port().await, script)
    }

    /// For bringing an upstream back at the `url` of one that was stopped.
    pub async fn start_at(url: &str, script: impl FnMut(&Seen) -> Reply + Send + 'static) -> Self {
        Self::serve(TcpListener::bind(url.trim_start_matches("http://")).await.unwrap(), script)
    }

    fn serve(listener: TcpListener, script: impl FnMut(&Seen) -> Reply + Send + 'static) -> Self {
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (record, script) = (Arc::new(Record::default()), Arc::new(Mutex::new(script)));
        let shared = Arc::clone(&record);
        let service = hyper::service::service_fn(move |request| answer(request, shared.clone(), script.clone()));
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).ok();
                connections.spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()),
                );
            }
        });
        Self { url, record, server }
    }

    /// Answers with `replies` in order, and with 500 after that.
    pub async fn replying(replies: impl IntoIterator<Item = Reply>) -> Self {
        let mut replies: VecDeque<_> = replies.into_iter().collect();
        Self::start(move |_| replies.pop_front().unwrap_or_else(|| Reply::new(500, "text/plain"))).await
    }

    /// Closes the port and every connection, and returns the URL.
    pub async fn stop(mut self) -> String {
        self.server.abort();
        (&mut self.server).await.ok();
        self.all_closed().await;
        self.url.clone()
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.record.seen.lock().unwrap().clone()
    }

    pub fn last(&self) -> Seen {
        self.record.seen.lock().unwrap().last().unwrap().clone()
    }

    pub async fn has_seen(&self, count: usize) {
        eventually("the upstream has the request", async || self.record.seen.lock().unwrap().len() >= count).await;
    }

    /// Waits until every request has been answered in full or hung up on.
    pub async fn all_closed(&self) {
        eventually("the upstream's requests are closed", async || self.record.open.load(SeqCst) == 0).await;
    }

    /// The body bytes handed to sockets so far.
    pub fn bytes_sent(&self) -> usize {
        self.record.sent.load(SeqCst)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.server.abort();
    }
}

type Body = http_body_util::combinators::UnsyncBoxBody<Bytes, std::io::Error>;

async fn answer(
    request: http::Request<Incoming>,
    record: Arc<Record>,
    script: Arc<Mutex<impl FnMut(&Seen) -> Reply>>,
) -> hyper::Result<http::Response<Body>> {
    let (head, body) = request.into_parts();
    let bytes = body.collect().await?.to_bytes();
    let body = serde_json::from_slice(&bytes).unwrap_or_default();
    let seen = Seen { method: head.method.to_string(), path: head.uri.to_string(), headers: head.headers, bytes, body };
    record.open.fetch_add(1, SeqCst);
    let open = OpenRequest(Arc::clone(&record));
    let reply = script.lock().unwrap()(&seen);
    record.seen.lock().unwrap().push(seen);
    if let Some(gate) = reply.before_head {
        gate.0.acquire().await.ok();
    }
    let frames = stream::unfold((reply.steps, open), async |(mut steps, open)| {
        // Lets the server write each piece by itself.
        tokio::task::yield_now().await;
        let bytes = loop {
            match steps.pop_front()? {
                Step::Send(bytes) => break bytes,
                Step::Wait(gate) => drop(gate.0.acquire().await),
                Step::Repeat(bytes) => steps.extend([Step::Send(bytes.clone()), Step::Repeat(bytes)]),
                Step::Reset => return Some((Err(std::io::ErrorKind::ConnectionReset.into()), (steps, open))),
            }
        };
        open.0.sent.fetch_add(bytes.len(), SeqCst);
        Some((Ok(Frame::data(bytes)), (steps, open)))
    });
    Ok(reply.head.body(StreamBody::new(frames).boxed_unsync()).unwrap())
}

/// A stopped upstream's port has to stay closed, so each gets its own, below those that the kernel hands out.
async fn listen_on_own_port() -> TcpListener {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..18_000).into());
    loop {
        match TcpListener::bind(("127.0.0.1", NEXT.fetch_add(1, SeqCst))).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            bound => return bound.unwrap(),
        }
    }
}
