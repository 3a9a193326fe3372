//! What an adapter may report. There is no variant for the start or end of a run: those belong to the sequencer.

use std::collections::HashMap;

use json_patch::Patch;
use serde_json::{Map, Value};

use super::{Content, Extra, Message, Role, Transcript, Usage, Violation};

/// Takes a decoder's updates, and shows it what they have come to.
pub trait Receiver: Send {
    fn receive(&mut self, update: Update<'_>, marks: Marks<'_>) -> Result<(), Violation>;

    /// Counts an irregularity in the upstream's stream that the decoder has mended.
    fn count_repair(&mut self);

    fn transcript(&self) -> &Transcript;

    /// The transcript's ids for calls that the upstream knows by another.
    fn renamed_calls(&self) -> &HashMap<String, String>;
}

/// One thing that the upstream did.
///
/// A `key` names an item within the run. It becomes the item's id unless the thread already has that id, in which
/// case the sequencer picks another. Text, reasoning and tool calls each have their own keys. Empty deltas, ends of
/// items that are not open, and repeats of a start are passed over, and whatever is left open is closed at the end.
/// The metadata of an empty delta still reaches its item.
#[derive(Clone, Debug)]
pub enum Update<'a> {
    /// Only needed for a role other than `assistant`, or a name: `Text` opens the message by itself.
    TextStart {
        key: &'a str,
        role: Role,
        name: Option<&'a str>,
    },
    Text {
        key: &'a str,
        delta: &'a str,
    },
    TextEnd {
        key: &'a str,
    },
    Reasoning {
        key: &'a str,
        delta: &'a str,
    },
    ReasoningEnd {
        key: &'a str,
    },
    /// `parent` is the key of the assistant message that makes the call, whether or not that has any text.
    /// On a resumed run, a call that the paused run already announced is not announced again.
    ToolCall {
        key: &'a str,
        name: &'a str,
        parent: Option<&'a str>,
    },
    /// Arguments for a call that is not open are a [`Violation`](super::Violation).
    ToolArgs {
        key: &'a str,
        delta: &'a str,
    },
    /// Gives a call without arguments `{}`. Leave a call open if the token limit may yet turn out to have cut it.
    ToolCallEnd {
        key: &'a str,
    },
    /// The result of a call of this run or an earlier one. Ends the call. Dropped if the call is unknown or answered.
    ToolResult {
        call: &'a str,
        key: Option<&'a str>,
        content: Content,
    },
    /// An opaque value that has to go back to the upstream with `entity`.
    Encrypted {
        entity: Entity<'a>,
        value: &'a str,
    },
    StepStart {
        name: &'a str,
    },
    StepEnd {
        name: &'a str,
    },
    /// The whole state. Nothing is sent unless it differs from the client's.
    State(Value),
    /// New values for some top-level keys of the state.
    StateKeys(Map<String, Value>),
    /// A patch to the state. Dropped if it does not apply.
    StatePatch(Patch),
    /// `replace: false` leaves an existing activity as it is.
    Activity {
        key: &'a str,
        activity_type: &'a str,
        content: Map<String, Value>,
        replace: bool,
    },
    /// The activity keeps its type unless one is given.
    ActivityPatch {
        key: &'a str,
        activity_type: Option<&'a str>,
        patch: Patch,
    },
    SubagentStart(Subagent<'a>),
    SubagentEnd {
        id: &'a str,
        end: SubagentEnd<'a>,
    },
    Custom {
        name: &'a str,
        value: &'a Value,
    },
    Raw {
        event: &'a Value,
        source: Option<&'a str>,
    },
    /// The usage of one model call, added to the run's. Report a cumulative count once.
    Usage(Usage),
    /// The run's return value.
    Result(Value),
    /// What the upstream says about the run as a whole, for the terminal event's `metadata`.
    RunMetadata(Extra),
    /// The upstream's last word on a message of this run or an earlier one. Its ids are keys, and a result is found by
    /// its call. What it has replaces ours and what it lacks stays, as do a user's attachments. It adds no message or
    /// call. If anything changes, the run ends with a snapshot.
    Rewrite(Box<Message>),
    /// Takes back a text, reasoning, activity or call of this turn when it ends, with a snapshot. A call takes its
    /// result with it, and stays if an interrupt names it. Nothing of an earlier turn is ever taken back.
    Withdraw(Entity<'a>),
}

/// A message or a call, by key.
#[derive(Clone, Copy, Debug)]
pub enum Entity<'a> {
    /// A text, tool or reasoning message that exists.
    Message(&'a str),
    /// A reasoning message. An encrypted value makes an empty one if there is none yet.
    Reasoning(&'a str),
    ToolCall(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub struct Subagent<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub description: Option<&'a str>,
    pub parent_subagent: Option<&'a str>,
    pub parent_call: Option<&'a str>,
    pub parent_message: Option<&'a str>,
}

#[derive(Clone, Copy, Debug)]
pub enum SubagentEnd<'a> {
    Finished {
        result: Option<&'a Value>,
    },
    Suspended {
        interrupt_ids: &'a [String],
    },
    /// Has no text, because upstream error text never reaches a client.
    Failed,
}

/// What an upstream that speaks AG-UI attached to an event besides its own fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks<'a> {
    /// The subagent that acted. Later events of an item keep the owner that it was opened with.
    pub subagent: Option<&'a str>,
    /// `metadata` and unknown fields. Fields that an event type defines are left out.
    pub extra: Option<&'a Extra>,
}
