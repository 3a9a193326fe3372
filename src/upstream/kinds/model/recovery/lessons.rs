//! What is true of a model whoever asks it. It is learnt once for the agent, from requests that hold nothing of any
//! caller's, so that no caller can change what the others' requests look like.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::Concession;
use super::trial::Trials;
use crate::agui::{Content, Extra, Message, Role, Tool, Warnings};
use crate::upstream::kinds::model::{Api, tools};
use crate::upstream::{Call, UpstreamError};

/// How long a passing fault makes the search more careful.
const FAULT_REMEMBERED: Duration = Duration::from_mins(10);

/// These last until the configuration is read again.
#[derive(Default)]
pub struct Lessons {
    concessions: Mutex<Vec<Concession>>,
    /// When one request last both failed and passed.
    last_fault: Mutex<Option<Instant>>,
}

impl Lessons {
    pub(super) fn all(&self) -> Vec<Concession> {
        self.concessions.lock().clone()
    }

    pub(super) fn has(&self, concession: &Concession) -> bool {
        self.concessions.lock().contains(concession)
    }

    pub(super) fn note_fault(&self) {
        *self.last_fault.lock() = Some(Instant::now());
    }

    pub(super) fn has_seen_faults(&self) -> bool {
        self.last_fault.lock().is_some_and(|at| at.elapsed() < FAULT_REMEMBERED)
    }

    fn learn(&self, concession: &Concession) {
        let mut concessions = self.concessions.lock();
        if !concessions.contains(concession) {
            concessions.push(concession.clone());
        }
    }
}

/// The request fails with `others` alone, and passes with `needed` as well. Returns `needed`, or the rule of the
/// model's that it comes of.
pub(super) async fn generalise<A: Api>(
    trials: &mut Trials<'_, A>,
    needed: Vec<Concession>,
    others: &[Concession],
) -> Result<Vec<Concession>, UpstreamError> {
    let (rule, questions, tool_count) = match &needed[..] {
        [Concession::WithoutTool(_)] => {
            let refused = tools::offered(trials.call, &trials.earlier.with(others)).len();
            (Concession::MaxTools(refused.saturating_sub(1)), 1, refused)
        }
        [Concession::AlternateRoles] => (Concession::AlternateRoles, 2, 0),
        [rule @ (Concession::WithoutField(_) | Concession::CompletionTokens | Concession::NoSystemRole)] => {
            (rule.clone(), 1, 0)
        }
        _ => return Ok(needed),
    };
    let question = |nth: usize| Message::new(nth.to_string(), Role::User, Some(Content::Text("Say OK.".to_owned())));
    let parameters = json!({"type": "object", "properties": {}});
    let tool = |nth: usize| Tool {
        name: format!("tool_{nth}"),
        description: String::new(),
        parameters: (&parameters).into(),
        extra: Extra::new(),
    };
    let (history, tools) = (Vec::from_iter((0..questions).map(question)), Vec::from_iter((0..tool_count).map(tool)));
    let neutral = Call {
        history: &history,
        tools: &tools,
        tool_notes: None,
        required_tool: None,
        context: &[],
        state: None,
        forwarded_props: None,
        continues: false,
        warnings: &Warnings::default(),
        ..*trials.call
    };
    let forms = trials.earlier.with(others).without_losses();

    trials.hang_up();
    let mut neutral = Trials::new(trials.model, trials.link, &neutral, &forms);
    if !neutral.always_fails(&[], |_| true).await? || !neutral.passes(std::slice::from_ref(&rule)).await? {
        return Ok(needed);
    }
    trials.model.settings.lessons.learn(&rule);
    Ok(vec![rule])
}
