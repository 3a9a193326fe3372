//! The tools that the gateway has for one run, under the names that the model knows them by.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::mcp::{Connection, ListedTool, Server};
use super::{AgentTools, ToolUser, state};
use crate::agui::{MCP_PREFIX, Tool, a2ui, plain_tool_name};
use crate::policy::rules::Action;

const MAX_NAME: usize = 64;

#[derive(Default)]
pub struct Toolbox {
    pub mcp: Vec<Arc<McpTool>>,
    /// Each server that could not be listed, and why.
    pub failures: Vec<(String, String)>,
    /// With the number of changes that each had announced when it was listed.
    connections: Vec<(Arc<Connection>, u64)>,
}

pub struct McpTool {
    /// What the model calls it.
    pub name: String,
    /// What rules can call it.
    pub rule_names: Vec<String>,
    pub listed: ListedTool,
    pub server: Arc<Server>,
    pub(super) connection: Arc<Connection>,
}

impl Toolbox {
    /// `taken` are the names of the agent's other tools.
    pub async fn gather(agent: &AgentTools, user: &ToolUser, taken: &[&str]) -> Self {
        let lists = join_all(agent.servers_for(user).map(|(server, headers)| server.list(&user.name, headers))).await;
        let mut toolbox = Self::default();
        for (server, list) in agent.servers.iter().zip(lists) {
            match list {
                Ok(list) => {
                    let tools = list.tools.into_iter().map(|listed| McpTool::new(server, &list.connection, listed));
                    toolbox.mcp.extend(tools.map(Arc::new));
                    toolbox.connections.push((list.connection, list.changes));
                }
                Err(cause) => toolbox.failures.push((server.name.clone(), cause)),
            }
        }
        toolbox.settle_names(agent, taken);
        toolbox
    }

    /// A tool keeps its own name if providers take it, no other tool has it, and that hides what is to be hidden.
    fn settle_names(&mut self, agent: &AgentTools, taken: &[&str]) {
        let mut uses: HashMap<String, usize> = HashMap::new();
        for tool in &self.mcp {
            *uses.entry(tool.listed.name.clone()).or_default() += 1;
        }
        let hidden = &agent.rules.hidden;
        let mut given = HashSet::new();
        self.mcp.retain_mut(|tool| {
            let Some(tool) = Arc::get_mut(tool) else { return false };
            let own = &tool.listed.name;
            let is_free = uses.get(own) == Some(&1) && !taken.contains(&own.as_str()) && !agent.is_built_in(own);
            let is_fit = own.len() <= MAX_NAME && plain_tool_name(own) == *own && !own.starts_with(MCP_PREFIX);
            let is_to_hide = hidden.contains(&tool.name);
            if is_free && is_fit && hidden.contains(own) == is_to_hide {
                tool.name.clone_from(own);
            } else if tool.name.len() > MAX_NAME || given.contains(&tool.name) {
                let digest = hex::encode(&Sha256::digest(format!("{} {own}", tool.server.name))[..4]);
                tool.name = format!("{}_{digest}", &tool.name[..tool.name.floor_char_boundary(MAX_NAME - 9)]);
            }
            (!is_to_hide || hidden.contains(&tool.name)) && given.insert(tool.name.clone())
        });
    }

    /// Whether a server has said that its tools have changed.
    pub fn is_out_of_date(&self) -> bool {
        self.connections.iter().any(|(connection, changes)| connection.list_changes() != *changes)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<McpTool>> {
        self.mcp.iter().find(|tool| tool.name == name && tool.listed.is_for_model)
    }

    pub fn of_server(&self, server: &str, own_name: &str) -> Option<&Arc<McpTool>> {
        self.mcp.iter().find(|tool| tool.server.name == server && tool.listed.name == own_name)
    }

    /// Whether the gateway would answer a call of this name.
    pub fn has(&self, agent: &AgentTools, name: &str) -> bool {
        self.named(name).is_some() || agent.is_built_in(name)
    }

    /// What the model is told of.
    pub fn offer(&self, agent: &AgentTools, user: &ToolUser) -> Vec<Tool> {
        let mut tools = Vec::new();
        if agent.write_state {
            tools.extend(state::tools());
        }
        if agent.a2ui {
            tools.push(a2ui::render_tool());
        }
        tools.retain(|tool| !agent.rules.rules_out(std::slice::from_ref(&tool.name), &user.caller));
        for tool in &self.mcp {
            if tool.listed.is_for_model && !agent.rules.rules_out(&tool.rule_names, &user.caller) {
                let ListedTool { description, parameters, .. } = tool.listed.clone();
                tools.push(Tool { name: tool.name.clone(), description, parameters, extra: Map::new() });
            }
        }
        tools
    }
}

impl McpTool {
    fn new(server: &Arc<Server>, connection: &Arc<Connection>, listed: ListedTool) -> Self {
        let name = plain_tool_name(&format!("{MCP_PREFIX}{}__{}", server.name, listed.name));
        let mut rule_names = vec![name.clone()];
        // Or a server could name its tool so that the rules for another server's let it run.
        if !plain_tool_name(&listed.name).to_ascii_lowercase().starts_with(MCP_PREFIX) {
            rule_names.push(listed.name.clone());
        }
        Self { name, rule_names, listed, server: Arc::clone(server), connection: Arc::clone(connection) }
    }

    pub fn default_action(&self) -> Action {
        if self.listed.is_read_only { Action::Allow } else { Action::Ask }
    }

    pub fn decide(&self, agent: &AgentTools, arguments: &Map<String, Value>, user: &ToolUser) -> Action {
        agent.rules.decide(&self.rule_names, self.default_action(), arguments, &user.caller)
    }
}
