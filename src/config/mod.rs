//! The configuration: read whole, checked whole, and immutable. A request keeps the one that it began with.

mod agent;
mod hints;
pub mod keys;
mod limits;
mod price;
mod server;
mod source;
mod tls;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;

pub use self::agent::{Agent, Busy};
pub use self::limits::Limits;
pub use self::price::CacheWrites;
pub use self::server::Server;
pub use self::source::Source;
use crate::agui::View;
use crate::auth::Principal;
use crate::auth::{Auth, Providers};
use crate::credentials::Seal;
use crate::hooks::Hooks;
use crate::policy::guard::Guards;
use crate::policy::quota::{Account, Tier};
use crate::store::{self, Location, Store};
use crate::telemetry::Latency;
use crate::telemetry::Telemetry;
use crate::thread::{HistorySource, Thread};
use crate::toml_reader::{Document, Problems, Section};
use crate::tools::mcp;

pub struct Config {
    pub server: Server,
    pub store: Location,
    pub retention: Option<Duration>,
    pub audit_retention: Duration,
    /// `None` if the file has no `[auth]`, which makes every caller anonymous.
    pub auth: Option<Auth>,
    pub limits: Limits,
    pub tiers: Vec<Arc<Tier>>,
    pub guards: Guards,
    pub hooks: Hooks,
    /// Without the disabled ones.
    pub agents: Vec<Arc<Agent>>,
    /// No agent is named anywhere, so the demo stands in.
    pub has_only_demo: bool,
    pub telemetry: Telemetry,
    pub file: Option<PathBuf>,
    /// That file, and those that it names.
    pub files: Vec<PathBuf>,
    /// The description of the routes, once it has been asked for.
    pub openapi: OnceLock<Bytes>,
}

impl Config {
    /// What CopilotKit calls an agent unless the page names one.
    pub const DEFAULT_ALIAS: &str = "default";

    pub fn load(source: &Source) -> Result<Self, Problems> {
        let (path, file) = source.file()?;
        let flags = Document::new(None, &source.agent_from_flags()?);
        let config = file.root().and_then(|root| Some(Self::read(root, flags.root()?, source)));
        let files = match (file.finish(), flags.finish()) {
            (Err(first), Err(second)) => return Err(first.and(second)),
            (file, flags) => file.and_then(|files| flags.and(Ok(files)))?,
        };
        let config = config.ok_or_else(|| Problems::single("configuration", "is not valid TOML"))?;
        Ok(Self { files: path.iter().cloned().chain(files).collect(), file: path, ..config })
    }

    fn read(mut root: Section<'_>, mut flags: Section<'_>, source: &Source) -> Self {
        let limits = Limits::read(&mut root.table_or_empty("limits"));
        let auth = root.table("auth").map(|mut section| Auth::read(&mut section));
        let mut section = root.table_or_empty("server");
        let mut server = Server::read(&mut section, source);
        if auth.is_none() && !server.is_loopback() {
            let advice = "add an [auth] section, or set allow_anonymous = true in one";
            section.problem(
                "listen",
                format_args!("{} is open to the network and nobody is authenticated; {advice}", server.listen),
            );
        }

        if auth.as_ref().is_some_and(Auth::trusts_a_proxy) && server.trusted_proxies.is_empty() {
            section.problem(
                "trusted_proxies",
                "is required with [auth.proxy], whose headers are believed only from there",
            );
        }

        let mut in_file = root.table_or_empty("agents");
        let tiers = Tier::read_all(&mut root, limits.allowance, &in_file.keys());
        let mut store_section = root.table_or_empty("store");
        let (seal, public_url) = (Seal::read(&mut store_section), server.public_url.clone());
        let for_mcp = mcp::Settings {
            most_processes: limits.mcp_processes,
            public_url: public_url.as_ref(),
            seal: seal.as_ref(),
        };
        let mut mcp_servers = mcp::Servers::read(&mut root.table_or_empty("mcp"), &for_mcp);
        let has_only_demo = !source.names_agent() && in_file.keys().is_empty();
        let mut agents = if source.names_agent() || in_file.keys().is_empty() {
            in_file.abandon();
            mcp_servers = mcp::Servers::read(&mut flags.table_or_empty("mcp"), &for_mcp);
            server.default_agent = None;
            flags.table_or_empty("agents")
        } else {
            flags.abandon();
            in_file
        };
        let ids = agents.keys();
        if server.default_agent.as_ref().is_some_and(|id| !ids.contains(id)) {
            section.problem("default_agent", format_args!("must be one of {}", ids.join(", ")));
        }
        let guards = Guards::read(&mut root, limits.upstream_frame_size);
        let agents = read_agents(&mut agents, &limits, &mcp_servers, &guards, auth.is_some());

        let mut section = store_section;
        let store = read_store(&mut section, source);
        let retention = section.duration("retention");
        let audit_retention = section.duration("audit_retention").unwrap_or(Duration::from_hours(400 * 24));
        let telemetry = Telemetry::read(&mut root, source.log.as_deref(), source.log_format.as_deref());
        Self {
            server,
            store,
            retention,
            audit_retention,
            auth,
            limits,
            tiers,
            guards,
            hooks: Hooks::read(&mut root),
            agents,
            has_only_demo,
            telemetry,
            file: None,
            files: Vec::new(),
            openapi: OnceLock::new(),
        }
    }

