//! Server-sent events as people write them by hand. A strict reader drops an event that has only a name, and the lines
//! of a token that holds a line break.

use serde::de::IgnoredAny;

use super::{Buffer, deliver};
use crate::upstream::framing::{Step, is_keep_alive};
use crate::upstream::{Flow, Frame};

pub(super) struct Events {
    partial_line: Buffer,
    /// A line feed that comes next belongs to the line before.
    follows_return: bool,
    event: Event,
}

struct Event {
    name: Buffer,
    data: Buffer,
    has_data: bool,
    allows_text: bool,
}

impl Events {
    pub(super) fn new(buffer: Buffer, allows_text: bool) -> Self {
        let event = Event { name: buffer.clone(), data: buffer.clone(), has_data: false, allows_text };
        Self { partial_line: buffer, follows_return: false, event }
    }

    pub(super) fn feed(&mut self, mut chunk: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        while !chunk.is_empty() {
            if std::mem::take(&mut self.follows_return) {
                chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) else { break };
            self.follows_return = chunk[end] == b'\r';
            let flow = if self.partial_line.bytes.is_empty() {
                self.partial_line.check(end)?;
                self.event.add_line(&chunk[..end], take)?
            } else {
                self.partial_line.push(&chunk[..end])?;
                let flow = self.event.add_line(&self.partial_line.bytes, take)?;
                self.partial_line.clear();
                flow
            };
            if let Flow::End(_) = flow {
                return Ok(flow);
            }
            chunk = &chunk[end + 1..];
        }
        self.partial_line.push(chunk)?;
        Ok(Flow::More)
    }

    pub(super) fn finish(&mut self, take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        self.follows_return = false;
        self.feed(b"\n\n", take)
    }
}

impl Event {
    fn add_line(&mut self, line: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        if line.is_empty() {
            return self.dispatch(take);
        }
        let (field, value) = match line.iter().position(|&byte| byte == b':') {
            Some(colon) => (&line[..colon], &line[colon + 1..]),
            None => (line, &[][..]),
        };
        let value = value.strip_prefix(b" ").unwrap_or(value);
        // Some servers leave out the blank line between events.
        let opens_another = field == b"data" || (field == b"event" && !self.name.bytes.is_empty());
        if opens_another
            && self.has_whole_object()
            && let end @ Flow::End(_) = self.dispatch(take)?
        {
            return Ok(end);
        }
        match field {
            b"data" => self.add_data(value, self.has_data),
            b"event" => self.set_name(value.trim_ascii()),
            b"" | b"id" | b"retry" | b"message" => Ok(Flow::More),
            b"error" => self.set_name(b"error").and(self.add_data(value, self.has_data)),
            _ if self.allows_text => self.add_data(line, true),
            _ => Ok(Flow::More),
        }
    }

    fn has_whole_object(&self) -> bool {
        let data = &self.data.bytes;
        // Only a first line is tried, which keeps the work linear.
        self.has_data
            && !self.allows_text
            && data.ends_with(b"}")
            && memchr::memrchr(b'\n', data).is_none()
            && serde_json::from_slice::<IgnoredAny>(data).is_ok()
    }

    fn set_name(&mut self, name: &[u8]) -> Step {
        self.name.clear();
        self.name.push(name).map(|()| Flow::More)
    }

    fn add_data(&mut self, line: &[u8], after_break: bool) -> Step {
        self.has_data = true;
        if after_break {
            self.data.push(b"\n")?;
        }
        self.data.push(line).map(|()| Flow::More)
    }

    fn dispatch(&mut self, take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        let name = String::from_utf8_lossy(&self.name.bytes);
        let step = match &*name {
            "" if self.data.bytes.is_empty() => Ok(Flow::More),
            "" => deliver("message", &self.data.bytes, take),
            name if is_keep_alive(name) => Ok(Flow::More),
            name => deliver(name, &self.data.bytes, take),
        };
        self.name.clear();
        self.data.clear();
        self.has_data = false;
        step
    }
}
