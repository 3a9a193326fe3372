//! Keeps large work off the worker threads, which other callers' tokens pass through.

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinError, spawn_blocking};

use super::Reservation;

enum Progress<F: Future> {
    Done(F::Output),
    Unfinished(Pin<Box<F>>),
}

/// Polls `work` here while `memory` is small, and on a thread of the blocking pool while it is large. No thread is
/// held while the work waits. The work has this task's waker throughout, so it may keep one.
pub async fn off_worker_when_large<F>(memory: Reservation, mut work: Pin<Box<F>>) -> F::Output
where
    F: Future<Output: Send> + Send + 'static,
{
    loop {
        let here = poll_fn(|cx| {
            if !memory.is_large()
                && let Poll::Ready(output) = work.as_mut().poll(cx)
            {
                return Poll::Ready(Some(output));
            }
            if memory.is_large() { Poll::Ready(None) } else { Poll::Pending }
        });
        if let Some(output) = here.await {
            return output;
        }
        match Box::pin(while_large(memory.clone(), work)).await {
            Progress::Done(output) => return output,
            Progress::Unfinished(rest) => work = rest,
        }
    }
}

/// Has another task do the polling, and passes every wake-up on to it.
async fn while_large<F>(memory: Reservation, work: Pin<Box<F>>) -> Progress<F>
where
    F: Future<Output: Send> + Send + 'static,
{
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let (wake_ups, woken) = mpsc::channel(1);
    let mut polling = tokio::spawn(poll_when_woken(memory, work, waker, woken));
    let ended = poll_fn(|cx| {
        wake_ups.try_send(()).ok();
        polling.poll_unpin(cx)
    });
    returned(ended.await).await
}

async fn poll_when_woken<F>(
    memory: Reservation,
    mut work: Pin<Box<F>>,
    waker: Waker,
    mut woken: mpsc::Receiver<()>,
) -> Progress<F>
where
    F: Future<Output: Send> + Send + 'static,
{
    while woken.recv().await.is_some() && memory.is_large() {
        let _turn = memory.turn_to_work().await;
        let waker = waker.clone();
        match returned(spawn_blocking(move || poll_once(work, &waker)).await).await {
            Progress::Unfinished(rest) => work = rest,
            done => return done,
        }
    }
    Progress::Unfinished(work)
}

fn poll_once<F: Future>(mut work: Pin<Box<F>>, waker: &Waker) -> Progress<F> {
    // Inside `block_on` tokio makes the work yield now and then, which is when a run looks at its limits.
    let polled = Handle::current().block_on(async { work.as_mut().poll(&mut Context::from_waker(waker)) });
    match polled {
        Poll::Ready(output) => Progress::Done(output),
        Poll::Pending => Progress::Unfinished(work),
    }
}

/// Passes a panic on. A task is cancelled only with its runtime, which is then about to drop this one too.
async fn returned<T>(joined: Result<T, JoinError>) -> T {
    match joined.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        Err(Err(_)) => std::future::pending().await,
    }
}
