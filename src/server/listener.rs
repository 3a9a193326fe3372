//! Accepts connections, and turns away those that the process has no room for.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

/// How many connections fit into `open_files` descriptors. Each may need a second for its upstream, and some are kept
/// for the store, the probes and the files of the configuration.
pub(super) fn connections_within(open_files: u64) -> usize {
    let kept = (open_files / 4).min(256);
    usize::try_from((open_files - kept) / 2).unwrap_or(usize::MAX)
}

pub(super) fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    const BACKLOG: i32 = 8192;
    let bind = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        TcpListener::from_std(socket.into())
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

pub(super) async fn accept(listener: Option<TcpListener>, serve: impl Fn(TcpStream, SocketAddr)) {
    let Some(listener) = listener else { return };
    // Given up when the process is out of descriptors, so that those who wait can still be told.
    let mut spare = File::open("/dev/null");
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => serve(stream, peer),
            Err(error) => {
                tracing::error!(%error, "cannot accept a connection");
                drop(spare);
                while let Some(Ok((stream, _))) = listener.accept().now_or_never() {
                    stream.into_std().and_then(refuse).ok();
                }
                spare = File::open("/dev/null");
                // Trying again at once would only spin.
                sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

pub(super) fn turn_away(stream: std::net::TcpStream) {
    static LINGERING: Semaphore = Semaphore::const_new(16);
    if let Ok(stream) = refuse(stream)
        && let Ok(place) = LINGERING.try_acquire()
        && let Ok(mut stream) = TcpStream::from_std(stream)
    {
        // The request may be yet to come.
        tokio::spawn(timeout(Duration::from_millis(250), async move {
            let _place = place;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        }));
    }
}

/// A fixed answer that fits any socket buffer, so that a connection over the limit costs next to nothing.
fn refuse(mut stream: std::net::TcpStream) -> io::Result<std::net::TcpStream> {
    let status = "503 Service Unavailable\r\nretry-after: 1";
    stream.write_all(fixed_answer(status, "OVERLOADED", "the gateway has too many connections").as_bytes())?;
    // Closing on an unread request would reset the connection before the client has the answer.
    io::copy(&mut Read::take(&stream, 64 << 10), &mut io::sink()).ok();
    Ok(stream)
}

/// A whole response, for a connection that hyper never gets. `status` may end in further header lines.
pub(super) fn fixed_answer(status: &str, code: &str, message: &str) -> String {
    let body = serde_json::json!({"error": {"code": code, "message": message, "details": []}}).to_string();
    let headers = "connection: close\r\ncontent-type: application/json";
    format!("HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
