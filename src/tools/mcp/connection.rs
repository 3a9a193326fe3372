//! JSON-RPC with one server, over any transport.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::fault::{Fault, RpcError};
use super::inbox::{Answer, Event, Inbox};
use super::message::Incoming;
use super::{Behalf, mirrored, streams};
use crate::agui::json;
use crate::memory::Reservation;

/// The first revision without sessions.
pub(super) const MODERN: &str = "2026-07-28";

/// How long a message that has no answer may take to send.
pub(super) const TIME_TO_TELL: Duration = Duration::from_secs(5);

/// It holds no credential. Each request has those of the [`Behalf`] that makes it.
pub(super) struct Connection {
    pub(super) wire: Wire,
    pub(super) inbox: Inbox,
    pub(super) terms: Mutex<Terms>,
    pub(super) closed: CancellationToken,
    /// Names whom all that belongs to no request is charged to.
    pub(super) memory: Reservation,
    /// How often the server has said that its tools have changed.
    pub(super) list_changes: AtomicU64,
}

pub(super) enum Wire {
    /// Streamable HTTP: each request is a POST, whose response has the answer.
    Posts,
    /// HTTP with SSE, of 2024-11-05: one stream has all answers, and names the address for requests.
    OneStream(OnceLock<Url>),
    Pipes(mpsc::Sender<Vec<u8>>),
}

/// What has been agreed with the server.
#[derive(Clone, Default)]
pub(super) struct Terms {
    pub(super) version: Option<HeaderValue>,
    pub(super) session_id: Option<HeaderValue>,
    pub(super) is_modern: bool,
}

/// A message on its way to a server.
pub(super) struct Outgoing {
    /// Present if it is a request.
    pub(super) id: Option<u64>,
    pub(super) is_call: bool,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

pub(super) fn client_info() -> Value {
    json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")})
}

pub(super) fn capabilities() -> Value {
    let apps = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
    json!({"elicitation": {"form": {}, "url": {}}, "extensions": apps})
}

impl Connection {
    pub(super) fn new(wire: Wire, memory: &Reservation) -> Arc<Self> {
        Arc::new(Self {
            wire,
            inbox: Inbox::default(),
            terms: Mutex::default(),
            closed: CancellationToken::new(),
            memory: memory.clone(),
            list_changes: AtomicU64::new(0),
        })
    }

    pub(super) fn is_modern(&self) -> bool {
        self.terms.lock().is_modern
    }

    /// Whether all answers come on one stream, as does all else that the server sends.
    pub(super) fn is_duplex(&self) -> bool {
        !matches!(self.wire, Wire::Posts)
    }

    /// Whether the server can tell that two requests are from the same connection.
    pub(super) fn has_state(&self) -> bool {
        self.is_duplex() || self.terms.lock().session_id.is_some()
    }

    pub(super) fn close(&self, fault: &Fault) {
        self.closed.cancel();
        self.inbox.fail_all(fault, true);
    }

    /// `params` is an object.
    pub(super) fn outgoing(
        &self,
        id: u64,
        method: &'static str,
        mut params: Value,
        mut headers: HeaderMap,
    ) -> Outgoing {
        let is_call = method == "tools/call";
        if is_call {
            params["_meta"]["progressToken"] = id.into();
        }
        if self.is_modern() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientInfo"] = client_info();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities();
            headers.insert("mcp-method", HeaderValue::from_static(method));
            if let Some(name) = params["name"].as_str().or(params["uri"].as_str()) {
                headers.insert("mcp-name", mirrored::header_value(name));
            }
        }
        let body = json::to_vec(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        Outgoing { id: Some(id), is_call, headers, body }
    }

    pub(super) fn begin(
        self: &Arc<Self>,
        behalf: &Arc<Behalf>,
        method: &'static str,
        params: Value,
        headers: HeaderMap,
    ) -> OpenRequest {
        let is_call = method == "tools/call";
        let (id, answer, events) = self.inbox.expect(is_call.then(|| behalf.person()));
        let outgoing = self.outgoing(id, method, params, headers);
        let (connection, behalf) = (Arc::clone(self), Arc::clone(behalf));
        let sending = {
            let (connection, behalf) = (Arc::clone(&connection), Arc::clone(&behalf));
            AbortOnDropHandle::new(tokio::spawn(async move {
                if let Err(fault) = connection.send(&behalf, outgoing).await {
                    connection.inbox.answer(id, Err(fault));
                }
            }))
        };
        OpenRequest { connection, behalf, id, is_call, answer, events, _sending: sending }
    }

    pub(super) async fn request(self: &Arc<Self>, behalf: &Arc<Behalf>, method: &'static str, params: Value) -> Answer {
        let mut request = self.begin(behalf, method, params, HeaderMap::new());
        loop {
            if let Event::Answer(answer) = request.next().await {
                return answer;
            }
        }
    }

