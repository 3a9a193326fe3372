//! What web hooks are told: ids, and no conversation text.

use serde_json::{Value, json};

use crate::agui::Ending;
use crate::config::Config;
use crate::hooks::EventType;
use crate::store::HookEvent;
use crate::thread::{RunRecord, Thread};

/// A run whose record has not ended is announced as lost.
pub(super) fn run_ended(config: &Config, thread: &Thread, run: &RunRecord) -> Vec<HookEvent> {
    let ending = run.ending();
    let (kind, name) = match ending {
        Ending::Failed(_) => (EventType::RunFailed, "failed"),
        Ending::Interrupted(_) => (EventType::RunPaused, "paused"),
        Ending::Success | Ending::TokenLimit | Ending::Cancelled => (EventType::RunFinished, "finished"),
    };
    config.hooks.events(kind, || {
        let mut data = about(thread, &run.id);
        data["outcome"] = ending.label().into();
        if let Ending::Failed(reason) = ending {
            data["reason"] = reason.name().into();
        }
        (format!("{name}_{}", run.uuid), data)
    })
}

/// The ids of an approval, of the run that asked for it, and of its call.
pub(super) struct Approval<'a> {
    pub(super) id: &'a str,
    pub(super) run: &'a str,
    pub(super) call: Option<&'a str>,
    pub(super) tool: &'a str,
    pub(super) permission: &'a str,
}

impl Approval<'_> {
    pub(super) fn requested(&self, config: &Config, thread: &Thread, expires_at: String) -> Vec<HookEvent> {
        config.hooks.events(EventType::ApprovalRequested, || {
            (format!("requested_{}", self.id), self.data(thread, "expiresAt", &expires_at))
        })
    }

    pub(super) fn decided(&self, config: &Config, thread: &Thread, decision: &str) -> Vec<HookEvent> {
        config.hooks.events(EventType::ApprovalDecided, || {
            (format!("{decision}_{}", self.id), self.data(thread, "decision", decision))
        })
    }

    /// For the audit trail.
    pub(super) fn details(&self, decision: &str) -> Value {
        json!({"approvalId": self.id, "toolCallId": self.call, "tool": self.tool, "decision": decision})
    }

    fn data(&self, thread: &Thread, name: &str, value: &str) -> Value {
        let mut data = about(thread, self.run);
        let own = json!({"approvalId": self.id, "toolCallId": self.call, "tool": self.tool, "approver": self.permission, name: value});
        json_patch::merge(&mut data, &own);
        data
    }
}

fn about(thread: &Thread, run_id: &str) -> Value {
    json!({"agentId": thread.agent, "threadId": thread.id, "runId": run_id, "caller": thread.owner})
}
