//! Checks a model server without generating anything.

use http::StatusCode;
use serde::Deserialize;
use serde_json::Map;

use super::{Api, failure};
use crate::agui::Reason;
use crate::upstream::Link;

#[derive(Deserialize)]
struct Listing {
    data: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
}

pub(super) async fn probe<A: Api>(api: &A, link: &Link, model: &str) -> Result<String, String> {
    const SHOWN: usize = 10;
    // Some servers list their models to anyone, so the credential is tried where it counts, with a request that can
    // only be refused as invalid.
    let refusal =
        link.send(link.post(A::RUN_PATH, &Map::new()).headers(api.headers())).await.map_err(failure::refine).err();
    if let Some(error) = refusal {
        let invalid = error.status.is_some_and(|status| matches!(status.as_u16(), 400 | 422 | 500));
        if error.reason == Reason::UpstreamNotFound {
            return Err(format!("{} (requests go to {})", error.advice(), link.url(A::RUN_PATH).path()));
        } else if !invalid || matches!(error.reason, Reason::UpstreamAuth | Reason::QuotaExhausted) {
            return Err(error.advice());
        }
    }

    let listing = link.fetch_json(link.get(A::MODELS_PATH).headers(api.headers())).await;
    let data = match listing.map_err(failure::refine) {
        Ok(Listing { data }) => data,
        // Gemini looks at the body before the key. A 401 here may only mean that the key may not list models.
        Err(error) if error.reason == Reason::UpstreamAuth && error.status == Some(StatusCode::BAD_REQUEST) => {
            return Err(error.advice());
        }
        Err(_) => return Ok(format!("reachable, but it does not list its models, so {model} is unchecked")),
    };
    let is_model = |id: &str| id == model || id.strip_prefix("models/").or(id.strip_suffix(":latest")) == Some(model);
    // An alias, or a model on a later page of the listing, can still be asked for by name.
    let by_name = link.get(&[A::MODELS_PATH, &[model]].concat()).headers(api.headers());
    if data.iter().any(|listed| is_model(&listed.id)) || link.fetch_json::<Listed>(by_name).await.is_ok() {
        return Ok(format!("reachable, and it has the model {model}"));
    }
    let names: Vec<&str> = data.iter().take(SHOWN).map(|listed| listed.id.as_str()).collect();
    let more = if data.len() > SHOWN { ", ..." } else { "" };
    Err(format!("the server does not list the model {model}; set `model` to one of: {}{more}", names.join(", ")))
}