    /// Sends a notification or a response.
    pub(super) async fn tell(self: &Arc<Self>, behalf: &Arc<Behalf>, mut message: Value) -> Result<(), Fault> {
        message["jsonrpc"] = "2.0".into();
        let outgoing = Outgoing { id: None, is_call: false, headers: HeaderMap::new(), body: json::to_vec(&message) };
        let sent = timeout(TIME_TO_TELL, self.send(behalf, outgoing)).await;
        sent.unwrap_or_else(|_| Err(Fault::lost("the server did not take a message in time")))
    }

    /// Boxed, since reading an answer may take a response to a request of the server's.
    fn send<'a>(
        self: &'a Arc<Self>,
        behalf: &'a Arc<Behalf>,
        mut outgoing: Outgoing,
    ) -> futures_util::future::BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let gone = || Fault::NotSent("the connection has ended".to_owned());
            match &self.wire {
                _ if self.closed.is_cancelled() => Err(gone()),
                Wire::Pipes(input) => {
                    outgoing.body.push(b'\n');
                    input.send(outgoing.body).await.map_err(|_| gone())
                }
                Wire::Posts | Wire::OneStream(_) => streams::post(self, behalf, outgoing).await,
            }
        })
    }

    /// `origin` is the request in whose response the message has come.
    pub(super) async fn receive(self: &Arc<Self>, behalf: &Arc<Behalf>, message: Incoming, origin: Option<u64>) {
        match message {
            Incoming::Answer { id, result } => {
                // A response can answer no other request, and an error often has no id.
                let id = if result.is_err() { origin.or(id) } else { id };
                if let Some(id) = id.filter(|id| origin.is_none_or(|origin| origin == *id)) {
                    self.inbox.answer(id, result);
                }
            }
            Incoming::Notice { method, params } => match method.as_str() {
                "notifications/progress" => self.inbox.progress(&params),
                "notifications/tools/list_changed" => drop(self.list_changes.fetch_add(1, Relaxed)),
                _ => {}
            },
            Incoming::Request { id, method, params } => {
                let response = match method.as_str() {
                    "ping" => json!({"id": id, "result": {}}),
                    "elicitation/create" if self.place(behalf, &id, params, origin) => return,
                    "elicitation/create" => nobody_to_ask(&id),
                    _ => json!({"id": id, "error": {"code": RpcError::NO_SUCH_METHOD, "message": "Method not found"}}),
                };
                self.tell(behalf, response).await.ok();
            }
        }
    }

    /// Says whether the question is being seen to.
    fn place(self: &Arc<Self>, behalf: &Arc<Behalf>, id: &Value, params: Value, origin: Option<u64>) -> bool {
        if !params.is_object() {
            return false;
        }
        if let Some(call) = origin {
            return self.inbox.ask(call, id.clone(), params);
        }
        let Some(candidates) = self.inbox.candidates() else { return false };
        let (connection, behalf, id) = (Arc::clone(self), Arc::clone(behalf), id.clone());
        tokio::spawn(async move {
            let asker = connection.inbox.find_asker(candidates).await;
            if !asker.is_some_and(|call| connection.inbox.ask(call, id.clone(), params)) {
                connection.tell(&behalf, nobody_to_ask(&id)).await.ok();
            }
        });
        true
    }
}

fn nobody_to_ask(id: &Value) -> Value {
    json!({"id": id, "error": {"code": -32603, "message": "the user could not be asked"}})
}

/// Dropping it before its answer cancels it.
pub(super) struct OpenRequest {
    connection: Arc<Connection>,
    behalf: Arc<Behalf>,
    id: u64,
    is_call: bool,
    answer: oneshot::Receiver<Answer>,
    events: mpsc::Receiver<Event>,
    _sending: AbortOnDropHandle<()>,
}

impl OpenRequest {
    /// Not to be called again after the answer.
    pub(super) async fn next(&mut self) -> Event {
        tokio::select! {
            biased;
            Some(event) = self.events.recv() => event,
            answer = &mut self.answer => Event::Answer(answer.unwrap_or_else(|_| Err(Fault::lost("no answer came")))),
        }
    }

    /// Answers the question with this id. `behalf` is of the run that has the answer, whose credentials are the newest.
    pub(super) async fn reply(&mut self, behalf: &Arc<Behalf>, id: &Value, response: Value) -> Result<(), Fault> {
        self.behalf = Arc::clone(behalf);
        self.connection.inbox.note_reply(self.id);
        if !self.connection.inbox.awaits(self.id) {
            return Ok(());
        }
        self.connection.tell(behalf, json!({"id": id, "result": response})).await
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        // Without a session, closing the response is all that can name the call.
        let must_tell = self.connection.inbox.cancel(self.id) && self.is_call && self.connection.has_state();
        let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| must_tell) else { return };
        let (connection, behalf) = (Arc::clone(&self.connection), Arc::clone(&self.behalf));
        let notice = json!({"method": "notifications/cancelled", "params": {"requestId": self.id}});
        runtime.spawn(async move { connection.tell(&behalf, notice).await.ok() });
    }
}
