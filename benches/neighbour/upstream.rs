//! The noisy caller's agents. Each answers in one way, whatever it is asked.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{Request, Response, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::tool_server;

pub type Frames = BoxStream<'static, Bytes>;

pub fn agents(address: SocketAddr) -> String {
    let model = |name| format!("[agents.{name}]\nurl = 'http://{address}/{name}'\nmodel = 'mock'\n");
    let agent = |name| {
        format!("[agents.{name}]\nkind = 'ag-ui'\nurl = 'http://{address}/{name}'\nhidden_state_keys = ['hidden']\n")
    };
    let guarded = model("guarded") + "guards = ['pii']\n[guards.pii]\npatterns = ['\\w+@\\w+', '\\d{16}']\n";
    let with_tools = tool_server::agents(address);
    [with_tools, ["brief", "slow", "endless", "nameless"].map(model).concat(), ["deltas"].map(agent).concat(), guarded]
        .concat()
}

pub async fn start() -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(respond)));
        }
    });
    Ok(address)
}

async fn respond(
    request: Request<Incoming>,
) -> Result<Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>> {
    let (head, mut body) = request.into_parts();
    // Only the beginning is kept, since some requests are huge.
    let mut sent = Vec::new();
    while let Some(piece) = body.frame().await.transpose()? {
        sent.extend_from_slice(piece.data_ref().filter(|_| sent.len() < 1 << 16).map_or(&[], |bytes| bytes));
    }
    let delta = |delta: Value| frame(&json!({"choices": [{"index": 0, "delta": delta}]}));
    let large = "x".repeat(16 << 10);
    let frames: Frames = match head.uri.path().split('/').nth(1) {
        Some("slow") => stream::iter([delta(json!({"content": "ok"}))]).chain(stream::pending()).boxed(),
        Some("endless") => stream::repeat(delta(json!({"content": large}))).boxed(),
        Some("nameless") => {
            stream::repeat(delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": large}}]}))).boxed()
        }
        Some("mcp") => tool_server::answer(head.uri.path().trim_start_matches("/mcp/"), &sent),
        Some("calling") if let Some(calls) = tool_server::calls(&sent) => {
            stream::iter([delta(calls), "data: [DONE]\n\n".into()]).boxed()
        }
        Some("deltas") => stream::iter(deltas()).boxed(),
        _ => {
            let last = frame(&json!({"choices": [{"index": 0, "delta": {"content": "ok"}, "finish_reason": "stop"}]}));
            stream::iter([last, "data: [DONE]\n\n".into()]).boxed()
        }
    };
    let body = StreamBody::new(frames.map(|bytes| Ok(Frame::data(bytes))).boxed());
    let response = Response::builder().header(header::CONTENT_TYPE, "text/event-stream");
    Ok(response.header("mcp-session-id", uuid::Uuid::new_v4().to_string()).body(body)?)
}

/// 200 tiny deltas of each kind, for a state with the list `rows`.
fn deltas() -> Vec<Bytes> {
    let operations = (0..200).flat_map(|n| {
        [
            json!({"op": "add", "path": "/rows/-", "value": n}),
            json!({"op": "move", "from": "/rows/0", "path": "/moved"}),
            json!({"op": "add", "path": "/hidden", "value": n}),
        ]
    });
    let deltas = operations.map(|operation| json!({"type": "STATE_DELTA", "delta": [operation]}));
    deltas.chain([json!({"type": "RUN_FINISHED", "threadId": "t", "runId": "r"})]).map(|event| frame(&event)).collect()
}

pub fn frame(event: &Value) -> Bytes {
    format!("data: {event}\n\n").into()
}
