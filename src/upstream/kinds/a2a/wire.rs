//! What an agent sends, in any dialect. Version 1.0 wraps each object in a key that names it and 0.3 gives it a `kind`,
//! but their members tell them apart just as well.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::agui::Reason;
use crate::upstream::UpstreamError;
use crate::upstream::kinds::graph::{Members, lenient, standard_base64};
use crate::upstream::kinds::lenient::Text;

/// A task, a message, a status update or an artifact update, or a wrapper around one.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Payload<'a> {
    #[serde(alias = "task", alias = "message", alias = "statusUpdate", alias = "artifactUpdate")]
    result: Option<Box<Payload<'a>>>,
    error: Option<&'a RawValue>,
    /// A task's id; on the outermost wrapper, the request's, which may be a number.
    id: Option<&'a RawValue>,
    task_id: Text<'a>,
    pub context_id: Text<'a>,

    pub status: Option<Status<'a>>,
    pub artifacts: Option<Vec<Artifact<'a>>>,
    history: Option<Vec<Message<'a>>>,

    pub artifact: Option<Artifact<'a>>,
    pub append: Option<bool>,
    pub last_chunk: Option<bool>,

    pub parts: Option<Vec<Part<'a>>>,
}

impl<'a> Payload<'a> {
    /// The innermost object. An error in its place has arrived with HTTP 200.
    pub fn read(json: &'a str) -> Result<Self, UpstreamError> {
        let mut payload: Self = serde_json::from_str(json)?;
        if let Some(error) = payload.error {
            let reason = match error_code(json) {
                Some(TASK_NOT_FOUND | 404) => Reason::UpstreamNotFound,
                Some(-32603 | -32000 | 500..) | None => Reason::UpstreamFailed,
                Some(_) => Reason::Rejected,
            };
            return Err(UpstreamError::new(reason, error.get()));
        }
        while let Some(inner) = payload.result {
            payload = *inner;
        }
        Ok(payload)
    }

    /// Whether this is a whole task, which restates what has been sent before, and not an update to one.
    pub fn is_snapshot(&self) -> bool {
        self.task_id.is_empty() && self.status.is_some()
    }

    /// The parts of each message that the agent has added to the task's history since the user's last.
    pub fn replies_in_history(&self) -> impl Iterator<Item = &[Part<'a>]> {
        let history = self.history.as_deref().unwrap_or_default();
        let first = history.iter().rposition(Message::is_users).map_or(0, |at| at + 1);
        history[first..].iter().filter_map(|message| message.parts.as_deref())
    }

    /// The task that this is, or that it updates.
    pub fn task_id(&self) -> Option<Text<'_>> {
        let id = if self.is_snapshot() { Text::or_json(self.id) } else { Text((*self.task_id).into()) };
        Some(id).filter(|id| !id.is_empty() && self.parts.is_none())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Status<'a> {
    pub state: State,
    pub message: Option<Message<'a>>,
    timestamp: Text<'a>,
}

impl Status<'_> {
    /// Tells this status from another in the same state, if anything does.
    pub fn identity(&self) -> Option<&str> {
        self.message.as_ref().and_then(|message| message.message_id.present()).or(self.timestamp.present())
    }

    /// Whether this is still the question that has been answered: an agent may restate it before it goes on.
    pub fn is_answered(&self, answered: Option<&str>) -> bool {
        !matches!(self.state, State::Completed | State::Canceled | State::Failed | State::Rejected)
            && answered.is_some_and(|answered| self.identity() == Some(answered))
    }

    /// What the agent said with it.
    pub fn parts(&self) -> &[Part<'_>] {
        let from_agent = self.message.as_ref().filter(|message| !message.is_users());
        from_agent.and_then(|message| message.parts.as_deref()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[serde(alias = "TASK_STATE_COMPLETED")]
    Completed,
    #[serde(alias = "TASK_STATE_CANCELED", alias = "TASK_STATE_CANCELLED", alias = "cancelled")]
    Canceled,
    #[serde(alias = "TASK_STATE_FAILED")]
    Failed,
    #[serde(alias = "TASK_STATE_REJECTED")]
    Rejected,
    #[serde(alias = "TASK_STATE_INPUT_REQUIRED")]
    InputRequired,
    #[serde(alias = "TASK_STATE_AUTH_REQUIRED")]
    AuthRequired,
    #[default]
    #[serde(other)]
    Working,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Message<'a> {
    message_id: Text<'a>,
    role: Text<'a>,
    parts: Option<Vec<Part<'a>>>,
}

impl Message<'_> {
    fn is_users(&self) -> bool {
        matches!(&*self.role, "user" | "ROLE_USER")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Artifact<'a> {
    pub artifact_id: Text<'a>,
    pub name: Text<'a>,
    pub parts: Option<Vec<Part<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Part<'a> {
    pub text: Text<'a>,
    metadata: Option<&'a RawValue>,
    pub data: Option<Value>,
    #[serde(alias = "bytes")]
    raw: Text<'a>,
    #[serde(alias = "uri")]
    url: Text<'a>,
    #[serde(alias = "mimeType")]
    media_type: Text<'a>,
    #[serde(alias = "name")]
    filename: Text<'a>,
    /// Where version 0.3 keeps the four members above.
    file: Option<Box<Part<'a>>>,
}

impl Part<'_> {
    pub fn is_thought(&self) -> bool {
        self.metadata.and_then(lenient::<Members<'_>>).and_then(|mut metadata| metadata.take("adk_thought"))
            == Some(true)
    }

    /// The name and value of the custom event for a part that is not text.
    pub fn as_event(&self) -> Option<(&'static str, Map<String, Value>)> {
        if let Some(data) = &self.data {
            return Some(("a2a.data", Map::from_iter([("data".to_owned(), data.clone())])));
        }
        let file = self.file.as_deref().unwrap_or(self);
        file.raw.present().or(file.url.present())?;
        let bytes = Text(standard_base64(&file.raw).into());
        let members =
            [("bytes", &bytes), ("url", &file.url), ("mediaType", &file.media_type), ("filename", &file.filename)];
        let present = members.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text.present()?.into())));
        Some(("a2a.file", present.collect()))
    }
}

const METHOD_NOT_FOUND: i64 = -32601;
const TASK_NOT_FOUND: i64 = -32001;
const TASK_NOT_CANCELABLE: i64 = -32002;

/// Whether `body` is an A2A server's own complaint that a task is unknown or has ended.
pub fn is_about_a_task(body: &str) -> bool {
    matches!(error_code(body), Some(TASK_NOT_FOUND | TASK_NOT_CANCELABLE))
        || body.to_ascii_lowercase().contains("task")
            && error_code(body).is_some_and(|code| !matches!(code, METHOD_NOT_FOUND | 401 | 403))
}

pub fn refuses_to_cancel(body: &str) -> bool {
    error_code(body).is_some() && !is_about_a_task(body)
}

/// Whether `body` is an error with which an agent may be refusing a context id that it did not issue.
pub fn may_refuse_the_context(body: &str) -> bool {
    const INVALID_PARAMS: i64 = -32602;
    error_code(body)
        .is_some_and(|code| matches!(code, INVALID_PARAMS | 400) || body.to_ascii_lowercase().contains("context"))
}

fn error_code(body: &str) -> Option<i64> {
    serde_json::from_str::<Value>(body).ok()?["error"]["code"].as_i64()
}
