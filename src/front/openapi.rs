//! The OpenAPI description. Its paths come from the route table, and its answers from the types that the handlers reply
//! with. Requests are read leniently and not into types, so `requests.json` describes those.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::admin::Health;
use super::agents::Agents;
use super::approvals::{Approvals, Decided};
use super::connections::{Connection, Connections};
use super::copilotkit::{RuntimeInfo, Stopped, Verb};
use super::feedback::{Opinion, Ratings};
use super::files::{Files, Upload};
use super::history::Runs;
use super::messages::Messages;
use super::operator::{AnyThread, AuditTrail, Task, export_schema};
use super::playground::Rendered;
use super::reply::{self, Done, NumberedRefusal, Refused, Response};
use super::routes::{Operation, routes};
use super::threads::{Cancelled, Details, ListedThread, Threads};
use super::usage::{OwnUsage, UsageReport};
use super::visitors::{Minted, TakenOver};
use crate::agui::Contract;
use crate::config::Config;
use crate::lifecycle::erasure::Erased;

type MakeSchema = fn(&mut SchemaGenerator) -> Schema;

enum Answer {
    Json(MakeSchema),
    JsonOrCsv(MakeSchema),
    Events,
    /// What the route that the request stands for would answer.
    AsEnclosed,
    Bytes,
    NoContent,
}

fn of<T: JsonSchema>() -> Answer {
    Answer::Json(SchemaGenerator::subschema_for::<T>)
}

/// Anybody may ask, so it is made once for each configuration.
pub fn answer(config: &Config) -> Response {
    reply::whole("application/json", config.openapi.get_or_init(|| document(config).to_string().into()).clone())
}

fn document(config: &Config) -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut types = settings.with(|settings| settings.definitions_path = "/components/schemas".into()).into_generator();
    let mut paths = Map::new();
    for (method, pattern, operation) in routes(config) {
        let base = if operation == Operation::Run(Contract::Run) { config.server.base_path.as_str() } else { "" };
        let item = paths.entry(format!("{base}{pattern}")).or_insert_with(|| json!({}));
        item[method.to_ascii_lowercase()] = describe(pattern, operation, &mut types);
    }
    let mut components: Value = serde_json::from_str(include_str!("requests.json")).unwrap_or_default();
    for (name, schema) in types.take_definitions(true) {
        components["schemas"][name] = schema;
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")},
        "security": [{"bearer": []}, {"apiKey": []}],
        "paths": paths,
        "components": components,
    })
}

