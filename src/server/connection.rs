//! One client connection: HTTP/1.1 or HTTP/2, plain or over TLS, with the limits that apply before there is a request.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use prometheus_client::metrics::gauge::Gauge;
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tower::ServiceExt;

use super::http2::{Streams, WatchedBody};
use super::listener::connections_within;
use super::listener::turn_away;
use super::tls::handshake;
use super::workers::Workers;
use crate::front::{self, Handler};
use crate::gateway::Gateway;
use crate::refusal::Cause;
use crate::tools::mcp;

/// The most that a request's head may be, and about the most that is buffered for a slow reader.
const BUFFER_SIZE: usize = 64 << 10;

/// How much of its requests' bodies an HTTP/2 connection may send before any is read.
const RECEIVE_WINDOW: u32 = 256 << 10;

pub struct Connections {
    gateway: Arc<Gateway>,
    open_files: u64,
    /// Every connection holds receivers, so the channel closes with the last of them.
    closing: watch::Sender<()>,
}

impl Connections {
    pub fn new(gateway: &Arc<Gateway>, open_files: u64) -> Self {
        Self { gateway: Arc::clone(gateway), open_files, closing: watch::Sender::new(()) }
    }

    pub fn serve_public(&self, workers: &Workers, stream: TcpStream, peer: SocketAddr) {
        // The socket leaves this runtime for the worker's.
        let Ok(stream) = stream.into_std() else { return };
        let (gateway, closing) = (Arc::clone(&self.gateway), self.closing.subscribe());
        let config = gateway.config.load();
        let tls = config.server.tls.clone();
        let for_tools = config.mcp_servers().next().map_or(0, |_| mcp::descriptors_within(self.open_files));
        let most = config.limits.connections.min(connections_within(self.open_files - for_tools));
        if gateway.metrics.connections.get() >= most as i64 {
            gateway.metrics.record_refusal(Cause::Overloaded.status_and_code().1);
            // Over TLS an answer would cost a handshake, so the connection is only closed.
            if tls.is_none() {
                turn_away(stream);
            }
            return;
        }
        let counted = Counted::new(gateway.metrics.connections.clone());
        workers.spawn(async move {
            if let Ok(stream) = TcpStream::from_std(stream) {
                serve(&gateway, stream, tls, front::public_service(Arc::clone(&gateway), peer.ip()), closing).await;
            }
            drop(counted);
        });
    }

    pub fn serve_admin(&self, stream: TcpStream, handler: impl Handler) {
        let (gateway, closing) = (Arc::clone(&self.gateway), self.closing.subscribe());
        tokio::spawn(async move { serve(&gateway, stream, None, handler, closing).await });
    }

    /// Lets each connection finish the response that it is writing.
    pub async fn close(self) {
        const PATIENCE: Duration = Duration::from_secs(2);
        self.closing.send_replace(());
        timeout(PATIENCE, self.closing.closed()).await.ok();
    }
}

struct Counted(Gauge);

impl Counted {
    fn new(gauge: Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

async fn serve(
    gateway: &Gateway,
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    handler: impl Handler,
    closing: watch::Receiver<()>,
) {
    let (header_timeout, send_timeout) = {
        let limits = &gateway.config.load().limits;
        (limits.header_timeout, limits.send_timeout)
    };
    if let Err(error) = tune(&stream, send_timeout) {
        return tracing::debug!(%error, "a connection was lost at once");
    }
    let stream = match tls {
        None => Either::Left(stream),
        // Boxed, so that a plain connection does not pay for the room.
        Some(config) => match Box::pin(secure(stream, config, header_timeout, closing.clone())).await {
            Some(secured) => Either::Right(secured),
            None => return,
        },
    };
    let streams = Streams::new(send_timeout);
    let mut builder = Builder::new(streams.clone());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(header_timeout)
        .max_buf_size(BUFFER_SIZE)
        .writev(false);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(header_timeout)
        .max_send_buf_size(BUFFER_SIZE)
        .initial_connection_window_size(RECEIVE_WINDOW)
        .initial_stream_window_size(RECEIVE_WINDOW / 2)
        .max_concurrent_streams(1024);

    // hyper's own header timeout starts only once it knows the protocol, and HTTP/2 has none.
    let version = Arc::new(OnceLock::new());
    let note = Arc::clone(&version);
    let handler = handler.map_request(move |request: http::Request<_>| {
        note.get_or_init(|| request.version());
        request
    });
    let handler = handler.map_response(|response: front::Response| response.map(WatchedBody::new));
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(handler)));
    let mut early = closing.clone();
    let mut must_close = Box::pin(async move { timeout(header_timeout, early.changed()).await.is_ok() });
    let first_request = poll_fn(|cx| match connection.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(false),
        Poll::Pending if version.get().is_some() => Poll::Ready(true),
        Poll::Pending => must_close.as_mut().poll(cx).map(|_| false),
    });
    if !first_request.await {
        return;
    }
    drop(must_close);

    // What follows is polled for every token. The signal is polled once, to leave it a waker, and then only looked at.
    let mut registration = closing.clone();
    let mut registration = pin!(tokio::task::coop::unconstrained(registration.changed()));
    let mut is_closing = futures_util::poll!(registration.as_mut()).is_ready();
    // On HTTP/1.1 the header timeout also closes an idle connection.
    let is_http2 = version.get() == Some(&http::Version::HTTP_2);
    let mut idle = is_http2.then(|| Box::pin(streams.idle_for(header_timeout)));
    let until_closing = poll_fn(|cx| {
        is_closing = is_closing || idle.as_mut().is_some_and(|idle| idle.as_mut().poll(cx).is_ready());
        is_closing = is_closing || closing.has_changed().unwrap_or(true);
        if is_closing { Poll::Ready(()) } else { connection.as_mut().poll(cx).map(drop) }
    });
    until_closing.await;
    if is_closing {
        connection.as_mut().graceful_shutdown();
        if is_http2 {
            // A peer that never acknowledges the goodbye must not keep its place.
            tokio::select! { _ = connection => {}, () = Box::pin(streams.idle_for(header_timeout)) => {} }
        } else {
            connection.await.ok();
        }
    }
}

async fn secure(
    stream: TcpStream,
    config: Arc<ServerConfig>,
    patience: Duration,
    mut closing: watch::Receiver<()>,
) -> Option<Box<TlsStream<TcpStream>>> {
    tokio::select! {
        secured = timeout(patience, handshake(stream, config)) => {
            secured.ok()?.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok().map(Box::new)
        }
        _ = closing.changed() => None,
    }
}

fn tune(stream: &TcpStream, send_timeout: Duration) -> std::io::Result<()> {
    // Without this a token can wait 40 ms for the acknowledgement of the one before.
    stream.set_nodelay(true)?;
    // Drops a peer that has vanished or has stopped reading. Other systems rely on the run's time limit.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_user_timeout(Some(send_timeout))?;
    Ok(())
}
