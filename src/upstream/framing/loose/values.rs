//! JSON values one after another. One document, NDJSON and objects with nothing between them are all read alike, so
//! it does not matter which of them the content type names.

use super::{Buffer, deliver};
use crate::agui::json::Scanner;
use crate::upstream::framing::Step;
use crate::upstream::{Flow, Frame};

pub(super) struct Values {
    partial: Buffer,
    scanner: Scanner,
    /// In something that opens with no bracket or quote, and so ends with its line.
    is_bare: bool,
}

impl Values {
    pub(super) fn new(partial: Buffer) -> Self {
        Self { partial, scanner: Scanner::default(), is_bare: false }
    }

    pub(super) fn feed(&mut self, mut chunk: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        loop {
            if !self.is_bare && !self.scanner.is_in_value() {
                // `application/json-seq` puts a record separator before each value.
                let is_gap = |byte: &&u8| byte.is_ascii_whitespace() || matches!(byte, b',' | 0x1e);
                chunk = &chunk[chunk.iter().take_while(is_gap).count()..];
                self.is_bare = chunk.first().is_some_and(|first| !b"{[\"".contains(first));
            }
            let Some(size) = self.find_end(chunk) else {
                return self.partial.push(chunk).map(|()| Flow::More);
            };
            let flow = if self.partial.bytes.is_empty() {
                self.partial.check(size)?;
                deliver("message", &chunk[..size], take)?
            } else {
                self.partial.push(&chunk[..size])?;
                self.finish(take)?
            };
            if let Flow::End(_) = flow {
                return Ok(flow);
            }
            chunk = &chunk[size..];
        }
    }

    pub(super) fn finish(&mut self, take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        if self.partial.bytes.is_empty() {
            return Ok(Flow::More);
        }
        let step = deliver("message", &self.partial.bytes, take);
        self.partial.clear();
        step
    }

    /// How many bytes of `chunk` complete the current value.
    fn find_end(&mut self, chunk: &[u8]) -> Option<usize> {
        if !self.is_bare {
            return self.scanner.find_end(chunk);
        }
        let end = memchr::memchr2(b'\n', b'\r', chunk)?;
        self.is_bare = false;
        Some(end + 1)
    }
}
