//! Microsoft Entra tokens, from the sources of Azure's own SDKs and in their order.

use anyhow::Context;
use async_trait::async_trait;
use http::Method;
use reqwest::RequestBuilder;

use super::issuer::fetch_token;
use super::{Grant, Issuers, Source, read_file, variable};
use crate::toml_reader::Section;

pub(super) struct Azure {
    /// The scope less `/.default`, which is how a managed identity wants it.
    resource: String,
}

impl Azure {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
        let scope = section.required_text("scope", "what the token is for, such as https://ai.azure.com/.default");
        Self { resource: scope.trim_end_matches("/.default").to_owned() }
    }

    fn as_application(&self, issuers: &Issuers, proof: &[(&str, &str)]) -> anyhow::Result<RequestBuilder> {
        let required = |name: &str| variable(name).with_context(|| format!("{name} is not set"));
        let (tenant, client) = (required("AZURE_TENANT_ID")?, required("AZURE_CLIENT_ID")?);
        let host = variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| "login.microsoftonline.com".to_owned());
        let scheme = if host.contains("://") { "" } else { "https://" };
        let url = format!("{scheme}{}/{tenant}/oauth2/v2.0/token", host.trim_end_matches('/'));
        let scope = format!("{}/.default", self.resource);
        let form = [("grant_type", "client_credentials"), ("client_id", &client), ("scope", &scope)];
        issuers.post_form(&url, &[&form[..], proof].concat())
    }

    fn as_managed_identity(&self, issuers: &Issuers) -> anyhow::Result<RequestBuilder> {
        let request = if let (Some(url), Some(header)) = (variable("IDENTITY_ENDPOINT"), variable("IDENTITY_HEADER")) {
            issuers
                .local(Method::GET, &url)?
                .header("x-identity-header", header)
                .query(&[("api-version", "2019-08-01")])
        } else {
            let host = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST");
            let host = host.as_deref().unwrap_or("http://169.254.169.254").trim_end_matches('/');
            let request = issuers.local(Method::GET, &format!("{host}/metadata/identity/oauth2/token"))?;
            request.header("metadata", "true").query(&[("api-version", "2018-02-01")])
        };
        let client = variable("AZURE_CLIENT_ID").map(|id| ("client_id", id));
        Ok(request.query(&[("resource", &self.resource)]).query(client.as_slice()))
    }
}

#[async_trait]
impl Source for Azure {
    async fn fetch(&self, issuers: &Issuers) -> anyhow::Result<Grant> {
        const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
        let request = if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
            self.as_application(issuers, &[("client_secret", &secret)])?
        } else if let Some(path) = variable("AZURE_FEDERATED_TOKEN_FILE") {
            let assertion = read_file(&path, "AZURE_FEDERATED_TOKEN_FILE")?;
            self.as_application(issuers, &[("client_assertion_type", JWT_BEARER), ("client_assertion", &assertion)])?
        } else {
            // Going on would sign in as another identity than the one that was meant.
            anyhow::ensure!(
                variable("AZURE_CLIENT_CERTIFICATE_PATH").is_none(),
                "client certificates are not supported"
            );
            self.as_managed_identity(issuers)?
        };
        Ok(fetch_token(request).await?.into_grant(None))
    }
}
