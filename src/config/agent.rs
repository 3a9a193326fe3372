use std::sync::Arc;

use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Limits;
use super::hints::Hints;
use super::price::Price;
use crate::agui::{MediaKind, PauseForm, Tool};
use crate::auth::Principal;
use crate::policy::guard::{Guard, Guards};
use crate::policy::rules::AgentFacts;
use crate::thread::{Backend, HistorySource, Rules, Thread};
use crate::toml_reader::Section;
use crate::tools::{AgentTools, mcp};
use crate::upstream::Service;

/// One `[agents.<id>]` table. `docs/keys.md` explains each key.
pub struct Agent {
    pub id: String,
    /// Its earlier ids, under which threads are stored and pages still call it.
    pub aliases: Vec<String>,
    pub name: String,
    pub description: String,
    pub permission: Option<String>,
    pub upstream: Service,
    pub backend: Backend,
    /// The id of the agent whose model answers when this one's cannot.
    pub fallback: Option<String>,
    pub price: Price,
    pub guards: Vec<Arc<Guard>>,
    pub rules: Rules,
    /// The operator has chosen `history`, so it holds for every client.
    pub is_history_set: bool,
    pub allow_client_tools: bool,
    pub server_tools: Vec<String>,
    pub remote_tools: Vec<Tool>,
    pub tools: AgentTools,
    pub max_turns: u32,
    pub titles: bool,
    pub recover: bool,
    /// The same for a run that was queued, which has been promised an answer.
    pub recovers_queued: bool,
    pub busy: Busy,
    pub media: Vec<MediaKind>,
    pub allow_url_parts: bool,
    pub allow_provider_files: bool,
    /// `None` lets all of `forwardedProps` through.
    pub forwarded_props: Option<Vec<String>>,
    pub hidden_state_keys: Arc<[String]>,
    pub messages_snapshot: bool,
    pub pass_thread_ids: bool,
    /// Whether an upstream's thread that names no owner goes to the first caller who names it.
    pub adopts_unowned_threads: bool,
    pub pause_form: PauseForm,
    pub hints: Hints,
}

/// What becomes of a message for a thread that has a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Busy {
    #[default]
    Reject,
    Queue,
    Interrupt,
}

/// The values of `interrupts`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Interrupts {
    Outcome,
    OnInterrupt,
}

