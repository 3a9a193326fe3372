//! Assembles tool calls from fragments. Servers disagree on which fragments carry an id, an index or a name.

use serde_json::value::RawValue;

use super::carried::CALL_KIND;
use super::chunk::CallFragment;
use crate::agui::{Entity, Update, Violation};
use crate::upstream::Sink;
use crate::upstream::kinds::lenient::Text;
use crate::upstream::kinds::model::Reply;

/// The sequencer limits the calls that it knows of; this covers those that never get a name.
const MAX_CALLS: usize = 1024;

/// Nothing in the stream ends a call, so all stay open until the answer does.
#[derive(Default)]
pub struct Calls(Vec<Call>);

#[derive(Default)]
struct Call {
    index: Option<i64>,
    /// As the server gave it: perhaps empty, or that of an earlier call.
    id: String,
    key: String,
    named: bool,
    /// Arguments that came before the name.
    early: String,
    /// The last character of the arguments so far, spaces aside.
    last: Option<char>,
    extra_content: Option<Box<RawValue>>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, fragment: CallFragment<'_>, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        let function = fragment.function.unwrap_or_default();
        let (id, name, arguments) = (&*fragment.id, &*function.name, Text::or_json(function.arguments).0);
        let at = match self.continued(fragment.index, id, name, &arguments) {
            Some(at) => at,
            None if id.is_empty() && name.is_empty() && arguments.is_empty() => return Ok(()),
            None => self.begin(fragment.index, id)?,
        };
        let call = &mut self.0[at];
        if let Some(extra_content) = fragment.extra_content {
            call.extra_content = Some(extra_content.to_owned());
        }
        if !call.named && !name.is_empty() {
            call.named = true;
            reply.call(&call.key, name, out)?;
            out.push(Update::ToolArgs { key: &call.key, delta: &std::mem::take(&mut call.early) })?;
        }
        // Groq's way of saying that there are no arguments.
        if call.last.is_none() && arguments == "null" {
            return Ok(());
        }
        call.last = arguments.trim_end().chars().next_back().or(call.last);
        if !call.named {
            out.hold(arguments.len());
            call.early.push_str(&arguments);
            return Ok(());
        }
        out.push(Update::ToolArgs { key: &call.key, delta: &arguments })
    }

    /// Carries each call's signature. `loose` is one that came in a delta of its own, and belongs to the first call.
    pub fn finish(&mut self, loose: Option<Box<RawValue>>, reply: &Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        if let Some(first) = self.0.first_mut() {
            first.extra_content = first.extra_content.take().or(loose);
        }
        for call in &self.0 {
            if !call.named {
                return Err(Violation::NamelessCall);
            }
            if let Some(extra_content) = &call.extra_content {
                reply.carry(Entity::ToolCall(&call.key), CALL_KIND, extra_content, out)?;
            }
        }
        Ok(())
    }

    /// The call that a fragment belongs to, unless it starts one.
    fn continued(&self, index: Option<i64>, id: &str, name: &str, arguments: &str) -> Option<usize> {
        let matches = |call: &Call| {
            (id.is_empty() || call.id == id) && (index.is_none() || call.index.is_none() || call.index == index)
        };
        let Some(at) = self.0.iter().rposition(matches) else {
            return self.0.len().checked_sub(1).filter(|_| id.is_empty() && name.is_empty());
        };
        // Where whole calls come without ids or indexes, a name and a fresh object are all that marks the next one.
        let is_next = !name.is_empty() && self.0[at].last == Some('}') && arguments.starts_with('{');
        (!is_next).then_some(at)
    }

    fn begin(&mut self, index: Option<i64>, id: &str) -> Result<usize, Violation> {
        if self.0.len() >= MAX_CALLS {
            return Err(Violation::TooManyOpen);
        }
        let key = match id.is_empty() || self.0.iter().any(|call| call.key == id) {
            true => std::iter::repeat_with(fastrand::alphanumeric).take(9).collect(),
            false => id.to_owned(),
        };
        self.0.push(Call { index, id: id.to_owned(), key, ..Call::default() });
        Ok(self.0.len() - 1)
    }
}