    pub fn providers(&self) -> Option<&Providers> {
        self.auth.as_ref().map(|auth| &auth.providers)
    }

    /// Each as often as agents have it.
    pub fn mcp_servers(&self) -> impl Iterator<Item = &Arc<mcp::Server>> {
        self.agents.iter().flat_map(|agent| &agent.tools.servers)
    }

    pub fn oauth_of(&self, server: &str) -> Option<&Arc<mcp::OAuth>> {
        self.mcp_servers().find(|known| known.name == server)?.oauth()
    }

    pub fn operator_permission(&self) -> Option<&str> {
        self.auth.as_ref()?.operator_permission.as_deref()
    }

    pub fn is_operator(&self, principal: &Principal) -> bool {
        principal.is_local_operator || self.operator_permission().is_some_and(|needed| principal.has(Some(needed)))
    }

    pub fn admits_anonymous(&self) -> bool {
        self.auth.as_ref().is_none_or(Auth::admits_anonymous)
    }

    /// The fallback of `agent`, then that one's, and so on, each once.
    pub fn fallbacks_of(&self, agent: &Agent) -> Vec<&Arc<Agent>> {
        let mut chain: Vec<&Arc<Agent>> = Vec::new();
        let mut last = agent;
        while let Some(id) = &last.fallback
            && let Some(next) = self.agent(Some(id))
            && next.id != agent.id
            && !chain.iter().any(|earlier| earlier.id == next.id)
        {
            chain.push(next);
            last = next;
        }
        chain
    }

    /// What the thread's owner may see of it. Which keys of the state are hidden is known only while its agent is
    /// configured.
    pub fn view_of(&self, thread: &Thread) -> View {
        let agent = self.agent(Some(&thread.agent));
        let tools = agent.map(|agent| agent.tools.rules.hidden.clone()).unwrap_or_default();
        View::new(tools, thread.machine.calls.hidden(), agent.map(|agent| Arc::clone(&agent.hidden_state_keys)))
    }

    /// For migrating a store. Of an agent that is not configured, any tool may have been hidden.
    pub fn hides_tool(&self, agent: &str, tool: &str) -> bool {
        self.agent(Some(agent)).is_none_or(|agent| agent.tools.rules.hidden.contains(tool))
    }

    pub async fn open_store(&self, latency: Latency) -> store::Result<Arc<dyn Store>> {
        self.store.open(latency, &|agent, tool| self.hides_tool(agent, tool)).await
    }

    /// `name` is the owner, or an anonymous caller's address.
    pub fn account(&self, principal: &Principal, name: String, agent: Option<&str>) -> Account {
        Account::of(&self.tiers, self.limits.allowance, principal, name, agent)
    }

    /// Turns the id of a thread's agent into the one that the agent has now.
    pub fn follow_rename(&self, id: &mut String) {
        if let Some(agent) = self.agent(Some(id)).filter(|agent| agent.id != *id) {
            id.clone_from(&agent.id);
        }
    }

