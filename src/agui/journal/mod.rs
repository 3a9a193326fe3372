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

mod abandoned;
mod cursor;
mod snapshots;

pub use self::cursor::{Cursor, LongLines};
use self::snapshots::{downgrade, needs_downgrade};
use super::event::Event;
use super::{Content, Marks, Message, Outcome, PROTOCOL_VERSION, RunIds, State, View, json};

/// 1.0 clients fail on an event of 10 MB.
const MAX_EVENT_SIZE: usize = 9_900_000;

/// The writing end. Bytes collect here until they are handed to readers.
#[derive(Default)]
pub struct Journal {
    pending: Vec<u8>,
    handed_over: usize,
    /// The event type and item of the last `H` line.
    head: (&'static str, String),
    left_out_an_event: bool,
}

impl Journal {
    /// Carries on a journal whose run has vanished, first closing whatever that left open.
    pub fn taking_over(journal: &[u8]) -> Self {
        Self { pending: abandoned::closing_lines(journal), ..Self::default() }
    }

    /// Writes what a reader that joins a thread needs before any other event. An empty thread needs nothing.
    pub fn restate(&mut self, messages: &[Message], state: Option<&State>, view: &View) {
        let shown = view.messages(messages);
        if !shown.is_empty() {
            let messages: Vec<&Message> = shown.iter().map(AsRef::as_ref).collect();
            self.write(Event::MessagesSnapshot { messages: &messages }, Marks::default());
        }
        if let Some(snapshot) = &view.state(state) {
            self.write(Event::StateSnapshot { snapshot }, Marks::default());
        }
    }

    /// Whether `bytes`, which are whole lines, include the terminal event.
    pub fn is_ended(bytes: &[u8]) -> bool {
        let lines = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        lines.get(memchr::memrchr(b'\n', lines).map_or(0, |at| at + 1)) == Some(&b'T')
    }

    pub fn started(ids: &RunIds) -> Self {
        Self::started_by(ids, None)
    }

    pub(super) fn started_by(ids: &RunIds, parent_run_id: Option<&str>) -> Self {
        let mut journal = Self { pending: Vec::with_capacity(512), ..Self::default() };
        let (thread_id, run_id) = (ids.thread.as_str(), ids.run.as_str());
        journal.line(
            b'A',
            &Event::RunStarted { thread_id, run_id, protocol_version: Some(PROTOCOL_VERSION), parent_run_id },
        );
        journal
    }

    pub fn end(&mut self, outcome: &Outcome) {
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
        if let Event::MessagesSnapshot { messages } = event
            && let Some(fewer) = snapshots::shrink(messages, MAX_EVENT_SIZE - 100)
        {
            return self.write(
                Event::MessagesSnapshot { messages: &fewer.iter().map(AsRef::as_ref).collect::<Vec<_>>() },
                marks,
            );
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
        self.continue_delta(delta);
    }

    /// Writes a delta of the same type and item as the last unmarked one.
    pub(super) fn continue_delta(&mut self, delta: &str) {
        // Escaping makes a byte six at most.
        let mut rest = delta;
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(rest.floor_char_boundary(MAX_EVENT_SIZE / 8));
            self.line(b'D', piece);
            rest = later;
        }
    }

    fn line(&mut self, tag: u8, value: &(impl serde::Serialize + ?Sized)) {
        let start = self.pending.len();
        self.pending.push(tag);
        json::write(&mut self.pending, value);
        self.pending.push(b'\n');
        if tag != b'T' && self.pending.len() - start > MAX_EVENT_SIZE {
            self.pending.truncate(start);
            self.left_out_an_event = true;
        }
    }

    /// Whether an event was too large for any client to take, which has to fail the run.
    pub fn left_out_an_event(&self) -> bool {
        self.left_out_an_event
    }

    /// Lets the run go on without such an event, and says whether there was one.
    pub(super) fn excuse_left_out_event(&mut self) -> bool {
        std::mem::take(&mut self.left_out_an_event)
    }

    /// The bytes that readers have not been given yet.
    pub fn pending(&self) -> &[u8] {
        &self.pending
    }

    /// The size of the whole journal so far.
    pub fn size(&self) -> usize {
        self.handed_over + self.pending.len()
    }

    pub(super) fn hand_over<T>(&mut self, receive: impl FnOnce(&[u8]) -> T) -> T {
        const KEPT_CAPACITY: usize = 16 << 10;
        let received = receive(&self.pending);
        self.handed_over += self.pending.len();
        self.pending.clear();
        self.pending.shrink_to(KEPT_CAPACITY);
        received
    }

    pub fn into_pending(self) -> Vec<u8> {
        self.pending
    }
}
