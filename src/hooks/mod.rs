//! `[[hooks]]`: web hooks to the Standard Webhooks specification. An event is stored with the commit that it tells of,
//! and `delivery.rs` sends it from there.

pub mod delivery;
mod hook;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::hook::Hook;
use crate::clock::{self, Millis};
use crate::store::HookEvent;
use crate::toml_reader::Section;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventType {
    #[serde(rename = "run.finished")]
    RunFinished,
    #[serde(rename = "run.failed")]
    RunFailed,
    #[serde(rename = "run.paused")]
    RunPaused,
    #[serde(rename = "approval.requested")]
    ApprovalRequested,
    #[serde(rename = "approval.decided")]
    ApprovalDecided,
    #[serde(rename = "feedback.given")]
    FeedbackGiven,
}

pub struct Hooks(Vec<Arc<Hook>>);

impl Hooks {
    pub fn read(root: &mut Section<'_>) -> Self {
        let mut hooks: Vec<Arc<Hook>> = Vec::new();
        for mut section in root.tables("hooks") {
            let Some(hook) = Hook::read(&mut section) else { continue };
            if hooks.iter().any(|earlier| earlier.key == hook.key) {
                section.problem("url", "is that of an earlier hook; list all of its events there");
            }
            hooks.push(Arc::new(hook));
        }
        Self(hooks)
    }

    pub fn all(&self) -> &[Arc<Hook>] {
        &self.0
    }

    /// One for each hook that wants it. `describe` gives its data, and an id that is the same whenever this is told.
    pub fn events(&self, kind: EventType, describe: impl FnOnce() -> (String, Value)) -> Vec<HookEvent> {
        let mut hooks = self.0.iter().filter(|hook| hook.wants(kind)).peekable();
        if hooks.peek().is_none() {
            return Vec::new();
        }
        let ((id, data), at) = (describe(), clock::now());
        let body = body(json!(kind), at, data);
        hooks.map(|hook| HookEvent { id: id.clone(), hook: hook.key.clone(), at, body: body.clone() }).collect()
    }

    /// For `check --probe`: the address of each hook, and what came of a test event.
    pub async fn probe(&self) -> Vec<(String, Result<String, String>)> {
        let mut findings = Vec::new();
        for hook in &self.0 {
            let (id, body) = (format!("test_{}", uuid::Uuid::new_v4()), body("test".into(), clock::now(), json!({})));
            let finding = hook.send(&id, &body).await.map(|()| "it took a test event".to_owned());
            let finding = finding.map_err(|error| match error.status {
                Some(status) => format!("it answered HTTP {}; check `url` and the secret", status.as_u16()),
                None => error.advice(),
            });
            findings.push((format!("hook at {}", hook.origin), finding));
        }
        findings
    }
}

fn body(kind: Value, at: Millis, data: Value) -> String {
    json!({"type": kind, "timestamp": clock::timestamp(at), "data": data}).to_string()
}
