//! An exchange on an HTTP/1.1 connection. It has no task and no buffer of its own: whoever waits for the answer reads it.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http::{Method, header};
use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult};

use super::body::{self, Response};
use super::pool::Pool;
use super::request::WireRequest;
use super::socket::Socket;
use crate::upstream::UpstreamError;

/// The most that is held of a response's head, or of a line between its chunks, before that has ended.
const MAX_UNPARSED: usize = 64 << 10;

/// The connection goes to `pool` once the response has been read to its end.
pub(super) async fn send(mut socket: Socket, request: WireRequest, pool: Arc<Pool>) -> Result<Response, UpstreamError> {
    let mut call = start(&mut socket, request).map_err(|error| UpstreamError::unreachable(&*error))?;
    let head = loop {
        let arrived = socket.unread().get(..MAX_UNPARSED).unwrap_or(socket.unread());
        let (used, head) = call.try_response(arrived, false).map_err(|error| UpstreamError::not_http(&error))?;
        socket.consume(used);
        match head {
            Some(head) => break head,
            None if used > 0 => {}
            None if socket.unread().len() >= MAX_UNPARSED => return Err(UpstreamError::not_http(&too_long())),
            None => match poll_fn(|cx| socket.poll_fill(cx)).await {
                Ok(0) => return Err(UpstreamError::unreachable(&closed())),
                Ok(_) => {}
                Err(error) => return Err(UpstreamError::unreachable(&error)),
            },
        }
    };
    let must_close = match call.proceed() {
        Some(RecvResponseResult::RecvBody(mut call)) => {
            call.stop_on_chunk_boundary(true);
            return Ok(head.map(|()| ResponseBody { open: Some((socket, call)), failure: None, pool }.boxed()));
        }
        Some(RecvResponseResult::Redirect(call)) => call.must_close_connection(),
        Some(RecvResponseResult::Cleanup(call)) => call.must_close_connection(),
        None => true,
    };
    if !must_close {
        pool.keep(socket);
    }
    Ok(head.map(|()| stream::empty().boxed()))
}

/// Gives the request to the socket.
fn start(socket: &mut Socket, request: WireRequest) -> Result<Call<RecvResponse>, tower::BoxError> {
    let (mut head, body) = request.into_parts();
    // The body is at hand, so its length is known and it waits for nothing.
    for name in [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::EXPECT] {
        head.headers.remove(name);
    }
    if body.has_remaining() || [Method::POST, Method::PUT, Method::PATCH].contains(&head.method) {
        head.headers.insert(header::CONTENT_LENGTH, body.remaining().into());
    }
    let is_for_proxy = head.uri.scheme().is_some();
    let mut call = Call::new(http::Request::from_parts(head, ()))?;
    call.absolute_form(is_for_proxy);

    let uri = call.uri();
    let target = uri.authority().map_or(0, |it| it.as_str().len()) + uri.path().len() + uri.query().map_or(0, str::len);
    let lines: usize = call.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum();
    let (mut call, mut text) = (call.proceed(), vec![0; 64 + target + lines]);
    let length = call.write(&mut text)?;
    text.truncate(length);
    let call = match call.proceed()? {
        Some(SendRequestResult::RecvResponse(call)) => Some(call),
        Some(SendRequestResult::SendBody(mut call)) => {
            call.consume_direct_write(body.remaining()).map(|()| call.proceed())?
        }
        Some(SendRequestResult::Await100(_)) | None => None,
    };
    socket.send(text.into(), body);
    Ok(call.ok_or("the request could not be encoded")?)
}

/// The parser refuses a long extension after a chunk's size, so it is given the size alone.
fn skip_extension(call: &mut Call<RecvBody>, input: &[u8]) -> Option<(usize, usize)> {
    let line = &input[..memchr::memmem::find(input, b"\r\n").filter(|_| call.is_on_chunk_boundary())?];
    let size = &line[..memchr::memchr(b';', line)?];
    call.read(&[size, b"\r\n"].concat(), &mut []).ok()?;
    Some((line.len() + 2, 0))
}

fn too_long() -> io::Error {
    io::Error::other("the response's head or trailer is over 64 KiB")
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed before the response was complete")
}

struct ResponseBody {
    /// Gone once the body has ended or failed.
    open: Option<(Socket, Call<RecvBody>)>,
    /// It waits until the bytes before it have been taken.
    failure: Option<io::Error>,
    pool: Arc<Pool>,
}

impl ResponseBody {
    /// All the content that has arrived.
    fn take_content(&mut self) -> Vec<u8> {
        let Some((socket, call)) = &mut self.open else { return Vec::new() };
        let (mut content, mut used, mut length) = (vec![0; socket.unread().len()], 0, 0);
        while used < socket.unread().len() {
            let input = &socket.unread()[used..];
            match call.read(input, &mut content[length..]).or_else(|error| skip_extension(call, input).ok_or(error)) {
                Ok((0, _)) => break,
                Ok((read, written)) => (used, length) = (used + read, length + written),
                Err(error) => {
                    self.fail(io::Error::other(error));
                    content.truncate(length);
                    return content;
                }
            }
        }
        socket.consume(used);
        content.truncate(length);
        if call.can_proceed() && call.body_mode() != BodyMode::CloseDelimited {
            self.end();
        }
        content
    }

    fn end(&mut self) {
        let Some((socket, call)) = self.open.take() else { return };
        match call.proceed() {
            Some(RecvBodyResult::Cleanup(call)) if !call.must_close_connection() => self.pool.keep(socket),
            Some(_) => {}
            None => self.fail(closed()),
        }
    }

    fn fail(&mut self, error: io::Error) {
        (self.open, self.failure) = (None, Some(error));
    }
}

impl Stream for ResponseBody {
    type Item = Result<Bytes, UpstreamError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let content = self.take_content();
            if !content.is_empty() {
                return Poll::Ready(Some(Ok(content.into())));
            }
            let Some((socket, _)) = &mut self.open else {
                return Poll::Ready(self.failure.take().map(|error| Err(body::broken_off(error))));
            };
            if socket.unread().len() >= MAX_UNPARSED {
                self.fail(too_long());
                continue;
            }
            match ready!(socket.poll_fill(cx)) {
                Ok(0) => self.end(),
                Ok(_) => {}
                Err(error) => self.fail(error),
            }
        }
    }
}
