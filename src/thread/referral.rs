//! Calls that have been referred to an approver. These are stored as JSON, so a field that is renamed needs a migration.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Executor;
use crate::agui::{Answer, Content, Message, Role};

/// The id of the message that tells a page of a held pause begins with this. The message is never stored.
const NOTICE_PREFIX: &str = "waiting-for-approval-";
const NOTICE: &str = "This is waiting for approval. You can go on writing, and will be answered after the decision.";

/// A thread's referrals whose decisions have not been carried out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Referrals {
    pub open: Vec<Referral>,
    /// Answers to the upstream's pause, which go upstream together once nobody has anything left to decide.
    /// A decision that is referred stands here as the yes that it would be.
    pub held: Vec<Answer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Referral {
    /// That of its approval.
    pub id: String,
    pub permission: String,
    /// The client's id for the run that asked.
    pub run: String,
    pub tool: String,
    /// The call's id, if it is known.
    pub call: Option<String>,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// A call that the gateway runs. `digest` stands for its arguments.
    OwnCall { executor: Executor, digest: String },
    /// One of the calls that a held answer decides.
    Pause { interrupt: String, nth: usize },
}

/// What an approver is asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    /// The client's id for the run that asked.
    pub run: String,
    pub call: Option<String>,
    pub tool: String,
    pub arguments: Map<String, Value>,
    pub is_editable: bool,
    pub is_of_pause: bool,
}

/// How a referral ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Approved,
    Edited(Map<String, Value>),
    /// With the approver's reason.
    Declined(Option<String>),
    Expired,
    Withdrawn,
}

impl Referrals {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.held.is_empty()
    }

    /// Whether an approver has yet to decide a call of the upstream's pause.
    pub fn hold_pause(&self) -> bool {
        self.open.iter().any(|referral| matches!(referral.subject, Subject::Pause { .. }))
    }

    pub fn take(&mut self, id: &str) -> Option<Referral> {
        self.open.extract_if(.., |referral| referral.id == id).next()
    }

    /// Takes out those whose call is not among the `kept` messages, or whose pause is over.
    pub fn take_outdated(&mut self, kept: &[Message]) -> Vec<Referral> {
        let stands = |referral: &Referral| match &referral.subject {
            Subject::Pause { interrupt, .. } => self.held.iter().any(|answer| answer.interrupt.id == *interrupt),
            Subject::OwnCall { .. } => {
                kept.iter().flat_map(|message| &message.tool_calls).any(|call| referral.call.as_ref() == Some(&call.id))
            }
        };
        self.open.extract_if(.., |referral| !stands(referral)).collect()
    }
}

/// It has a new id after each message that waits, so that a page puts it last.
pub(super) fn notice(waiting: usize) -> Message {
    Message::new(format!("{NOTICE_PREFIX}{waiting}"), Role::Assistant, Some(Content::Text(NOTICE.to_owned())))
}

/// Takes the notices out of a page's messages. One that is last stays, or the request would read as a regenerate.
pub fn drop_notices(sent: &mut Vec<Message>) {
    let last = sent.pop();
    sent.retain(|message| message.role != Role::Assistant || !message.id.starts_with(NOTICE_PREFIX));
    sent.extend(last);
}

impl Ruling {
    /// For the audit trail, web hooks and the API.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Approved => "approved",
            Self::Edited(_) => "edited",
            Self::Declined(_) => "declined",
            Self::Expired => "expired",
            Self::Withdrawn => "withdrawn",
        }
    }

    /// What the model is told, unless the call may run.
    pub fn refusal(&self) -> Option<String> {
        Some(match self {
            Self::Approved | Self::Edited(_) => return None,
            Self::Declined(reason) => {
                let reason = reason.as_ref().map(|reason| format!(" Their reason: {reason}")).unwrap_or_default();
                format!("The approver declined the call, and the tool was not run.{reason}")
            }
            Self::Expired => "The request for approval expired unanswered, and the tool was not run.".to_owned(),
            Self::Withdrawn => "The user withdrew the request for approval, and the tool was not run.".to_owned(),
        })
    }
}
