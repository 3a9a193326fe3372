//! What the server holds for a thread. It checks little itself, so each run starts by reading this.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::is_missing;
use super::reducers::Reducer;
use super::wire::{Author, Message};
use crate::agui::Reason;
use crate::upstream::kinds::graph::{Members, lenient};
use crate::upstream::{Call, Link, UpstreamError};

/// The run metadata that names a turn's first user message. The server copies it onto the run's checkpoints.
pub const TURN_KEY: &str = "agui_turn";

/// What decides which keys of the state a resume may update. It is kept with the thread.
#[derive(Default, Serialize, Deserialize)]
pub struct Memo {
    /// The keys that the page has been shown. They stand in for the input schema where the server gives none.
    pub reported_keys: Vec<String>,
    /// The checkpoint that was last updated. Updates pile up on it, and a second one for a key fails the run.
    pub updated_checkpoint: Option<String>,
}

impl Memo {
    pub fn of(call: &Call<'_>) -> Self {
        call.memo.and_then(|memo| Self::deserialize(memo).ok()).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Checkpoint {
    pub id: Option<String>,
    /// Everything but the messages.
    pub values: Map<String, Value>,
    /// Those of the keys that the run changes, as far as they are known.
    pub reducers: HashMap<String, Reducer>,
    pub messages: Vec<Saved>,
    /// The nodes that run next.
    pub next: Vec<String>,
    pub interrupt_ids: Vec<String>,
    /// The input that was about to be applied, if this is where a run began.
    pub input: Option<Value>,
    pub open_calls: Vec<OpenCall>,
    /// The messages as the server has them, if its reducer would take them back as they are.
    listed: Option<Box<RawValue>>,
    /// The thread exists, but its state is over the frame limit, so nothing else here is known.
    pub is_too_large: bool,
    /// A frame of the `events` mode, which holds the state twice, may be over the limit.
    pub is_large: bool,
}

/// A call that has no result.
pub struct OpenCall {
    pub id: String,
    /// The position of the message that made it.
    pub at: usize,
    /// Whether the conversation has gone on since, so that a result at its end would not follow the call.
    pub is_buried: bool,
}

pub struct Saved {
    pub id: String,
    pub author: Author,
    pub text: String,
}

#[derive(Deserialize)]
struct Snapshot<'a> {
    #[serde(borrow)]
    values: Option<&'a RawValue>,
    next: Option<Vec<String>>,
    #[serde(borrow)]
    tasks: Option<Vec<Task<'a>>>,
    checkpoint: Option<Position>,
}

#[derive(Deserialize)]
struct Position {
    checkpoint_id: Option<String>,
}

#[derive(Deserialize)]
struct Task<'a> {
    name: String,
    interrupts: Option<Vec<Open>>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Open {
    id: Option<String>,
}

impl Checkpoint {
    /// An empty one if the server does not have the thread.
    pub async fn latest(link: &Link, thread: &str) -> Result<Self, UpstreamError> {
        match link.fetch(link.get(&["threads", thread, "state"])).await {
            Ok(body) => Ok(Self { is_large: body.len() > link.frame_limit() / 3, ..Self::parse(&body)? }),
            Err(error) if is_missing(&error) => Ok(Self::default()),
            Err(error) if error.reason == Reason::FrameTooLarge => Ok(Self { is_too_large: true, ..Self::default() }),
            Err(error) => Err(error),
        }
    }

    /// Where the newest run of a turn began.
    pub async fn before_turn(link: &Link, thread: &str, turn: &str) -> Result<Option<Self>, UpstreamError> {
        let filter = json!({"limit": 1, "metadata": {"source": "input", TURN_KEY: turn}});
        let body = match link.fetch(link.post(&["threads", thread, "history"], &filter)).await {
            Err(error) if error.reason == Reason::FrameTooLarge => return Ok(None),
            body => body?,
        };
        Ok(serde_json::from_slice::<Vec<Snapshot<'_>>>(&body)?.into_iter().next().map(Self::from))
    }

    pub fn parse(body: &[u8]) -> Result<Self, UpstreamError> {
        Ok(serde_json::from_slice::<Snapshot<'_>>(body)?.into())
    }

    pub fn exists(&self) -> bool {
        self.id.is_some() || self.is_too_large
    }

    /// The messages as input, for changes that the reducer can make only by starting over.
    pub fn messages_as_input(&self) -> Option<Vec<Value>> {
        let messages: Vec<Value> = lenient(self.listed.as_deref()?)?;
        Some(messages.into_iter().map(with_invalid_calls_listed).collect())
    }

    pub fn into_message_ids(self) -> impl Iterator<Item = String> {
        self.messages.into_iter().map(|message| message.id)
    }
}

impl From<Snapshot<'_>> for Checkpoint {
    fn from(snapshot: Snapshot<'_>) -> Self {
        let mut values: Members<'_> = snapshot.values.and_then(lenient).unwrap_or_default();
        let listed = values.remove("messages");
        let messages: Vec<Message<'_>> = listed.into_iter().flat_map(Message::list).collect();
        let open_calls = open_calls(&messages);
        let is_readable = listed.is_some_and(|listed| Message::entries(listed).len() == messages.len());
        let goes_back_in = is_readable && messages.iter().all(Message::is_coerced);
        let tasks = snapshot.tasks.unwrap_or_default();
        Self {
            id: snapshot.checkpoint.and_then(|position| position.checkpoint_id),
            values: values.to_map(|_| true),
            messages: messages.into_iter().map(Saved::from).collect(),
            reducers: HashMap::new(),
            open_calls,
            listed: if goes_back_in { listed.map(ToOwned::to_owned) } else { None },
            is_too_large: false,
            is_large: false,
            next: snapshot.next.unwrap_or_default(),
            input: tasks.iter().find(|task| task.name == "__start__").and_then(|task| lenient(task.result?)),
            interrupt_ids: tasks
                .into_iter()
                .filter_map(|task| task.interrupts)
                .flatten()
                .filter_map(|open| open.id)
                .collect(),
        }
    }
}

impl From<Message<'_>> for Saved {
    fn from(message: Message<'_>) -> Self {
        Self { id: message.id().to_owned(), author: message.author(), text: message.text() }
    }
}

fn open_calls(messages: &[Message<'_>]) -> Vec<OpenCall> {
    let last_turn = messages.iter().rposition(|message| message.author() != Author::Tool);
    let mut open: Vec<OpenCall> = Vec::new();
    for (at, message) in messages.iter().enumerate() {
        for answered in message.answers() {
            open.retain(|call| call.id != answered);
        }
        if message.author() == Author::Ai {
            let ids = message.calls().into_iter().filter_map(|call| call.id);
            open.extend(ids.map(|id| OpenCall { id: id.to_string(), at, is_buried: Some(at) != last_turn }));
        }
    }
    open
}

/// Input has no form for a call whose arguments do not parse, and its result must not be left without one.
fn with_invalid_calls_listed(mut message: Value) -> Value {
    let invalid = message.as_object_mut().and_then(|members| members.shift_remove("invalid_tool_calls"));
    if let (Some(Value::Array(invalid)), Some(Value::Array(calls))) = (invalid, message.get_mut("tool_calls")) {
        calls.extend(invalid.iter().map(|call| json!({"id": call["id"], "name": call["name"], "args": {}})));
    }
    message
}