/// The summary, the names in `requests.json` of the parameters and the request body, and the answer.
fn facts(operation: Operation) -> (&'static str, &'static [&'static str], Option<&'static str>, Answer) {
    const PAGE: &[&str] = &["agentId", "limit", "cursor"];
    match operation {
        Operation::Run(Contract::V1) => {
            ("Run an agent", &["detach", "busy", "branch", "clearState"], Some("Run"), Answer::Events)
        }
        Operation::Run(Contract::Run) => (
            "Run an agent; missing ids are minted",
            &["detach", "busy", "branch", "clearState"],
            Some("RunWithoutIds"),
            Answer::Events,
        ),
        Operation::Agents => ("List the agents that the caller may use", &[], None, of::<Agents>()),
        Operation::ListThreads => ("List the caller's threads, newest first", PAGE, None, of::<Threads>()),
        Operation::ReadThread => ("Read a thread's status, state and open interrupts", &[], None, of::<Details>()),
        Operation::RenameThread => ("Rename or archive a thread", &[], Some("Rename"), of::<ListedThread>()),
        Operation::DeleteThread => ("Stop and delete a thread", &[], None, Answer::NoContent),
        Operation::Messages => {
            ("List a thread's messages, oldest first", &["limit", "cursor", "include"], None, of::<Messages>())
        }
        Operation::Events => (
            "Stream snapshots and the live run, or what followed an event",
            &["protocolVersion", "lastEventId", "follow"],
            None,
            Answer::Events,
        ),
        Operation::Runs => {
            let filters = &["outcome", "rating", "slowerThan", "from", "to", "limit", "cursor"];
            ("List a thread's runs, newest first", filters, None, of::<Runs>())
        }
        Operation::SetFeedback => ("Rate a message, or take the rating back", &[], Some("Opinion"), of::<Opinion>()),
        Operation::Cancel => ("Stop the thread's run", &[], None, of::<Cancelled>()),
        Operation::ListApprovals => {
            ("List the calls that the caller may approve, oldest first", &["limit", "cursor"], None, of::<Approvals>())
        }
        Operation::AnswerApproval => ("Approve, edit or decline a call", &[], Some("Decision"), of::<Decided>()),
        Operation::WithdrawApproval => {
            ("Withdraw a request for approval, as the thread's owner", &[], None, Answer::NoContent)
        }
        Operation::Upload => ("Upload a file for a `file` source", &[], Some("Upload"), of::<Upload>()),
        Operation::ListFiles => ("List the caller's uploads", &["limit", "cursor"], None, of::<Files>()),
        Operation::ReadFile => ("Download an upload", &[], None, Answer::Bytes),
        Operation::DeleteFile => ("Delete an upload", &[], None, Answer::NoContent),
        Operation::Usage => {
            ("The caller's use this month, and what is left of each budget", &["agentId"], None, of::<OwnUsage>())
        }
        Operation::ListConnections => ("List the caller's accounts at MCP servers", &[], None, of::<Connections>()),
        Operation::Connect => ("Finish connecting an account", &[], Some("Code"), of::<Connection>()),
        Operation::Disconnect => ("Delete and revoke a grant", &[], None, Answer::NoContent),
        Operation::ConnectionCallback => {
            ("The page to which a provider sends the browser back", &[], None, Answer::Bytes)
        }
        Operation::ClientDocument => ("Describe the gateway to a provider", &[], None, of::<Value>()),
        Operation::MintVisitor => ("Get the token of a new visitor", &[], None, of::<Minted>()),
        Operation::ClaimVisitor => ("Take over a visitor's threads and files", &[], Some("Visitor"), of::<TakenOver>()),
        Operation::Operator(Task::Usage) => (
            "Operator: report usage",
            &["by", "from", "to", "whose"],
            None,
            Answer::JsonOrCsv(SchemaGenerator::subschema_for::<UsageReport>),
        ),
        Operation::Operator(Task::Audit) => {
            let filters = &["whose", "action", "threadId", "from", "to", "limit", "cursor"];
            ("Operator: list audit events, newest first", filters, None, of::<AuditTrail>())
        }
        Operation::Operator(Task::Runs) => {
            let filters =
                &["whose", "agentId", "threadId", "outcome", "rating", "slowerThan", "from", "to", "limit", "cursor"];
            ("Operator: list runs, newest first", filters, None, of::<Runs>())
        }
        Operation::Operator(Task::Feedback) => {
            let filters = &["whose", "agentId", "threadId", "rating", "from", "to", "limit", "cursor"];
            (
                "Operator: list ratings, newest first",
                filters,
                None,
                Answer::JsonOrCsv(SchemaGenerator::subschema_for::<Ratings>),
            )
        }
        Operation::Operator(Task::ListThreads) => {
            ("Operator: list a caller's threads", &["whose", "agentId", "limit", "cursor"], None, of::<Threads>())
        }
        Operation::Operator(Task::ReadThread) => ("Operator: read any thread", &[], None, of::<AnyThread>()),
        Operation::Operator(Task::Messages) => {
            ("Operator: list any thread's messages", &["limit", "cursor", "include"], None, of::<Messages>())
        }
        Operation::Operator(Task::Export) => {
            ("Operator: export all of a caller's data", &[], None, Answer::Json(export_schema))
        }
        Operation::Operator(Task::Erase) => ("Operator: erase all of a caller's data", &[], None, of::<Erased>()),
        Operation::CopilotKitSingle => ("CopilotKit: the single endpoint", &[], Some("Envelope"), Answer::AsEnclosed),
        Operation::CopilotKit(Verb::Info) => ("CopilotKit: describe the runtime", &[], None, of::<RuntimeInfo>()),
        Operation::CopilotKit(Verb::Run) => ("CopilotKit: run an agent, detached", &[], Some("Run"), Answer::Events),
        Operation::CopilotKit(Verb::Connect) => {
            ("CopilotKit: stream snapshots and the live run", &[], Some("Run"), Answer::Events)
        }
        Operation::CopilotKit(Verb::Suggest) => {
            ("CopilotKit: suggest what to say next; nothing is stored", &[], Some("Run"), Answer::Events)
        }
        Operation::CopilotKit(Verb::Archive) => ("CopilotKit: archive a thread", &[], None, of::<Done>()),
        Operation::CopilotKit(Verb::Stop) => ("CopilotKit: stop the thread's run", &[], Some("Stop"), of::<Stopped>()),
        Operation::CopilotKit(Verb::List) => ("CopilotKit: list threads", PAGE, None, of::<Threads>()),
        Operation::CopilotKit(Verb::Rename) => {
            ("CopilotKit: rename or archive a thread", &[], Some("Rename"), of::<Done>())
        }
        Operation::CopilotKit(Verb::Delete) => ("CopilotKit: delete a thread", &[], None, of::<Done>()),
        Operation::Health => ("Whether the process is alive", &[], None, of::<Health>()),
        Operation::Ready => ("Whether the gateway takes new runs", &[], None, of::<Health>()),
        Operation::OpenApi => ("This description", &[], None, of::<Value>()),
        Operation::Markdown => ("Render Markdown for the playground", &[], Some("Texts"), of::<Rendered>()),
        Operation::Playground => ("The playground", &[], None, Answer::Bytes),
    }
}

fn describe(pattern: &str, operation: Operation, types: &mut SchemaGenerator) -> Value {
    let (summary, parameters, body, answer) = facts(operation);
    let component = |kind: &str, name: &str| json!({"$ref": format!("#/components/{kind}/{name}")});
    let in_path = pattern.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let parameters: Vec<Value> =
        in_path.chain(parameters.iter().copied()).map(|name| component("parameters", name)).collect();
    let refusal = if operation == Operation::Run(Contract::Run) { of::<NumberedRefusal>() } else { of::<Refused>() };
    let refusal = response("A refusal", &refusal, types);
    let status = if matches!(answer, Answer::NoContent) { "204" } else { "200" };
    let responses = json!({status: response("Done", &answer, types), "4XX": refusal, "5XX": refusal});
    let mut description = json!({"summary": summary, "parameters": parameters, "responses": responses});
    if let Some(body) = body {
        description["requestBody"] = component("requestBodies", body);
    }
    if operation.is_public() {
        description["security"] = json!([]);
    }
    description
}

fn response(description: &str, answer: &Answer, types: &mut SchemaGenerator) -> Value {
    let text = json!({"schema": {"type": "string"}});
    let content = match answer {
        Answer::Json(schema) => json!({"application/json": {"schema": schema(types)}}),
        Answer::JsonOrCsv(schema) => json!({"application/json": {"schema": schema(types)}, "text/csv": text}),
        Answer::Events => json!({"text/event-stream": text}),
        Answer::AsEnclosed => json!({"text/event-stream": text, "application/json": {"schema": {"type": "object"}}}),
        Answer::Bytes => json!({"*/*": {}}),
        Answer::NoContent => return json!({"description": description}),
    };
    json!({"description": description, "content": content})
}
