//! An HTTP/2 connection, which runs share up to the number of streams that the upstream allows.

use std::error::Error;
use std::future::poll_fn;
use std::sync::{Arc, Weak};

use futures_util::{FutureExt, StreamExt};
use http_body_util::{BodyDataStream, Full};
use hyper::client::conn::http2;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;

use super::body::{self, Response};
use super::request::{WireBody, WireRequest};
use super::socket::Io;
use crate::upstream::UpstreamError;

/// Stalled streams must not use up the window of the connection that they share.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_HEAD_SIZE: u32 = 64 << 10;

type Sender = http2::SendRequest<Full<WireBody>>;
type Driver = http2::Connection<Box<dyn Io>, Full<WireBody>, TokioExecutor>;

pub(super) struct Connection {
    /// Each [`Stream`] holds a reference, which is how they are counted.
    sender: Arc<Sender>,
    /// Knows the upstream's limit on streams. Its task drops it when the connection takes no more requests.
    driver: Weak<Mutex<Driver>>,
}

impl Connection {
    pub(super) async fn open(io: Box<dyn Io>) -> hyper::Result<Self> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEAD_SIZE)
            // It is not shared before the upstream has named its limit.
            .initial_max_send_streams(1);
        let (sender, driver) = builder.handshake(io).await?;
        let driver = Arc::new(Mutex::new(driver));
        let connection = Self { sender: Arc::new(sender), driver: Arc::downgrade(&driver) };
        tokio::spawn(poll_fn(move |cx| driver.lock().poll_unpin(cx)));
        Ok(connection)
    }

    pub(super) fn open_streams(&self) -> usize {
        Arc::strong_count(&self.sender) - 1
    }

    pub(super) fn has_room(&self) -> bool {
        self.driver.upgrade().is_some_and(|driver| self.open_streams() < driver.lock().current_max_send_streams())
    }

    pub(super) fn stream(&self) -> Stream {
        Stream(Arc::clone(&self.sender))
    }
}

/// A place for one exchange on a connection.
pub(super) struct Stream(Arc<Sender>);

impl Stream {
    pub(super) async fn send(self, request: WireRequest) -> Result<Response, UpstreamError> {
        let response = Sender::clone(&self.0).send_request(request.map(Full::new)).await.map_err(without_head)?;
        Ok(response.map(|incoming| {
            let chunks = BodyDataStream::new(incoming).map(move |chunk| {
                let _held_until_the_body_is_dropped = &self;
                chunk.map_err(body::broken_off)
            });
            chunks.fuse().boxed()
        }))
    }
}

fn without_head(error: hyper::Error) -> UpstreamError {
    let was_refused_here = error.source().and_then(<dyn Error>::downcast_ref).is_some_and(h2::Error::is_library);
    if was_refused_here { UpstreamError::not_http(&error) } else { UpstreamError::unreachable(&error) }
}
