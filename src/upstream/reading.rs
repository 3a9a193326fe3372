use super::framing::Framer;
use super::{Decoder, Flow, Framing, UpstreamError};
use crate::agui::{Ending, Sequencer};

/// Takes the bytes of one answer through its framing and decoder, to the sequencer.
pub struct Reading {
    framer: Framer,
    pub decoder: Box<dyn Decoder>,
}

impl Reading {
    pub fn new(framing: Framing, decoder: Box<dyn Decoder>, frame_limit: usize) -> Self {
        Self { framer: Framer::new(framing, frame_limit), decoder }
    }

    pub fn feed(&mut self, chunk: &[u8], out: &mut Sequencer) -> Result<Flow, UpstreamError> {
        self.framer.feed(chunk, &mut |frame| self.decoder.frame(frame, out))
    }

    /// The body has ended cleanly.
    pub fn finish(&mut self, out: &mut Sequencer) -> Result<Ending, UpstreamError> {
        match self.framer.finish(&mut |frame| self.decoder.frame(frame, out))? {
            Flow::End(ending) => Ok(ending),
            Flow::More => self.decoder.eof(out),
        }
    }
}
