//! Which web pages may use the gateway.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderName, HeaderValue};
use http::uri::Authority;
use http::{Method, request};
use tower_http::cors::{AllowCredentials, AllowHeaders, AllowOrigin, CorsLayer};

use super::context::Context;
use crate::config::Config;
use crate::gateway::Gateway;
use crate::refusal::{Cause, Refusal};

const FETCH_SITE: &str = "sec-fetch-site";

fn is_listed(config: &Config, origin: &[u8]) -> bool {
    config.server.cors_origins.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(origin))
}

fn is_allowed(config: &Config, origin: &[u8]) -> bool {
    is_listed(config, origin) || is_listed(config, b"*")
}

pub fn cors(gateway: &Arc<Gateway>) -> CorsLayer {
    const EXPOSED: [&str; 8] = [
        "retry-after",
        "www-authenticate",
        "x-request-id",
        "ratelimit",
        "ratelimit-policy",
        "ratelimit-limit",
        "ratelimit-remaining",
        "ratelimit-reset",
    ];
    let by = |rule: fn(&Config, &[u8]) -> bool| {
        let gateway = Arc::clone(gateway);
        move |origin: &HeaderValue, _: &request::Parts| rule(&gateway.config.load(), origin.as_bytes())
    };
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(by(is_allowed)))
        .allow_credentials(AllowCredentials::predicate(by(is_listed)))
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(EXPOSED.map(HeaderName::from_static))
        .max_age(Duration::from_hours(2))
}

/// A browser whose preflight is turned down sends nothing more, and tells only its own console.
pub fn warn_of_refused_preflight<B>(gateway: &Gateway, request: &http::Request<B>) {
    const LONGEST: usize = 256;
    if request.method() == Method::OPTIONS
        && let Some(origin) = request.headers().get(header::ORIGIN).filter(|origin| origin.len() <= LONGEST)
        && !is_allowed(&gateway.config.load(), origin.as_bytes())
        && gateway.origin_warnings.check().is_ok()
    {
        tracing::warn!(?origin, "a page was turned away, since its origin is not in server.cors_origins");
    }
}

/// Where a request needs no credential, any page that the user has open could send one. CORS only keeps such a page
/// from reading the answer, so the request itself is refused here.
pub fn check(context: &Context) -> Result<(), Refusal> {
    let config = &context.config;
    if config.auth.as_ref().is_some_and(|auth| !auth.allow_anonymous) {
        return Ok(());
    }
    if config.auth.is_none() && !is_local_name(context.host()) {
        let advice = "to serve it under a public name, add an [auth] section";
        return Err(Cause::Forbidden
            .because(format!("this gateway has no authentication and answers only to local names; {advice}")));
    }
    match context.headers.get(header::ORIGIN).map(HeaderValue::as_bytes) {
        Some(origin) if !is_own(context, origin) && !is_allowed(config, origin) => {
            Err(Cause::Forbidden.because("this origin is not in server.cors_origins"))
        }
        _ => Ok(()),
    }
}

/// A browser adds its cookies to a request of any page, so only pages that the operator names may rely on them.
pub fn check_for_session(context: &Context) -> Result<(), Refusal> {
    let is_trusted = match context.headers.get(header::ORIGIN).map(HeaderValue::as_bytes) {
        Some(origin) => is_own(context, origin) || (origin != b"*" && is_listed(&context.config, origin)),
        None => !context.header(FETCH_SITE).is_some_and(|site| site.eq_ignore_ascii_case("cross-site")),
    };
    if !is_trusted {
        return Err(
            Cause::Forbidden.because("only an origin that server.cors_origins names may use the user's session")
        );
    }
    Ok(())
}

/// The browser's word comes first: it also knows the scheme, and the host from before any proxy.
fn is_own(context: &Context, origin: &[u8]) -> bool {
    let host = [&b"http://"[..], b"https://"].into_iter().find_map(|scheme| origin.strip_prefix(scheme));
    match context.header(FETCH_SITE) {
        Some(site) => site == "same-origin",
        None => host.is_some_and(|host| host.eq_ignore_ascii_case(context.host().as_bytes())),
    }
}

/// A page can point a public name of its own at 127.0.0.1 and so become same-origin. It cannot own one of these.
fn is_local_name(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
    name.parse::<IpAddr>().is_ok() || !name.contains('.') || name.ends_with(".localhost")
}
