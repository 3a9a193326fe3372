//! Requests through reqwest.

use std::task::Poll;

use bytes::BytesMut;
use futures_util::{Stream, StreamExt, stream};
use reqwest::{Client, ClientBuilder, Request};

use super::{Body, IDLE_TIMEOUT, MAX_IDLE, Response, Transport, USER_AGENT};
use crate::upstream::UpstreamError;

pub(super) fn client(transport: &Transport) -> reqwest::Result<Client> {
    let builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate()
        .connect_timeout(transport.connect_timeout)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE)
        // Stalled streams must not use up the window of the connection that they share.
        .http2_initial_stream_window_size(256 << 10)
        .http2_initial_connection_window_size(1 << 30);
    let builder = transport.proxy.iter().cloned().fold(builder, ClientBuilder::proxy);
    match transport.uses_tls {
        true => builder.tls_certs_merge(transport.extra_roots.clone()).build(),
        false => builder.tls_certs_only([]).build(),
    }
}

pub(super) async fn execute(client: &Client, request: Request) -> Result<Response, UpstreamError> {
    let mut answer = client.execute(request).await?;
    let (status, headers) = (answer.status(), std::mem::take(answer.headers_mut()));
    let mut response = Response::new(gathered(answer.bytes_stream()));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

/// The connection's task hands over one chunk at a time. Giving it one more turn finds out, without a timer, whether
/// it has more, so that tokens which arrived together leave in one write.
fn gathered(chunks: impl Stream<Item = reqwest::Result<bytes::Bytes>> + Send + Unpin + 'static) -> Body {
    const ENOUGH: usize = 32 << 10;
    let (mut chunks, mut ready, mut failure, mut yielded) = (chunks.fuse(), BytesMut::new(), None, false);
    let gather = stream::poll_fn(move |cx| {
        while failure.is_none() && ready.len() < ENOUGH {
            match chunks.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(chunk))) => {
                    ready.extend_from_slice(&chunk);
                    yielded = false;
                }
                Poll::Ready(Some(Err(error))) => failure = Some(error),
                Poll::Ready(None) => break,
                Poll::Pending if ready.is_empty() => return Poll::Pending,
                Poll::Pending if yielded => break,
                Poll::Pending => {
                    yielded = true;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(if ready.is_empty() {
            failure.take().map(|error| Err(error.into()))
        } else {
            Some(Ok(ready.split().freeze()))
        })
    });
    gather.boxed()
}
