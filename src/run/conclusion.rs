//! The end of a run: what it leaves in the store, then its terminal event, log line and metrics.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::time::Instant;

use super::Request;
use super::feed::Feed;
use crate::admit::Permit;
use crate::agui::{Ending, Message, Reason, Sequencer, Transcript, Usage};
use crate::gateway::Gateway;
use crate::store::{self, Charge, DAY, Release, Thread, Write};
use crate::telemetry::RunFigures;
use crate::upstream::{Answer, Delivery, UpstreamError};

pub(super) struct Run {
    pub(super) gateway: Arc<Gateway>,
    pub(super) request: Box<Request>,
    pub(super) feed: Arc<Feed>,
    pub(super) out: Sequencer,
    pub(super) ledger: Ledger,
    pub(super) permit: Permit,
}

/// The thread as the run found it, and what has happened upstream since.
pub(super) struct Ledger {
    pub(super) thread: Thread,
    thread_size: usize,
    pub(super) history: Arc<Vec<Message>>,
    pub(super) state: Option<Arc<Value>>,
    pub(super) answers: Vec<Answer>,
    pub(super) not_run: Vec<Message>,
    /// The run that raised the interrupts which this one answers.
    paused_by: Option<String>,
    /// What became of the input, until it is accepted.
    pub(super) delivery: Delivery,
    accepted: bool,
    error: Option<Box<UpstreamError>>,
    pub(super) retries: u64,
    pub(super) called_at: Option<Instant>,
    pub(super) first_output: Option<Instant>,
    upstream_time: Duration,
}

impl Ledger {
    pub(super) fn new(
        thread: Thread,
        thread_size: usize,
        history: Arc<Vec<Message>>,
        state: Option<Arc<Value>>,
        answers: Vec<Answer>,
        not_run: Vec<Message>,
        paused_by: Option<String>,
    ) -> Self {
        let (accepted, error, retries, called_at, first_output, upstream_time) = Default::default();
        let delivery = Delivery::NotSent;
        Self {
            thread,
            thread_size,
            history,
            state,
            answers,
            not_run,
            paused_by,
            delivery,
            accepted,
            error,
            retries,
            called_at,
            first_output,
            upstream_time,
        }
    }

    pub(super) fn accept(&mut self, transcript: &Transcript) {
        self.accepted = true;
        self.thread.standing.delivered(&self.not_run, |call| transcript.is_answered(call));
    }

    pub(super) fn keep_memo(&mut self, memo: Option<Value>) {
        self.thread.standing.memo = memo.or(self.thread.standing.memo.take());
    }

    pub(super) fn fail(&mut self, error: UpstreamError) -> Ending {
        self.delivery = error.delivery;
        Ending::Failed(self.error.insert(Box::new(error)).reason)
    }

