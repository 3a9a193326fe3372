//! OAuth 2.0's client credentials grant.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use url::Url;

use super::issuer::{Refused, Token, fetch_token, parse_url};
use super::{Grant, Issuers, Source};
use crate::toml_reader::{Secret, Section};

pub(super) struct OAuth {
    token_url: Url,
    client_id: String,
    client_secret: Secret,
    scope: String,
    audience: String,
    /// Issuers take the secret in a Basic header or in the form, and do not say which. This is what worked last.
    uses_basic: AtomicBool,
}

impl OAuth {
    pub(super) fn read(section: &mut Section<'_>) -> Option<Self> {
        if !section.has("token_url") {
            section.problem("token_url", "is required: the issuer's token endpoint");
        }
        let (token_url, client_secret) =
            (section.parsed("token_url", parse_url), section.required_secret("client_secret"));
        Some(Self {
            client_id: section.required_text("client_id", "the gateway's id at the issuer"),
            scope: section.texts("scope").unwrap_or_default().join(" "),
            audience: section.text("audience").unwrap_or_default(),
            uses_basic: AtomicBool::new(true),
            token_url: token_url?,
            client_secret: client_secret?,
        })
    }

    async fn ask(&self, issuers: &Issuers, uses_basic: bool) -> anyhow::Result<Token> {
        let (url, id, secret) = (self.token_url.as_str(), self.client_id.as_str(), self.client_secret.expose());
        let form = [("grant_type", "client_credentials"), ("scope", &self.scope), ("audience", &self.audience)];
        let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let request = match uses_basic {
            true => issuers.post_form(url, &form)?.basic_auth(encoded(id), Some(encoded(secret))),
            false => issuers.post_form(url, &[&form[..], &[("client_id", id), ("client_secret", secret)]].concat())?,
        };
        fetch_token(request).await.inspect(|_| self.uses_basic.store(uses_basic, Relaxed))
    }
}

#[async_trait]
impl Source for OAuth {
    async fn fetch(&self, issuers: &Issuers) -> anyhow::Result<Grant> {
        let uses_basic = self.uses_basic.load(Relaxed);
        let may_be_the_way = |refused: &Refused| matches!(refused.status.as_u16(), 400 | 401 | 403 | 422);
        let token = match self.ask(issuers, uses_basic).await {
            Err(first) if first.downcast_ref().is_some_and(may_be_the_way) => {
                let both = |second| anyhow::anyhow!("{first}; with the secret sent the other way, {second:#}");
                self.ask(issuers, !uses_basic).await.map_err(both)
            }
            other => other,
        };
        Ok(token?.into_grant(None))
    }
}
