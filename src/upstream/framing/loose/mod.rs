//! Bodies of hand-written services, which are often mislabelled and keep to no standard. Frames are not trimmed, since
//! a space may be a token.

mod events;
#[cfg(test)]
mod tests;
mod text;
mod values;

use std::borrow::Cow;

use encoding_rs::Encoding;

use self::events::Events;
use self::text::Characters;
use self::values::Values;
use super::{Frame, Step, as_cut_short, too_large};
use crate::agui::json;
use crate::upstream::{Flow, UpstreamError};

const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Events,
    /// One JSON value or many, with or without line breaks between them.
    Values,
    /// Each piece is a frame as it arrives, with the event [`Frame::TEXT`].
    Text,
}

/// What is known of a body before its first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expectation {
    pub form: Form,
    /// The operator has set the form. Otherwise it is the content type's, and the first bytes may overrule it.
    pub is_certain: bool,
    /// Frames may be plain text, and not only JSON.
    pub allows_text: bool,
    /// That of plain text. JSON and SSE are UTF-8 whatever their label says.
    pub charset: &'static Encoding,
}

impl Expectation {
    /// The form of a body that starts with `head`. `None` until enough has arrived to tell.
    fn form_of(self, head: &[u8]) -> Option<Form> {
        const FIELDS: [&[u8]; 7] = [b"data:", b"event:", b"id:", b"retry:", b"message:", b"error:", b":"];
        // Text that a model wrote can look like anything.
        if self.is_certain || (self.allows_text && self.form == Form::Text) {
            return Some(self.form);
        }
        let head = head.trim_ascii_start();
        if FIELDS.iter().any(|field| head.starts_with(field)) {
            return Some(Form::Events);
        }
        if FIELDS.iter().any(|field| field.starts_with(head)) {
            return None;
        }
        Some(match (self.form, self.allows_text, opens_json(head)) {
            (Form::Values, true, true) => Form::Values,
            (_, true, _) => Form::Text,
            (Form::Events, false, false) => Form::Events,
            (_, false, _) => Form::Values,
        })
    }
}

pub(super) struct Loose {
    expectation: Expectation,
    limit: usize,
    state: State,
}

enum State {
    Undecided(Vec<u8>),
    Events(Events),
    Values(Values),
    Text(Characters),
}

impl Loose {
    pub(super) fn new(expectation: Expectation, limit: usize) -> Self {
        Self { expectation, limit, state: State::Undecided(Vec::new()) }
    }

    pub(super) fn feed(&mut self, chunk: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        /// A body that has shown nothing but white space for this long is taken for what its label says.
        const PATIENCE: usize = 256;
        let head = match &mut self.state {
            State::Events(events) => return events.feed(chunk, take),
            State::Values(values) => return values.feed(chunk, take),
            State::Text(characters) => return characters.feed(chunk, false, take),
            State::Undecided(head) => head,
        };
        head.extend_from_slice(chunk);
        if BOM.starts_with(head) {
            return Ok(Flow::More);
        }
        let body = head.strip_prefix(BOM).unwrap_or(head);
        match self.expectation.form_of(&body[..body.len().min(PATIENCE)]) {
            None if body.len() < PATIENCE => Ok(Flow::More),
            form => self.begin(form, take),
        }
    }

    pub(super) fn finish(&mut self, take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        if let end @ Flow::End(_) = self.begin(self.expectation.allows_text.then_some(Form::Text), take)? {
            return Ok(end);
        }
        match &mut self.state {
            State::Events(events) => events.finish(take).map_err(as_cut_short),
            State::Values(values) => values.finish(take).map_err(as_cut_short),
            State::Text(characters) => characters.feed(&[], true, take),
            State::Undecided(_) => Ok(Flow::More),
        }
    }

    /// Settles the form, unless that has been done, and reads what has waited for it.
    fn begin(&mut self, form: Option<Form>, take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
        let State::Undecided(head) = &mut self.state else { return Ok(Flow::More) };
        let head = std::mem::take(head);
        let Expectation { form: label, allows_text, charset, .. } = self.expectation;
        let buffer = Buffer { bytes: Vec::new(), limit: self.limit };
        self.state = match form.unwrap_or(if label == Form::Text && !allows_text { Form::Values } else { label }) {
            Form::Events => State::Events(Events::new(buffer, allows_text)),
            Form::Values => State::Values(Values::new(buffer)),
            Form::Text => State::Text(Characters::new(charset)),
        };
        self.feed(head.strip_prefix(BOM).unwrap_or(&head), take)
    }
}

/// Holds part of a frame, and is used again for the next.
#[derive(Clone)]
struct Buffer {
    bytes: Vec<u8>,
    limit: usize,
}

impl Buffer {
    fn push(&mut self, more: &[u8]) -> Result<(), UpstreamError> {
        self.check(self.bytes.len() + more.len())?;
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    fn check(&self, size: usize) -> Result<(), UpstreamError> {
        if size > self.limit { Err(too_large(self.limit)) } else { Ok(()) }
    }

    fn clear(&mut self) {
        const KEPT: usize = 8 << 10;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT);
    }
}

fn opens_json(data: &[u8]) -> bool {
    matches!(data.trim_ascii_start().first(), Some(b'{' | b'[' | b'"'))
}

fn deliver(event: &str, data: &[u8], take: &mut impl FnMut(Frame<'_>) -> Step) -> Step {
    let data = if opens_json(data) { json::mend_surrogates(data) } else { Cow::Borrowed(data) };
    match str::from_utf8(&data) {
        Ok(data) => take(Frame { event, data }),
        Err(_) => take(Frame { event, data: &String::from_utf8_lossy(&data) }),
    }
}
