//! Timing on the token path: deadlines, and taking turns with other streams.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

/// Waits for a deadline that moves on with every token, without touching a timer for each: the timer is set again
/// only when it has gone off. It wakes the task that set it, so one task has to do all the polling.
#[derive(Default)]
pub struct Alarm(Option<(Instant, Pin<Box<Sleep>>)>);

impl Alarm {
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Instant, deadline: Instant) -> Poll<()> {
        if now >= deadline {
            return Poll::Ready(());
        }
        if let Some((set_for, _)) = &self.0
            && now < *set_for
            && *set_for <= deadline
        {
            return Poll::Pending;
        }
        let (_, timer) = self.0.insert((deadline, Box::pin(sleep_until(deadline))));
        // This is the timer's only poll, and tokio would skip it in a task that has used up its turn.
        pin!(unconstrained(timer.as_mut())).poll(cx)
    }
}

/// Has the task polled again, but only after its thread has looked at its sockets and timers.
pub fn yield_turn<T>(cx: &mut Context<'_>) -> Poll<T> {
    if pin!(tokio::task::yield_now()).poll(cx).is_ready() {
        cx.waker().wake_by_ref();
    }
    Poll::Pending
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::time::Duration;

    use tokio::task::coop::{consume_budget, has_budget_remaining};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_goes_off_though_it_was_set_by_a_task_that_had_used_up_its_turn() {
        let began = Instant::now();
        let waiting = tokio::spawn(async move {
            while has_budget_remaining() {
                consume_budget().await;
            }
            let mut alarm = Alarm::default();
            poll_fn(|cx| alarm.poll(cx, Instant::now(), began + Duration::from_secs(1))).await;
        });
        tokio::time::timeout(Duration::from_hours(1), waiting).await.unwrap().unwrap();
        assert_eq!(began.elapsed(), Duration::from_secs(1));
    }
}