impl Agent {
    /// `None` if the agent is disabled or its kind is unknown.
    pub(super) fn read(
        id: &str,
        section: &mut Section<'_>,
        limits: &Limits,
        mcp: &mcp::Servers,
        guards: &Guards,
        has_auth: bool,
    ) -> Option<Self> {
        if let Err(problem) = checked_id(id) {
            section.problem("", problem);
        }
        // A disabled agent is not read, so its secrets need not be set.
        let enabled = section.get("enabled").unwrap_or(true);
        let Some(upstream) = enabled.then(|| Service::read(section, limits.upstream_frame_size)).flatten() else {
            section.abandon();
            return None;
        };
        let abilities = upstream.abilities;
        let has_unlisted_tools = abilities.side_effects && !section.has("server_tools");
        let server_tools = section.texts("server_tools").unwrap_or_default();
        let mut media = section.list("media", Section::word::<MediaKind>).unwrap_or_else(|| abilities.media.to_vec());
        media.retain(|kind| abilities.media.contains(kind));
        let default_props = abilities.forwarded_props.map(|keys| keys.iter().map(|&key| key.to_owned()).collect());
        let props: Option<Vec<String>> = section.texts("forwarded_props").or(default_props);
        let history = section.choice("history").unwrap_or_default();
        let remote_tools = read_remote_tools(section, &server_tools);
        let is_model = upstream.adapter.model().is_some();
        let keeps_client_history = history == HistorySource::Client;
        let facts = AgentFacts {
            is_model,
            keeps_client_history,
            has_unlisted_tools,
            server_tools: &server_tools,
            remote_tools: &remote_tools,
        };
        let tools = AgentTools::read(section, mcp, &facts);
        let titles = section.get("titles").unwrap_or(false);
        if titles && !is_model {
            section.problem("titles", "is only for the kinds openai-chat, openai-responses and anthropic");
        }
        let allows_rewind = section.get("rewind").unwrap_or(true);
        let recover = section.get("recover").unwrap_or(abilities.rejoins);
        if recover && !abilities.rejoins && !is_model {
            section.problem("recover", "is only for langgraph, a2a and the model kinds: others cannot be rejoined");
        }
        let addresses = upstream.endpoints().iter().filter(|_| abilities.hides_its_copy);
        Some(Self {
            id: id.to_owned(),
            aliases: section.list("aliases", checked_id).unwrap_or_default(),
            backend: Backend::new(upstream.kind, addresses.map(|endpoint| endpoint.address())),
            is_history_set: section.has("history"),
            name: section.text("name").unwrap_or_else(|| id.to_owned()),
            description: section.text("description").unwrap_or_else(|| upstream.adapter.description().to_owned()),
            permission: section.text("permission"),
            fallback: section.text("fallback"),
            price: Price::read(&mut section.table_or_empty("price")),
            guards: guards.named_by(section),
            rules: Rules {
                history,
                rewind: allows_rewind && abilities.rewind,
                ignores_repeats: !allows_rewind || abilities.ignores_repeats,
                approves_by_result: abilities.approves_by_result,
                allow_system_messages: section.get("allow_system_messages").unwrap_or(false),
                empty_runs: section.get("empty_runs").unwrap_or(false),
            },
            allow_client_tools: section.get("allow_client_tools").unwrap_or(true),
            remote_tools,
            server_tools,
            tools,
            max_turns: section.number("max_turns", 1..=1000).unwrap_or(16),
            titles,
            recover,
            recovers_queued: recover || (is_model && !section.has("recover")),
            busy: section.choice("busy").unwrap_or_default(),
            media,
            allow_url_parts: section.get("allow_url_parts").unwrap_or(true),
            allow_provider_files: section.get("allow_provider_files").unwrap_or(false),
            forwarded_props: props.filter(|keys| !keys.iter().any(|key| key == "*")),
            hidden_state_keys: section.texts("hidden_state_keys").unwrap_or_default().into(),
            messages_snapshot: section.get("messages_snapshot").unwrap_or(false),
            pass_thread_ids: section.get("pass_thread_ids").unwrap_or(false),
            // With no `[auth]`, a thread's id is all that anybody needs to reach it.
            adopts_unowned_threads: section.get("adopt_unowned_threads").unwrap_or(!has_auth),
            pause_form: match section.choice("interrupts") {
                Some(Interrupts::OnInterrupt) => PauseForm::CustomEvent,
                Some(Interrupts::Outcome) | None => PauseForm::Outcome,
            },
            hints: Hints::default(),
            upstream,
        })
    }

    /// Its id, and then its aliases.
    pub fn ids(&self) -> impl Iterator<Item = &str> + Clone {
        std::iter::once(&self.id).chain(&self.aliases).map(String::as_str)
    }

    /// The caller's headers that the operator lists, and the caller's verified identity.
    pub fn upstream_headers(&self, principal: &Principal, sent: &HeaderMap) -> HeaderMap {
        self.upstream.per_caller.of(principal, sent)
    }

    /// The names that the operator has given to tools of the page or the upstream.
    pub fn declared_tool_names(&self) -> Vec<&str> {
        self.remote_tools.iter().map(|tool| &tool.name).chain(&self.server_tools).map(String::as_str).collect()
    }

    /// The id by which the upstream knows `thread`.
    pub fn upstream_thread_id<'t>(&self, thread: &'t Thread) -> &'t str {
        if self.pass_thread_ids { &thread.id } else { &thread.uuid }
    }
}

fn checked_id(id: &str) -> Result<String, String> {
    if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
        return Err("an agent's id is part of a URL, so it takes only letters, digits, _, - and .".to_owned());
    }
    Ok(id.to_owned())
}

fn read_remote_tools(agent: &mut Section<'_>, server_tools: &[String]) -> Vec<Tool> {
    let mut tools: Vec<Tool> = Vec::new();
    for mut section in agent.tables("remote_tools") {
        let member = |key: &str| Some((key.to_owned(), section.get::<Value>(key)?));
        let members: Map<_, _> = ["name", "description", "parameters"].into_iter().filter_map(member).collect();
        match Tool::parse(members.into()) {
            Ok(tool) if server_tools.contains(&tool.name) || tools.iter().any(|other| other.name == tool.name) => {
                section.problem("name", "is the name of another remote or server tool");
            }
            Ok(tool) => tools.push(tool),
            Err(fault) => section.problem(&fault.field, fault.problem),
        }
    }
    tools
}
