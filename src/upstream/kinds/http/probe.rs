//! `check --probe` for a service that has no request but the one that runs it.

use http::Method;
use url::Url;

use crate::upstream::Link;

/// Asks with `OPTIONS`, which every framework answers or turns away without running the route.
/// `is_endpoint` is false if `url` is only above the endpoint, so that nothing need be served there.
pub async fn probe(link: &Link, url: Url, is_endpoint: bool) -> Result<String, String> {
    if let Err(error) = link.send(link.request(Method::OPTIONS, url)).await {
        match error.status.map(|status| status.as_u16()) {
            Some(400 | 405 | 415 | 422 | 501) => {}
            Some(404) if !is_endpoint => {}
            _ => return Err(error.advice()),
        }
    }
    Ok("answers; `agui-gateway try` sends it a message".to_owned())
}
