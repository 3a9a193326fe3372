//! Responses.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http_body::{Frame, SizeHint};
use serde::Serialize;
use serde_json::json;

use crate::agui::{self, Contract};
use crate::live::Subscriber;
use crate::refusal::{Cause, Details, Refusal};

pub type Response = http::Response<Body>;

#[derive(Default)]
pub enum Body {
    #[default]
    Empty,
    Whole(Bytes),
    Events(Box<Subscriber>),
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = match &mut *self {
            Self::Empty => Poll::Ready(None),
            Self::Whole(bytes) => Poll::Ready(Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty())),
            Self::Events(subscriber) => subscriber.poll_bytes(cx),
        };
        bytes.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Events(subscriber) => subscriber.is_ended(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Events(_) => SizeHint::new(),
        }
    }
}

fn with_headers<const N: usize>(body: Body, headers: [(HeaderName, &'static str); N]) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    with_headers(Body::Whole(body.into()), headers)
}

pub fn json(value: &impl Serialize) -> Response {
    whole("application/json", agui::json::to_vec(value))
}

pub fn no_content() -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

pub fn page((content_type, text): (&'static str, &'static str)) -> Response {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                          base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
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
        with_headers(subscriber.map(|subscriber| Body::Events(Box::new(subscriber))).unwrap_or_default(), headers);
    response.headers_mut().extend(more);
    response
}

pub fn refusal(refusal: Refusal, contract: Contract) -> Response {
    let Details { cause, message, field, headers } = *refusal.0;
    let (status, code) = cause.status_and_code();
    let status =
        if contract == Contract::Run && cause == Cause::InvalidInput { StatusCode::BAD_REQUEST } else { status };
    let details: Vec<_> = field.iter().map(|field| json!({"field": field, "message": message})).collect();
    let mut response = json(&match contract {
        Contract::V1 => json!({"error": {"code": code, "message": message, "details": details}}),
        Contract::Run => json!({"code": u32::from(status.as_u16()) * 1000, "message": message}),
    });
    *response.status_mut() = status;
    response.headers_mut().extend(headers);
    response
}
