//! One request, as handlers see it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::header::{self, AsHeaderName};
use http::uri::Authority;
use http::{HeaderMap, Method, Uri, Version};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::REQUEST_ID;
use crate::agui::{Contract, Dialect, InvalidInput, PauseForm, mint_id};
use crate::auth::Principal;
use crate::clock::{self, Millis};
use crate::config::{Agent, Config};
use crate::gateway::Gateway;
use crate::memory::Reservation;
use crate::policy::quota::Account;
use crate::refusal::{Cause, Refusal};
use crate::store::Metered;

pub struct Context {
    pub gateway: Arc<Gateway>,
    pub config: Arc<Config>,
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub headers: Arc<HeaderMap>,
    pub request_id: String,
    pub asked_at: Millis,
    pub contract: Contract,
    /// The method and the pattern, once they are known.
    pub route: (&'static str, &'static str),
    /// Anonymous until the request has been authenticated.
    pub principal: Principal,
    /// Counts nothing until then.
    pub memory: Reservation,
    peer: IpAddr,
    pub(super) body: Incoming,
}

impl Context {
    pub fn new(gateway: Arc<Gateway>, peer: IpAddr, request: http::Request<Incoming>) -> Self {
        let (head, body) = request.into_parts();
        let is_plain = |id: &&str| {
            (1..=128).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:=/+".contains(&b))
        };
        let request_id = head
            .headers
            .get(REQUEST_ID)
            .and_then(|id| id.to_str().ok())
            .filter(is_plain)
            .map_or_else(mint_id, str::to_owned);
        let (config, principal) = (gateway.config.load_full(), Principal::anonymous());
        Self {
            gateway,
            config,
            method: head.method,
            uri: head.uri,
            version: head.version,
            headers: Arc::new(head.headers),
            request_id,
            asked_at: clock::now(),
            contract: Contract::V1,
            route: ("", ""),
            principal,
            memory: Reservation::default(),
            peer: peer.to_canonical(),
            body,
        }
    }

    pub fn sign_in(&mut self, mut principal: Principal) {
        principal.address = (!principal.caller.is_signed_in()).then(|| self.address_for_limits());
        self.memory =
            Reservation::new(&self.gateway.memory, self.config.limits.memory, principal.name_for_limits().into());
        self.principal = principal;
    }

