//! Visitors: callers who chat first, and may sign in later.

use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::connections;
use super::context::Context;
use super::reply::{self, Response};
use crate::agui::InvalidInput;
use crate::audit;
use crate::auth::{VisitorToken, no_credential};
use crate::refusal::{Cause, Refusal};
use crate::store::Claimed;

#[derive(Serialize, JsonSchema)]
pub struct Minted {
    token: String,
}

/// How many of each have changed hands.
#[derive(Serialize, JsonSchema)]
pub struct TakenOver {
    threads: usize,
    files: usize,
}

pub fn mint(context: &Context) -> Result<Response, Refusal> {
    if !context.config.admits_anonymous() {
        return Err(Cause::Forbidden.because("this gateway takes no visitors; see auth.allow_anonymous"));
    }
    context.gateway.quotas.spend_on_visitors(context.principal.name_for_limits())?;
    Ok(reply::json(&Minted { token: VisitorToken::mint() }))
}

pub async fn claim(context: &mut Context) -> Result<Response, Refusal> {
    if context.principal.caller.is_anonymous() {
        return Err(no_credential());
    }
    if context.principal.caller.is_visitor() {
        return Err(Cause::Forbidden.because("only a caller who has signed in can claim a visitor"));
    }
    context.gateway.quotas.spend_on_visitors(context.principal.name_for_limits())?;
    let body = context.json().await?;
    let token = body.get("token").and_then(|token| VisitorToken::among(token.as_str()?.trim()));
    let visitor = token.and_then(VisitorToken::caller);
    let visitor = visitor.ok_or_else(|| InvalidInput::new("token", "must be a token from POST /v1/visitors"))?.owner;

    let (store, heir) = (&*context.gateway.store, &context.principal.caller.owner);
    let grants = context.store().in_turn(store.grants(&visitor)).await?;
    let event = audit::event(audit::VISITOR_CLAIM, heir, Value::Null);
    match context.store().in_turn(store.claim_visitor(&visitor, event, context.asked_at)).await? {
        Claimed::Now { threads, files, event } => {
            audit::log(&[*event]);
            join_all(grants.iter().map(|grant| connections::wind_up(context, grant, "claim"))).await;
            Ok(reply::json(&TakenOver { threads, files }))
        }
        Claimed::Before => Err(Cause::Forbidden.because("the visitor has been claimed already")),
        Claimed::Erased => Err(Refusal::erased()),
    }
}
