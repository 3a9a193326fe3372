//! A response's body, as the bytes that the upstream meant.

use std::io;

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::CONTENT_ENCODING;
use tokio::io::{AsyncBufRead, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::agui::Reason;
use crate::upstream::UpstreamError;

/// Chunks that arrived together are ready one after another, so a reader that takes them until it has to wait can
/// pass them on in one write. It may be polled again after its end.
pub type Body = BoxStream<'static, Result<Bytes, UpstreamError>>;
pub type Response = http::Response<Body>;

pub(super) fn broken_off(error: impl std::error::Error) -> UpstreamError {
    UpstreamError::caused_by(Reason::Truncated, &error)
}

/// Undoes the compression of a server that pays no heed to `Accept-Encoding`.
pub(super) fn decoded(mut response: Response) -> Response {
    let Some(coding) = response.headers_mut().remove(CONTENT_ENCODING) else { return response };
    response.map(|body| match coding.as_bytes().to_ascii_lowercase().as_slice() {
        b"gzip" | b"x-gzip" => {
            let mut decoder = GzipDecoder::new(reader(body));
            decoder.multiple_members(true);
            chunks(decoder)
        }
        b"deflate" => chunks(ZlibDecoder::new(reader(body))),
        b"br" | b"zstd" => {
            let problem = format!("the answer is compressed with {coding:?}, though no compression was asked for");
            stream::iter([Err(UpstreamError::new(Reason::Malformed, problem))]).boxed()
        }
        // Servers send `identity`, `none` and even `utf-8` to say that there is none.
        _ => body,
    })
}

fn reader(body: Body) -> impl AsyncBufRead {
    StreamReader::new(body.map_err(io::Error::other))
}

fn chunks(decoder: impl AsyncRead + Send + 'static) -> Body {
    let explained = |error: io::Error| match error.downcast::<UpstreamError>() {
        Ok(error) => error,
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => UpstreamError::new(Reason::Truncated, error),
        Err(error) => UpstreamError::new(Reason::Malformed, error),
    };
    ReaderStream::new(decoder).map_err(explained).boxed()
}
