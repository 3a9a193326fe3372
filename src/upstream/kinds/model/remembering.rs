use serde_json::Value;

use super::{Concession, Concessions};
use crate::agui::{Ending, Reason, Role};
use crate::upstream::{Call, Decoder, Flow, Frame, Sink, UpstreamError};

/// An API's decoder, and the concessions that the thread is to keep.
pub(super) struct Remembering<D> {
    decoder: D,
    concessions: Concessions,
    /// The id of the user message that is being answered.
    question: Option<String>,
}

impl<D> Remembering<D> {
    pub(super) fn new(decoder: D, call: &Call<'_>, concessions: Concessions) -> Self {
        let question = call.history.iter().rfind(|message| message.role == Role::User);
        Self { decoder, concessions, question: question.map(|message| message.id.clone()) }
    }

    /// A filter that stops an answer halfway stops the following ones too, for as long as its cause is in the history.
    /// No search can find that cause, since a trial ends at the first output.
    fn note_failure(&mut self, error: &UpstreamError, out: &Sink<'_>) {
        if error.reason == Reason::ContentFilter
            && !out.transcript().this_turn().is_empty()
            && let Some(question) = self.question.take()
        {
            self.concessions = self.concessions.with(&[Concession::WithoutExchange(question)]);
        }
    }
}

impl<D: Decoder> Decoder for Remembering<D> {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        self.decoder.frame(frame, out).inspect_err(|error| self.note_failure(error, out))
    }

    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        self.decoder.eof(out).inspect_err(|error| self.note_failure(error, out))
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        self.decoder.abort(out);
    }

    fn wants_another_turn(&self) -> bool {
        self.decoder.wants_another_turn()
    }

    fn memo(&self) -> Option<Value> {
        self.concessions.to_memo()
    }
}
