//! TLS on the public listener.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::listener::fixed_answer;

pub(super) async fn handshake(mut stream: TcpStream, config: Arc<ServerConfig>) -> io::Result<TlsStream<TcpStream>> {
    // An HTTP method starts with a letter, and a TLS record never does.
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first[0].is_ascii_alphabetic() {
        let answer = fixed_answer("400 Bad Request", "INVALID_INPUT", "this port serves TLS; use https://");
        stream.write_all(answer.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing on an unread request would reset the connection before the client has the answer.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        return Err(io::Error::other("the client speaks plain HTTP"));
    }
    TlsAcceptor::from(config).accept(stream).await
}
