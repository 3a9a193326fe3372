//! Tools at the gateway: what an agent has, and the MCP servers that do the work.
//! `engine/calls/` puts these to use, and `docs/tools.md` is the manual.

pub mod apps;
mod cards;
mod catalog;
pub mod elicitation;
pub mod mcp;
mod outcome;
pub mod state;
mod toolbox;

use std::sync::Arc;

use http::HeaderMap;

pub use self::cards::Cards;
use self::catalog::Catalogs;
pub use self::catalog::McpTool;
use self::mcp::{Behalf, Sessions, Visit};
pub use self::outcome::ToolResult;
pub use self::toolbox::Toolbox;
use crate::agui::a2ui;
use crate::auth::Principal;
use crate::memory::Reservation;
use crate::policy::rules::{AgentFacts, OwnTools, RuleCaller, Rules};
use crate::toml_reader::Section;
use crate::upstream::CallerHeaders;

/// The keys of an agent's table that concern tools.
pub struct AgentTools {
    pub servers: Vec<Arc<mcp::Server>>,
    pub rules: Rules,
    pub write_state: bool,
    pub a2ui: bool,
    catalogs: Catalogs,
}

/// The caller, as rules and MCP servers know it.
pub struct ToolUser {
    pub caller: RuleCaller,
    /// For each of the agent's servers.
    visits: Vec<Visit>,
}

impl ToolUser {
    pub fn visit_for(&self, tool: &McpTool) -> Option<&Visit> {
        self.visits.iter().find(|visit| Arc::ptr_eq(&visit.behalf.server, &tool.server))
    }

    /// Whether a server has said that its tools have changed since they were listed.
    pub fn has_stale_tools(&self) -> bool {
        self.visits.iter().any(Visit::is_out_of_date)
    }

    /// The same, under the name that `principal` has now.
    pub fn renamed(&self, principal: &Principal) -> Arc<Self> {
        let renamed = |visit: &Visit| Visit::new(visit.behalf.renamed(principal));
        Arc::new(Self { caller: self.caller.clone(), visits: self.visits.iter().map(renamed).collect() })
    }
}

impl AgentTools {
    pub fn read(section: &mut Section<'_>, defined: &mcp::Servers, facts: &AgentFacts<'_>) -> Self {
        let mut servers: Vec<Arc<mcp::Server>> = Vec::new();
        for server in section.list("mcp", |name| defined.named(name)).into_iter().flatten().flatten() {
            if !servers.iter().any(|earlier| earlier.name == server.name) {
                servers.push(server);
            }
        }
        let write_state = section.get("write_state").unwrap_or(false);
        for (key, is_set) in [("mcp", !section.is_blank("mcp")), ("write_state", write_state)] {
            if is_set && !facts.is_model {
                section.problem(key, "is only for the kinds openai-chat, openai-responses and anthropic");
            }
        }
        let are_any = facts.is_model && (write_state || !section.is_blank("mcp"));
        let names: Vec<String> = servers.iter().map(|server| server.name.clone()).collect();
        let rules = Rules::read(section, facts, &OwnTools { are_any, servers: &names });
        Self { servers, rules, write_state, a2ui: section.get("a2ui").unwrap_or(false), catalogs: Catalogs::default() }
    }

    /// Whether the gateway runs tools for the model.
    pub fn has_own(&self) -> bool {
        self.write_state || !self.servers.is_empty()
    }

    /// About what its servers' tools added to a request when they were last listed.
    pub fn listed_size(&self) -> usize {
        self.catalogs.latest_size()
    }

    pub fn is_built_in(&self, name: &str) -> bool {
        (self.write_state && state::is_state_tool(name)) || (self.a2ui && name == a2ui::RENDER_TOOL)
    }

    pub fn built_in_names(&self) -> impl Iterator<Item = &str> {
        [state::SNAPSHOT_TOOL, state::DELTA_TOOL, a2ui::RENDER_TOOL].into_iter().filter(|name| self.is_built_in(name))
    }

    /// `None` if the agent's runs have nothing to do with any of this.
    pub fn user(
        &self,
        principal: &Principal,
        sent: &HeaderMap,
        sessions: &Arc<Sessions>,
        memory: &Reservation,
    ) -> Option<Arc<ToolUser>> {
        if !self.has_own() && !self.a2ui && self.rules.is_empty() {
            return None;
        }
        let visit = |server| Visit::new(Behalf::new(server, sessions, principal, sent, memory));
        let caller =
            RuleCaller { id: principal.caller.own_name().to_owned(), permissions: principal.permissions.clone() };
        Some(Arc::new(ToolUser { caller, visits: self.servers.iter().map(visit).collect() }))
    }

    /// What each server with a `url` is told of callers.
    pub fn per_caller(&self) -> impl Iterator<Item = &CallerHeaders> {
        self.servers.iter().filter_map(|server| server.per_caller())
    }
}
