//! A grant's tokens: using, renewing and revoking them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use rmcp::transport::auth::AuthError;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{OAuth, Secrets, reach};
use crate::audit;
use crate::clock::{self, Millis};
use crate::store::{Store, StoreError, StoredGrant};
use crate::toml_reader::{Secret, without_secrets};
use crate::tools::mcp::Behalf;
use crate::tools::mcp::fault::Fault;

/// Longer than a request to the provider and the write after it can take.
const LOCK_TIME: Duration = reach::TIMEOUT.saturating_mul(3);

/// How exactly the store knows when a grant was last used.
const USE_NOTED_EVERY: Millis = 60_000;

/// What one run knows of its caller's grant. The store is read once, and again when the token will not do.
#[derive(Default)]
pub(in crate::tools::mcp) struct Account(tokio::sync::Mutex<Option<Option<Access>>>);

#[derive(Clone)]
pub(in crate::tools::mcp) struct Access {
    pub(in crate::tools::mcp) token: Secret,
    pub(in crate::tools::mcp) connected_at: Millis,
    renew_at: Millis,
    expires_at: Millis,
}

impl Secrets {
    fn token_member(&self, name: &str) -> Value {
        json!(self.credentials.token_response).get_mut(name).map(Value::take).unwrap_or_default()
    }

    fn access(&self, grant: &StoredGrant) -> Access {
        const MARGIN: Millis = 30_000;
        let millis = |seconds: u64| Millis::try_from(seconds).unwrap_or(Millis::MAX).saturating_mul(1000);
        let lifetime = self.token_member("expires_in").as_u64().filter(|it| *it > 0).map_or(Millis::MAX, millis);
        let expires_at = self.credentials.token_received_at.map_or(0, millis).saturating_add(lifetime);
        let can_renew = self.token_member("refresh_token").is_string();
        Access {
            token: Secret::new(self.token_member("access_token").as_str().unwrap_or_default()),
            connected_at: grant.connected_at,
            renew_at: if can_renew { expires_at - MARGIN.min(lifetime / 2) } else { expires_at },
            expires_at,
        }
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::NotSent(format!("the store is unavailable: {error}"))
    }
}

impl Account {
    /// `None` if the caller has no grant that works. `refused` is a token that the server has just turned down.
    pub(in crate::tools::mcp) async fn access(
        &self,
        behalf: &Behalf,
        refused: Option<&Secret>,
    ) -> Result<Option<Access>, Fault> {
        let (Some(oauth), Some(store)) = (behalf.server.oauth(), behalf.store_for_grants()) else { return Ok(None) };
        let mut known = self.0.lock().await;
        let will_do = |access: &Access| clock::now() < access.renew_at && Some(&access.token) != refused;
        if let Some(access) = known.as_ref().filter(|known| known.as_ref().map_or(refused.is_none(), will_do)) {
            return Ok(access.clone());
        }
        let (oauth, store, refused) = (Arc::clone(oauth), Arc::clone(store), refused.cloned());
        let owner = behalf.principal.caller.owner.clone();
        // On a task of its own: a renewal that is dropped halfway loses the grant, since its old token is used up.
        let finding = behalf.sessions.tasks.spawn(async move { oauth.find_access(&owner, refused, &*store).await });
        let access = finding.await.map_err(|error| Fault::NotSent(error.to_string()))??;
        Ok(known.insert(access).clone())
    }

    /// A server's error may quote the token.
    pub(in crate::tools::mcp) fn without_token(&self, text: String) -> String {
        match self.0.try_lock() {
            Ok(known) => without_secrets(text, known.iter().flatten().map(|it| it.token.expose()), &HeaderMap::new()),
            Err(_) => "a request failed while its token was being renewed".to_owned(),
        }
    }

    /// The caller may have connected an account since.
    pub(in crate::tools::mcp) async fn forget(&self) {
        *self.0.lock().await = None;
    }
}

