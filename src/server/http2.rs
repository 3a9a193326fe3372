//! The idle and send timeouts for HTTP/2, whose connections answer pings whatever becomes of their streams.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use http_body::{Body, Frame, SizeHint};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How often a stream is looked at within the send timeout.
const LOOKS: u8 = 4;

tokio::task_local! {
    /// Zero while a stream waits for its body. While it waits for its reader, one more than the looks that it has had.
    static STALL: Arc<AtomicU8>;
}

/// Runs the streams of one connection.
#[derive(Clone)]
pub(super) struct Streams {
    open: watch::Sender<usize>,
    send_timeout: Duration,
}

impl Streams {
    pub(super) fn new(send_timeout: Duration) -> Self {
        Self { open: watch::Sender::new(0), send_timeout }
    }

    /// Returns once no stream has been open for `time`.
    pub(super) async fn idle_for(&self, time: Duration) {
        let mut open = self.open.subscribe();
        while open.wait_for(|open| *open == 0).await.is_ok() && timeout(time, open.changed()).await.is_ok() {}
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let open = OpenStream::new(self.open.clone());
        let stall = Arc::new(AtomicU8::new(0));
        let stream = STALL.scope(Arc::clone(&stall), stream);
        let send_timeout = self.send_timeout;
        tokio::spawn(async move {
            // Dropping a stream resets it.
            tokio::select! { biased; () = stream => {}, () = stalled(&stall, send_timeout) => {} }
            drop(open);
        });
    }
}

async fn stalled(stall: &AtomicU8, send_timeout: Duration) {
    loop {
        sleep(send_timeout / u32::from(LOOKS)).await;
        match stall.load(Ordering::Relaxed) {
            0 => {}
            looks if looks > LOOKS => return,
            looks => stall.store(looks + 1, Ordering::Relaxed),
        }
    }
}

struct OpenStream(watch::Sender<usize>);

impl OpenStream {
    fn new(open: watch::Sender<usize>) -> Self {
        open.send_modify(|open| *open += 1);
        Self(open)
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.send_modify(|open| *open -= 1);
    }
}

/// A body that tells its stream when it is the reader that has to move. hyper asks for more only once there is room.
pub(super) struct WatchedBody<B> {
    body: B,
    /// Absent on HTTP/1.1, where the socket's own timeout does this.
    stall: Option<Arc<AtomicU8>>,
}

impl<B> WatchedBody<B> {
    pub(super) fn new(body: B) -> Self {
        let stall = STALL.try_with(Arc::clone).ok();
        if let Some(stall) = &stall {
            stall.store(1, Ordering::Relaxed);
        }
        Self { body, stall }
    }
}

impl<B: Body + Unpin> Body for WatchedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        if let Some(stall) = &self.stall {
            stall.store(frame.is_ready().into(), Ordering::Relaxed);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
