//! MCP Apps: a tool whose result is shown in a frame, and the requests that the page passes on for that frame.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::mcp::{CallEnd, ToolCalling};
use super::{AgentTools, McpTool, ToolUser, Toolbox};
use crate::agui::json;
use crate::policy::rules::Action;

pub const ACTIVITY_TYPE: &str = "mcp-apps";

/// The key of `forwardedProps` that holds a frame's request.
pub const PROXIED_REQUEST: &str = "__proxiedMCPRequest";

/// Keeps an activity, and a terminal event, below the largest event.
const MAX_RESULT: usize = 8 << 20;

const NO_SUCH_SERVER: &str = "This agent has no such MCP server.";

/// `None` unless the tool has a frame.
pub fn activity(tool: &McpTool, arguments: &Map<String, Value>, result: &Value) -> Option<Map<String, Value>> {
    let resource = tool.listed.app_resource.as_ref()?;
    json::size_within(result, MAX_RESULT)?;
    let server = &tool.server.name;
    let content = json!({
        "result": result,
        "resourceUri": resource,
        "serverHash": server_hash(server),
        "serverId": server,
        "toolInput": arguments,
    });
    serde_json::from_value(content).ok()
}

/// Pages insist on one, and only echo it.
fn server_hash(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..16])
}

/// A frame is the server's own code, running in the user's browser, so it gets no more than the model would.
pub struct FrameRequest<'a> {
    pub agent: &'a AgentTools,
    pub toolbox: &'a Toolbox,
    pub user: &'a ToolUser,
    /// `{serverId, serverHash, method, params}`
    pub request: &'a Value,
    /// Told of a call before it is made, and whether the rules allow it.
    pub on_call: &'a (dyn Fn(&McpTool, bool) + Sync),
}

impl FrameRequest<'_> {
    /// The MCP result, or `{error}`.
    pub async fn answer(&self) -> Value {
        match self.carry_out().await {
            Ok(result) if json::size_within(&result, MAX_RESULT).is_some() => result,
            Ok(_) => json!({"error": "The result is too large."}),
            Err(error) => json!({"error": error}),
        }
    }

    async fn carry_out(&self) -> Result<Value, String> {
        let Self { agent, toolbox, request, .. } = self;
        let names = || agent.servers.iter().map(|server| server.name.as_str());
        let server = names()
            .find(|name| request["serverId"] == *name)
            .or_else(|| names().find(|name| request["serverHash"] == server_hash(name)))
            .ok_or(NO_SUCH_SERVER)?;
        if toolbox.failures.iter().any(|(name, _)| name == server) {
            return Err("The MCP server could not be reached.".to_owned());
        }
        let params = &request["params"];
        match request["method"].as_str() {
            Some("resources/read") => self.read(server, params["uri"].as_str().unwrap_or_default()).await,
            Some("tools/call") => self.call(server, params).await,
            Some("ping") => Ok(json!({})),
            Some("notifications/message") => Ok(json!({"success": true})),
            _ => Err("An app may use only resources/read, tools/call, notifications/message and ping.".to_owned()),
        }
    }

    /// A server's other resources, such as files, are under no rule, and so are not for pages.
    async fn read(&self, server: &str, uri: &str) -> Result<Value, String> {
        let is_open_app = |tool: &McpTool| {
            tool.server.name == server
                && tool.listed.app_resource.as_ref().is_some_and(|own| own == uri || uri.starts_with("ui://"))
                && !self.agent.rules.rules_out(&tool.rule_names, &self.user.caller)
        };
        let app =
            self.toolbox.mcp().iter().find(|tool| is_open_app(tool)).ok_or("That is not the resource of an app.")?;
        Ok(self.user.visit_for(app).ok_or(NO_SUCH_SERVER)?.read_resource(uri).await?)
    }

    async fn call(&self, server: &str, params: &Value) -> Result<Value, String> {
        let tool = self.toolbox.of_server(server, params["name"].as_str().unwrap_or_default());
        let is_open = |tool: &McpTool| tool.listed.is_for_app && !self.agent.rules.hidden.contains(&tool.name);
        let tool = tool.filter(|tool| is_open(tool)).ok_or("The server has no such tool for apps.")?;
        let arguments = params["arguments"].as_object().cloned().unwrap_or_default();
        let action = tool.decide(self.agent, &arguments, self.user);
        (self.on_call)(tool, action == Action::Allow);
        match action {
            Action::Allow => {}
            Action::Ask => return Err("The tool needs approval, which an app cannot ask for.".to_owned()),
            Action::Deny => return Err("The call is not allowed.".to_owned()),
        }
        let visit = self.user.visit_for(tool).ok_or(NO_SUCH_SERVER)?;
        let calling = ToolCalling { visit, tool: &tool.listed, arguments: &arguments, on_progress: &drop };
        match calling.run(Vec::new()).await {
            CallEnd::Result { whole, .. } => whole.ok_or_else(|| "The result is too large.".to_owned()),
            CallEnd::Other(failure) => Err(failure.content.text().into_owned()),
            CallEnd::Questions(_) => Err("The tool has a question for the user, which an app cannot ask.".to_owned()),
        }
    }
}