impl OAuth {
    /// Whoever gets the store's lock renews the grant, and all others wait for what comes of that.
    async fn find_access(
        &self,
        owner: &str,
        refused: Option<Secret>,
        store: &dyn Store,
    ) -> Result<Option<Access>, Fault> {
        let give_up = Instant::now() + LOCK_TIME + reach::TIMEOUT;
        let (mut first_version, mut provider) = (None, None);
        while Instant::now() < give_up {
            let grant = store.grants(owner).await?.into_iter().find(|grant| grant.server == self.server);
            let Some((secrets, grant)) = grant.and_then(|grant| Some((self.open(&grant)?, grant))) else {
                return Ok(None);
            };
            if clock::now() - grant.used_at > USE_NOTED_EVERY {
                store.note_use_of_grant(&grant).await.ok();
            }
            let access = secrets.access(&grant);
            let is_renewed = *first_version.get_or_insert_with(|| grant.version.clone()) != grant.version;
            let is_refused = Some(&access.token) == refused.as_ref();
            if is_renewed || (clock::now() < access.renew_at && !is_refused) {
                return Ok(Some(access));
            }
            let meanwhile = |cause: String| match !is_refused && clock::now() < access.expires_at {
                true => Ok(Some(access.clone())),
                false => Err(Fault::NotSent(format!("the caller's token could not be renewed: {cause}"))),
            };
            let provider = match &provider {
                Some(provider) => provider,
                None => match self.provider_of(&secrets).await {
                    Ok(found) => provider.insert(found),
                    Err(error) => return meanwhile(format!("{error:#}")),
                },
            };
            if !store.lock_grant(&grant, LOCK_TIME.as_secs().cast_signed() * 1000).await? {
                sleep(Duration::from_millis(50)).await;
                continue;
            }

            let error = match provider.manager.refresh_token().await {
                Ok(_) => {
                    let credentials = provider.credentials().await.map_err(|it| Fault::NotSent(it.to_string()))?;
                    return self.keep(&grant, Secrets { credentials, ..secrets }, store).await.map(Some);
                }
                Err(error) => error,
            };
            // The provider's own words stay out of the log, since they may quote the token.
            // If it refuses the operator's present client, that is for the operator to mend, and the grant may be sound.
            let is_operators = self.client.as_ref().is_some_and(|it| it.id == secrets.client.id);
            let is_unknown_there = error.to_string().contains("invalid_client") && !is_operators;
            if is_unknown_there {
                self.forget_client(provider, &secrets.client, store).await;
            } else if !matches!(error, AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) {
                store.renew_grant(&grant.version, grant.clone()).await?;
                return meanwhile("the provider gave no token".to_owned());
            }
            self.end_expired(&grant, store).await?;
        }
        Err(Fault::NotSent("the caller's token is still being renewed".to_owned()))
    }

    async fn keep(&self, old: &StoredGrant, secrets: Secrets, store: &dyn Store) -> Result<Access, Fault> {
        let new = self.close(&old.owner, old.connected_at, &secrets);
        let new = new.ok_or_else(|| Fault::NotSent("the grant cannot be sealed".to_owned()))?;
        let give_up = Instant::now() + reach::TIMEOUT;
        while let Err(error) = store.renew_grant(&old.version, new.clone()).await {
            if Instant::now() > give_up {
                return Err(error.into());
            }
            sleep(Duration::from_millis(500)).await;
        }
        Ok(secrets.access(&new))
    }

    async fn end_expired(&self, grant: &StoredGrant, store: &dyn Store) -> Result<(), StoreError> {
        let asked_at = clock::now();
        if store.delete_grants(&grant.owner, Some(&grant.version)).await? > 0 {
            let details = json!({"server": grant.server, "reason": "expired"});
            audit::record(store, vec![audit::event("account_disconnect", &grant.owner, details)], asked_at).await;
        }
        Ok(())
    }

    /// Asks the provider to revoke a grant that has been deleted here. Nothing depends on its answer.
    pub async fn revoke(&self, grant: &StoredGrant) {
        const PATIENCE: Duration = Duration::from_secs(5);
        let Some(secrets) = self.open(grant) else { return };
        if !matches!(timeout(PATIENCE, self.ask_to_revoke(&secrets)).await, Ok(Ok(()))) {
            tracing::warn!(server = self.server, "a provider could not be asked to revoke a grant");
        }
    }

    async fn ask_to_revoke(&self, secrets: &Secrets) -> anyhow::Result<()> {
        let provider = self.discover(secrets.metadata.as_deref()).await?;
        let fields = &provider.metadata.additional_fields;
        let is_same = secrets.credentials.issuer.as_deref() == Some(provider.name());
        let Some(url) = fields.get("revocation_endpoint").and_then(Value::as_str).filter(|_| is_same) else {
            return Ok(());
        };
        let token = ["refresh_token", "access_token"].map(|name| secrets.token_member(name));
        let client = self.client_of(secrets);
        let mut form =
            vec![("token", token.iter().find_map(Value::as_str).context("no token")?), ("client_id", &client.id)];
        let mut request = http::Request::post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        if let Some(secret) = &client.secret {
            let methods = fields.get("token_endpoint_auth_methods_supported").and_then(Value::as_array);
            if methods.is_none_or(|all| all.iter().any(|method| method == "client_secret_basic")) {
                let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                let pair = BASE64_STANDARD.encode(format!("{}:{}", encoded(&client.id), encoded(secret)));
                request = request.header(AUTHORIZATION, format!("Basic {pair}"));
            } else {
                form.push(("client_secret", secret));
            }
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let response = self.reach.send(request.body(body.into_bytes())?).await.map_err(anyhow::Error::from_boxed)?;
        anyhow::ensure!(response.status().is_success(), "it was refused");
        Ok(())
    }
}
