//! Messages over HTTP: a POST and its response, and the streams that a server keeps open.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{FutureExt, TryStreamExt};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method};
use serde_json::json;
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{sleep, timeout};

use super::Behalf;
use super::connection::{Connection, Outgoing, TIME_TO_TELL, Wire};
use super::fault::Fault;
use super::message::{Incoming, MAX_MESSAGE, MAX_SMALL, Scale};
use super::places::Place;
use super::remote::{HttpRequest, is_event_stream};
use crate::memory::Reservation;
use crate::upstream::{Body, Response};

/// What an open connection's buffers take.
const BUFFERS: usize = 32 << 10;

/// For a request, it returns once the answer is in the inbox, or will come on another stream.
pub(super) async fn post(connection: &Arc<Connection>, behalf: &Arc<Behalf>, outgoing: Outgoing) -> Result<(), Fault> {
    let Outgoing { id, is_call, headers, body } = outgoing;
    // A notification or a response is brief, and must get through when calls hold all descriptors.
    let _place = if id.is_some() { Some(behalf.descriptors(1).await?) } else { None };
    let buffers = behalf.memory.split_off(0);
    buffers.try_grow(BUFFERS + body.len()).ok();
    let url = if let Wire::OneStream(url) = &connection.wire { url.get().cloned() } else { None };
    let response =
        exchange(connection, behalf, HttpRequest { method: Method::POST, url, headers, body, is_call }).await?;
    let Some(id) = id.filter(|_| !connection.is_duplex()) else {
        finish(response.into_body());
        return Ok(());
    };
    if let Some(session_id) = response.headers().get("mcp-session-id") {
        let mut terms = connection.terms.lock();
        if terms.version.is_none() {
            terms.session_id = Some(session_id.clone());
        }
    }
    if is_event_stream(&response) {
        return follow(connection, behalf, id, Events::new(response, &behalf.memory)).await;
    }
    let status = response.status().as_u16();
    for message in whole(response.into_body(), &behalf.memory, MAX_MESSAGE).await? {
        connection.receive(behalf, message, Some(id)).await;
    }
    match connection.inbox.awaits(id) {
        true => Err(Fault::Lost(format!("the server answered HTTP {status}, with no JSON-RPC result"))),
        false => Ok(()),
    }
}

/// Reads a response up to its answer. A server that numbers its events may break it off, and go on in another.
async fn follow(connection: &Arc<Connection>, behalf: &Arc<Behalf>, id: u64, mut events: Events) -> Result<(), Fault> {
    loop {
        let broken_off = match events.next().await? {
            Next::Messages(messages) => {
                for message in messages {
                    connection.receive(behalf, message, Some(id)).await;
                }
                if connection.inbox.awaits(id) {
                    continue;
                }
                finish(events.body);
                return Ok(());
            }
            Next::Endpoint(_) => continue,
            Next::End => Fault::lost("the response ended before its answer"),
        };
        let last_id = events.decoder.last_event_id().map(|id| id.to_string()).or(events.last_id.take());
        let last_id = last_id.and_then(|id| HeaderValue::try_from(id).ok()).filter(|_| !connection.is_modern());
        let Some(last_id) = last_id else { return Err(broken_off) };
        sleep(events.retry).await;
        let headers = HeaderMap::from_iter([(http::HeaderName::from_static("last-event-id"), last_id.clone())]);
        let resumed = get(connection, behalf, headers, &behalf.memory).await.map_err(|_| broken_off)?;
        events = Events { last_id: last_id.to_str().ok().map(str::to_owned), retry: events.retry, ..resumed };
    }
}

/// Opens the stream on which a server says what belongs to no request.
pub(super) async fn listen(connection: &Arc<Connection>, behalf: &Arc<Behalf>) -> Result<Events, Fault> {
    if !connection.is_modern() {
        return get(connection, behalf, HeaderMap::new(), &connection.memory).await;
    }
    let Outgoing { headers, body, .. } = subscription(connection);
    let request = HttpRequest { method: Method::POST, url: None, headers, body, is_call: false };
    as_events(exchange(connection, behalf, request).await?, &connection.memory)
}

/// It has no answer while it lasts, so it takes an id that no other request has.
pub(super) fn subscription(connection: &Connection) -> Outgoing {
    let params = json!({"notifications": {"toolsListChanged": true}});
    connection.outgoing(0, "subscriptions/listen", params, HeaderMap::new())
}

/// Opens the one stream of a server of 2024-11-05, and reads it until the connection is closed.
pub(super) async fn open_one_stream(connection: &Arc<Connection>, behalf: &Arc<Behalf>) -> Result<(), Fault> {
    let place: Place = behalf.descriptors(1).await?;
    let mut events = get(connection, behalf, HeaderMap::new(), &connection.memory).await?;
    let (Next::Endpoint(path), Wire::OneStream(endpoint), Some(remote)) =
        (events.next().await?, &connection.wire, behalf.server.remote())
    else {
        return Err(Fault::lost("the server's stream names no endpoint"));
    };
    // It gets the credentials.
    let url = remote.url.join(&path).ok().filter(|url| url.origin() == remote.url.origin());
    endpoint.set(url.ok_or_else(|| Fault::lost("the server's stream names an endpoint on another origin"))?).ok();
    let (connection, behalf) = (Arc::clone(connection), Arc::clone(behalf));
    tokio::spawn(async move {
        connection.closed.run_until_cancelled(events.pass_on(&connection, &behalf)).await;
        connection.close(&Fault::lost("the server's stream has ended"));
        drop(place);
    });
    Ok(())
}

