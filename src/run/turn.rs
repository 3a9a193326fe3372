//! One turn: attempts at the upstream's addresses, until one gives an answer or another would not be safe.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::halt::{Cut, Halt};
use super::run_loop::Run;
use crate::agui::Ending;
use crate::thread::Receipt;

impl Run {
    pub(super) async fn take_turn(&mut self, halt: &mut Halt) -> Ending {
        let began = Instant::now();
        let ending = self.make_attempts(halt).await;
        self.upstream.time += began.elapsed();
        self.upstream.may_have_worked |= matches!(self.turn.receipt, Receipt::Accepted | Receipt::Unknown);
        ending
    }

    async fn make_attempts(&mut self, halt: &mut Halt) -> Ending {
        let agent = Arc::clone(&self.request.agent);
        let mut attempts = agent.upstream.attempts();
        let size_before = self.out.journal().size();
        loop {
            let error = match self.attempt(attempts.endpoint(), halt).await {
                Ok(ending) => {
                    attempts.endpoint().record_success();
                    return ending;
                }
                Err(Cut::Halted(ending)) => return ending,
                Err(Cut::Failed(error)) => error,
            };
            // What the client has seen cannot be taken back.
            if self.out.journal().size() > size_before {
                return self.upstream.fail(error);
            }
            let address = attempts.endpoint().address();
            let Some(wait) = attempts.after(&error) else { return self.upstream.fail(error) };

            let (request_id, reason) = (self.request.request_id.as_str(), error.reason.name());
            tracing::warn!(request_id, address, reason, "an upstream attempt failed; trying again");
            self.upstream.retries += 1;
            if let Err(Cut::Halted(ending)) = halt.unless_halted(Box::pin(sleep(wait).map(Ok)).as_mut()).await {
                self.upstream.fail(error);
                return ending;
            }
        }
    }
}
