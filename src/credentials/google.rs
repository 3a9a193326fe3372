//! Google's Application Default Credentials: a file of one of four types, or else the metadata server.

use std::time::UNIX_EPOCH;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use http::Method;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

use super::issuer::{Token, fetch_json, fetch_text, fetch_token, member, moment, seconds};
use super::{Grant, Issuers, Source, file_at_home, is_switched_on, read_file, variable};
use crate::toml_reader::{Secret, Section};

const CLOUD_PLATFORM: &str = "https://www.googleapis.com/auth/cloud-platform";
const FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

pub(super) struct Google {
    scope: String,
    /// Set for an ID token, which Cloud Run and the Identity-Aware Proxy want.
    audience: Option<String>,
}

impl Google {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
        if section.has("scope") && section.has("audience") {
            section.problem("scope", "cannot be set together with audience, since an ID token has no scope");
        }
        let scope = section.texts("scope").map_or_else(|| CLOUD_PLATFORM.to_owned(), |scopes| scopes.join(" "));
        Self { scope, audience: section.text("audience") }
    }

    async fn by_file(&self, issuers: &Issuers, file: &Value) -> anyhow::Result<Token> {
        let Some(url) = file["service_account_impersonation_url"].as_str() else {
            return self.as_itself(issuers, file).await;
        };
        let source = Self { scope: CLOUD_PLATFORM.to_owned(), audience: None };
        let own = source.as_itself(issuers, file.get("source_credentials").unwrap_or(file)).await?;
        let ask = |url: &str, body| anyhow::Ok(issuers.post(url)?.bearer_auth(own.text.expose()).json(&body));
        if let Some(audience) = &self.audience {
            let body = json!({"audience": audience, "includeEmail": true, "delegates": file["delegates"]});
            let answer = fetch_json(ask(&url.replace(":generateAccessToken", ":generateIdToken"), body)?).await?;
            return Ok(id_token(member(&answer, "token")?));
        }
        let body = json!({"scope": Vec::from_iter(self.scope.split(' ')), "delegates": file["delegates"]});
        let answer = fetch_json(ask(url, body)?).await?;
        let expires_at = answer["expireTime"].as_str().and_then(moment);
        Ok(Token { text: Secret::new(member(&answer, "accessToken")?), expires_at })
    }

    async fn as_itself(&self, issuers: &Issuers, file: &Value) -> anyhow::Result<Token> {
        let token_uri = file["token_uri"].as_str().unwrap_or("https://oauth2.googleapis.com/token");
        let request = match member(file, "type")? {
            "service_account" => {
                let assertion = self.assertion(file, token_uri)?;
                let form = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
                issuers.post_form(token_uri, &form)?
            }
            "authorized_user" => {
                let mut form = vec![("grant_type", "refresh_token")];
                for key in ["client_id", "client_secret", "refresh_token"] {
                    form.push((key, member(file, key)?));
                }
                issuers.post_form(token_uri, &form)?
            }
            "external_account" => {
                ensure!(self.audience.is_none(), "an ID token needs `service_account_impersonation_url`");
                let subject = subject_token(issuers, &file["credential_source"]).await?;
                let form = [
                    ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                    ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
                    ("audience", member(file, "audience")?),
                    ("scope", &self.scope),
                    ("subject_token_type", member(file, "subject_token_type")?),
                    ("subject_token", &subject),
                ];
                issuers.post_form(file["token_url"].as_str().unwrap_or("https://sts.googleapis.com/v1/token"), &form)?
            }
            _ => bail!("this `type` is not supported"),
        };
        match self.audience {
            Some(_) => Ok(id_token(member(&fetch_json(request).await?, "id_token")?)),
            None => fetch_token(request).await,
        }
    }

    fn assertion(&self, file: &Value, token_uri: &str) -> anyhow::Result<String> {
        let now = get_current_timestamp();
        let mut claims = json!({"iss": member(file, "client_email")?, "aud": token_uri, "iat": now, "exp": now + 3600});
        match &self.audience {
            Some(audience) => claims["target_audience"] = json!(audience),
            None => claims["scope"] = json!(self.scope),
        }
        let mut header = Header::new(Algorithm::RS256);
        header.kid = file["private_key_id"].as_str().map(str::to_owned);
        let key = EncodingKey::from_rsa_pem(member(file, "private_key")?.as_bytes());
        key.and_then(|key| jsonwebtoken::encode(&header, &claims, &key)).ok().context("`private_key` is no RSA key")
    }

    /// Compute Engine, Cloud Run, and GKE with Workload Identity.
    async fn by_metadata_server(&self, issuers: &Issuers) -> anyhow::Result<Token> {
        ensure!(!is_switched_on("NO_GCE_CHECK"), "NO_GCE_CHECK forbids asking the metadata server");
        let host = variable("GCE_METADATA_HOST").unwrap_or_else(|| "metadata.google.internal".to_owned());
        let get = |what: &str| {
            let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/{what}");
            issuers.local(Method::GET, &url).map(|request| request.header("metadata-flavor", "Google"))
        };
        let Some(audience) = &self.audience else {
            return fetch_token(get("token")?.query(&[("scopes", self.scope.replace(' ', ","))])).await;
        };
        Ok(id_token(&fetch_text(get("identity")?.query(&[("audience", &**audience), ("format", "full")])).await?))
    }
}

#[async_trait]
impl Source for Google {
    async fn fetch(&self, issuers: &Issuers) -> anyhow::Result<Grant> {
        let quota_project = variable("GOOGLE_CLOUD_QUOTA_PROJECT");
        let path = variable(FILE).or_else(|| file_at_home(".config/gcloud/application_default_credentials.json"));
        let Some(path) = path else {
            let token = self.by_metadata_server(issuers).await.with_context(|| format!("{FILE} is not set"))?;
            return Ok(token.into_grant(quota_project));
        };
        let file: Value = serde_json::from_str(&read_file(&path, FILE)?).ok().context("Google's file is not JSON")?;
        let token = self.by_file(issuers, &file).await.context("with Google's credentials file")?;
        Ok(token.into_grant(quota_project.or_else(|| file["quota_project_id"].as_str().map(str::to_owned))))
    }
}

/// The token that another platform has given this workload.
async fn subject_token(issuers: &Issuers, source: &Value) -> anyhow::Result<String> {
    ensure!(source["environment_id"].is_null(), "a `credential_source` on AWS is not supported");
    let text = if let Some(path) = source["file"].as_str() {
        read_file(path, "`credential_source`")?
    } else {
        let url = source["url"].as_str().context("`credential_source` needs `file` or `url`")?;
        let mut request = issuers.local(Method::GET, url)?;
        for (name, value) in source["headers"].as_object().into_iter().flatten() {
            request = request.header(name, value.as_str().unwrap_or_default());
        }
        fetch_text(request).await?
    };
    if source["format"]["type"] != "json" {
        return Ok(text);
    }
    let document = serde_json::from_str(&text).unwrap_or_default();
    Ok(member(&document, member(&source["format"], "subject_token_field_name")?)?.to_owned())
}

/// Only the token itself says when it ends.
fn id_token(jwt: &str) -> Token {
    let claims = jsonwebtoken::dangerous::insecure_decode::<Value>(jwt).map(|token| token.claims).unwrap_or_default();
    Token { text: Secret::new(jwt), expires_at: seconds(&claims["exp"]).map(|moment| UNIX_EPOCH + moment) }
}