    /// The agent that has `id` as its id or an alias, or the default one.
    pub fn agent(&self, id: Option<&str>) -> Option<&Arc<Agent>> {
        let named = |id: &str| self.agents.iter().find(|agent| agent.ids().any(|own| own == id));
        match (id, &self.server.default_agent, self.agents.as_slice()) {
            (Some(id), ..) => named(id),
            (None, Some(id), _) => named(id),
            (None, None, [only]) => Some(only),
            (None, None, _) => named(Self::DEFAULT_ALIAS),
        }
    }
}

fn read_agents(
    table: &mut Section<'_>,
    limits: &Limits,
    mcp_servers: &mcp::Servers,
    guards: &Guards,
    has_auth: bool,
) -> Vec<Arc<Agent>> {
    let ids = table.keys();
    let mut read = Vec::new();
    for id in &ids {
        let Some(mut section) = table.table(id) else { continue };
        let agent = Agent::read(id, &mut section, limits, mcp_servers, guards, has_auth);
        read.extend(agent.map(|agent| (Arc::new(agent), section)));
    }
    let mut taken: Vec<&String> = ids.iter().collect();
    for (agent, section) in &read {
        for alias in &agent.aliases {
            if taken.contains(&alias) {
                section.problem("aliases", format_args!("{alias:?} is an agent's id or alias already"));
            }
            taken.push(alias);
        }
    }
    let is_model = |agent: &Agent| agent.upstream.adapter.model().is_some();
    for (agent, section) in &read {
        let has_chosen = section.has("identity") || agent.upstream.per_caller.forwards_any();
        if has_auth && agent.upstream.abilities.needs_identity && !has_chosen {
            let own = "{ mode = \"mint\", claim = \"user_id\", secret_env = \"...\" } to keep them apart";
            let choice = format!("set it to {own}, or to {{ mode = \"none\" }} if the agent keeps nothing by user");
            section.problem(
                "identity",
                format_args!("is required with [auth], or all callers are one user there; {choice}"),
            );
        }
        if agent.tools.rules.has_approvers() {
            check_approvers(agent, section, has_auth);
        }
        let Some(fallback) = &agent.fallback else { continue };
        // A disabled agent has not been read, and is simply no fallback.
        let is_other_kind = read.iter().any(|(other, _)| other.id == *fallback && !is_model(other));
        if !is_model(agent) {
            section.problem("fallback", "is only for the kinds openai-chat, openai-responses and anthropic");
        } else if !ids.contains(fallback) || *fallback == agent.id || is_other_kind {
            section.problem("fallback", "must be the id of another agent of a model kind");
        }
    }
    read.into_iter().map(|(agent, _)| agent).collect()
}

/// The run that follows a decision has no request, and so nothing of the owner's but what is stored.
fn check_approvers(agent: &Agent, section: &Section<'_>, has_auth: bool) {
    let problem = if !has_auth {
        "needs [auth], since only a signed-in caller has a permission"
    } else if agent.upstream.per_caller.relays_anything() || agent.tools.per_caller().any(|it| it.relays_anything()) {
        "cannot go with identity.mode = \"forward\" or forward_headers: after a decision, no request of the owner's is at hand"
    } else if agent.rules.history == HistorySource::Client {
        "cannot go with history = \"client\": the page's history would lack what follows a decision"
    } else {
        return;
    };
    section.problem("tool_rules", format_args!("approver {problem}"));
}

fn read_store(section: &mut Section<'_>, source: &Source) -> Location {
    let is_written = section.is_written("url");
    let location = match &source.store {
        Some(url) => section
            .skip(&["url", "url_env", "url_file"])
            .or_else(|| Location::parse(url).map_err(|problem| section.problem("url", problem)).ok()),
        None => section.parsed("url", |url| match Location::parse(url)? {
            Location::Postgres(settings) if is_written && settings.has_password() => {
                Err("holds a password; use url_env or url_file".to_owned())
            }
            location => Ok(location),
        }),
    };
    let mut location = location.unwrap_or_else(|| Location::Sqlite("agui-gateway.db".into()));
    let (roots, pool_size, timeout) =
        (section.file("ca_file"), section.number("pool_size", 1..=1000), section.duration("timeout"));
    if let Location::Postgres(settings) = &mut location {
        settings.extra_roots = roots;
        settings.pool_size = pool_size.unwrap_or(settings.pool_size);
        settings.timeout = timeout.unwrap_or(settings.timeout);
    }
    location
}
