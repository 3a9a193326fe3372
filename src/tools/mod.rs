//! Tools at the gateway: what an agent has, and the MCP servers that do the work.
//! `engine/calls/` puts these to use, and `docs/tools.md` is the manual.

pub mod apps;
mod cards;
pub mod elicitation;
pub mod mcp;
mod outcome;
pub mod state;
mod toolbox;

use std::sync::Arc;

use http::HeaderMap;

pub use self::cards::Cards;
pub use self::outcome::ToolResult;
pub use self::toolbox::{McpTool, Toolbox};
use crate::agui::a2ui;
use crate::auth::Principal;
use crate::policy::rules::{AgentFacts, OwnTools, RuleCaller, Rules};
use crate::toml_reader::Section;

/// The keys of an agent's table that concern tools.
pub struct AgentTools {
    pub servers: Vec<Arc<mcp::Server>>,
    pub rules: Rules,
    pub write_state: bool,
    pub a2ui: bool,
}

/// The caller, as rules and MCP servers know it.
pub struct ToolUser {
    /// Each has sessions of its own.
    pub name: String,
    pub caller: RuleCaller,
    /// For each of the agent's servers.
    headers: Vec<HeaderMap>,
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
        Self { servers, rules, write_state, a2ui: section.get("a2ui").unwrap_or(false) }
    }

    /// Whether the gateway runs tools for the model.
    pub fn has_own(&self) -> bool {
        self.write_state || !self.servers.is_empty()
    }

    pub fn is_built_in(&self, name: &str) -> bool {
        (self.write_state && state::is_state_tool(name)) || (self.a2ui && name == a2ui::RENDER_TOOL)
    }

    /// `None` if the agent's runs have nothing to do with any of this.
    pub fn user(&self, principal: &Principal, sent: &HeaderMap) -> Option<Arc<ToolUser>> {
        if !self.has_own() && !self.a2ui && self.rules.is_empty() {
            return None;
        }
        Some(Arc::new(ToolUser {
            name: principal.caller.user_id().to_owned(),
            caller: RuleCaller {
                id: principal.caller.own_name().to_owned(),
                permissions: principal.permissions.clone(),
            },
            headers: self.servers.iter().map(|server| server.headers_for(principal, sent)).collect(),
        }))
    }

    /// `user`, under the name that `principal` has now.
    pub fn renamed(&self, user: &ToolUser, principal: &Principal) -> Arc<ToolUser> {
        let mut headers = user.headers.clone();
        self.servers.iter().zip(&mut headers).for_each(|(server, headers)| server.identify(headers, principal));
        Arc::new(ToolUser { name: principal.caller.user_id().to_owned(), caller: user.caller.clone(), headers })
    }

    /// Whether a server gets the caller's own token or headers.
    pub fn relays_any_of(&self, principal: &Principal, sent: &HeaderMap) -> bool {
        self.servers.iter().any(|server| server.relays_any_of(principal, sent))
    }

    /// Each server, with the headers that it gets on the user's behalf.
    fn servers_for<'a>(&'a self, user: &'a ToolUser) -> impl Iterator<Item = (&'a Arc<mcp::Server>, &'a HeaderMap)> {
        self.servers.iter().zip(&user.headers)
    }
}
