//! The mock upstream: Chat Completions under `/v1`, a LangGraph Server under `/threads`, and MCP at `/mcp`.

mod chat;
mod graph;
mod tls;
pub mod tools;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::{Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tempfile::NamedTempFile;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::script::{Script, Then};

type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// An answer, rendered before it is sent, so that sending a token costs a reference count.
struct Frames {
    opening: Bytes,
    /// Repeated when the answer is longer.
    tokens: Arc<[Bytes]>,
    closing: Bytes,
}

#[derive(Default)]
struct Shared {
    holding: AtomicBool,
    graph: graph::Server,
}

pub struct Mock {
    pub address: SocketAddr,
    /// The same over TLS, with a certificate for `localhost` that is in [`Mock::certificate_file`].
    pub tls_address: SocketAddr,
    pub certificate_file: NamedTempFile,
    shared: Arc<Shared>,
}

impl Mock {
    pub fn start() -> Result<Self> {
        let (plain, secured, shared) = (listen()?, listen()?, Arc::<Shared>::default());
        let (address, tls_address) = (plain.local_addr()?, secured.local_addr()?);
        let (acceptor, certificate_file) = tls::self_signed()?;
        tokio::spawn(accept(plain, None, shared.clone()));
        tokio::spawn(accept(secured, Some(acceptor), shared.clone()));
        Ok(Self { address, tls_address, certificate_file, shared })
    }

    /// While true, streams whose script says [`Then::Hold`] do not finish.
    pub fn hold(&self, holding: bool) {
        self.shared.holding.store(holding, Ordering::Relaxed);
    }
}

fn listen() -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    socket.listen(4096)
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) -> io::Result<()> {
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let (tls, shared) = (tls.clone(), shared.clone());
        let service = service_fn(move |request| respond(request, shared.clone()));
        tokio::spawn(async move {
            let stream = match tls {
                Some(tls) => Either::Left(Box::new(tls.accept(socket).await?)),
                None => Either::Right(socket),
            };
            anyhow::Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
        });
    }
}

async fn respond(request: Request<Incoming>, shared: Arc<Shared>) -> Result<Reply> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let script = || Script::find(&body).context("the request holds no script");
    match head.uri.path().split('/').skip(1).collect::<Vec<_>>()[..] {
        ["mcp", "some", count] => {
            json(StatusCode::OK, tools::answer_with_many(&body, "300000", &tools::list(count.parse()?))?)
        }
        ["mcp"] => json(StatusCode::OK, tools::answer(&body)?),
        ["mcp", "many", lifetime] => {
            json(StatusCode::OK, tools::answer_with_many(&body, lifetime, &tools::HUNDRED_TOOLS)?)
        }
        ["v1", "chat", "completions"] if tools::wants_call(&body) => {
            events(stream::iter([Ok(Bytes::from_static(tools::CALL.as_bytes()))]).boxed())
        }
        ["v1", "chat", "completions"] => {
            let script = script()?;
            events(play(script, chat::frames(script), shared))
        }
        ["threads", thread, "runs", "stream"] => {
            let script = script()?;
            let frames = shared.graph.run(thread, &body, script)?;
            let mut reply = events(play(script, frames, shared))?;
            reply.headers_mut().insert(header::CONTENT_LOCATION, format!("/threads/{thread}/runs/latest").parse()?);
            Ok(reply)
        }
        ["threads", thread, "state"] => match shared.graph.state(thread) {
            Some(state) => json(StatusCode::OK, state),
            None => json(StatusCode::NOT_FOUND, r#"{"detail":"Thread not found"}"#),
        },
        ["threads", _, "runs", _] => json(StatusCode::OK, r#"{"status":"success"}"#),
        // Without a schema the gateway asks for no dispatched events, which the mock does not send.
        ["assistants", ..] => json(StatusCode::NOT_FOUND, r#"{"detail":"Assistant not found"}"#),
        // Nor can the gateway try the graph's reducers on a thread of its own.
        ["threads"] | ["threads", _] => json(StatusCode::FORBIDDEN, r#"{"detail":"Forbidden"}"#),
        _ => bail!("the mock has no route {}", head.uri),
    }
}

fn json(status: StatusCode, body: impl Into<Bytes>) -> Result<Reply> {
    let body = Full::new(body.into()).map_err(io::Error::other).boxed_unsync();
    Ok(Response::builder().status(status).header(header::CONTENT_TYPE, "application/json").body(body)?)
}

fn events(chunks: BoxStream<'static, io::Result<Bytes>>) -> Result<Reply> {
    let body = StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync();
    Ok(Response::builder().header(header::CONTENT_TYPE, "text/event-stream").body(body)?)
}

/// One HTTP chunk for each token. The first goes out at once, the others at the script's pace.
fn play(script: Script, frames: Frames, shared: Arc<Shared>) -> BoxStream<'static, io::Result<Bytes>> {
    let start = Instant::now();
    let goes_on = move |index: &usize| match script.then {
        _ if *index < script.tokens => true,
        Then::Hold => shared.holding.load(Ordering::Relaxed),
        then => then == Then::EndlessTokens,
    };
    let tokens = stream::iter((0..).take_while(goes_on)).then(move |index| {
        let frame = frames.tokens[index % frames.tokens.len()].clone();
        async move {
            if script.pace_ms > 0 && index > 0 {
                tokio::time::sleep_until(start + script.pace().mul_f64(index as f64)).await;
            } else if !script.batched {
                // hyper flushes whenever the body is not ready.
                tokio::task::yield_now().await;
            }
            frame
        }
    });
    let ending = match script.then {
        Then::Finish | Then::Hold | Then::EndlessTokens => stream::iter([Ok(frames.closing)]).boxed(),
        // The yield lets hyper flush the tokens before the error makes it drop the connection.
        Then::Die => stream::once(tokio::task::yield_now()).map(|()| Err(io::Error::other("scripted"))).boxed(),
        Then::Hang => stream::pending().boxed(),
        Then::Garbage => stream::iter([Ok(Bytes::from_static(b"data: {\"choices\":[\xff\0\n\n<html>"))]).boxed(),
        Then::EndlessFrame => {
            let endless = stream::repeat(Bytes::from_static(&[b'x'; 16 * 1024]));
            stream::iter([Bytes::from_static(b"data: ")]).chain(endless).map(Ok).boxed()
        }
    };
    stream::iter([frames.opening]).chain(tokens).map(Ok).chain(ending).boxed()
}
