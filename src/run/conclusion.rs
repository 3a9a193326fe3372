//! The end of a run: what it leaves in the store, and then its terminal event.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::Value;

use super::Request;
use super::Runner;
use super::ledger::Ledger;
use super::report::report;
use crate::agui::{Ending, Reason, Sequencer, Usage};
use crate::live::Feed;
use crate::quota::Permit;
use crate::store::{self, Charge, DAY, Release, Write};
use crate::upstream::UpstreamError;

pub(super) struct Run {
    pub(super) gateway: Arc<Runner>,
    pub(super) request: Box<Request>,
    pub(super) feed: Arc<Feed>,
    pub(super) out: Sequencer,
    pub(super) ledger: Ledger,
    pub(super) permit: Permit,
}

impl Run {
    pub(super) async fn drive(mut self: Box<Self>) {
        // A bug in an adapter must still free the thread and end the stream.
        let ending = AssertUnwindSafe(self.converse()).catch_unwind().await.unwrap_or(Ending::Failed(Reason::Internal));
        self.ledger.upstream_time = self.ledger.called_at.map(|called| called.elapsed()).unwrap_or_default();
        Box::pin(self.conclude(ending)).await;
    }

    /// Stores that an upstream with a memory has the input, so that a retry after a crash does not double it.
    pub(super) async fn record_acceptance(&mut self, memo: Option<Value>) {
        self.ledger.keep_memo(memo);
        match self.gateway.store.save(Write::of(&self.ledger.thread), &self.feed.run_uuid, None).await {
            Ok(true) => self.ledger.thread.version += 1,
            Ok(false) => self.feed.stop(Ending::Failed(Reason::Lost)),
            Err(error) => tracing::error!(request_id = self.request.request_id, %error, "the store is unavailable"),
        }
    }

    async fn conclude(mut self: Box<Self>, ending: Ending) {
        let mut ending = self.out.seal(ending, self.request.agent.messages_snapshot);
        self.out.hand_over(|bytes| self.feed.publish(bytes));
        self.ledger.settle(&ending, &self.out, &self.request);

        let (transcript, ledger) = (self.out.transcript(), &self.ledger);
        let changed = |state: &&Arc<Value>| ledger.state.as_ref().is_none_or(|before| before != *state);
        let write = Write {
            state: self.out.state().filter(changed).map(store::encode),
            append: transcript.added().iter().map(Into::into).collect(),
            revise: transcript.revised().map(Into::into).collect(),
            ..Write::of(&ledger.thread)
        };
        let release = Release { charge: self.charge(&ending, &write) };
        match self.gateway.store.save(write, &self.feed.run_uuid, Some(release)).await {
            Ok(true) => {}
            Ok(false) => ending = Ending::Failed(Reason::Lost),
            Err(error) => {
                ending = self.ledger.fail(UpstreamError::new(Reason::StoreUnavailable, error));
                self.gateway.store.release(&self.ledger.thread, &self.feed.run_uuid).await.ok();
            }
        }

        let Self { gateway, request, feed, out, ledger, permit } = *self;
        // Before the terminal event, so that the caller's next run finds its place free.
        drop(permit);
        report(&gateway, &request, &ending, &out, Some(&ledger));
        feed.publish(&out.finish(ending, None));
        gateway.live.runs.retire(&feed, ledger.thread_size);
    }

    /// A stream that is cut rarely reports usage, so such a run is charged at least a token per four bytes.
    fn charge(&self, ending: &Ending, write: &Write) -> Option<Charge> {
        self.request.config.limits.tokens_per_day.filter(|_| !self.ledger.certainly_undelivered())?;
        let reported = Usage::tokens(self.out.usage());
        let said = self
            .ledger
            .history
            .iter()
            .map(|message| message.text().len())
            .chain(write.append.iter().map(|m| m.body.len()));
        let context = self.request.input.context.iter().map(|entry| entry.value.len());
        let estimate = said.chain(context).sum::<usize>().div_ceil(4).max(1) as u64;
        let tokens = if ending.is_complete() && reported > 0 { reported } else { reported.max(estimate) };
        let account = self.request.account.clone()?;
        Some(Charge { account, day: store::now() / DAY, tokens: tokens.min(u32::MAX.into()).cast_signed() })
    }
}
