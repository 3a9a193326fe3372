//! What web hooks are told: ids, and no conversation text.

use serde_json::{Value, json};

use crate::agui::Ending;
use crate::config::Config;
use crate::hooks::EventType;
use crate::store::HookEvent;
use crate::thread::{Referral, Ruling, RunRecord, Thread};

/// A run whose record has not ended is announced as lost.
pub fn run_ended(config: &Config, thread: &Thread, run: &RunRecord) -> Vec<HookEvent> {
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
pub struct Approval<'a> {
    pub id: &'a str,
    pub run: &'a str,
    pub call: Option<&'a str>,
    pub tool: &'a str,
    pub permission: &'a str,
}

impl<'a> From<&'a Referral> for Approval<'a> {
    fn from(Referral { id, permission, run, tool, call, .. }: &'a Referral) -> Self {
        Self { id, run, call: call.as_deref(), tool, permission }
    }
}

/// For a thread that is deleted.
pub(super) fn all_withdrawn(config: &Config, thread: &Thread) -> Vec<HookEvent> {
    let withdrawn = |referral| Approval::from(referral).decided(config, thread, Ruling::Withdrawn.word());
    thread.machine.referrals.open.iter().flat_map(withdrawn).collect()
}

impl Approval<'_> {
    pub fn requested(&self, config: &Config, thread: &Thread, expires_at: String) -> Vec<HookEvent> {
        config.hooks.events(EventType::ApprovalRequested, || {
            (format!("requested_{}", self.id), self.data(thread, "expiresAt", &expires_at))
        })
    }

    pub fn decided(&self, config: &Config, thread: &Thread, decision: &str) -> Vec<HookEvent> {
        config.hooks.events(EventType::ApprovalDecided, || {
            (format!("{decision}_{}", self.id), self.data(thread, "decision", decision))
        })
    }

    /// For the audit trail.
    pub fn details(&self, decision: &str) -> Value {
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
