//! AWS keys, from the sources of AWS's own SDKs and in their order.

use anyhow::{Context, ensure};
use async_trait::async_trait;
use aws_credential_types::Credentials as Keys;
use http::Method;
use http::header::AUTHORIZATION;

use super::issuer::{fetch_json, fetch_text, moment, xml_text};
use super::sigv4::Signer;
use super::{Grant, Issuers, Proof, Source, file_at_home, is_switched_on, read_file, variable};
use crate::toml_reader::Section;

pub(super) struct Aws {
    region: String,
    service: String,
}

impl Aws {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
        let region = section.text("region").or_else(ambient_region).unwrap_or_default();
        if region.is_empty() {
            section.problem("region", "is required unless AWS_REGION is set: the service's region, such as eu-west-1");
        }
        let service = section.required_text("service", "the name to sign for, such as bedrock-agentcore");
        Self { region: region.to_ascii_lowercase(), service: service.to_ascii_lowercase() }
    }

    async fn find_keys(&self, issuers: &Issuers) -> anyhow::Result<Keys> {
        if variable("AWS_ACCESS_KEY_ID").is_some() {
            return keys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], variable);
        }
        if let Some(path) = variable("AWS_WEB_IDENTITY_TOKEN_FILE") {
            return self.assume_role(issuers, &read_file(&path, "AWS_WEB_IDENTITY_TOKEN_FILE")?).await;
        }
        if let Some(keys) = from_profile()? {
            return Ok(keys);
        }
        let relative =
            variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").map(|path| format!("http://169.254.170.2{path}"));
        if let Some(url) = relative.or_else(|| variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")) {
            return from_container(issuers, &url).await;
        }
        const NONE: &str = "no AWS keys, web identity, profile or container credentials are set";
        ensure!(!is_switched_on("AWS_EC2_METADATA_DISABLED"), NONE);
        from_instance(issuers).await.context(NONE)
    }

    async fn assume_role(&self, issuers: &Issuers, token: &str) -> anyhow::Result<Keys> {
        let region = ambient_region().unwrap_or_else(|| self.region.clone());
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let url = variable("AWS_ENDPOINT_URL_STS").or_else(|| variable("AWS_ENDPOINT_URL"));
        let url = url.unwrap_or_else(|| format!("https://sts.{region}.{domain}/"));
        let role = variable("AWS_ROLE_ARN").context("AWS_ROLE_ARN is not set")?;
        let session = variable("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| "agui-gateway".to_owned());
        let form = [
            ("Action", "AssumeRoleWithWebIdentity"),
            ("Version", "2011-06-15"),
            ("RoleArn", &role),
            ("RoleSessionName", &session),
            ("WebIdentityToken", token),
        ];
        let answer = fetch_text(issuers.post_form(&url, &form)?).await?;
        keys(["AccessKeyId", "SecretAccessKey", "SessionToken"], |name| xml_text(&answer, name))
    }
}

#[async_trait]
impl Source for Aws {
    async fn fetch(&self, issuers: &Issuers) -> anyhow::Result<Grant> {
        let keys = self.find_keys(issuers).await?;
        let expires_at = keys.expiry();
        let signer = Signer { keys, region: self.region.clone(), service: self.service.clone() };
        Ok(Grant::new(Proof::Signature(signer), expires_at))
    }
}

fn ambient_region() -> Option<String> {
    variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"))
}

/// Each source has names of its own for the same three values.
fn keys([id, secret, token]: [&str; 3], find: impl Fn(&str) -> Option<String>) -> anyhow::Result<Keys> {
    let required = |name: &str| find(name).with_context(|| format!("{name} is missing"));
    let expiry = find("Expiration").and_then(|text| moment(&text));
    Ok(Keys::new(required(id)?, required(secret)?, find(token), expiry, "agui-gateway"))
}

/// Keys in the shared credentials file. A profile that is named has to have them, or another identity would be used.
fn from_profile() -> anyhow::Result<Option<Keys>> {
    let path = variable("AWS_SHARED_CREDENTIALS_FILE").or_else(|| file_at_home(".aws/credentials"));
    let text = path.and_then(|path| read_file(&path, "AWS_SHARED_CREDENTIALS_FILE").ok()).unwrap_or_default();
    let named = variable("AWS_PROFILE");
    let header = format!("[{}]", named.as_deref().unwrap_or("default"));
    let find = |name: &str| {
        let lines = text.lines().map(str::trim).skip_while(|line| *line != header).skip(1);
        let mut pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
        pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim().to_owned())
    };
    let found = keys(["aws_access_key_id", "aws_secret_access_key", "aws_session_token"], find).ok();
    ensure!(found.is_some() || named.is_none(), "AWS_PROFILE has no keys in the shared credentials file");
    Ok(found)
}

/// ECS, and EKS Pod Identity.
async fn from_container(issuers: &Issuers, url: &str) -> anyhow::Result<Keys> {
    const TOKEN_FILE: &str = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
    let token = variable(TOKEN_FILE).map(|path| read_file(&path, TOKEN_FILE)).transpose()?;
    let mut request = issuers.local(Method::GET, url)?;
    if let Some(token) = token.or_else(|| variable("AWS_CONTAINER_AUTHORIZATION_TOKEN")) {
        request = request.header(AUTHORIZATION, token);
    }
    fetch_keys(request).await
}

/// An EC2 instance's role, by version 2 of the metadata service.
async fn from_instance(issuers: &Issuers) -> anyhow::Result<Keys> {
    let host = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    let host = host.as_deref().unwrap_or("http://169.254.169.254").trim_end_matches('/');
    let request = issuers.local(Method::PUT, &format!("{host}/latest/api/token"))?;
    let session = fetch_text(request.header("x-aws-ec2-metadata-token-ttl-seconds", "60")).await?;
    let get = |role: &str| {
        let request = issuers.local(Method::GET, &format!("{host}/latest/meta-data/iam/security-credentials/{role}"));
        request.map(|request| request.header("x-aws-ec2-metadata-token", &session))
    };
    let role = fetch_text(get("")?).await?;
    fetch_keys(get(&role)?).await
}

async fn fetch_keys(request: reqwest::RequestBuilder) -> anyhow::Result<Keys> {
    let answer = fetch_json(request).await?;
    keys(["AccessKeyId", "SecretAccessKey", "Token"], |name| answer[name].as_str().map(str::to_owned))
}