pub(super) async fn end_session(connection: &Connection, behalf: &Behalf) {
    let request =
        HttpRequest { method: Method::DELETE, url: None, headers: HeaderMap::new(), body: Vec::new(), is_call: false };
    let ending = async {
        let _place = behalf.descriptors(1).await?;
        exchange(connection, behalf, request).await
    };
    timeout(TIME_TO_TELL, ending).await.ok();
}

async fn get(
    connection: &Connection,
    behalf: &Behalf,
    headers: HeaderMap,
    memory: &Reservation,
) -> Result<Events, Fault> {
    let request = HttpRequest { method: Method::GET, url: None, headers, body: Vec::new(), is_call: false };
    as_events(exchange(connection, behalf, request).await?, memory)
}

fn as_events(response: Response, memory: &Reservation) -> Result<Events, Fault> {
    is_event_stream(&response).then(|| Events::new(response, memory)).ok_or_else(|| Fault::lost("it is no stream"))
}

/// Any status but 2xx is a fault.
async fn exchange(connection: &Connection, behalf: &Behalf, mut request: HttpRequest) -> Result<Response, Fault> {
    const TIME_TO_EXPLAIN: Duration = Duration::from_secs(2);
    let remote = behalf.server.remote().ok_or_else(|| Fault::NotSent("the server has no url".to_owned()))?;
    let terms = connection.terms.lock().clone();
    let accepted =
        if request.method == Method::GET { "text/event-stream" } else { "application/json, text/event-stream" };
    request.headers.insert(ACCEPT, HeaderValue::from_static(accepted));
    for (name, value) in [("mcp-protocol-version", terms.version), ("mcp-session-id", terms.session_id)] {
        value.and_then(|value| request.headers.insert(name, value));
    }
    let response = remote.send(behalf, &request).await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let explained = timeout(TIME_TO_EXPLAIN, whole(response.into_body(), &behalf.memory, MAX_SMALL)).await;
    let error = match explained.ok().and_then(Result::ok).and_then(|mut messages| messages.pop()) {
        Some(Incoming::Answer { result: Err(Fault::Error(error)), .. }) => Some(error),
        _ => None,
    };
    Err(Fault::of_status(status, error))
}

async fn whole(mut body: Body, memory: &Reservation, limit: usize) -> Result<Vec<Incoming>, Fault> {
    let (mut scale, mut text) = (Scale::new(memory), Vec::new());
    while let Some(chunk) = body.try_next().await? {
        scale.add(chunk.len()).await?;
        text.extend_from_slice(&chunk);
        if text.len() > limit {
            return Err(Fault::lost("the response is too large"));
        }
    }
    Ok(scale.read(text).await)
}

/// A connection can be used again only once its body has been read, and the last chunk may trail the answer.
fn finish(mut body: Body) {
    if !matches!(body.try_next().now_or_never(), Some(Ok(None))) {
        tokio::spawn(timeout(Duration::from_millis(100), async move { body.try_next().await.ok() }));
    }
}

pub(super) struct Events {
    body: Body,
    unread: Bytes,
    decoder: SseDecoder,
    scale: Scale,
    /// From before the decoder was last replaced.
    last_id: Option<String>,
    retry: Duration,
}

enum Next {
    Messages(Vec<Incoming>),
    Endpoint(String),
    /// Also if the connection has broken.
    End,
}

fn decoder() -> SseDecoder {
    SseDecoder::with_limit(NonZeroUsize::MIN.saturating_add(MAX_MESSAGE))
}

impl Events {
    fn new(response: Response, memory: &Reservation) -> Self {
        let (body, scale) = (response.into_body(), Scale::new(memory));
        Self { body, unread: Bytes::new(), decoder: decoder(), scale, last_id: None, retry: Duration::from_secs(1) }
    }

    /// Until the stream ends.
    pub(super) async fn pass_on(&mut self, connection: &Arc<Connection>, behalf: &Arc<Behalf>) {
        while let Ok(Next::Messages(messages)) = self.next().await {
            for message in messages {
                connection.receive(behalf, message, None).await;
            }
        }
    }

    async fn next(&mut self) -> Result<Next, Fault> {
        loop {
            if self.unread.is_empty() {
                let Ok(Some(chunk)) = self.body.try_next().await else { return Ok(Next::End) };
                self.unread = chunk;
            }
            let before = self.unread.remaining();
            let event = self.decoder.next(&mut self.unread).transpose();
            self.scale.add(before - self.unread.remaining()).await?;
            match event.map_err(|_| Fault::lost("a message is over 8 MiB"))? {
                Some(SseEvent::Message(message)) if message.event == "endpoint" => {
                    return Ok(Next::Endpoint(message.data.trim().to_owned()));
                }
                Some(SseEvent::Message(message)) => {
                    // The decoder gives every later event a buffer as large as the largest so far.
                    if message.data.capacity() > BUFFERS {
                        self.last_id = message.last_event_id.map(|id| id.to_string());
                        self.decoder = decoder();
                    }
                    return Ok(Next::Messages(self.scale.read(message.data.into_bytes()).await));
                }
                Some(SseEvent::Retry(millis)) => self.retry = Duration::from_millis(millis.clamp(50, 30_000).into()),
                None => {}
            }
        }
    }
}
