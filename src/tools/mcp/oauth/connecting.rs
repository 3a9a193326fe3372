//! From a link to a grant. The link's `state` holds all that finishing takes, sealed, so any replica can do that.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rmcp::transport::auth::{AuthError, InMemoryStateStore, StateStore, WWWAuthenticateParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use url::Url;

use super::provider::present_period;
use super::{OAuth, Secrets};
use crate::audit;
use crate::clock::{self, DAY, Millis};
use crate::store::{Store, StoreError, StoredGrant};

const LINK_LIFETIME: Millis = DAY;
const LONGEST_LINK: usize = 8 << 10;

/// A sign-in that has been begun. The names are short since it travels in a URL.
#[derive(Serialize, Deserialize)]
pub struct Pending {
    /// Stands for the caller who was given the link.
    #[serde(rename = "o")]
    owner: String,
    #[serde(rename = "v")]
    verifier: String,
    #[serde(rename = "p")]
    provider: String,
    #[serde(rename = "i")]
    must_name_itself: bool,
    #[serde(rename = "s")]
    scopes: Vec<String>,
    #[serde(rename = "m")]
    metadata: Option<String>,
    #[serde(rename = "r")]
    period: i64,
    #[serde(rename = "e")]
    expires_at: Millis,
}

pub enum NotConnected {
    /// The link was made for another caller.
    NotTheirs,
    /// The provider has refused the code.
    Refused,
    Unreachable,
    Erased,
    Store(StoreError),
}

fn stand_in_for(owner: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(owner)[..18])
}

impl Pending {
    pub fn is_for(&self, owner: &str) -> bool {
        self.owner == stand_in_for(owner)
    }

    /// Whether an answer with this `iss` is from the provider that the link led to.
    pub fn may_be_from(&self, issuer: Option<&str>) -> bool {
        issuer.map_or(!self.must_name_itself, |issuer| issuer == self.provider)
    }
}

impl OAuth {
    /// Where `owner` goes to connect an account. `challenge` is the server's `WWW-Authenticate`.
    pub(in crate::tools::mcp) async fn link(
        &self,
        owner: &str,
        challenge: &str,
        store: &dyn Store,
    ) -> anyhow::Result<Url> {
        let challenge = WWWAuthenticateParams::parse(challenge, &self.url);
        let metadata = challenge.resource_metadata_url.map(String::from);
        let (mut provider, period) = (self.discover(metadata.as_deref()).await?, present_period());
        let client = self.client(&mut provider, period, store).await?;
        self.act_as(&mut provider, &client)?;

        // A refusal may name only the scope that is missing.
        let granted = store.grants(owner).await?.into_iter().find(|it| it.server == self.server && self.can_use(it));
        let named =
            granted.iter().map(|grant| &grant.scopes).chain(&challenge.scope).flat_map(|it| it.split_whitespace());
        let mut scopes: Vec<String> = self.scopes.iter().cloned().chain(named.map(Into::into)).collect();
        if scopes.is_empty() {
            scopes = provider.manager.select_initial_scopes(&[]).await;
        }
        let mut supported = provider.metadata.scopes_supported.iter().flatten();
        scopes.extend(supported.find(|scope| *scope == "offline_access" && !scopes.is_empty()).cloned());
        scopes.sort();
        scopes.dedup();

        let states = InMemoryStateStore::new();
        provider.manager.set_state_store(states.clone());
        let wanted: Vec<&str> = scopes.iter().map(String::as_str).collect();
        let mut link = Url::parse(&provider.manager.get_authorization_url(&wanted).await?)?;
        let (own_state, rest): (Vec<_>, Vec<_>) = link.query_pairs().into_owned().partition(|(key, _)| key == "state");
        let begun =
            states.load(&own_state.last().context("the link has no state")?.1).await?.context("it has no state")?;
        let pending = Pending {
            owner: stand_in_for(owner),
            verifier: begun.pkce_verifier,
            provider: provider.name().to_owned(),
            must_name_itself: begun.require_issuer,
            expires_at: clock::now() + LINK_LIFETIME,
            scopes,
            metadata,
            period,
        };
        let state =
            self.seal.close(&["link", &self.server, self.url.as_str()], &pending).context("it cannot be sealed")?;
        link.query_pairs_mut().clear().extend_pairs(rest).append_pair("state", &BASE64_URL_SAFE_NO_PAD.encode(state));
        ensure!(self.reach.allows_scheme_of(&link), "the page to sign in at is not https");
        ensure!(link.as_str().len() <= LONGEST_LINK, "the link is over 8 KiB");
        Ok(link)
    }

    /// `None` unless `state` is that of a link for this server which has not expired.
    pub fn pending(&self, state: &str) -> Option<Pending> {
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(state).ok()?;
        let pending: Pending = self.seal.open(&["link", &self.server, self.url.as_str()], &sealed)?;
        (clock::now() < pending.expires_at).then_some(pending)
    }

    /// `owner` is who has shown the code. Anybody can be sent a link, so that must be who was given it.
    pub async fn connect(
        &self,
        pending: Pending,
        code: &str,
        owner: &str,
        store: &dyn Store,
        asked_at: Millis,
    ) -> Result<StoredGrant, NotConnected> {
        if !pending.is_for(owner) {
            return Err(NotConnected::NotTheirs);
        }
        let secrets = self.exchange(pending, code, store).await.map_err(|error| {
            // The provider's own words may quote the code.
            let is_refusal = matches!(error.downcast_ref(), Some(AuthError::TokenExchangeFailed(_)));
            let cause =
                if is_refusal { "the provider gave no token for the code".into() } else { format!("{error:#}") };
            tracing::warn!(server = self.server, cause, "an account could not be connected");
            if is_refusal { NotConnected::Refused } else { NotConnected::Unreachable }
        })?;
        let grant = self.close(owner, clock::now(), &secrets).ok_or(NotConnected::Unreachable)?;
        if !store.put_grant(grant.clone(), asked_at).await.map_err(NotConnected::Store)? {
            return Err(NotConnected::Erased);
        }
        let details = json!({"server": self.server, "scopes": secrets.credentials.granted_scopes});
        audit::record(store, vec![audit::event("account_connect", owner, details)], asked_at).await;
        Ok(grant)
    }

    async fn exchange(&self, pending: Pending, code: &str, store: &dyn Store) -> anyhow::Result<Secrets> {
        const STATE: &str = "state";
        let mut provider = self.discover(pending.metadata.as_deref()).await?;
        ensure!(provider.name() == pending.provider, "the server now names another provider");
        let client = self.client(&mut provider, pending.period, store).await?;
        self.act_as(&mut provider, &client)?;
        // The callback has checked `iss`.
        let begun = json!({
            "pkce_verifier": pending.verifier,
            "csrf_token": STATE,
            "created_at": 0,
            "requested_scopes": pending.scopes,
        });
        let states = InMemoryStateStore::new();
        states.save(STATE, serde_json::from_value(begun)?).await?;
        provider.manager.set_state_store(states);
        if let Err(error) = provider.manager.exchange_code_for_token(code, STATE).await {
            if error.to_string().contains("invalid_client") {
                self.forget_client(&provider, &client, store).await;
            }
            return Err(error.into());
        }
        Ok(Secrets { client, metadata: pending.metadata, credentials: provider.credentials().await? })
    }
}
