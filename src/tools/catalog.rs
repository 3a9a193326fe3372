//! The tools of an agent's MCP servers, under the names that the model knows them by. Runs that get the same lists
//! share one catalog.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::mcp::{List, ListedTool, Server};
use super::{AgentTools, ToolUser};
use crate::agui::{MCP_PREFIX, plain_tool_name};
use crate::policy::rules::Action;

const MAX_NAME: usize = 64;

pub(super) struct Catalog {
    pub(super) mcp: Vec<Arc<McpTool>>,
    /// For each server with `oauth`, the tool that connects an account, and whether that is needed.
    pub(super) connecting: Vec<(Arc<McpTool>, bool)>,
    /// For each of the agent's servers.
    pub(super) lists: Vec<Option<Arc<List>>>,
    /// About what the tools add to a request.
    pub(super) size: usize,
}

pub struct McpTool {
    /// What the model calls it.
    pub name: String,
    /// What rules can call it.
    pub rule_names: Vec<String>,
    pub listed: Arc<ListedTool>,
    pub server: Arc<Server>,
}

/// Those of one agent that are in use, by where their lists are in memory. The latest stays for the next run.
#[derive(Default)]
pub(super) struct Catalogs(Mutex<InUse>);

#[derive(Default)]
struct InUse {
    all: HashMap<Vec<usize>, Weak<Catalog>>,
    latest: Option<Arc<Catalog>>,
}

impl Catalogs {
    pub(super) fn latest_size(&self) -> usize {
        self.0.lock().latest.as_ref().map_or(0, |catalog| catalog.size)
    }

    /// `taken` are the names of the agent's other tools.
    pub(super) fn of(&self, agent: &AgentTools, lists: Vec<Option<Arc<List>>>, taken: &[&str]) -> Arc<Catalog> {
        let key: Vec<usize> =
            lists.iter().map(|list| list.as_ref().map_or(0, |list| Arc::as_ptr(list).addr())).collect();
        if let Some(catalog) = self.0.lock().all.get(&key).and_then(Weak::upgrade) {
            return catalog;
        }
        let catalog = Arc::new(Catalog::new(agent, lists, taken));
        let InUse { all, latest } = &mut *self.0.lock();
        *latest = Some(Arc::clone(&catalog));
        all.retain(|_, catalog| catalog.strong_count() > 0);
        all.insert(key, Arc::downgrade(&catalog));
        catalog
    }
}

impl Catalog {
    fn new(agent: &AgentTools, lists: Vec<Option<Arc<List>>>, taken: &[&str]) -> Self {
        let mut mcp = Vec::new();
        for (server, list) in agent.servers.iter().zip(&lists) {
            mcp.extend(list.iter().flat_map(|list| &list.tools).map(|listed| Arc::new(McpTool::new(server, listed))));
        }
        let mut catalog =
            Self { size: mcp.iter().map(|tool| tool.listed.size()).sum(), mcp, lists, connecting: Vec::new() };
        catalog.settle_names(agent, taken);
        for (server, list) in agent.servers.iter().zip(&catalog.lists).filter(|(server, _)| server.oauth().is_some()) {
            let fitted = |name: String| name.chars().take(MAX_NAME).collect::<String>();
            let mut name = fitted(format!("connect_{}", server.name));
            if taken.contains(&name.as_str()) || catalog.mcp.iter().any(|tool| tool.name == name) {
                name = fitted(format!("{MCP_PREFIX}{}__", server.name));
            }
            // No rule names it, or a list of allowed tools would keep users from ever getting those.
            let (listed, server) = (Arc::new(ListedTool::for_connecting(&server.name)), Arc::clone(server));
            let tool = Arc::new(McpTool { name, rule_names: Vec::new(), listed, server });
            catalog.connecting.push((tool, list.as_ref().is_some_and(|list| list.needs_account)));
        }
        catalog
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
}

impl McpTool {
    fn new(server: &Arc<Server>, listed: &Arc<ListedTool>) -> Self {
        let name = plain_tool_name(&format!("{MCP_PREFIX}{}__{}", server.name, listed.name));
        let mut rule_names = vec![name.clone()];
        // Or a server could name its tool so that the rules for another server's let it run.
        if !plain_tool_name(&listed.name).to_ascii_lowercase().starts_with(MCP_PREFIX) {
            rule_names.push(listed.name.clone());
        }
        Self { name, rule_names, listed: Arc::clone(listed), server: Arc::clone(server) }
    }

    pub fn default_action(&self) -> Action {
        if self.listed.is_read_only { Action::Allow } else { Action::Ask }
    }

    pub fn decide(&self, agent: &AgentTools, arguments: &Map<String, Value>, user: &ToolUser) -> Action {
        agent.rules.decide(&self.rule_names, self.default_action(), arguments, &user.caller)
    }
}
