use serde_json::Value;

use super::framing::Framer;
use super::{Decoder, Flow, Frame, Framing, Link, Sink, ThinkTags, UpstreamError};
use crate::agui::json::Shape;
use crate::agui::{Ending, Receiver};
use crate::memory::Reservation;

/// Takes the bytes of one answer through its framing and decoder. The decoder sees only a [`Sink`].
pub struct AnswerReader {
    framer: Framer,
    decoder: Box<dyn Decoder>,
    tags: ThinkTags,
    held_bytes: usize,
    partial_frame_size: usize,
    memory: Reservation,
}

impl AnswerReader {
    pub fn new(framing: Framing, decoder: Box<dyn Decoder>, frame_limit: usize) -> Self {
        Self {
            framer: Framer::new(framing, frame_limit),
            decoder,
            tags: ThinkTags::default(),
            held_bytes: 0,
            partial_frame_size: 0,
            memory: Reservation::default(),
        }
    }

    pub fn charged_to(self, memory: Reservation) -> Self {
        Self { memory, ..self }
    }

    pub fn with_tags(self, tags: ThinkTags) -> Self {
        Self { tags, ..self }
    }

    pub fn feed(&mut self, chunk: &[u8], out: &mut dyn Receiver) -> Result<Flow, UpstreamError> {
        let mut sink = Sink::new(out, &mut self.tags, &mut self.held_bytes);
        self.partial_frame_size += chunk.len();
        let flow = self.framer.feed(chunk, &mut |frame| {
            self.partial_frame_size = 0;
            reserve_tree(&self.memory, frame)?;
            self.decoder.frame(frame, &mut sink)
        })?;
        if let Flow::End(_) = flow {
            sink.flush()?;
        }
        Ok(flow)
    }

    /// The body has ended cleanly.
    pub fn finish(&mut self, out: &mut dyn Receiver) -> Result<Ending, UpstreamError> {
        let mut sink = Sink::new(out, &mut self.tags, &mut self.held_bytes);
        let flow = self.framer.finish(&mut |frame| {
            reserve_tree(&self.memory, frame)?;
            self.decoder.frame(frame, &mut sink)
        });
        let ending = match flow? {
            Flow::End(ending) => Ok(ending),
            Flow::More => self.decoder.eof(&mut sink),
        };
        sink.flush()?;
        ending
    }

    /// See [`Sink::hold`].
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// About how many bytes have come since the last frame ended, and how many the next read will add to them. Reads
    /// grow as long as they are filled.
    pub fn incoming_bytes(&self) -> usize {
        const LARGEST_READ: usize = 64 << 10;
        self.partial_frame_size + (2 * self.partial_frame_size).min(LARGEST_READ)
    }

    pub fn abort(&mut self, out: &mut dyn Receiver) {
        let mut sink = Sink::new(out, &mut self.tags, &mut self.held_bytes);
        self.decoder.abort(&mut sink);
        // The run has failed already, so there is nothing to add if this does too.
        sink.flush().ok();
    }

    pub async fn confirm(
        &mut self,
        link: &Link,
        ending: Ending,
        out: &mut dyn Receiver,
    ) -> Result<Ending, UpstreamError> {
        let mut sink = Sink::new(out, &mut self.tags, &mut self.held_bytes);
        let ending = self.decoder.confirm(link, ending, &mut sink).await;
        sink.flush()?;
        ending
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

    pub fn handle(&self) -> Option<Value> {
        self.decoder.handle()
    }

    pub fn memo(&self) -> Option<Value> {
        self.decoder.memo()
    }
}

/// A decoder may parse all of a frame.
fn reserve_tree(memory: &Reservation, frame: Frame<'_>) -> Result<(), UpstreamError> {
    const SMALL: usize = 64 << 10;
    if frame.data.len() > SMALL {
        memory.try_grow(Shape::of(frame.data.as_bytes()).tree_size)?;
    }
    Ok(())
}