    fn certainly_undelivered(&self) -> bool {
        !self.accepted && self.delivery != Delivery::Unknown
    }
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
        match self.gateway.store.save(Write::of(&self.ledger.thread), &self.feed.token, None).await {
            Ok(true) => self.ledger.thread.version += 1,
            Ok(false) => self.feed.stop(Ending::Failed(Reason::Lost)),
            Err(error) => tracing::error!(request_id = self.request.request_id, %error, "the store is unavailable"),
        }
    }

    async fn conclude(mut self: Box<Self>, ending: Ending) {
        let mut ending = self.out.seal(ending, self.request.agent.messages_snapshot);
        self.out.hand_over(|bytes| self.feed.publish(bytes));
        self.settle_standing(&ending);

        let (transcript, ledger) = (self.out.transcript(), &self.ledger);
        let changed = |state: &&Arc<Value>| ledger.state.as_ref().is_none_or(|before| before != *state);
        let write = Write {
            state: self.out.state().filter(changed).map(store::encode),
            append: transcript.added().iter().map(Into::into).collect(),
            revise: transcript.revised().map(Into::into).collect(),
            ..Write::of(&ledger.thread)
        };
        let release = Release { charge: self.charge(&ending, &write) };
        match self.gateway.store.save(write, &self.feed.token, Some(release)).await {
            Ok(true) => {}
            Ok(false) => ending = Ending::Failed(Reason::Lost),
            Err(error) => ending = self.ledger.fail(UpstreamError::new(Reason::StoreUnavailable, error)),
        }

        let Self { gateway, request, feed, out, ledger, permit } = *self;
        // Before the terminal event, so that the caller's next run finds its place free.
        drop(permit);
        report(&gateway, &request, &ending, &out, Some(&ledger));
        feed.publish(&out.finish(ending, None));
        gateway.runs.retire(&feed, ledger.thread_size);
    }

    fn settle_standing(&mut self, ending: &Ending) {
        let (undelivered, transcript) = (self.ledger.certainly_undelivered(), self.out.transcript());
        let Ledger { thread: Thread { standing, .. }, answers, history, error, paused_by, accepted, .. } =
            &mut self.ledger;
        let refused_for_good = undelivered && error.as_ref().is_some_and(|error| !error.is_transient());
        // Answers that never arrived can be given again. But cancelling is a way out even if the upstream objects.
        if undelivered && !answers.is_empty() && !(refused_for_good && answers.iter().all(|answer| answer.cancelled)) {
            standing.interrupts = answers.iter().map(|answer| answer.interrupt.clone()).collect();
            standing.paused_by = paused_by.take();
        }
        if undelivered
            && error.as_ref().is_some_and(|error| {
                matches!(error.reason, Reason::Rejected | Reason::UpstreamFailed | Reason::ContextTooLong)
            })
        {
            let input = standing.input_ids();
            let with_media = history.iter().filter(|m| m.media().next().is_some() && input.contains(&m.id));
            let refused: Vec<_> = with_media.map(|message| message.id.clone()).collect();
            standing.refused_media.extend(refused);
        }
        if ending.is_complete() {
            standing.input.clear();
        }
        if let Ending::Interrupted(interrupts) = ending {
            standing.interrupts.clone_from(interrupts);
            standing.paused_by = Some(self.request.input.run_id.clone());
        }

        // In a paused run, a call may be the upstream's own and still to be run. Otherwise only the client can answer.
        let (agent, paused) = (&self.request.agent, standing.is_paused());
        let offered =
            || self.request.input.tools.iter().filter(|_| agent.allow_client_tools).chain(&agent.remote_tools);
        let is_clients =
            |name: &String| !agent.server_tools.contains(name) && (!paused || offered().any(|tool| tool.name == *name));
        let for_client = transcript.unanswered_calls().filter(|call| is_clients(&call.function.name));
        standing.pending_calls.retain(|call| !*accepted || !transcript.is_answered(call));
        standing.pending_calls.extend(for_client.map(|call| call.id.clone()));
        standing.renamed_calls.clone_from(self.out.renamed_calls());
        if let Some(last_run) = &mut standing.last_run {
            last_run.ending = if let Ending::Interrupted(_) = ending { Ending::Success } else { ending.clone() };
        }
    }

    /// A stream that is cut rarely reports usage, so such a run is charged at least a token per four bytes.
    fn charge(&self, ending: &Ending, write: &Write) -> Option<Charge> {
        self.request.config.limits.tokens_per_day.filter(|_| !self.ledger.certainly_undelivered())?;
        let reported = tokens(self.out.usage());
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

fn tokens(usage: &[Usage]) -> u64 {
    usage.iter().map(Usage::tokens).fold(0, u64::saturating_add)
}

/// The run's log line, metrics and span. `ledger` is absent if no upstream was called.
pub(super) fn report(gateway: &Gateway, request: &Request, ending: &Ending, out: &Sequencer, ledger: Option<&Ledger>) {
    let duration = request.received.elapsed();
    let figures = RunFigures {
        agent: &request.agent.id,
        ending,
        usage: out.usage(),
        repairs: out.repairs(),
        retries: ledger.map_or(0, |ledger| ledger.retries),
        first_token: ledger.and_then(|ledger| ledger.first_output).map(|at| at.into_std() - request.received),
        duration,
        overhead: duration.saturating_sub(ledger.map(|ledger| ledger.upstream_time).unwrap_or_default()),
    };
    gateway.metrics.record_run(&figures);
    request.span.end(&request.request_id, &figures);
    let error = ledger.and_then(|ledger| Some((ledger.error.as_deref()?, ledger)));
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                request_id = request.request_id,
                trace_id = %request.span.trace_id(),
                agent = figures.agent,
                caller = request.caller.owner,
                thread = request.input.thread_id,
                run = request.input.run_id,
                outcome = ending.label(),
                reason = if let Ending::Failed(reason) = ending { Some(reason.name()) } else { None },
                ms = duration.as_millis() as u64,
                tokens = Some(tokens(out.usage())).filter(|count| *count > 0),
                upstream_status = error.and_then(|(error, _)| error.status).map(|status| status.as_u16()),
                upstream_error = error.map(|(error, ledger)| scrubbed(&error.detail, request, ledger)),
                "run"
            )
        };
    }
    if let Ending::Failed(_) = ending { log!(warn) } else { log!(info) }
}

/// Upstream error text may quote credentials and the request. Both are blanked before it reaches the log.
fn scrubbed(detail: &str, request: &Request, ledger: &Ledger) -> String {
    const READ: usize = 32 << 10;
    const KEPT: usize = 2 << 10;
    const SHORTEST_QUOTE: usize = 8;
    let mut text = detail[..detail.floor_char_boundary(READ)].to_owned();
    let tokens = request.headers.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
    for secret in request.agent.upstream.secrets().chain(tokens.filter(|token| token.len() >= SHORTEST_QUOTE)) {
        text = text.replace(secret.rsplit(' ').next().unwrap_or(secret), "[secret]");
    }
    let said = ledger.history.iter().rev().take(64).map(Message::text);
    for said in said.chain(request.input.context.iter().map(|entry| entry.value.as_str().into())) {
        // A quote may be escaped or cut short, so all that follows its opening words goes.
        let opening =
            said.split(['"', '\\', '\n', '\'']).find(|piece| piece.len() >= SHORTEST_QUOTE).unwrap_or_default();
        if let Some(at) = text.find(&opening[..opening.floor_char_boundary(24)]).filter(|_| !opening.is_empty()) {
            text.replace_range(at.., "[conversation content]");
        }
    }
    text.truncate(text.floor_char_boundary(KEPT));
    text
}
