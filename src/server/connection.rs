//! One client connection: HTTP/1.1 or h2c, with the limits that apply before there is a request.

use std::future::poll_fn;
use std::io::Write;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tower::ServiceExt;

use super::workers::Workers;
use crate::gateway::Gateway;
use crate::http::{self, Handler};
use crate::refusal::Cause;

/// The most that a request's head may be, and about the most that is buffered for a slow reader.
const BUFFER_SIZE: usize = 64 << 10;

pub struct Connections {
    gateway: Arc<Gateway>,
    /// Every connection holds receivers, so the channel closes with the last of them.
    closing: watch::Sender<()>,
}

impl Connections {
    pub fn new(gateway: &Arc<Gateway>) -> Self {
        Self { gateway: Arc::clone(gateway), closing: watch::Sender::new(()) }
    }

    pub fn serve_public(&self, workers: &Workers, stream: TcpStream, peer: SocketAddr) {
        // The socket leaves this runtime for the worker's.
        let Ok(stream) = stream.into_std() else { return };
        let (gateway, closing) = (Arc::clone(&self.gateway), self.closing.subscribe());
        if gateway.metrics.connections.get() >= gateway.config.load().limits.connections as i64 {
            gateway.metrics.record_refusal(Cause::Overloaded.status_and_code().1);
            return turn_away(stream);
        }
        gateway.metrics.connections.inc();
        workers.spawn(async move {
            if let Ok(stream) = TcpStream::from_std(stream) {
                serve(&gateway, stream, http::public_service(Arc::clone(&gateway), peer.ip()), closing).await;
            }
            gateway.metrics.connections.dec();
        });
    }

    pub fn serve_admin(&self, stream: TcpStream, handler: impl Handler) {
        let (gateway, closing) = (Arc::clone(&self.gateway), self.closing.subscribe());
        tokio::spawn(async move { serve(&gateway, stream, handler, closing).await });
    }

    /// Lets each connection finish the response that it is writing.
    pub async fn close(self) {
        const PATIENCE: Duration = Duration::from_secs(2);
        self.closing.send_replace(());
        timeout(PATIENCE, self.closing.closed()).await.ok();
    }
}

async fn serve(gateway: &Gateway, stream: TcpStream, handler: impl Handler, closing: watch::Receiver<()>) {
    let (header_timeout, send_timeout) = {
        let limits = &gateway.config.load().limits;
        (limits.header_timeout, limits.send_timeout)
    };
    if let Err(error) = tune(&stream, send_timeout) {
        return tracing::debug!(%error, "a connection was lost at once");
    }
    let mut builder = Builder::new(TokioExecutor::new());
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
        .max_concurrent_streams(1024);

    // hyper's own header timeout starts only once it knows the protocol, and HTTP/2 has none.
    let has_asked = Arc::new(AtomicBool::new(false));
    let note = Arc::clone(&has_asked);
    let handler = handler.map_request(move |request| {
        note.store(true, Ordering::Relaxed);
        request
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(handler)));
    let mut early = closing.clone();
    let mut must_close = Box::pin(async move { timeout(header_timeout, early.changed()).await.is_ok() });
    let first_request = poll_fn(|cx| match connection.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(false),
        Poll::Pending if has_asked.load(Ordering::Relaxed) => Poll::Ready(true),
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
    let until_closing = poll_fn(|cx| {
        is_closing = is_closing || closing.has_changed().unwrap_or(true);
        if is_closing { Poll::Ready(()) } else { connection.as_mut().poll(cx).map(drop) }
    });
    until_closing.await;
    if is_closing {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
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

/// A fixed answer that fits any socket buffer, so that a connection over the limit costs next to nothing.
fn turn_away(mut stream: std::net::TcpStream) {
    const BODY: &str =
        r#"{"error":{"code":"OVERLOADED","message":"the gateway has too many connections","details":[]}}"#;
    let head =
        "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: application/json";
    let answer = format!("{head}\r\ncontent-length: {}\r\n\r\n{BODY}", BODY.len());
    if stream.write_all(answer.as_bytes()).is_ok()
        && let Ok(mut stream) = TcpStream::from_std(stream)
    {
        // Closing on the unread request would reset the connection before the client has the answer.
        tokio::spawn(timeout(Duration::from_millis(250), async move {
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        }));
    }
}
