//! A run's events, encoded once for all readers.
//!
//! The journal is lines of text, and the first byte of a line says what it holds:
//!
//! | Byte | The rest of the line |
//! |---|---|
//! | `A`, `N`, `O` | an event for all readers, for new (1.0) ones, or for old ones |
//! | `H` | the head of the delta events that follow: their JSON up to `"delta":` |
//! | `D` | a delta, as a JSON string |
//! | `T` | the [`Outcome`], from which each reader makes its terminal event |
//!
//! A token therefore takes a few bytes more than its text, which makes it cheap to keep whole runs for reattaching.
//! A byte offset is an event id, and a journal can be copied between replicas as it is.

use std::ops::Range;

use bytes::BytesMut;
use serde_json::Value;

use super::event::Event;
use super::sse::Framer;
use super::{Content, Dialect, Marks, Message, Outcome, PROTOCOL_VERSION, Role, RunIds, json};

/// The writing end. Bytes collect here until they are handed to readers.
#[derive(Default)]
pub struct Journal {
    pending: Vec<u8>,
    handed_over: usize,
    /// The event type and item of the last `H` line.
    head: (&'static str, String),
}

impl Journal {
    /// The journal of a run that calls no upstream.
    pub fn of_outcome(outcome: &Outcome) -> Vec<u8> {
        let mut journal = Self::started(&outcome.ids);
        journal.end(outcome);
        journal.pending
    }

    /// A journal of only a terminal event, to complete one whose run has vanished.
    pub fn ending(outcome: &Outcome) -> Vec<u8> {
        let mut journal = Self::default();
        journal.end(outcome);
        journal.pending
    }

    /// What a reader that joins a thread needs before any other event. An empty thread needs nothing.
    pub fn of_snapshots(messages: &[Message], state: Option<&Value>) -> Vec<u8> {
        let mut journal = Self::default();
        if !messages.is_empty() {
            let messages: Vec<&Message> = messages.iter().collect();
            journal.write(Event::MessagesSnapshot { messages: &messages }, Marks::default());
        }
        if let Some(snapshot) = state {
            journal.write(Event::StateSnapshot { snapshot }, Marks::default());
        }
        journal.pending
    }

    /// Whether `bytes`, which are whole lines, include the terminal event.
    pub fn is_ended(bytes: &[u8]) -> bool {
        let lines = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        lines.get(memchr::memrchr(b'\n', lines).map_or(0, |at| at + 1)) == Some(&b'T')
    }

    pub(super) fn started(ids: &RunIds) -> Self {
        let mut journal = Self { pending: Vec::with_capacity(512), ..Self::default() };
        let (thread_id, run_id) = (ids.thread.as_str(), ids.run.as_str());
        journal.line(b'A', &Event::RunStarted { thread_id, run_id, protocol_version: Some(PROTOCOL_VERSION) });
        journal
    }

    pub(super) fn end(&mut self, outcome: &Outcome) {
        self.line(b'T', outcome);
    }

