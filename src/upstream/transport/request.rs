//! A request as an adapter builds it, and as it goes on the wire.

use std::fmt::Display;
use std::mem::take;

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use http::header::{self, HeaderMap, HeaderValue, IntoHeaderName};
use http::{Method, Version};
use serde::Serialize;
use url::{Position, Url};

use super::Proxy;
use crate::agui::{Reason, json};
use crate::upstream::UpstreamError;

const USER_AGENT: &str = concat!("agui-gateway/", env!("CARGO_PKG_VERSION"));

pub(super) type WireBody = Chain<Bytes, Bytes>;
pub(super) type WireRequest = http::Request<WireBody>;

/// Made by a [`Link`](crate::upstream::Link), which also sends it.
#[derive(Clone)]
pub struct Request {
    pub(in crate::upstream) method: Method,
    pub(in crate::upstream) url: Url,
    pub(in crate::upstream) headers: HeaderMap,
    pub(in crate::upstream) body: Bytes,
    /// It follows `body`.
    pub(in crate::upstream) ending: Bytes,
}

/// Who reads the request, which decides how it names its resource.
pub(super) enum Target<'a> {
    Http1,
    Http2,
    Proxy(&'a Proxy),
}

impl Request {
    pub(in crate::upstream) fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new(), ending: Bytes::new() }
    }

    pub fn header(mut self, name: impl IntoHeaderName, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    /// These replace earlier headers of the same names.
    pub fn headers(mut self, headers: HeaderMap) -> Self {
        self.headers.extend(headers);
        self
    }

    pub fn query(mut self, pairs: &[(&str, impl Display)]) -> Self {
        for (name, value) in pairs {
            self.url.query_pairs_mut().append_pair(name, &value.to_string());
        }
        self
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        self.json_bytes(json::to_vec(body))
    }

    pub fn json_bytes(mut self, json: Vec<u8>) -> Self {
        self.body = json.into();
        self.header(header::CONTENT_TYPE, "application/json")
    }

    /// Adds bytes to the body that many requests share, without copying them.
    pub fn ending_in(self, ending: Bytes) -> Self {
        Self { ending, ..self }
    }

    /// For a signature, which covers the body as one piece.
    pub(in crate::upstream) fn join_body(&mut self) {
        if !self.ending.is_empty() {
            self.body = [take(&mut self.body), take(&mut self.ending)].concat().into();
        }
    }

    pub fn form(mut self, pairs: &[(String, String)]) -> Self {
        self.body = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into();
        self.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
    }

    /// All but the headers, which may hold credentials.
    pub(in crate::upstream) fn describe(&self) -> String {
        format!("{} {} {}", self.method, self.url, String::from_utf8_lossy(&[&self.body[..], &self.ending].concat()))
    }

    pub(super) fn to_wire(&self, target: Target<'_>) -> Result<WireRequest, UpstreamError> {
        let head = http::Request::builder().method(self.method.clone());
        let host = &self.url[Position::BeforeHost..Position::AfterPort];
        let head = match target {
            Target::Http1 => head.uri(&self.url[Position::BeforePath..]).header(header::HOST, host),
            Target::Http2 => head.uri(self.url.as_str()).version(Version::HTTP_2),
            Target::Proxy(proxy) => proxy.authorize(head.uri(self.url.as_str()).header(header::HOST, host)),
        };
        let mut request = head
            .body(self.body.clone().chain(self.ending.clone()))
            .map_err(|error| UpstreamError::new(Reason::Unreachable, error).not_sent())?;
        let headers = request.headers_mut();
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        // Without this header any coding is allowed, and a compressor holds tokens back.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.extend(self.headers.clone());
        Ok(request)
    }
}
