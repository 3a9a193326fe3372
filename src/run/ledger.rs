use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::Request;
use crate::agui::{Answer, Ending, Message, Reason, Sequencer, Transcript};
use crate::store::Thread;
use crate::upstream::{Delivery, UpstreamError};

/// The thread as the run found it, and what has happened upstream since.
pub(super) struct Ledger {
    pub(super) thread: Thread,
    pub(super) thread_size: usize,
    pub(super) history: Arc<Vec<Message>>,
    pub(super) state: Option<Arc<Value>>,
    pub(super) answers: Vec<Answer>,
    pub(super) not_run: Vec<Message>,
    /// The run that raised the interrupts which this one answers.
    paused_by: Option<String>,
    /// What became of the input, until it is accepted.
    pub(super) delivery: Delivery,
    accepted: bool,
    pub(super) error: Option<Box<UpstreamError>>,
    pub(super) retries: u64,
    pub(super) called_at: Option<Instant>,
    pub(super) first_output: Option<Instant>,
    pub(super) upstream_time: Duration,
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
        self.thread.machine.delivered(&self.not_run, |call| transcript.is_answered(call));
    }

    pub(super) fn keep_memo(&mut self, memo: Option<Value>) {
        self.thread.machine.memo = memo.or(self.thread.machine.memo.take());
    }

    pub(super) fn fail(&mut self, error: UpstreamError) -> Ending {
        self.delivery = error.delivery;
        Ending::Failed(self.error.insert(Box::new(error)).reason)
    }

    pub(super) fn certainly_undelivered(&self) -> bool {
        !self.accepted && matches!(self.delivery, Delivery::NotSent | Delivery::Refused)
    }

    /// Works out where the thread stands once the run has ended this way.
    pub(super) fn settle(&mut self, ending: &Ending, out: &Sequencer, request: &Request) {
        if !request.agent.upstream.abilities.side_effects && self.error.as_ref().is_some_and(|e| e.status.is_some()) {
            self.delivery = Delivery::Refused;
        }
        if self.certainly_undelivered() {
            self.take_back_input();
        }
        let machine = &mut self.thread.machine;
        if ending.is_complete() {
            machine.input.clear();
        }
        if let Ending::Interrupted(interrupts) = ending {
            machine.interrupts.clone_from(interrupts);
            machine.paused_by = Some(request.input.run_id.clone());
        }
        if let Some(last_run) = &mut machine.last_run {
            last_run.ending = if let Ending::Interrupted(_) = ending { Ending::Success } else { ending.clone() };
        }
        machine.renamed_calls.clone_from(out.renamed_calls());

        // In a paused run, a call may be the upstream's own and still to be run. Otherwise only the client can answer.
        let (agent, paused, transcript) = (&request.agent, machine.is_paused(), out.transcript());
        let offered = || request.input.tools.iter().filter(|_| agent.allow_client_tools).chain(&agent.remote_tools);
        let is_clients =
            |name: &String| !agent.server_tools.contains(name) && (!paused || offered().any(|tool| tool.name == *name));
        let for_client = transcript.unanswered_calls().filter(|call| is_clients(&call.function.name));
        machine.pending_calls.retain(|call| !self.accepted || !transcript.is_answered(call));
        machine.pending_calls.extend(for_client.map(|call| call.id.clone()));
    }

    fn take_back_input(&mut self) {
        let Self { thread: Thread { machine, .. }, answers, history, error, paused_by, .. } = self;
        let refused_for_good = error.as_ref().is_some_and(|error| !error.is_transient());
        // Answers that never arrived can be given again. But cancelling is a way out even if the upstream objects.
        let abandoned = refused_for_good && answers.iter().all(|answer| answer.cancelled);
        if !answers.is_empty() && !abandoned {
            machine.interrupts = answers.iter().map(|answer| answer.interrupt.clone()).collect();
            machine.paused_by = paused_by.take();
        }
        if let Some(Reason::Rejected | Reason::UpstreamFailed | Reason::ContextTooLong) =
            error.as_ref().map(|error| error.reason)
        {
            let input = machine.input_ids();
            let with_media = history.iter().filter(|m| m.media().next().is_some() && input.contains(&m.id));
            let refused: Vec<_> = with_media.map(|message| message.id.clone()).collect();
            machine.refused_media.extend(refused);
        }
    }
}
