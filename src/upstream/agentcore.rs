//! Amazon Bedrock AgentCore Runtime, whichever protocol the agent in it speaks.
//!
//! A session id selects a private virtual machine, and AWS does not check whose it is. So only the gateway names one.

use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;
use uuid::Uuid;

const SESSION: HeaderName = HeaderName::from_static("x-amzn-bedrock-agentcore-runtime-session-id");

/// Goes by the path, since a private endpoint or a proxy has a host name of its own.
pub(super) fn is_runtime(url: &Url) -> bool {
    url.path().split_once("/runtimes/").is_some_and(|(_, rest)| rest.contains("/invocations"))
}

/// Replaces any session that `headers` name. `thread` is the UUID that was minted with the stored thread.
pub(super) fn set_session(headers: &mut HeaderMap, thread: &str) {
    // Hashed, so that it has the 33 characters that AWS wants even if the thread was taken over from an upstream.
    let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, thread.as_bytes()).to_string();
    headers.remove(SESSION);
    headers.extend(HeaderValue::try_from(id).ok().map(|id| (SESSION, id)));
}
