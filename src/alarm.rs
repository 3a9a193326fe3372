use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::time::{Instant, Sleep, sleep_until};

/// Waits for a deadline that moves on with every token, without touching a timer for each: the timer is set again
/// only when it has gone off. It wakes the task that set it, so one task has to do all the polling.
#[derive(Default)]
pub struct Alarm(Option<(Instant, Pin<Box<Sleep>>)>);

impl Alarm {
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Instant, deadline: Instant) -> Poll<()> {
        match &self.0 {
            _ if now >= deadline => Poll::Ready(()),
            Some((set_for, _)) if now < *set_for && *set_for <= deadline => Poll::Pending,
            _ => self.0.insert((deadline, Box::pin(sleep_until(deadline)))).1.as_mut().poll(cx),
        }
    }
}
