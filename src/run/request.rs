//! All that a run knows of who asked for it, and how.

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use parking_lot::Mutex;

use super::recovery::SavedCaller;
use super::screening::Screened;
use crate::agui::{Dialect, RunIds, RunInput};
use crate::auth::{Caller, Principal};
use crate::config::{Agent, Config};
use crate::memory::Reservation;
use crate::quota::Account;
use crate::telemetry::RunSpan;
use crate::tools::ToolUser;

/// A checked request from a caller who may use the agent.
pub struct Request {
    pub config: Arc<Config>,
    pub agent: Arc<Agent>,
    pub caller: Caller,
    /// Whom limits count the run against; `None` if its path is exempt.
    pub account: Option<Account>,
    /// Present if the agent has tools or rules for them.
    pub tool_user: Option<Arc<ToolUser>>,
    pub input: RunInput,
    pub dialect: Dialect,
    pub mode: Mode,
    pub request_id: String,
    /// What goes upstream on this caller's behalf.
    pub headers: HeaderMap,
    /// The agents whose models stand in, in order, each with its own such headers.
    pub fallbacks: Vec<(Arc<Agent>, HeaderMap)>,
    pub span: RunSpan,
    pub received: Instant,
    /// Covers the input so far, and grows with the run.
    pub memory: Reservation,
    pub(super) screened: Screened,
    /// Present if another process may take the run over.
    pub(super) saved_caller: Option<SavedCaller>,
    /// For the run's log line.
    pub hints: Mutex<Vec<String>>,
}

/// Where a request comes from.
pub struct Origin<'a> {
    pub principal: &'a Principal,
    pub headers: &'a HeaderMap,
    /// The name that limits know the caller by; `None` on a path that is exempt.
    pub limited_as: Option<String>,
    pub dialect: Dialect,
    pub mode: Mode,
    pub request_id: String,
    pub span: RunSpan,
    pub memory: Reservation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The run stops when the connection closes.
    Attached,
    Detached,
    /// Attached, and nothing is stored.
    Suggestion,
    /// The gateway's own, to name a thread. Nobody reads it, and only the name is stored.
    Title,
}

impl Mode {
    pub(super) fn is_stored(self) -> bool {
        matches!(self, Self::Attached | Self::Detached)
    }
}

impl Request {
    pub fn new(config: Arc<Config>, agent: Arc<Agent>, input: RunInput, origin: Origin<'_>) -> Self {
        let Origin { principal, headers: sent, limited_as, dialect, mode, request_id, span, memory } = origin;
        span.describe(&input.thread_id, agent.upstream.adapter.model().map(|model| model.name.as_str()));
        let headers_for = |agent: &Agent| {
            let mut headers = agent.upstream_headers(principal, sent);
            span.inject(&mut headers);
            headers
        };
        let fallbacks = config.fallbacks_of(&agent).into_iter();
        let fallbacks = fallbacks.map(|fallback| (Arc::clone(fallback), headers_for(fallback))).collect();
        let wants_recovery = agent.recover && mode == Mode::Detached;
        let mut request = Self {
            caller: principal.caller.clone(),
            account: limited_as.clone().map(|name| Account::of(&config, principal, name, Some(&agent.id))),
            tool_user: agent.tools.user(principal, sent),
            headers: headers_for(&agent),
            received: Instant::now(),
            screened: Screened::default(),
            saved_caller: None,
            hints: Mutex::default(),
            config,
            agent,
            input,
            dialect,
            mode,
            request_id,
            fallbacks,
            span,
            memory,
        };
        if wants_recovery && request.relays_any_of(principal, sent) {
            let case = "a run cannot be taken over, since the caller's own token or headers go upstream";
            request.hint(case, "identity.mode = \"mint\" and no forward_headers");
        } else if wants_recovery {
            request.saved_caller = Some(SavedCaller { permissions: principal.scopes.clone(), limited_as });
        }
        request
    }

    fn relays_any_of(&self, principal: &Principal, sent: &HeaderMap) -> bool {
        let mut agents = self.fallbacks.iter().map(|(agent, _)| agent).chain([&self.agent]);
        agents.any(|agent| agent.upstream.per_caller.relays_any_of(principal, sent))
            || self.agent.tools.relays_any_of(principal, sent)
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
