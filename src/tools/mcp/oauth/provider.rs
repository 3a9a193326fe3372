//! A server's authorization server, and the name under which that knows the gateway.

use anyhow::{Context, bail};
use rmcp::transport::auth::{
    AuthorizationManager, AuthorizationMetadata, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
    StoredCredentials,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::{OAuth, Secrets};
use crate::clock::{self, DAY, Millis};
use crate::store::Store;

/// Providers forget registrations and tell nobody, so new accounts get a new one after this long.
const REGISTRATION_PERIOD: Millis = 7 * DAY;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub(super) id: String,
    pub(super) secret: Option<String>,
}

/// For one step of a sign-in. What it keeps is in memory, and is sealed and stored by whoever takes that step.
pub(super) struct Provider {
    pub(super) manager: AuthorizationManager,
    pub(super) metadata: AuthorizationMetadata,
    credentials: InMemoryCredentialStore,
}

fn below(public_url: &Url, name: &str) -> String {
    format!("{}/v1/connections/{name}", public_url.as_str().trim_end_matches('/'))
}

/// A client ID metadata document, for providers that take no registrations.
pub fn client_document(public_url: &Url) -> Value {
    json!({
        "client_id": below(public_url, "client.json"),
        "client_name": env!("CARGO_PKG_NAME"),
        "redirect_uris": [below(public_url, "callback")],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    })
}

pub(super) fn present_period() -> i64 {
    clock::now() / REGISTRATION_PERIOD
}

impl Provider {
    pub(super) fn name(&self) -> &str {
        self.metadata.issuer.as_deref().unwrap_or(&self.metadata.token_endpoint)
    }

    pub(super) async fn credentials(&self) -> anyhow::Result<StoredCredentials> {
        self.credentials.load().await?.context("the provider gave no token")
    }
}

impl OAuth {
    /// `metadata` is the address that the server's refusal has named.
    pub(super) async fn discover(&self, metadata: Option<&str>) -> anyhow::Result<Provider> {
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(self.url.clone(), self.reach.clone()).await?;
        if let Some(issuer) = &self.issuer {
            manager.set_expected_issuer(issuer)?;
        }
        let challenge = metadata.map(|url| format!("Bearer resource_metadata=\"{url}\""));
        let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await?;
        let credentials = InMemoryCredentialStore::new();
        manager.set_metadata(found.metadata.clone());
        manager.set_credential_store(credentials.clone());
        Ok(Provider { manager, metadata: found.metadata, credentials })
    }

    /// The provider that has given this grant.
    pub(super) async fn provider_of(&self, secrets: &Secrets) -> anyhow::Result<Provider> {
        let mut provider = self.discover(secrets.metadata.as_deref()).await?;
        // Metadata that is missing for a moment must not pass for a change of provider, which ends the grant.
        if provider.metadata.issuer.is_none() && secrets.credentials.issuer.as_deref() != Some(provider.name()) {
            bail!("the server's metadata cannot be found");
        }
        self.act_as(&mut provider, self.client_of(secrets))?;
        provider.credentials.save(secrets.credentials.clone()).await?;
        Ok(provider)
    }

    /// The operator's secret may have been replaced since the grant was given.
    pub(super) fn client_of<'a>(&'a self, secrets: &'a Secrets) -> &'a Client {
        self.client.as_ref().filter(|it| it.id == secrets.client.id).unwrap_or(&secrets.client)
    }

    pub(super) fn act_as(&self, provider: &mut Provider, client: &Client) -> anyhow::Result<()> {
        let is_local = self.public_url.scheme() == "http";
        let config = OAuthClientConfig::new(&client.id, below(&self.public_url, "callback"))
            .with_application_type(if is_local { "native" } else { "web" });
        let config = client.secret.iter().fold(config, OAuthClientConfig::with_client_secret);
        Ok(provider.manager.configure_client(config)?)
    }

    /// The operator's, or else the one that all replicas share in this period.
    pub(super) async fn client(
        &self,
        provider: &mut Provider,
        period: i64,
        store: &dyn Store,
    ) -> anyhow::Result<Client> {
        if let Some(client) = self.client_without_registering(provider)? {
            return Ok(client);
        }
        let id = self.registration_id(provider, period);
        let purpose = ["client", id.as_str()];
        let _one_at_a_time = self.registering.lock().await;
        if let Some(sealed) = store.registration(&id).await? {
            match self.seal.open(&purpose, &sealed) {
                Some(client) => return Ok(client),
                None => store.delete_registration(&id).await?,
            }
        }
        // This sets the kind of application.
        self.act_as(provider, &Client { id: String::new(), secret: None })?;
        // A client may be held to the scopes that it has registered, and more can be needed later.
        let scopes: Vec<&str> = provider.metadata.scopes_supported.iter().flatten().map(String::as_str).collect();
        let callback = below(&self.public_url, "callback");
        let config = provider.manager.register_client(env!("CARGO_PKG_NAME"), &callback, &scopes).await?;
        let sealed = self.seal.close(&purpose, &Client { id: config.client_id, secret: config.client_secret });
        store.add_registration(&id, sealed.context("it cannot be sealed")?, (period + 2) * REGISTRATION_PERIOD).await?;
        // Another replica's may have come first.
        store.registration(&id).await?.and_then(|it| self.seal.open(&purpose, &it)).context("its registration is gone")
    }

    fn client_without_registering(&self, provider: &Provider) -> anyhow::Result<Option<Client>> {
        let metadata = &provider.metadata;
        let takes_documents = metadata.additional_fields.get("client_id_metadata_document_supported");
        if self.client.is_some() || metadata.registration_endpoint.is_some() {
            Ok(self.client.clone())
        } else if takes_documents.is_some_and(|it| *it == true) {
            Ok(Some(Client { id: below(&self.public_url, "client.json"), secret: None }))
        } else {
            bail!("{} takes no registrations; register the gateway there, and set oauth.client_id", provider.name())
        }
    }

    /// For a provider that has said that it does not know `client`.
    pub(super) async fn forget_client(&self, provider: &Provider, client: &Client, store: &dyn Store) {
        let id = self.registration_id(provider, present_period());
        let stored = store.registration(&id).await.ok().flatten();
        if stored.and_then(|it| self.seal.open::<Client>(&["client", &id], &it)).is_some_and(|it| it.id == client.id) {
            store.delete_registration(&id).await.ok();
        }
    }

    fn registration_id(&self, provider: &Provider, period: i64) -> String {
        hex::encode(Sha256::digest(format!("{} {} {period}", provider.name(), self.public_url)))
    }

    /// Either result is a sentence for the operator.
    pub async fn probe(&self) -> Result<String, String> {
        let found = async {
            let provider = self.discover(None).await?;
            anyhow::ensure!(provider.metadata.issuer.is_some(), "it publishes no authorization server");
            self.client_without_registering(&provider)?;
            Ok(format!("each caller connects an account at {}", provider.name().escape_debug()))
        };
        found.await.map_err(|error| format!("{error:#}").escape_debug().to_string())
    }
}
