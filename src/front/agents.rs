//! What agents a caller may use, and what each can do.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::context::Context;
use super::reply::{self, Response};
use crate::agui::MediaKind;
use crate::config::Agent;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agents {
    agents: Vec<ListedAgent>,
    /// Who is asking.
    caller: String,
    operator: bool,
    /// Whether the caller has a permission that a rule names as its `approver`.
    approver: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_agent: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ListedAgent {
    id: String,
    name: String,
    description: String,
    /// AG-UI's `AgentCapabilities`.
    capabilities: Value,
}

pub fn list(context: &Context) -> Response {
    let mut approvers = context.config.agents.iter().flat_map(|agent| agent.tools.rules.approver_permissions());
    reply::json(&Agents {
        agents: usable(context).map(|agent| describe(context, agent)).collect(),
        caller: context.principal.caller.owner.clone(),
        operator: context.config.is_operator(&context.principal),
        approver: context.principal.caller.is_signed_in() && approvers.any(|name| context.principal.has(Some(name))),
        default_agent: context.agent(None).ok().map(|agent| agent.id.clone()),
    })
}

pub fn usable(context: &Context) -> impl Iterator<Item = &Agent> + Clone {
    context.config.agents.iter().map(AsRef::as_ref).filter(|agent| context.principal.has(agent.permission.as_deref()))
}

pub fn describe(context: &Context, agent: &Agent) -> ListedAgent {
    let mut can = agent.upstream.abilities;
    can.state |= agent.tools.write_state;
    can.interrupts |= agent.tools.has_own();
    let takes = |kind| agent.media.contains(&kind);
    let capabilities = json!({
        "identity": {"name": agent.name, "type": agent.upstream.kind, "description": agent.description},
        "transport": {"streaming": true, "resumable": true},
        "tools": {
            "supported": can.client_tools || can.side_effects,
            "clientProvided": can.client_tools && agent.allow_client_tools,
            "items": agent.remote_tools,
        },
        "state": {"snapshots": can.state, "deltas": can.state, "persistentState": true},
        "reasoning": {"supported": can.reasoning, "streaming": can.reasoning},
        "multimodal": {"input": {
            "image": takes(MediaKind::Image),
            "audio": takes(MediaKind::Audio),
            "video": takes(MediaKind::Video),
            "pdf": takes(MediaKind::Document),
            "file": !agent.media.is_empty(),
        }},
        "humanInTheLoop": {"supported": can.interrupts, "interrupts": can.interrupts},
        "execution": {"maxExecutionTime": context.config.limits.run_duration.as_millis() as u64},
        "custom": {"rewind": agent.rules.rewind},
    });
    ListedAgent { id: agent.id.clone(), name: agent.name.clone(), description: agent.description.clone(), capabilities }
}
