//! The OpenAPI description. Its paths come from the route table, so a route cannot be left out of it.

use serde_json::{Map, Value, json};

use super::copilotkit::Verb;
use super::operator::Task;
use super::routes::{Operation, routes};
use crate::agui::Contract;
use crate::config::Config;

pub fn document(config: &Config) -> Value {
    let mut paths = Map::new();
    for (method, pattern, operation) in routes(config) {
        let base = if operation == Operation::Run(Contract::Run) { config.server.base_path.as_str() } else { "" };
        let item = paths.entry(format!("{base}{pattern}")).or_insert_with(|| json!({}));
        item[method.to_ascii_lowercase()] = describe(pattern, operation);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")},
        "security": [{"bearer": []}, {"apiKey": []}],
        "paths": paths,
        "components": serde_json::from_str::<Value>(include_str!("components.json")).unwrap_or_default(),
    })
}

/// The summary, and the names in `components.json` of the parameters, the request body and the answer.
fn facts(operation: Operation) -> (&'static str, &'static [&'static str], Option<&'static str>, &'static str) {
    const PAGE: &[&str] = &["agentId", "limit", "cursor"];
    match operation {
        Operation::Run(Contract::V1) => ("Run an agent", &["detach", "busy"], Some("Run"), "Events"),
        Operation::Run(Contract::Run) => {
            ("Run an agent; missing ids are minted", &["detach", "busy"], Some("RunWithoutIds"), "Events")
        }
        Operation::Agents => ("List the agents that the caller may use", &[], None, "Agents"),
        Operation::ListThreads => ("List the caller's threads, newest first", PAGE, None, "Threads"),
        Operation::ReadThread => ("Read a thread's status, state and open interrupts", &[], None, "Thread"),
        Operation::RenameThread => ("Rename or archive a thread", &[], Some("Rename"), "Thread"),
        Operation::DeleteThread => ("Stop and delete a thread", &[], None, "NoContent"),
        Operation::Messages => {
            ("List a thread's messages, oldest first", &["limit", "cursor", "include"], None, "Messages")
        }
        Operation::Events => (
            "Stream snapshots and the live run, or what followed an event",
            &["protocolVersion", "lastEventId", "follow"],
            None,
            "Events",
        ),
        Operation::Cancel => ("Stop the thread's run", &[], None, "Cancelled"),
        Operation::ListApprovals => {
            ("List the calls that the caller may approve, oldest first", &["limit", "cursor"], None, "Object")
        }
        Operation::AnswerApproval => ("Approve, edit or decline a call", &[], Some("Decision"), "Object"),
        Operation::WithdrawApproval => {
            ("Withdraw a request for approval, as the thread's owner", &[], None, "NoContent")
        }
        Operation::Upload => ("Upload a file for a `file` source", &[], Some("Upload"), "File"),
        Operation::ListFiles => ("List the caller's uploads", &["limit", "cursor"], None, "Object"),
        Operation::ReadFile => ("Download an upload", &[], None, "Download"),
        Operation::DeleteFile => ("Delete an upload", &[], None, "NoContent"),
        Operation::Usage => {
            ("The caller's use this month, and what is left of each budget", &["agentId"], None, "Object")
        }
        Operation::MintVisitor => ("Get the token of a new visitor", &[], None, "Object"),
        Operation::ClaimVisitor => ("Take over a visitor's threads and files", &[], Some("Visitor"), "Object"),
        Operation::Operator(Task::Usage) => ("Operator: report usage", &["by", "from", "to", "whose"], None, "Usage"),
        Operation::Operator(Task::Audit) => {
            let filters = &["whose", "action", "threadId", "from", "to", "limit", "cursor"];
            ("Operator: list audit events, newest first", filters, None, "Object")
        }
        Operation::Operator(Task::ListThreads) => {
            ("Operator: list a caller's threads", &["whose", "agentId", "limit", "cursor"], None, "Threads")
        }
        Operation::Operator(Task::ReadThread) => ("Operator: read any thread", &[], None, "Thread"),
        Operation::Operator(Task::Messages) => {
            ("Operator: list any thread's messages", &["limit", "cursor", "include"], None, "Messages")
        }
        Operation::Operator(Task::Export) => ("Operator: export all of a caller's data", &[], None, "Object"),
        Operation::Operator(Task::Erase) => ("Operator: erase all of a caller's data", &[], None, "Object"),
        Operation::CopilotKitSingle => ("CopilotKit: the single endpoint", &[], Some("Envelope"), "EventsOrObject"),
        Operation::CopilotKit(Verb::Info) => ("CopilotKit: describe the runtime", &[], None, "Object"),
        Operation::CopilotKit(Verb::Run) => ("CopilotKit: run an agent, detached", &[], Some("Run"), "Events"),
        Operation::CopilotKit(Verb::Connect) => {
            ("CopilotKit: stream snapshots and the live run", &[], Some("Run"), "Events")
        }
        Operation::CopilotKit(Verb::Suggest) => {
            ("CopilotKit: suggest what to say next; nothing is stored", &[], Some("Run"), "Events")
        }
        Operation::CopilotKit(Verb::Archive) => ("CopilotKit: archive a thread", &[], None, "Object"),
        Operation::CopilotKit(Verb::Stop) => ("CopilotKit: stop the thread's run", &[], Some("Stop"), "Object"),
        Operation::CopilotKit(Verb::List) => ("CopilotKit: list threads", PAGE, None, "Threads"),
        Operation::CopilotKit(Verb::Rename) => {
            ("CopilotKit: rename or archive a thread", &[], Some("Rename"), "Object")
        }
        Operation::CopilotKit(Verb::Delete) => ("CopilotKit: delete a thread", &[], None, "Object"),
        Operation::Health => ("Whether the process is alive", &[], None, "Object"),
        Operation::Ready => ("Whether the gateway takes new runs", &[], None, "Object"),
        Operation::OpenApi => ("This description", &[], None, "Object"),
        Operation::Markdown => ("Render Markdown for the playground", &[], Some("Texts"), "Object"),
        Operation::Playground => ("The playground", &[], None, "Page"),
    }
}

fn describe(pattern: &str, operation: Operation) -> Value {
    let (summary, parameters, body, answer) = facts(operation);
    let component = |kind: &str, name: &str| json!({"$ref": format!("#/components/{kind}/{name}")});
    let in_path = pattern.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let parameters: Vec<Value> =
        in_path.chain(parameters.iter().copied()).map(|name| component("parameters", name)).collect();
    let status = if answer == "NoContent" { "204" } else { "200" };
    let refusal =
        component("responses", if operation == Operation::Run(Contract::Run) { "NumberedError" } else { "Error" });
    let responses = json!({status: component("responses", answer), "4XX": refusal, "503": refusal});
    let mut description = json!({"summary": summary, "parameters": parameters, "responses": responses});
    if let Some(body) = body {
        description["requestBody"] = component("requestBodies", body);
    }
    if operation.is_public() {
        description["security"] = json!([]);
    }
    description
}
