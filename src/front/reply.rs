//! Responses.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http_body::{Frame, SizeHint};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::agui::{self, Contract};
use crate::live::{Following, Subscriber};
use crate::memory::Reservation;
use crate::refusal::{Cause, Details, Refusal};

pub type Response = http::Response<Body>;

/// The server copies what it is given, so a large body is given to it a piece at a time.
pub const PIECE_SIZE: usize = 32 << 10;

#[derive(Default)]
pub struct Body {
    content: Content,
    /// What the request has reserved is held until the response has been sent.
    _memory: Reservation,
}

enum Content {
    Whole(Bytes),
    Events(Box<Subscriber>),
    Following(Box<Following>),
    Pieces(mpsc::Receiver<io::Result<Bytes>>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

impl Body {
    pub fn hold(&mut self, memory: Reservation) {
        if let Content::Whole(bytes) = &self.content {
            memory.shrink_to(bytes.len());
        }
        self._memory = memory;
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let bytes = match &mut self.content {
            Content::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Content::Whole(bytes) => Poll::Ready(Some(bytes.split_to(bytes.len().min(PIECE_SIZE)))),
            Content::Events(subscriber) => match subscriber.poll_bytes(cx) {
                // A body that ends cleanly with no terminal event would pass for a success.
                Poll::Ready(None) if !subscriber.is_ended() => {
                    return Poll::Ready(Some(Err(io::ErrorKind::UnexpectedEof.into())));
                }
                bytes => bytes,
            },
            Content::Following(following) => match following.poll_bytes(cx) {
                Poll::Ready(None) if !following.is_ended() => {
                    return Poll::Ready(Some(Err(io::ErrorKind::UnexpectedEof.into())));
                }
                bytes => bytes,
            },
            Content::Pieces(pieces) => return pieces.poll_recv(cx).map_ok(Frame::data),
        };
        bytes.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Whole(bytes) => bytes.is_empty(),
            Content::Events(subscriber) => subscriber.is_ended(),
            Content::Following(_) | Content::Pieces(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Events(_) | Content::Following(_) | Content::Pieces(_) => SizeHint::new(),
        }
    }
}

fn with_headers<const N: usize>(content: Content, headers: [(HeaderName, &'static str); N]) -> Response {
    let mut response = Response::new(Body { content, _memory: Reservation::default() });
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    document(content_type, Content::Whole(body.into()))
}

/// An error breaks the response off.
pub fn streamed(content_type: &'static str, pieces: mpsc::Receiver<io::Result<Bytes>>) -> Response {
    document(content_type, Content::Pieces(pieces))
}

fn document(content_type: &'static str, content: Content) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    with_headers(content, headers)
}

/// An answer has a schema, which `openapi.rs` publishes.
pub fn json(value: &(impl Serialize + JsonSchema)) -> Response {
    whole("application/json", agui::json::to_vec(value))
}

pub fn no_content() -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

pub fn page((content_type, text): (&'static str, &'static str)) -> Response {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; \
                          media-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let mut response = whole(content_type, text);
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    response
}

/// The last three headers keep nginx and compressing middleware from holding events back.
pub fn events(subscriber: Option<Subscriber>, more: HeaderMap) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-cache, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
        (header::CONTENT_ENCODING, "identity"),
    ];
    let mut response =
        with_headers(subscriber.map(|subscriber| Content::Events(Box::new(subscriber))).unwrap_or_default(), headers);
    response.headers_mut().extend(more);
    response
}

pub fn following(following: Following) -> Response {
    let mut response = events(None, HeaderMap::new());
    response.body_mut().content = Content::Following(Box::new(following));
    response
}

#[derive(Serialize, JsonSchema)]
pub struct Refused {
    error: Error,
}

#[derive(Serialize, JsonSchema)]
struct Error {
    code: &'static str,
    message: String,
    details: Vec<FieldError>,
}

#[derive(Serialize, JsonSchema)]
struct FieldError {
    field: String,
    message: String,
}

#[derive(Serialize, JsonSchema)]
pub struct NumberedRefusal {
    /// The status times 1000.
    code: u32,
    message: String,
}

/// An object with no members.
#[derive(Serialize, JsonSchema)]
pub struct Done {}

pub fn refusal(refusal: Refusal, contract: Contract) -> Response {
    let Details { cause, message, field, headers, .. } = *refusal.0;
    let (status, code) = cause.status_and_code();
    let status =
        if contract == Contract::Run && cause == Cause::InvalidInput { StatusCode::BAD_REQUEST } else { status };
    let mut response = match contract {
        Contract::V1 => {
            let details = field.map(|field| FieldError { field, message: message.to_string() }).into_iter().collect();
            json(&Refused { error: Error { code, message: message.to_string(), details } })
        }
        Contract::Run => {
            json(&NumberedRefusal { code: u32::from(status.as_u16()) * 1000, message: message.to_string() })
        }
    };
    *response.status_mut() = status;
    response.headers_mut().extend(headers);
    response
}
