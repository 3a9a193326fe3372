//! `oauth`: each caller connects an account of their own to a server. The protocol is `rmcp`'s.
//!
//! `connecting.rs` makes the link and turns its code into a grant, and `tokens.rs` uses and renews that grant.

mod connecting;
mod provider;
mod reach;
mod tokens;

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use rmcp::transport::auth::StoredCredentials;
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::connecting::{NotConnected, Pending};
use self::provider::Client;
pub use self::provider::client_document;
use self::reach::Reach;
pub(super) use self::tokens::Account;
use super::Settings;
use crate::agui::mint_id;
use crate::clock::{self, Millis};
use crate::credentials::Seal;
use crate::store::StoredGrant;
use crate::toml_reader::Section;

pub struct OAuth {
    /// The server's name and address.
    server: String,
    url: Url,
    public_url: Url,
    /// The operator's, in place of one that the gateway registers.
    client: Option<Client>,
    issuer: Option<String>,
    scopes: Vec<String>,
    /// The page that takes the code, in place of the window that opened the link.
    pub return_url: Option<Url>,
    seal: Seal,
    reach: Arc<Reach>,
    registering: tokio::sync::Mutex<()>,
}

/// What is sealed of a grant.
#[derive(Serialize, Deserialize)]
struct Secrets {
    client: Client,
    /// The address of the server's metadata, if its refusal named one.
    metadata: Option<String>,
    credentials: StoredCredentials,
}

impl OAuth {
    /// `headers` are the operator's own.
    pub(super) fn read(
        parent: &mut Section<'_>,
        server: &str,
        url: &Url,
        headers: &HeaderMap,
        settings: &Settings<'_>,
    ) -> Option<Self> {
        if !parent.is_table("oauth") && !parent.get("oauth")? {
            return None;
        }
        let mut table = if parent.is_table("oauth") { parent.table("oauth") } else { None };
        if headers.contains_key(AUTHORIZATION) || parent.has("credentials") {
            parent
                .problem("oauth", "needs the Authorization header, which the API key, `headers` or `credentials` has");
        }
        if settings.public_url.is_none() {
            parent.problem("oauth", "needs server.public_url, the address at which browsers reach the gateway");
        }
        if settings.seal.is_none() {
            parent.problem("oauth", "needs store.secret_env or store.secret_file, with which grants are sealed");
        }
        let (mut client, mut issuer, mut scopes, mut return_url) = (None, None, Vec::new(), None);
        if let Some(table) = &mut table {
            let (id, secret) = (table.text("client_id"), table.secret("client_secret"));
            if id.is_none() && secret.is_some() {
                table.problem("client_id", "is required with a client's secret");
            }
            client = id.map(|id| Client { id, secret: secret.map(|secret| secret.expose().to_owned()) });
            issuer = table.text("issuer");
            scopes =
                table.texts("scopes").iter().flatten().flat_map(|it| it.split_whitespace()).map(Into::into).collect();
            return_url = table.parsed("return_url", |text| {
                Url::parse(text).ok().filter(|url| url.scheme().starts_with("http")).ok_or("must be the URL of a page")
            });
        }
        let mut url = url.clone();
        // It may hold a key, and the authorization server is told this address.
        url.set_query(None);
        Some(Self {
            reach: Arc::new(Reach::read(parent, &url)),
            server: server.to_owned(),
            public_url: settings.public_url?.clone(),
            seal: settings.seal?.clone(),
            registering: tokio::sync::Mutex::default(),
            url,
            client,
            issuer,
            scopes,
            return_url,
        })
    }

    /// Whether the grant is for the server that now has its name, and was sealed with the present secret.
    pub fn can_use(&self, grant: &StoredGrant) -> bool {
        self.open(grant).is_some()
    }

    fn open(&self, grant: &StoredGrant) -> Option<Secrets> {
        self.seal.open(&["grant", &grant.owner, &self.server, self.url.as_str()], &grant.sealed)
    }

    fn close(&self, owner: &str, connected_at: Millis, secrets: &Secrets) -> Option<StoredGrant> {
        Some(StoredGrant {
            owner: owner.to_owned(),
            server: self.server.clone(),
            version: mint_id(),
            connected_at,
            used_at: clock::now(),
            scopes: secrets.credentials.granted_scopes.join(" "),
            sealed: self.seal.close(&["grant", owner, &self.server, self.url.as_str()], secrets)?,
        })
    }
}
