//! Plain HTTP/1.1, on the task that wants the answer. An open stream holds a socket and no buffer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use http::header::{CONNECTION, HeaderName, HeaderValue, USER_AGENT};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use reqwest::Request;
use thread_local::ThreadLocal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use url::Position;

use super::chunks::{Expecting, invalid};
use super::{IDLE_TIMEOUT, MAX_IDLE, Response};
use crate::agui::Reason;
use crate::upstream::UpstreamError;

const READ_SIZE: usize = 64 << 10;
const MAX_HEAD_SIZE: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

pub(super) async fn execute(
    pools: &Pools,
    connect_timeout: Duration,
    request: &Request,
) -> Result<Response, UpstreamError> {
    let unreachable = |error: io::Error| UpstreamError::new(Reason::Unreachable, error);
    let pool = Arc::clone(pools.0.get_or_default());
    let mut socket = match pool.take() {
        Some(socket) => socket,
        None => Box::pin(connect(request, connect_timeout)).await.map_err(|error| unreachable(error).not_sent())?,
    };
    let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
    // A server may refuse a request and close without reading it all, and then its answer says why.
    let sent = socket.write_all_buf(&mut head_of(request, body.len()).as_slice().chain(body)).await;
    let (head, received) = read_head(&mut socket).await.map_err(unreachable)?;

    let says_close = |value: &HeaderValue| {
        value.as_bytes().split(|&b| b == b',').any(|word| word.trim_ascii().eq_ignore_ascii_case(b"close"))
    };
    let stays_open = sent.is_ok()
        && head.version() == http::Version::HTTP_11
        && !head.headers().get_all(CONNECTION).iter().any(says_close);
    let expecting =
        Expecting::of(head.status(), head.headers()).map_err(|error| UpstreamError::new(Reason::Malformed, error))?;
    Ok(head.map(|()| {
        Incoming { socket: Some(socket), expecting, received: Some(received), pool: stays_open.then_some(pool) }.boxed()
    }))
}

async fn connect(request: &Request, patience: Duration) -> io::Result<TcpStream> {
    let host = request.url().host_str().unwrap_or_default().trim_matches(['[', ']']);
    let socket = timeout(patience, TcpStream::connect((host, request.url().port().unwrap_or(80)))).await??;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// `Url` and `HeaderValue` hold no line breaks, so nothing here can start a line of its own.
fn head_of(request: &Request, body_size: usize) -> Vec<u8> {
    let (url, mut head) = (request.url(), Vec::with_capacity(512));
    let mut line =
        |pieces: &[&[u8]]| pieces.iter().chain([&&b"\r\n"[..]]).for_each(|piece| head.extend_from_slice(piece));
    line(&[
        request.method().as_str().as_bytes(),
        b" ",
        url[Position::BeforePath..Position::AfterQuery].as_bytes(),
        b" HTTP/1.1",
    ]);
    line(&[b"host: ", url[Position::BeforeHost..Position::AfterPort].as_bytes()]);
    if !request.headers().contains_key(USER_AGENT) {
        line(&[b"user-agent: ", super::USER_AGENT.as_bytes()]);
    }
    if body_size > 0 || !matches!(*request.method(), Method::GET | Method::DELETE) {
        line(&[b"content-length: ", itoa::Buffer::new().format(body_size).as_bytes()]);
    }
    for (name, value) in request.headers() {
        line(&[name.as_ref(), b": ", value.as_bytes()]);
    }
    line(&[]);
    head
}

/// Also returns what arrived after the head.
async fn read_head(socket: &mut TcpStream) -> io::Result<(http::Response<()>, BytesMut)> {
    let mut received = BytesMut::new();
    loop {
        match parse_head(&received)? {
            Some((head, size)) => {
                received.advance(size);
                if !head.status().is_informational() {
                    return Ok((head, received));
                }
            }
            None if received.len() > MAX_HEAD_SIZE => return Err(invalid("too large a head")),
            None => match poll_fn(|cx| poll_read(socket, cx)).await? {
                more if more.is_empty() => {
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "closed without an answer"));
                }
                more => received.unsplit(more),
            },
        }
    }
}

