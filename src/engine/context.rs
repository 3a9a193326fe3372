//! What a run knows of who asked for it, and how. Once the run has begun, only its warnings and hints change.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;

use super::Engine;
use crate::agui::{RunIds, RunInput, Warnings};
use crate::auth::Principal;
use crate::clock::Millis;
use crate::config::{Agent, Busy, Config};
use crate::memory::Reservation;
use crate::policy::guard::{Checks, Subject};
use crate::policy::quota::Account;
use crate::store::Metered;
use crate::telemetry::RunSpan;
use crate::thread::{Purpose, Queued, Recovery, SideInput, Thread};
use crate::tools::ToolUser;

pub struct RunContext {
    pub(super) engine: Arc<Engine>,
    pub(super) config: Arc<Config>,
    pub(super) agent: Arc<Agent>,
    pub(super) purpose: Purpose,
    pub(super) principal: Principal,
    /// Whom limits count the run against; `None` if its path is exempt.
    pub(super) account: Option<Account>,
    /// The caller's name that the account was found by.
    limited_as: Option<String>,
    /// Present if the agent has tools or rules for them.
    pub(super) tool_user: Option<Arc<ToolUser>>,
    /// Present if the agent or a fallback has guards.
    pub(super) checks: Option<Arc<Checks>>,
    /// Its messages go to the thread when the run begins.
    pub(super) input: RunInput,
    pub(super) request_id: String,
    /// What goes upstream on this caller's behalf.
    pub(super) headers: HeaderMap,
    /// The agents whose models stand in, in order, each with its own such headers.
    pub(super) fallbacks: Vec<(Arc<Agent>, HeaderMap)>,
    /// The caller's own token or headers are among them, or go to an MCP server. Those are never stored.
    pub(super) relays_request: bool,
    /// All of the request's, kept until the run begins, since a reload may have others go upstream.
    pub(super) sent_headers: Option<Arc<HeaderMap>>,
    pub(super) is_detached: bool,
    pub busy: Busy,
    /// Present once the run has left its thread's queue.
    pub(super) queued: Option<Queued>,
    /// Its page means to hold the whole thread, and a change of the state runs the agent even with no new message.
    pub is_from_copilotkit: bool,
    /// The request says that its messages are a branch of the thread.
    pub is_a_branch: bool,
    /// The start of the run's record for a successor, if another process may take it over.
    pub(super) recovery: Option<Box<Recovery>>,
    pub(super) span: RunSpan,
    pub(super) asked_at: Millis,
    pub(super) received: Instant,
    /// Covers the input so far, and grows with the run.
    pub(super) memory: Reservation,
    pub(super) warnings: Warnings,
    /// For the run's log line.
    pub(super) hints: Mutex<Vec<String>>,
}

/// Who wants a run: a caller who may use the agent.
pub struct Origin<'a> {
    pub principal: &'a Principal,
    /// Those that the caller sent, of which the operator may let some go upstream.
    pub headers: Arc<HeaderMap>,
    /// The name that limits know the caller by; `None` on a path that is exempt.
    pub limited_as: Option<String>,
    pub purpose: Purpose,
    /// The run goes on when its caller's connection closes.
    pub is_detached: bool,
    pub request_id: String,
    pub asked_at: Millis,
    pub span: RunSpan,
    pub memory: Reservation,
}

impl RunContext {
    pub fn new(
        engine: &Arc<Engine>,
        config: Arc<Config>,
        agent: Arc<Agent>,
        input: RunInput,
        origin: Origin<'_>,
    ) -> Self {
        let Origin { principal, headers, limited_as, purpose, is_detached, request_id, asked_at, span, memory } =
            origin;
        let principal = principal.for_new_thread();
        span.describe(&input, &principal.caller.owner, agent.upstream.adapter.model().map(|model| model.name.as_str()));
        let mut context = Self {
            engine: Arc::clone(engine),
            account: None,
            tool_user: None,
            checks: None,
            headers: HeaderMap::new(),
            fallbacks: Vec::new(),
            relays_request: false,
            sent_headers: Some(headers),
            recovery: None,
            received: Instant::now(),
            is_from_copilotkit: false,
            is_a_branch: false,
            busy: agent.busy,
            queued: None,
            warnings: Warnings::default(),
            hints: Mutex::default(),
            config,
            agent,
            purpose,
            principal,
            limited_as,
            input,
            request_id,
            is_detached,
            span,
            asked_at,
            memory,
        };
        context.apply_config();
        context
    }

    /// For a run that has yet to begin. False if `config` no longer has its agent.
    pub(super) fn reconfigure(&mut self, config: Arc<Config>) -> bool {
        if Arc::ptr_eq(&config, &self.config) {
            return true;
        }
        let Some(agent) = config.agent(Some(&self.agent.id)).cloned() else { return false };
        (self.config, self.agent) = (config, agent);
        self.apply_config();
        true
    }

