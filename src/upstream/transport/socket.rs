//! A connection's bytes in both directions. Between reads it holds only what could not be parsed yet.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use hyper::rt::{Read, ReadBuf, Write};

use super::request::WireBody;

const READ_SIZE: usize = 16 << 10;

/// A byte stream, plain or secured.
pub(super) trait Io: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Io for T {}

pub(super) struct Socket {
    io: Box<dyn Io>,
    unread: Vec<u8>,
    sending: Sending,
}

enum Sending {
    Done,
    /// A request's head and its body.
    Request(Box<Chain<Bytes, WireBody>>),
    /// A server may refuse a large request and close without reading it all. Its answer says why, so reading goes on.
    Failed,
}

impl Socket {
    pub(super) fn new(io: Box<dyn Io>) -> Self {
        Self { io, unread: Vec::new(), sending: Sending::Done }
    }

    /// The request goes out while the answer is awaited, since a server may answer before it has read everything.
    pub(super) fn send(&mut self, head: Bytes, body: WireBody) {
        self.sending = Sending::Request(Box::new(head.chain(body)));
    }

    /// Whether all has been sent and read, and the other end has neither closed nor sent anything more.
    pub(super) fn is_idle(&mut self) -> bool {
        matches!(self.sending, Sending::Done)
            && self.unread.is_empty()
            && self.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.unread
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.unread = self.unread.get(count..).unwrap_or_default().to_vec();
    }

    /// Adds to [`Socket::unread`], and says how much. Nothing means that the other end has closed.
    pub(super) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if let Sending::Request(request) = &mut self.sending
            && let Poll::Ready(sent) = poll_send(&mut self.io, cx, request)
        {
            self.sending = if sent.is_ok() { Sending::Done } else { Sending::Failed };
        }
        let mut room = [MaybeUninit::uninit(); READ_SIZE];
        let mut buffer = ReadBuf::uninit(&mut room);
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer.unfilled()))?;
        self.unread.extend_from_slice(buffer.filled());
        Poll::Ready(Ok(buffer.filled().len()))
    }
}

fn poll_send(io: &mut Box<dyn Io>, cx: &mut Context<'_>, request: &mut impl Buf) -> Poll<io::Result<()>> {
    while request.has_remaining() {
        let mut pieces = [IoSlice::new(&[]); 3];
        let count = request.chunks_vectored(&mut pieces);
        match ready!(Pin::new(&mut *io).poll_write_vectored(cx, &pieces[..count]))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            written => request.advance(written),
        }
    }
    Pin::new(io).poll_flush(cx)
}