fn parse_head(bytes: &[u8]) -> io::Result<Option<(http::Response<()>, usize)>> {
    let mut fields = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut fields);
    let httparse::Status::Complete(size) = parsed.parse(bytes).map_err(|_| invalid("no HTTP/1 head"))? else {
        return Ok(None);
    };
    let mut head = http::Response::new(());
    *head.status_mut() = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(io::Error::other)?;
    *head.version_mut() = if parsed.version == Some(1) { http::Version::HTTP_11 } else { http::Version::HTTP_10 };
    for field in parsed.headers {
        let name = HeaderName::try_from(field.name).map_err(io::Error::other)?;
        head.headers_mut().append(name, HeaderValue::try_from(field.value).map_err(io::Error::other)?);
    }
    Ok(Some((head, size)))
}

/// Empty at the end of the stream. A worker's streams share one buffer, which is reused once the bytes are dropped.
fn poll_read(socket: &mut TcpStream, cx: &mut Context<'_>) -> Poll<io::Result<BytesMut>> {
    thread_local!(static BUFFER: RefCell<BytesMut> = RefCell::default());
    BUFFER.with_borrow_mut(|buffer| {
        if !buffer.try_reclaim(READ_SIZE) && buffer.capacity() < READ_SIZE / 4 {
            *buffer = BytesMut::with_capacity(READ_SIZE);
        }
        ready!(tokio_util::io::poll_read_buf(Pin::new(socket), cx, buffer))?;
        Poll::Ready(Ok(buffer.split()))
    })
}

struct Incoming {
    /// Gone once the body has ended or failed.
    socket: Option<TcpStream>,
    expecting: Expecting,
    /// What came with the head.
    received: Option<BytesMut>,
    /// Where the socket goes afterwards, if it can be used again.
    pool: Option<Arc<Pool>>,
}

impl Incoming {
    fn poll_payload(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        while let Some(socket) = &mut self.socket {
            let mut bytes = match self.received.take() {
                Some(bytes) => bytes,
                None => match ready!(poll_read(socket, cx))? {
                    bytes if !bytes.is_empty() => bytes,
                    _ if self.expecting == Expecting::Close => break,
                    _ => {
                        return Poll::Ready(Err(io::Error::new(
                            io::ErrorKind::UnexpectedEof,
                            "closed in the middle of the body",
                        )));
                    }
                },
            };
            let (payload, read) = self.expecting.decode(&mut bytes)?;
            if self.expecting == Expecting::Nothing
                && let Some((socket, pool)) = self.socket.take().zip(self.pool.take())
                && read == bytes.len()
            {
                pool.keep(socket);
            }
            if payload > 0 {
                bytes.truncate(payload);
                return Poll::Ready(Ok(Some(bytes.freeze())));
            }
        }
        Poll::Ready(Ok(None))
    }
}

impl Stream for Incoming {
    type Item = Result<Bytes, UpstreamError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let item =
            ready!(self.poll_payload(cx)).map_err(|error| UpstreamError::new(Reason::Truncated, error)).transpose();
        if !matches!(item, Some(Ok(_))) {
            self.socket = None;
        }
        Poll::Ready(item)
    }
}

/// Idle connections to one address. A socket belongs to the runtime that made it, so each worker has its own.
#[derive(Default)]
pub struct Pools(ThreadLocal<Arc<Pool>>);

#[derive(Default)]
struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// Oldest first, each with its expiry.
    sockets: VecDeque<(TcpStream, Instant)>,
    is_swept: bool,
}

impl Pool {
    fn take(&self) -> Option<TcpStream> {
        // An idle connection that has anything to read has been closed, or is out of step.
        let is_quiet = |socket: &TcpStream| {
            socket.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        let (mut idle, now) = (self.0.lock(), Instant::now());
        std::iter::from_fn(|| idle.sockets.pop_back())
            .find(|(socket, expiry)| now < *expiry && is_quiet(socket))
            .map(|(socket, _)| socket)
    }

    fn keep(self: Arc<Self>, socket: TcpStream) {
        let mut idle = self.0.lock();
        if idle.sockets.len() < MAX_IDLE {
            idle.sockets.push_back((socket, Instant::now() + IDLE_TIMEOUT));
        }
        if !std::mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(Arc::clone(&self).sweep());
        }
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(IDLE_TIMEOUT / 4).await;
            let (mut idle, now) = (self.0.lock(), Instant::now());
            idle.sockets.retain(|(_, expiry)| now < *expiry);
            if idle.sockets.is_empty() {
                idle.is_swept = false;
                return;
            }
        }
    }
}
