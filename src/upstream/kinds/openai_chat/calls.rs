//! Assembles tool calls from fragments. Servers disagree on which fragments carry an id, an index or a name.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::arguments::Arguments;
use super::carried::CALL_KIND;
use super::chunk::CallFragment;
use crate::agui::{Entity, Update, Violation};
use crate::upstream::Sink;
use crate::upstream::kinds::lenient::Text;
use crate::upstream::kinds::model::Reply;

/// The sequencer limits the calls that it knows of; this covers those that never get a name.
const MAX_CALLS: usize = 1024;

/// Nothing in the stream ends a call, so all stay open until the answer does.
#[derive(Clone, Default)]
pub struct Calls(Vec<Call>);

#[derive(Clone, Default)]
struct Call {
    index: Option<i64>,
    /// As the server gave it: perhaps empty, or that of an earlier call.
    id: String,
    key: String,
    /// Empty until it has come.
    name: String,
    arguments: Arguments,
    /// How many bytes of them have been reported.
    reported: usize,
    extra_content: Option<Box<RawValue>>,
}

/// One fragment's members, each empty if absent.
struct Piece<'a> {
    index: Option<i64>,
    id: &'a str,
    name: &'a str,
    arguments: &'a str,
}

impl Call {
    fn add_arguments(&mut self, piece: &str, out: &mut Sink<'_>) {
        if self.is_placeholder() && piece.starts_with('{') {
            self.arguments = Arguments::default();
        }
        if !self.arguments.is_complete() {
            self.arguments.push(piece);
        } else if !piece.trim().is_empty() {
            // A proxy that has streamed the arguments sends them once more.
            out.count_repair();
        }
    }

    /// Some proxies open a call with `{}`, and send its real arguments afterwards.
    fn is_placeholder(&self) -> bool {
        self.arguments.text() == "{}" && self.reported == 0
    }

    fn report_arguments(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        let delta = &self.arguments.text()[self.reported..];
        self.reported += delta.len();
        out.push(Update::ToolArgs { key: &self.key, delta })
    }

    /// Whether a piece that names no other call nevertheless begins one. Where whole calls come without ids or
    /// indexes, a fresh object is all that marks the next.
    fn is_followed_by(&self, piece: &Piece<'_>) -> bool {
        if !self.arguments.is_complete() || !piece.arguments.starts_with('{') {
            return false;
        }
        let is_addressed = piece.name.is_empty() || !piece.id.is_empty() || piece.index.is_some();
        let is_same_tool = piece.name.is_empty() || piece.name == self.name;
        !(is_addressed && is_same_tool && (self.is_placeholder() || self.arguments.is_repeated_by(piece.arguments)))
    }

    /// Whether a piece with an id of its own nevertheless continues this call. Some servers mint one for each.
    fn goes_on_with(&self, piece: &Piece<'_>) -> bool {
        if piece.name.is_empty() {
            !self.arguments.is_complete()
        } else {
            piece.name == self.name && self.arguments.is_under_way()
        }
    }
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, fragment: CallFragment<'_>, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        let function = fragment.function.unwrap_or_default();
        let arguments = Text::or_json(function.arguments);
        let piece = Piece { index: fragment.index, id: &fragment.id, name: &function.name, arguments: &arguments };
        let mut name = Cow::Borrowed(piece.name);
        let at = match self.addressed(&piece) {
            Some(at) if !self.0[at].is_followed_by(&piece) => at,
            Some(at) => {
                if name.is_empty() {
                    name = Cow::Owned(self.0[at].name.clone());
                }
                self.begin(&piece, out)?
            }
            None if piece.id.is_empty() && name.is_empty() && arguments.is_empty() => return Ok(()),
            None => self.begin(&piece, out)?,
        };
        let call = &mut self.0[at];
        if let Some(extra_content) = fragment.extra_content {
            out.hold(extra_content.get().len());
            call.extra_content = Some(extra_content.to_owned());
        }
        if call.name.is_empty() && !name.is_empty() {
            call.name = name.into_owned();
            reply.call(&call.key, &call.name, out)?;
        }
        // `null` is Groq's way of saying that there are no arguments.
        if piece.arguments != "null" || !call.arguments.text().is_empty() {
            call.add_arguments(piece.arguments, out);
        }
        if call.name.is_empty() {
            out.hold(piece.arguments.len());
        } else if !call.is_placeholder() {
            call.report_arguments(out)?;
        }
        Ok(())
    }

    /// Carries each call's signature. `loose` is one that came in a delta of its own, and belongs to the first call.
    pub fn finish(&mut self, loose: Option<Box<RawValue>>, reply: &Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        if let Some(first) = self.0.first_mut() {
            first.extra_content = first.extra_content.take().or(loose);
        }
        for call in &mut self.0 {
            if call.name.is_empty() {
                return Err(Violation::NamelessCall);
            }
            call.report_arguments(out)?;
            if let Some(extra_content) = &call.extra_content {
                reply.carry(Entity::ToolCall(&call.key), CALL_KIND, extra_content, out)?;
            }
        }
        Ok(())
    }

    /// The call that a piece points to by its id or index.
    fn addressed(&self, piece: &Piece<'_>) -> Option<usize> {
        let has_index = |call: &Call| piece.index.is_none() || call.index.is_none() || call.index == piece.index;
        let has_id = |call: &Call| piece.id.is_empty() || call.id == piece.id;
        if let Some(at) = self.0.iter().rposition(|call| has_index(call) && has_id(call)) {
            return Some(at);
        }
        if piece.id.is_empty() && piece.name.is_empty() {
            return self.0.len().checked_sub(1);
        }
        self.0.iter().rposition(has_index).filter(|&at| self.0[at].goes_on_with(piece))
    }

    fn begin(&mut self, piece: &Piece<'_>, out: &mut Sink<'_>) -> Result<usize, Violation> {
        if self.0.len() >= MAX_CALLS {
            return Err(Violation::TooManyOpen);
        }
        out.hold(piece.id.len());
        let key = if piece.id.is_empty() || self.0.iter().any(|call| call.key == piece.id) {
            std::iter::repeat_with(fastrand::alphanumeric).take(9).collect()
        } else {
            piece.id.to_owned()
        };
        self.0.push(Call { index: piece.index, id: piece.id.to_owned(), key, ..Call::default() });
        Ok(self.0.len() - 1)
    }
}
