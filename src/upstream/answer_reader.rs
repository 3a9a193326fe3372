use serde_json::Value;

use super::framing::Framer;
use super::{Decoder, Flow, Framing, Link, Sink, UpstreamError};
use crate::agui::{Ending, Sequencer};

/// Takes the bytes of one answer through its framing and decoder, to the sequencer. The decoder sees only a [`Sink`].
pub struct AnswerReader {
    framer: Framer,
    decoder: Box<dyn Decoder>,
    held_bytes: usize,
}

impl AnswerReader {
    pub fn new(framing: Framing, decoder: Box<dyn Decoder>, frame_limit: usize) -> Self {
        Self { framer: Framer::new(framing, frame_limit), decoder, held_bytes: 0 }
    }

    pub fn feed(&mut self, chunk: &[u8], out: &mut Sequencer) -> Result<Flow, UpstreamError> {
        let mut sink = Sink::new(out, &mut self.held_bytes);
        self.framer.feed(chunk, &mut |frame| self.decoder.frame(frame, &mut sink))
    }

    /// The body has ended cleanly.
    pub fn finish(&mut self, out: &mut Sequencer) -> Result<Ending, UpstreamError> {
        let mut sink = Sink::new(out, &mut self.held_bytes);
        match self.framer.finish(&mut |frame| self.decoder.frame(frame, &mut sink))? {
            Flow::End(ending) => Ok(ending),
            Flow::More => self.decoder.eof(&mut sink),
        }
    }

    /// See [`Sink::hold`].
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn abort(&mut self, out: &mut Sequencer) {
        self.decoder.abort(&mut Sink::new(out, &mut self.held_bytes));
    }

    pub async fn confirm(&mut self, link: &Link, ending: Ending, out: &mut Sequencer) -> Result<Ending, UpstreamError> {
        self.decoder.confirm(link, ending, &mut Sink::new(out, &mut self.held_bytes)).await
    }

    pub fn wants_another_turn(&self) -> bool {
        self.decoder.wants_another_turn()
    }

    pub fn can_cancel(&self) -> bool {
        self.decoder.can_cancel()
    }

    pub async fn cancel(&mut self, link: &Link) -> Result<(), UpstreamError> {
        self.decoder.cancel(link).await
    }

    pub fn memo(&self) -> Option<Value> {
        self.decoder.memo()
    }
}
