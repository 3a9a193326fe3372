//! What agents a caller may use, and what each can do.

use serde_json::{Value, json};

use super::context::Context;
use super::reply::{self, Response};
use crate::agui::MediaKind;
use crate::config::Agent;

pub fn list(context: &Context) -> Response {
    let agents: Vec<Value> = usable(context).map(|agent| describe(context, agent)).collect();
    let principal = &context.principal;
    let is_operator = context.config.is_operator(principal);
    let mut body = json!({"agents": agents, "caller": principal.caller.owner, "operator": is_operator});
    if let Ok(default) = context.agent(None) {
        body["defaultAgent"] = default.id.as_str().into();
    }
    reply::json(&body)
}

pub fn usable(context: &Context) -> impl Iterator<Item = &Agent> + Clone {
    context.config.agents.iter().map(AsRef::as_ref).filter(|agent| context.principal.has(agent.permission.as_deref()))
}

pub fn describe(context: &Context, agent: &Agent) -> Value {
    let mut can = agent.upstream.abilities;
    can.state |= agent.tools.write_state;
    can.interrupts |= agent.tools.has_own();
    let takes = |kind| agent.media.contains(&kind);
    json!({
        "id": agent.id,
        "name": agent.name,
        "description": agent.description,
        "capabilities": {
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
        },
    })
}
