//! The record of one tool call. It is stored as JSON, so a field that is renamed needs a migration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRecord {
    pub id: String,
    /// The client's id for the run that made the call. Empty if that is not known.
    pub run: String,
    /// Orders a thread's open calls.
    pub number: u32,
    pub tool: String,
    pub executor: Executor,
    /// No page sees it, whatever the rules come to say.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hidden: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    pub status: CallStatus,
}

/// Who runs a call. It is decided once, when the call has been made in full.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Executor {
    Upstream,
    Page,
    /// `tool` is the server's own name for it. The name that it is offered under can pass to another tool.
    Mcp {
        server: String,
        tool: String,
    },
    BuiltIn,
    /// The model has called a tool that does not exist.
    Nobody,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    /// Empty for an approver, whom only the audit trail names.
    pub by: String,
    /// The approver's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permission: Option<String>,
    /// The arguments that were approved, if they are not those that the model wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    /// The upstream has made it, and nothing has been decided.
    Proposed,
    Waiting(Wait),
    /// The user has approved it, or answered its tool's questions. The rules have yet to see it again.
    Answered(Vec<Reply>),
    /// The user has said no, perhaps with a reason, and the model has yet to be told.
    Declined(Option<String>),
    /// Nothing stands in its way.
    Allowed(Vec<Reply>),
    /// This is stored before the tool is called, so that no call runs twice.
    Started,
    Done(CallOutcome),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// For the answer to the interrupt with this id.
    Approval(String),
    /// For the answers to the tool's questions, each under its interrupt's id.
    Questions(Vec<(String, Question)>),
    /// For the upstream to get the page's result.
    Page,
    Upstream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    Succeeded,
    Failed,
    Denied,
    Declined,
    Cancelled,
    /// It ran, and a guard kept its result back.
    Blocked,
    /// It may have run.
    Unknown,
    NotRun,
    /// It went to an approver. What comes of that is a call of its own.
    Referred,
    /// It is no longer among the thread's messages.
    Withdrawn,
}

/// What a running MCP tool asks the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// Those of `elicitation/create`.
    pub params: Value,
    pub reply_to: ReplyTo,
}

/// How the answer to a question gets to its tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyTo {
    /// From revision 2026-07-28 on, the call is made again, with the answer under `key`.
    Repeat { key: String, request_state: Option<String> },
    /// Before that, the call stays open in the process that made it.
    Parked { ticket: String },
    /// The call has been turned away until the user has visited a page, and is then made anew.
    Again,
    /// The same, where the page is the gateway's link to connect an account.
    Connect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub question: Question,
    /// `{action, content}`
    pub response: Value,
}

impl CallRecord {
    pub fn is_open(&self) -> bool {
        !matches!(self.status, CallStatus::Done(_))
    }

    /// Whether it is read with its thread.
    pub fn is_needed(&self) -> bool {
        self.is_open() || self.is_hidden
    }

    pub fn awaits_page(&self) -> bool {
        self.status == CallStatus::Waiting(Wait::Page)
    }

    /// Whether only the gateway can give it a result.
    pub fn awaits_gateway(&self) -> bool {
        self.is_open() && !matches!(self.status, CallStatus::Waiting(Wait::Page | Wait::Upstream))
    }

    /// The ids of the interrupts whose answers it waits for.
    pub fn interrupts(&self) -> Vec<&str> {
        match &self.status {
            CallStatus::Waiting(Wait::Approval(interrupt)) => vec![interrupt],
            CallStatus::Waiting(Wait::Questions(asked)) => asked.iter().map(|(id, _)| id.as_str()).collect(),
            _ => Vec::new(),
        }
    }
}

impl Executor {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Upstream => "upstream",
            Self::Page => "page",
            Self::Mcp { .. } => "mcp",
            Self::BuiltIn => "built_in",
            Self::Nobody => "nobody",
        }
    }

    pub fn server(&self) -> Option<&str> {
        if let Self::Mcp { server, .. } = self { Some(server) } else { None }
    }
}

impl CallOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Referred => "referred",
            Self::NotRun => "not_run",
            Self::Withdrawn => "withdrawn",
            other => other.error().unwrap_or_default(),
        }
    }

    /// A tool message's `error`.
    pub fn error(self) -> Option<&'static str> {
        Some(match self {
            Self::Succeeded | Self::Referred => return None,
            Self::Failed | Self::NotRun | Self::Withdrawn => "failed",
            Self::Denied => "denied",
            Self::Declined => "declined",
            Self::Cancelled => "cancelled",
            Self::Blocked => "blocked",
            Self::Unknown => "unknown",
        })
    }
}