    /// Sets all that follows from the configuration.
    fn apply_config(&mut self) {
        let sent = &*self.sent_headers.clone().unwrap_or_default();
        let (engine, config, agent, principal) = (&self.engine, &self.config, &self.agent, &self.principal);
        let headers_for = |agent: &Agent| {
            let mut headers = agent.upstream_headers(principal, sent);
            self.span.inject(&mut headers);
            headers
        };
        let fallbacks = config.fallbacks_of(agent).into_iter();
        let fallbacks: Vec<_> = fallbacks.map(|fallback| (Arc::clone(fallback), headers_for(fallback))).collect();
        let has_guards = !agent.guards.is_empty() || fallbacks.iter().any(|(agent, _)| !agent.guards.is_empty());
        let subject = || Subject {
            caller: principal.caller.owner.clone(),
            agent: agent.id.clone(),
            thread: self.input.thread_id.clone(),
            request_id: self.request_id.clone(),
        };
        self.checks = has_guards.then(|| Checks::new(&agent.guards, subject()));
        self.account = self.limited_as.clone().map(|name| config.account(principal, name, Some(&agent.id)));
        self.tool_user = agent.tools.user(principal, sent, &engine.mcp, &self.memory);
        self.headers = headers_for(agent);
        self.fallbacks = fallbacks;
        self.relays_request = self.relays(principal.token.is_some(), |name| sent.contains_key(name));

        let wants_recovery =
            agent.recover && self.is_detached && self.purpose == Purpose::Chat && engine.store.is_durable();
        self.recovery = (wants_recovery && !self.relays_request).then(|| Box::new(self.who_asks()));
        if wants_recovery && self.relays_request {
            let case = "a run cannot be taken over, since the caller's own token or headers go upstream";
            self.hint(case, "identity.mode = \"mint\" and no forward_headers");
        }
    }

    /// What it takes to act for the caller when the request is gone.
    pub(super) fn as_recovery(&self) -> Recovery {
        let RunInput { tools, context, forwarded_props, extra, .. } = &self.input;
        let input = SideInput {
            tools: tools.clone(),
            context: context.clone(),
            forwarded_props: forwarded_props.clone(),
            extra: extra.clone(),
        };
        Recovery { input, ..self.who_asks() }
    }

    fn who_asks(&self) -> Recovery {
        Recovery {
            permissions: self.principal.permissions.clone(),
            limited_as: self.limited_as.clone(),
            ..Recovery::default()
        }
    }

    /// The run's times count from here, and another process goes on with it if this one cannot.
    pub(super) fn leave_queue(&mut self, queued: Queued) {
        (self.queued, self.received) = (Some(queued), Instant::now());
        if self.agent.recovers_queued && !self.relays_request && self.engine.store.is_durable() {
            self.recovery = Some(Box::new(self.who_asks()));
        }
    }

    /// Stands for the guards that input has to pass, if there are any.
    pub(super) fn input_guards(&self) -> Option<String> {
        self.checks.as_ref().map(|checks| checks.input_digest())
    }

    /// Until its thread is known, a run has the name that the caller would have in a new one.
    pub(super) fn act_in(&mut self, thread: &Thread) {
        if self.principal.caller.user_id() == thread.machine.user().unwrap_or(self.principal.caller.own_name()) {
            return;
        }
        self.principal = self.principal.in_thread(thread);
        self.agent.upstream.per_caller.identify(&mut self.headers, &self.principal);
        for (agent, headers) in &mut self.fallbacks {
            agent.upstream.per_caller.identify(headers, &self.principal);
        }
        self.tool_user = self.tool_user.as_ref().map(|user| user.renamed(&self.principal));
    }

    /// Whether the gateway's name for the caller replaces whatever a page says. With no `[auth]`, a page knows better.
    pub(super) fn names_the_caller(&self) -> bool {
        self.config.auth.is_some()
            || self.principal.caller.is_visitor()
            || self.agent.upstream.per_caller.has_identity()
    }

    /// Whether the caller's own token or headers go to an upstream or an MCP server, of a request that has these.
    pub(super) fn relays(&self, has_token: bool, has_header: impl Fn(&HeaderName) -> bool) -> bool {
        let agents = self.fallbacks.iter().map(|(agent, _)| agent).chain([&self.agent]);
        let mut services = agents.map(|agent| &agent.upstream.per_caller).chain(self.agent.tools.per_caller());
        services.any(|per_caller| per_caller.relays_any_of(has_token, &has_header))
    }

    pub(super) fn store(&self) -> Metered<'_> {
        Metered { store: &*self.engine.store, memory: &self.memory }
    }

    /// Tells the operator, once for each agent, that `setting` would handle `case` as the app's own backend does.
    pub(super) fn hint(&self, case: &str, setting: &'static str) {
        if self.agent.hints.is_news(setting) {
            self.hints.lock().push(format!("{case}; if the app needs otherwise, set {setting}"));
        }
    }

    /// The agent that answers once so many fallbacks have taken over, and the headers for its upstream.
    pub(super) fn route(&self, fallbacks_used: usize) -> (&Arc<Agent>, &HeaderMap) {
        match self.fallbacks.iter().take(fallbacks_used).next_back() {
            Some((agent, headers)) => (agent, headers),
            None => (&self.agent, &self.headers),
        }
    }

    pub(super) fn run_ids(&self) -> RunIds {
        RunIds {
            thread: self.input.thread_id.clone(),
            run: self.input.run_id.clone(),
            request: self.request_id.clone(),
        }
    }
}
