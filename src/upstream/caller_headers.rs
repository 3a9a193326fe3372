//! The headers that go to another service on a caller's behalf.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};

use super::identity::Identity;
use super::service::header_name;
use crate::auth::Principal;
use crate::toml_reader::Section;

pub struct CallerHeaders {
    forwarded: Vec<HeaderName>,
    identity: Option<Identity>,
}

impl CallerHeaders {
    /// `own` are the headers that the operator sets.
    pub fn read(section: &mut Section<'_>, own: &HeaderMap) -> Self {
        let identity = section.table("identity").and_then(|mut section| Identity::read(&mut section, own));
        if section.has("credentials") && identity.as_ref().is_some_and(|identity| identity.uses(&AUTHORIZATION)) {
            section.problem("identity", "needs a `header` of its own, since `credentials` takes Authorization");
        }
        Self { forwarded: section.list("forward_headers", header_name).unwrap_or_default(), identity }
    }

    /// The caller's headers that the operator lists, and the caller's verified identity.
    pub fn of(&self, principal: &Principal, sent: &HeaderMap) -> HeaderMap {
        let mut headers = self.forwarded_of(sent);
        self.identify(&mut headers, principal);
        headers
    }

    pub fn forwarded_of(&self, sent: &HeaderMap) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for name in &self.forwarded {
            headers.extend(sent.get_all(name).iter().map(|value| (name.clone(), value.clone())));
        }
        headers
    }

    /// Replaces the identity in `headers`.
    pub fn identify(&self, headers: &mut HeaderMap, principal: &Principal) {
        if let Some(identity) = &self.identity {
            identity.set_in(headers, principal);
        }
    }

    pub fn uses(&self, name: &HeaderName) -> bool {
        self.forwarded.contains(name) || self.identity.as_ref().is_some_and(|identity| identity.uses(name))
    }

    pub fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    pub fn forwards_any(&self) -> bool {
        !self.forwarded.is_empty()
    }

    /// Whether [`Self::relays_any_of`] can be true.
    pub fn relays_anything(&self) -> bool {
        self.forwards_any() || self.identity.as_ref().is_some_and(Identity::is_callers_token)
    }

    /// Whether any of them is the caller's own, which the gateway does not store and cannot make again.
    pub fn relays_any_of(&self, has_token: bool, has_header: impl Fn(&HeaderName) -> bool) -> bool {
        let relays_token = has_token && self.identity.as_ref().is_some_and(Identity::is_callers_token);
        relays_token || self.forwarded.iter().any(has_header)
    }
}
