//! What a thread gives up, or says differently, so that its model accepts it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::agui::Role;
use crate::upstream::Call;
use crate::upstream::kinds::model::{Issuer, Settings, caller_data};

/// These are stored with threads, so variants may be added but never renamed. Messages are named by their ids.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concession {
    /// A request field that the gateway adds of its own accord.
    WithoutField(String),
    /// `max_tokens` goes as `max_completion_tokens`.
    CompletionTokens,
    /// The model is not made to call the tool that the run requires.
    FreeToolChoice,
    /// The instructions open the first user message.
    NoSystemRole,
    /// The conversation begins with the user, and no two user messages are neighbours.
    AlternateRoles,
    /// Nine letters and digits, which is the one form that every provider takes.
    ShortCallIds,
    /// Every assistant message has `reasoning_content`, if only as `""`.
    ReasoningOnEveryMessage,
    /// Tool schemas keep only the keywords that every provider knows.
    SimpleSchemas,
    /// Calls and results are told as text whenever a request has no tools.
    ToollessCallsAsText,
    /// Calls and results up to this message are told as text.
    CallsAsTextThrough(String),
    /// Only the current exchange keeps its reasoning, signatures and the provider's own calls.
    NoEarlierReasoning,
    /// Messages up to this one lose those.
    NoReasoningThrough(String),
    WithoutMedia {
        message: String,
        part: usize,
    },
    /// A tool's result gives way to a note.
    WithoutResult(String),
    /// A user message, and all that answers it.
    WithoutExchange(String),
    /// All that came before this user message.
    StartAt(String),
    /// No text of the messages up to this one is longer than so many bytes.
    ShortTexts {
        through: String,
        limit: usize,
    },
    /// Nor are the page's context and state together.
    ShortCallerData(usize),
    /// Only so many tools are offered.
    MaxTools(usize),
    /// A tool, by the [`digest`] of its definition, so that a corrected one is offered again.
    WithoutTool(String),
    /// The page's context and state, by their [`digest`].
    WithoutCallerData(String),
}

impl Concession {
    /// Whether the model still gets all that it would have, in another form.
    pub(super) fn loses_nothing(&self) -> bool {
        matches!(
            self,
            Self::WithoutField(_)
                | Self::CompletionTokens
                | Self::NoSystemRole
                | Self::AlternateRoles
                | Self::ShortCallIds
                | Self::ReasoningOnEveryMessage
                | Self::ToollessCallsAsText
        )
    }
}

pub fn digest(value: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(serde_json::to_vec(value).unwrap_or_default())[..8])
}

/// What a thread has conceded to one model. It is kept in the thread's memo, beside what other models were conceded.
#[derive(Clone)]
pub struct Concessions {
    issuer: Issuer,
    /// The agent's, which the thread does not store.
    learnt: Vec<Concession>,
    made: Vec<Concession>,
    /// By issuer, as it is stored.
    stored: Map<String, Value>,
}

impl Concessions {
    const MEMO_KEY: &str = "needed";

    pub fn recall(settings: &Settings, call: &Call<'_>) -> Self {
        let issuer = &settings.issuer;
        let stored = call.memo.and_then(|memo| memo[Self::MEMO_KEY].as_object()).cloned().unwrap_or_default();
        let own = stored.get(issuer.tag()).and_then(Value::as_array).into_iter().flatten();
        let known = own.filter_map(|concession| Concession::deserialize(concession).ok());
        let made = known.filter(|concession| still_applies(concession, call)).collect();
        Self { issuer: issuer.clone(), learnt: settings.lessons.all(), made, stored }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Concession> {
        self.learnt.iter().chain(&self.made)
    }

    pub fn contains(&self, concession: &Concession) -> bool {
        self.iter().any(|made| made == concession)
    }

    pub fn caller_data_limit(&self) -> Option<usize> {
        self.iter()
            .filter_map(|made| if let Concession::ShortCallerData(limit) = made { Some(*limit) } else { None })
            .min()
    }

    pub fn with(&self, more: &[Concession]) -> Self {
        let mut all = self.clone();
        for concession in more {
            // Starts are tried from the earliest on, so a new one always reaches further.
            if matches!(concession, Concession::StartAt(_)) {
                all.made.retain(|earlier| !matches!(earlier, Concession::StartAt(_)));
            }
            all.made.push(concession.clone());
        }
        all
    }

    pub(super) fn without_losses(mut self) -> Self {
        self.made.retain(Concession::loses_nothing);
        self
    }

    /// `None` if the thread's memo can stay as it is.
    pub fn to_memo(&self) -> Option<Value> {
        if self.made.is_empty() && !self.stored.contains_key(self.issuer.tag()) {
            return None;
        }
        let mut stored = self.stored.clone();
        stored.insert(self.issuer.tag().to_owned(), json!(self.made));
        Some(json!({Self::MEMO_KEY: stored}))
    }
}

/// A concession lapses with its subject. And a message that is edited or run again gets another chance, whole.
fn still_applies(concession: &Concession, call: &Call<'_>) -> bool {
    let is_in_thread = |id: &String| call.history.iter().any(|message| message.id == *id);
    let is_newest = |id: &String| call.history.last().is_some_and(|message| message.id == *id);
    match concession {
        Concession::WithoutMedia { message: id, .. }
        | Concession::WithoutResult(id)
        | Concession::ShortTexts { through: id, .. } => is_in_thread(id) && !is_newest(id),
        Concession::WithoutExchange(id) => {
            is_in_thread(id) && call.history.iter().rfind(|m| m.role == Role::User).is_some_and(|last| last.id != *id)
        }
        Concession::StartAt(id) | Concession::CallsAsTextThrough(id) | Concession::NoReasoningThrough(id) => {
            is_in_thread(id)
        }
        Concession::WithoutTool(refused) => call.tools.iter().any(|tool| digest(tool) == *refused),
        Concession::WithoutCallerData(refused) => digest(&caller_data(call)) == *refused,
        Concession::ShortCallerData(limit) => caller_data(call).is_some_and(|data| data.len() > *limit),
        _ => true,
    }
}
