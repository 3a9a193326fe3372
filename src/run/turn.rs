//! One turn: attempts at the upstream's addresses, until one gives an answer or another would not be safe.
//! A model that refuses gets to find out why, and one that cannot answer gives way to its fallback.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::halt::{Cut, Halt};
use super::run_loop::Run;
use crate::agui::{Ending, Reason};
use crate::config::Agent;
use crate::thread::Receipt;
use crate::upstream::UpstreamError;

impl Run {
    pub(super) async fn take_turn(&mut self, halt: &mut Halt) -> Ending {
        if self.turn.number > 1 && self.turn.inherited.is_none() && self.has_spent_its_budget() {
            return Ending::Failed(Reason::BudgetSpent);
        }
        let began = Instant::now();
        let size_before = self.out.output_size();
        // A model can be asked again from any point. Tools cannot, so they run to their end.
        halt.may_leave = self.is_recoverable && !self.request.agent.upstream.abilities.side_effects;
        let ending = loop {
            let error = match self.make_attempts(halt).await {
                Ok(ending) | Err(Cut::Halted(ending)) => break ending,
                Err(Cut::Failed(error)) => error,
            };
            let has_fallback = self.upstream.fallbacks_used < self.request.fallbacks.len();
            if !has_fallback || !is_for_a_fallback(&error) || self.out.output_size() > size_before {
                break self.upstream.fail(error);
            }
            self.upstream.fallbacks_used += 1;
            self.upstream.retries += 1;
            let (request_id, reason) = (self.request.request_id.as_str(), error.reason.name());
            tracing::warn!(request_id, reason, fallback = self.answering_agent().id, "the model cannot answer");
        };
        halt.may_leave = false;
        self.upstream.time += began.elapsed();
        self.upstream.may_have_worked |= matches!(self.turn.receipt, Receipt::Accepted | Receipt::Unknown);
        // A model's adapter finds out what is objected to, so the thread need not give up any input on suspicion.
        let is_objection =
            matches!(ending, Ending::Failed(Reason::Rejected | Reason::UpstreamFailed | Reason::ContextTooLong));
        if is_objection && self.request.agent.upstream.adapter.model().is_some() {
            self.turn.receipt = Receipt::Accepted;
        }
        ending
    }

    fn has_spent_its_budget(&self) -> bool {
        self.permit.tokens_left().is_some_and(|left| self.charge(&Ending::Success).used.tokens().unsigned_abs() >= left)
    }

    /// The run's own agent, or the fallback that has taken over.
    pub(super) fn answering_agent(&self) -> &Arc<Agent> {
        self.request.route(self.upstream.fallbacks_used).0
    }

    async fn make_attempts(&mut self, halt: &mut Halt) -> Result<Ending, Cut> {
        let agent = Arc::clone(self.answering_agent());
        let mut attempts = agent.upstream.attempts();
        let mut endpoint = attempts.endpoint();
        let mut refusal: Option<Box<UpstreamError>> = None;
        let size_before = self.out.output_size();
        loop {
            let error = match self.attempt(endpoint, refusal.as_deref(), halt).await {
                Ok(ending) => {
                    endpoint.record_success();
                    return Ok(ending);
                }
                // What the client has seen cannot be taken back.
                Err(Cut::Failed(error)) if self.out.output_size() == size_before => error,
                Err(cut) => return Err(cut),
            };
            let Some(wait) = attempts.after(&error) else {
                if refusal.is_some() || !error.may_be_refusal() || agent.upstream.adapter.model().is_none() {
                    return Err(Cut::Failed(error));
                }
                refusal = Some(Box::new(error));
                continue;
            };

            let (request_id, reason) = (self.request.request_id.as_str(), error.reason.name());
            tracing::warn!(
                request_id,
                address = endpoint.address(),
                reason,
                "an upstream attempt failed; trying again"
            );
            self.upstream.retries += 1;
            endpoint = attempts.endpoint();
            if let Err(halted) = halt.unless_halted(Box::pin(sleep(wait).map(Ok)).as_mut()).await {
                self.upstream.fail(error);
                return Err(halted);
            }
        }
    }
}

/// Another model is no way around a content filter, and no cure for a failure of the gateway's own.
fn is_for_a_fallback(error: &UpstreamError) -> bool {
    !matches!(error.reason, Reason::ContentFilter | Reason::Blocked | Reason::NothingToSend | Reason::StoreUnavailable)
}
