//! The HTTP client for upstreams, against servers that bend HTTP. TLS and HTTP/2 meet nginx in `tests/e2e/transport`.

mod compression;
mod connections;
mod tls;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

type Socket = BufReader<TcpStream>;

/// Hands each connection to `serve`. Returns the server's URL.
async fn raw_server<F: Future<Output = Option<()>> + Send + 'static>(
    mut serve: impl FnMut(Socket) -> F + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(socket)));
        }
    });
    url
}

/// `None` if the connection ends first.
async fn read_head(socket: &mut Socket) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        socket.read_line(&mut head).await.ok().filter(|size| *size > 0)?;
    }
    Some(head)
}

/// Returns the body.
async fn read_request(socket: &mut Socket) -> Option<String> {
    let head = read_head(socket).await?;
    let size = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; size.unwrap_or(0)];
    socket.read_exact(&mut body).await.ok()?;
    String::from_utf8(body).ok()
}
