//! JSON values one after another. One document, NDJSON and objects with nothing between them are all read alike, so
//! it does not matter which of them the content type names.

use super::{Buffer, deliver};
use crate::upstream::framing::Step;
use crate::upstream::{Flow, Frame};

pub(super) struct Values {
    partial: Buffer,
    place: Place,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Between,
    /// In something that opens with no bracket or quote, and so ends with its line.
    Bare,
    Container,
    String,
    Escape,
}

impl Values {
    pub(super) fn new(partial: Buffer) -> Self {
        Self { partial, place: Place::Between, depth: 0 }
    }

    pub(super) fn feed(&mut self, mut chunk: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        loop {
            if self.place == Place::Between {
                // `application/json-seq` puts a record separator before each value.
                let is_gap = |byte: &&u8| byte.is_ascii_whitespace() || matches!(byte, b',' | 0x1e);
                chunk = &chunk[chunk.iter().take_while(is_gap).count()..];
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
        let mut at = 0;
        loop {
            if self.place == Place::String {
                at += memchr::memchr2(b'"', b'\\', &chunk[at..])?;
            }
            let byte = *chunk.get(at)?;
            at += 1;
            self.place = match (self.place, byte) {
                (Place::Bare, b'\n' | b'\r') => Place::Between,
                (Place::Bare, _) => Place::Bare,
                (Place::String, b'\\') => Place::Escape,
                (Place::String, _) => self.outside_string(),
                (Place::Escape, _) | (_, b'"') => Place::String,
                (_, b'{' | b'[') => {
                    self.depth += 1;
                    Place::Container
                }
                (Place::Between, _) => Place::Bare,
                (Place::Container, b'}' | b']') => {
                    self.depth -= 1;
                    self.outside_string()
                }
                (Place::Container, _) => Place::Container,
            };
            if self.place == Place::Between {
                return Some(at);
            }
        }
    }

    fn outside_string(&self) -> Place {
        if self.depth == 0 { Place::Between } else { Place::Container }
    }
}