    pub fn store(&self) -> Metered<'_> {
        Metered { store: &*self.gateway.store, memory: &self.memory }
    }

    pub fn route_name(&self) -> String {
        format!("{} {}", self.route.0, self.route.1)
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().map(str::trim)
    }

    pub fn query(&self) -> Query<'_> {
        Query(self.uri.query().unwrap_or_default())
    }

    /// The agent called `id`, or the default one, if the caller may use it.
    pub fn agent(&self, id: Option<&str>) -> Result<Arc<Agent>, Refusal> {
        let agent = self.config.agent(id).ok_or_else(|| {
            Cause::NotFound.because(match id {
                Some(_) => "there is no such agent",
                None => "there is no default agent; name one in the path",
            })
        })?;
        self.principal.require(agent.permission.as_deref())?;
        Ok(Arc::clone(agent))
    }

    /// Every id under which threads of the agent may be stored. It need not be configured any more.
    pub fn ids_of_agent(&self, id: String) -> Vec<String> {
        match self.config.agent(Some(&id)) {
            Some(agent) => agent.ids().map(str::to_owned).collect(),
            None => vec![id],
        }
    }

    /// How this request's stream is written. `agent` is absent if the thread's is no longer configured.
    pub fn dialect(&self, agent: Option<&Agent>, versioned: bool) -> Dialect {
        let pause = match agent.map(|agent| agent.pause_form).unwrap_or_default() {
            // TanStack AI is known by this header.
            PauseForm::Outcome if self.header("x-run-id").is_some() => PauseForm::BoundOutcome,
            configured => configured,
        };
        let is_copilotkits = self.route.1.starts_with("/copilotkit");
        Dialect { contract: self.contract, versioned, pause, is_copilotkits }
    }

    /// Whom per-caller limits count against, unless this path is exempt.
    pub fn account(&self, agent: &Agent) -> Option<Account> {
        self.is_limited().then(|| self.account_for(Some(agent)))
    }

    pub fn is_limited(&self) -> bool {
        let path = self.uri.path().trim_end_matches('/');
        !self.config.limits.exclude_paths.iter().any(|exempt| exempt == path)
    }

    pub fn account_for(&self, agent: Option<&Agent>) -> Account {
        self.config.account(
            &self.principal,
            self.principal.name_for_limits().to_owned(),
            agent.map(|agent| agent.id.as_str()),
        )
    }

    fn address_for_limits(&self) -> String {
        match self.client_address() {
            IpAddr::V4(address) => format!("ip:{address}"),
            // One subscriber has a whole /64 to pick from.
            IpAddr::V6(address) => format!("ip:{}", Ipv6Addr::from_bits(address.to_bits() >> 64 << 64)),
        }
    }

    /// Each trusted proxy vouches for the address before it in `X-Forwarded-For`. Nothing further left is believed.
    fn client_address(&self) -> IpAddr {
        let lines = self.headers.get_all("x-forwarded-for").into_iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let parse = |hop: &[u8]| {
            let hop = str::from_utf8(hop).ok()?.trim();
            hop.parse::<IpAddr>().or_else(|_| hop.parse::<SocketAddr>().map(|address| address.ip())).ok()
        };
        let mut client = self.peer;
        while self.is_trusted(&client)
            && let Some(earlier) = hops.next().and_then(parse)
        {
            client = earlier.to_canonical();
        }
        client
    }

    pub fn is_from_trusted_proxy(&self) -> bool {
        self.is_trusted(&self.peer)
    }

    fn is_trusted(&self, address: &IpAddr) -> bool {
        self.config.server.trusted_proxies.iter().any(|network| network.contains(address))
    }

    pub fn host(&self) -> &str {
        self.uri.authority().map(Authority::as_str).or(self.header(header::HOST)).unwrap_or("localhost")
    }

    /// Closing a connection on unread bytes resets it, and a client that is still sending would never see the refusal.
    pub fn discard_body(self) {
        const PATIENCE: Duration = Duration::from_secs(2);
        let mut body = self.body;
        if !body.is_end_stream() && !self.headers.contains_key(header::EXPECT) {
            tokio::spawn(timeout(PATIENCE, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Query<'a>(pub &'a str);

impl Query<'_> {
    /// An empty value counts as absent.
    pub fn get(self, name: &str) -> Option<String> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    pub fn flag(self, name: &str) -> Result<bool, InvalidInput> {
        match self.raw(name).map(|value| value.to_ascii_lowercase()).as_deref() {
            Some("" | "true" | "1") => Ok(true),
            None | Some("false" | "0") => Ok(false),
            Some(_) => Err(InvalidInput::new(name, "must be true or false")),
        }
    }

    /// One of the names that `T` is written as, which `names` lists for the refusal.
    pub fn choice<T: DeserializeOwned>(self, name: &str, names: &str) -> Result<Option<T>, InvalidInput> {
        let read = |text: String| serde_json::from_value(text.to_ascii_lowercase().into());
        self.get(name).map(read).transpose().map_err(|_| InvalidInput::new(name, format!("must be {names}")))
    }

    /// `limit`, cut down to `most`.
    pub fn limit(self, default: u32, most: u32) -> Result<u32, InvalidInput> {
        let Some(text) = self.get("limit") else { return Ok(default) };
        let limit = text.parse::<u64>().ok().filter(|limit| *limit > 0);
        limit
            .map(|limit| limit.min(most.into()) as u32)
            .ok_or_else(|| InvalidInput::new("limit", "must be a whole number above 0"))
    }

    fn raw(self, name: &str) -> Option<String> {
        form_urlencoded::parse(self.0.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.trim().to_owned())
    }
}
