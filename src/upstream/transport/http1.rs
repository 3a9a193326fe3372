//! An HTTP/1.1 connection. It has no task of its own: whoever waits for the answer drives it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt};
use http_body_util::{BodyDataStream, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;

use super::body::{self, Response};
use super::pool::Pool;
use super::request::WireRequest;
use super::socket::Socket;
use crate::upstream::UpstreamError;

/// The most that the read buffer grows to, from 8 KiB, and so the largest head of a response.
const MAX_BUFFER_SIZE: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Gone once the connection has ended.
    driver: Option<Box<http1::Connection<Socket, Full<Bytes>>>>,
}

impl Connection {
    pub(super) async fn open(socket: Socket) -> hyper::Result<Self> {
        let mut builder = http1::Builder::new();
        builder.max_buf_size(MAX_BUFFER_SIZE).max_headers(MAX_HEADERS);
        let (sender, driver) = builder.handshake(socket).await?;
        Ok(Self { sender, driver: Some(Box::new(driver)) })
    }

    /// Whether it is between exchanges, and the upstream has neither closed it nor sent anything more.
    pub(super) fn is_idle(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.sender.is_ready()
    }

    /// The connection goes to `pool` once the response has been read to its end.
    pub(super) async fn send(mut self, request: WireRequest, pool: Arc<Pool>) -> hyper::Result<Response> {
        let mut answered = pin!(self.sender.send_request(request));
        let response = poll_fn(|cx| {
            self.drive(cx);
            answered.as_mut().poll(cx)
        });
        Ok(response.await?.map(|incoming| {
            ResponseBody { chunks: BodyDataStream::new(incoming), connection: Some(self), pool }.boxed()
        }))
    }

    /// Writes and reads what it can. A failure comes out of the response or its body.
    fn drive(&mut self, cx: &mut Context<'_>) {
        self.driver.take_if(|driver| driver.poll_unpin(cx).is_ready());
    }
}

struct ResponseBody {
    chunks: BodyDataStream<Incoming>,
    /// Gone once the body has ended or failed.
    connection: Option<Connection>,
    pool: Arc<Pool>,
}

impl Stream for ResponseBody {
    type Item = Result<Bytes, UpstreamError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { chunks, connection: slot, pool } = self.get_mut();
        let Some(connection) = slot else { return Poll::Ready(None) };

        // The driver and the body wake each other for every chunk. Both are polled right here, so that would only
        // cost the task a second turn per token. The real waker is given only when there is nothing left to take.
        let unheard = &mut Context::from_waker(Waker::noop());
        connection.drive(unheard);
        let mut polled = chunks.poll_next_unpin(unheard);
        if polled.is_pending() {
            connection.drive(cx);
            polled = chunks.poll_next_unpin(unheard);
        }

        let next = ready!(polled);
        if !matches!(next, Some(Ok(_)))
            && let Some(connection) = slot.take()
        {
            pool.keep(connection);
        }
        Poll::Ready(next.map(|chunk| chunk.map_err(body::broken_off)))
    }
}
