//! Finds out who sends a request. A credential that the page chose to send comes before one that its browser or a
//! proxy added. A bad one is refused even where none is needed, so that a caller never becomes anonymous unawares.

use super::context::Context;
use super::origin;
use super::routes::Operation;
use crate::auth::{Auth, Principal, VisitorToken, bad_token, no_credential, shown_credential};
use crate::refusal::{Cause, Refusal};

pub async fn sign_in(context: &mut Context, operation: Operation) -> Result<(), Refusal> {
    let config = context.config.clone();
    let shown = shown_credential(&context.headers).map(|credential| credential.map(str::to_owned));
    let credential = shown.as_ref().ok().and_then(Option::as_deref);

    match (credential.and_then(VisitorToken::among), &config.auth) {
        (Some(token), None) => as_visitor(context, token).await?,
        (Some(token), Some(auth)) => {
            let outcome = as_visitor(context, token).await;
            // A page that has signed in by cookie or at a proxy may still send its visitor's token.
            let gives_way = outcome.is_err() || operation == Operation::ClaimVisitor;
            if !(gives_way && (by_proxy(context, auth)? || by_cookie(context, auth).await?)) {
                outcome?;
            }
        }
        (None, None) => context.sign_in(context.gateway.operator_token.authenticate(credential)?),
        (None, Some(auth)) => match with_auth(context, auth, shown).await {
            // A page cannot clear a cookie that has expired, and a new visitor is nobody's anyway.
            Err(refusal)
                if operation == Operation::MintVisitor
                    && auth.admits_anonymous()
                    && refusal.0.cause == Cause::Unauthenticated =>
            {
                context.sign_in(Principal::anonymous());
            }
            outcome => outcome?,
        },
    }

    context.principal.require(config.auth.as_ref().and_then(|auth| auth.permission.as_deref()))?;
    match operation {
        Operation::Operator(_) if config.auth.is_some() => context.principal.require(config.operator_permission()),
        Operation::Operator(_) if !context.principal.is_local_operator => {
            Err(Cause::Forbidden.because("this takes the token that the gateway printed when it started"))
        }
        _ => Ok(()),
    }
}

async fn with_auth(context: &mut Context, auth: &Auth, shown: Result<Option<String>, Refusal>) -> Result<(), Refusal> {
    let has_no_token = !matches!(shown, Ok(Some(_)));
    let verified = match shown.transpose() {
        Some(Ok(credential)) => Some(auth.verify(&credential).await),
        Some(Err(refusal)) => Some(Err(refusal)),
        None => None,
    };
    match verified {
        Some(Ok(principal)) => context.sign_in(principal),
        // Whose it is cannot be told now.
        Some(Err(refusal)) if refusal.0.cause == Cause::KeysUnavailable => return Err(refusal),
        // The `Authorization` header may be the proxy's own business.
        _ if by_proxy(context, auth)? => {}
        _ if has_no_token && by_cookie(context, auth).await? => {}
        Some(Err(refusal)) => return Err(refusal),
        None if auth.admits_anonymous() => context.sign_in(Principal::anonymous()),
        None => return Err(no_credential()),
    }
    Ok(())
}

async fn as_visitor(context: &mut Context, token: VisitorToken<'_>) -> Result<(), Refusal> {
    if !context.config.admits_anonymous() {
        return Err(bad_token("this gateway takes no visitors"));
    }
    let visitor = token.caller().ok_or_else(|| bad_token("the visitor's token is damaged"))?;
    context.sign_in(Principal::new(visitor, Vec::new()));
    if context.store().in_turn(context.gateway.store.is_claimed(&context.principal.caller.owner)).await? {
        return Err(bad_token("the visitor has signed in, and its token no longer works"));
    }
    Ok(())
}

/// For a page that another site sends the browser to, where the origin says nothing. Returns whether there is a session.
pub async fn by_session_alone(context: &mut Context) -> bool {
    let config = context.config.clone();
    let (Some(auth), headers) = (&config.auth, &context.headers) else { return false };
    let mut principal = if context.is_from_trusted_proxy() { auth.vouched_for(headers).ok().flatten() } else { None };
    if principal.is_none() {
        principal = auth.providers.verify_cookie(headers).await.ok().flatten();
    }
    principal.filter(|principal| principal.has(auth.permission.as_deref())).map(|it| context.sign_in(it)).is_some()
}

fn by_proxy(context: &mut Context, auth: &Auth) -> Result<bool, Refusal> {
    let principal = if context.is_from_trusted_proxy() { auth.vouched_for(&context.headers)? } else { None };
    by_browsers_session(context, principal)
}

async fn by_cookie(context: &mut Context, auth: &Auth) -> Result<bool, Refusal> {
    let principal = auth.providers.verify_cookie(&context.headers).await?;
    by_browsers_session(context, principal)
}

/// Returns whether there is such a session.
fn by_browsers_session(context: &mut Context, principal: Option<Principal>) -> Result<bool, Refusal> {
    let Some(principal) = principal else { return Ok(false) };
    context.sign_in(principal);
    origin::check_for_session(context).map(|()| true)
}
