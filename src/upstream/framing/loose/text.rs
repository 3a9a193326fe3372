//! Plain text, passed on as it arrives but never in the middle of a character.

use encoding_rs::{Decoder, Encoding};

use crate::upstream::framing::Step;
use crate::upstream::{Flow, Frame};

pub(super) struct Characters {
    decoder: Decoder,
    piece: String,
}

impl Characters {
    pub(super) fn new(charset: &'static Encoding) -> Self {
        Self { decoder: charset.new_decoder(), piece: String::new() }
    }

    pub(super) fn feed(&mut self, chunk: &[u8], is_last: bool, take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        self.piece.clear();
        self.piece.reserve(self.decoder.max_utf8_buffer_length(chunk.len()).unwrap_or_default());
        // With that much room it reads all of the chunk.
        let _ = self.decoder.decode_to_string(chunk, &mut self.piece, is_last);
        if self.piece.is_empty() { Ok(Flow::More) } else { take(Frame { event: Frame::TEXT, data: &self.piece }) }
    }
}