    pub(super) fn write(&mut self, event: Event<'_>, marks: Marks<'_>) {
        if let Marks { subagent: None, extra: None } = marks {
            match event {
                Event::TextMessageContent { message_id, delta } => {
                    return self.delta(r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"#, message_id, delta);
                }
                Event::ReasoningMessageContent { message_id, delta } => {
                    return self.delta(r#"{"type":"REASONING_MESSAGE_CONTENT","messageId":"#, message_id, delta);
                }
                Event::ToolCallArgs { tool_call_id, delta } => {
                    return self.delta(r#"{"type":"TOOL_CALL_ARGS","toolCallId":"#, tool_call_id, delta);
                }
                _ => {}
            }
        }
        let audience = if self.write_downgraded(event, marks) { b'N' } else { b'A' };
        self.line(audience, &event.marked(marks));
    }

    /// Writes what a pre-1.0 client gets in place of `event`, and says whether that is anything other than `event`.
    /// Those clients know neither subagents nor tool results made of parts.
    fn write_downgraded(&mut self, event: Event<'_>, marks: Marks<'_>) -> bool {
        let untagged = Marks { subagent: None, ..marks };
        match event {
            Event::SubagentStarted { .. } | Event::SubagentFinished { .. } | Event::SubagentError { .. } => {}
            // Without its tag, a subagent's step could clash with an open step of the same name.
            Event::StepStarted { .. } | Event::StepFinished { .. } if marks.subagent.is_some() => {}
            Event::ToolCallResult { message_id, tool_call_id, content: parts @ Content::Parts(_), role } => {
                let content = &Content::Text(parts.text().into_owned());
                self.line(b'O', &Event::ToolCallResult { message_id, tool_call_id, content, role }.marked(untagged));
            }
            Event::MessagesSnapshot { messages } if messages.iter().any(|message| needs_downgrade(message)) => {
                let downgraded: Vec<Message> = messages.iter().map(|message| downgrade(message)).collect();
                let messages: Vec<&Message> = downgraded.iter().collect();
                self.line(b'O', &Event::MessagesSnapshot { messages: &messages });
            }
            _ if marks.subagent.is_some() => self.line(b'O', &event.marked(untagged)),
            _ => return false,
        }
        true
    }

    fn delta(&mut self, opening: &'static str, id: &str, delta: &str) {
        if self.head.0 != opening || self.head.1 != id {
            self.head.0 = opening;
            id.clone_into(&mut self.head.1);
            self.pending.push(b'H');
            self.pending.extend_from_slice(opening.as_bytes());
            json::write(&mut self.pending, id);
            self.pending.extend_from_slice(b",\"delta\":\n");
        }
        self.line(b'D', delta);
    }

    fn line(&mut self, tag: u8, value: &(impl serde::Serialize + ?Sized)) {
        self.pending.push(tag);
        json::write(&mut self.pending, value);
        self.pending.push(b'\n');
    }

    /// The bytes that readers have not been given yet.
    pub fn pending(&self) -> &[u8] {
        &self.pending
    }

    /// The size of the whole journal so far.
    pub fn size(&self) -> usize {
        self.handed_over + self.pending.len()
    }

    pub(super) fn hand_over(&mut self, receive: impl FnOnce(&[u8])) {
        const KEPT_CAPACITY: usize = 16 << 10;
        receive(&self.pending);
        self.handed_over += self.pending.len();
        self.pending.clear();
        self.pending.shrink_to(KEPT_CAPACITY);
    }

    pub(super) fn into_pending(self) -> Vec<u8> {
        self.pending
    }
}

fn needs_downgrade(message: &Message) -> bool {
    message.subagent_run_id.is_some()
        || (message.role == Role::Tool && matches!(message.content, Some(Content::Parts(_))))
        || message.media().any(|(_, media)| matches!(media.source, super::Source::File { .. }))
}

fn downgrade(message: &Message) -> Message {
    let mut old = Message { subagent_run_id: None, ..message.clone() };
    if let Some(Content::Parts(parts)) = &mut old.content {
        if message.role == Role::Tool {
            old.content = Some(Content::Text(message.text().into_owned()));
        } else {
            parts
                .retain(|part| !matches!(part.media(), Some((_, m)) if matches!(m.source, super::Source::File { .. })));
        }
    }
    old
}

/// A reader's place in a journal.
#[derive(Clone, Default)]
pub struct Cursor {
    offset: usize,
    head: Range<usize>,
    ended: bool,
    downgraded: bool,
}

impl Cursor {
    /// The place after the event with this offset, if the journal has such an event.
    pub fn after(journal: &[u8], offset: usize) -> Option<Self> {
        let mut cursor = Self::default();
        while cursor.offset < offset {
            cursor.next_line(journal)?;
        }
        (cursor.offset == offset).then_some(cursor)
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Whether the terminal event has been read.
    pub fn is_ended(&self) -> bool {
        self.ended
    }

    /// Whether this reader was given less than a 1.0 client would have been.
    pub fn was_downgraded(&self) -> bool {
        self.downgraded
    }

    /// Writes SSE frames for the next events, until the journal has no more or `out` holds `enough` bytes.
    /// With an `id_prefix`, each frame has an id: the prefix and the event's offset.
    pub fn read(
        &mut self,
        journal: &[u8],
        dialect: Dialect,
        id_prefix: Option<&str>,
        enough: usize,
        out: &mut BytesMut,
    ) {
        let framer = Framer::new(dialect, id_prefix);
        while out.len() < enough {
            let Some((tag, json)) = self.next_line(journal) else { break };
            match (tag, dialect.versioned) {
                (b'D', _) => {
                    let head = journal.get(self.head.clone()).unwrap_or_default();
                    framer.frame(self.offset, head, &[json, b"}"], out);
                }
                (b'A', _) | (b'N', true) | (b'O', false) => framer.frame(self.offset, json, &[], out),
                (b'N', false) => self.downgraded = true,
                (b'T', _) => framer.terminal(self.offset, json, out),
                _ => {}
            }
        }
    }

    fn next_line<'j>(&mut self, journal: &'j [u8]) -> Option<(u8, &'j [u8])> {
        let (&tag, rest) = journal.get(self.offset..)?.split_first()?;
        let json = &rest[..memchr::memchr(b'\n', rest)?];
        let start = self.offset + 1;
        self.offset = start + json.len() + 1;
        match tag {
            b'H' => self.head = start..start + json.len(),
            b'T' => self.ended = true,
            _ => {}
        }
        Some((tag, json))
    }
}
