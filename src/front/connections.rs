//! The accounts that a caller has connected to MCP servers, and the page to which a provider sends the browser back.

use http::{HeaderValue, StatusCode, header};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::context::Context;
use super::reply::{self, Response};
use super::sign_in;
use crate::agui::{InvalidInput, mint_id};
use crate::auth::no_credential;
use crate::refusal::{Cause, Refusal};
use crate::store::StoredGrant;
use crate::tools::mcp::{self, NotConnected, OAuth, Pending};
use crate::{audit, clock};

const LONGEST_CODE: usize = 8 << 10;

#[derive(Serialize, JsonSchema)]
pub struct Connections {
    connections: Vec<Connection>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    server: String,
    connected_at: String,
    scopes: Vec<String>,
}

impl From<StoredGrant> for Connection {
    fn from(grant: StoredGrant) -> Self {
        let scopes = grant.scopes.split_whitespace().map(Into::into).collect();
        Self { server: grant.server, connected_at: clock::timestamp(grant.connected_at), scopes }
    }
}

async fn own_grants(context: &Context) -> Result<Vec<StoredGrant>, Refusal> {
    Ok(context.store().in_turn(context.gateway.store.grants(&context.principal.caller.owner)).await?)
}

pub async fn list(context: &Context) -> Result<Response, Refusal> {
    // One whose server is no longer configured is listed, so that it can be ended.
    let is_usable = |grant: &StoredGrant| context.config.oauth_of(&grant.server).is_none_or(|it| it.can_use(grant));
    let connections = own_grants(context).await?.into_iter().filter(is_usable).map(Into::into).collect();
    Ok(reply::json(&Connections { connections }))
}

pub async fn end(context: &Context, server: &str) -> Result<Response, Refusal> {
    let (store, owner) = (&*context.gateway.store, &context.principal.caller.owner);
    // Again if it has been renewed meanwhile.
    while let Some(grant) = own_grants(context).await?.into_iter().find(|grant| grant.server == server) {
        if store.delete_grants(owner, Some(&grant.version)).await? == 0 {
            continue;
        }
        wind_up(context, &grant, "owner").await;
        return Ok(reply::no_content());
    }
    Err(Cause::NotFound.because("you have no account connected to that server"))
}

/// What follows the deletion of a grant.
pub async fn wind_up(context: &Context, grant: &StoredGrant, reason: &str) {
    let (server, caller) = (&grant.server, &context.principal.caller.owner);
    let event = audit::event("account_disconnect", caller, json!({"server": server, "reason": reason}));
    audit::record(&*context.gateway.store, vec![event], context.asked_at).await;
    if let Some(oauth) = context.config.oauth_of(server) {
        oauth.revoke(grant).await;
    }
    context.gateway.engine.mcp.end_those_with(server, &grant.owner);
}

pub async fn finish(context: &mut Context, server: &str) -> Result<Response, Refusal> {
    if context.principal.caller.is_anonymous() {
        return Err(no_credential());
    }
    let config = context.config.clone();
    let oauth = config.oauth_of(server).ok_or_else(|| Cause::NotFound.because("no server of that name has `oauth`"))?;
    let body = context.json().await?;
    let text = |name: &str| body[name].as_str().map(str::trim).filter(|text| (1..=LONGEST_CODE).contains(&text.len()));
    let code = text("code").ok_or_else(|| InvalidInput::new("code", "must be the code that the callback was given"))?;
    let pending = text("state").and_then(|state| oauth.pending(state));
    let pending =
        pending.ok_or_else(|| InvalidInput::new("state", "is not that of a link for this server, or is too old"))?;
    Ok(reply::json(&Connection::from(connect(context, oauth, pending, code).await?)))
}

async fn connect(context: &Context, oauth: &OAuth, pending: Pending, code: &str) -> Result<StoredGrant, Refusal> {
    context.gateway.quotas.spend_on_connecting(context.principal.name_for_limits())?;
    let (owner, store) = (&context.principal.caller.owner, &*context.gateway.store);
    oauth.connect(pending, code, owner, store, context.asked_at).await.map_err(|why| match why {
        NotConnected::NotTheirs => Cause::Forbidden.because("the link was made for another caller"),
        NotConnected::Refused => InvalidInput::new("code", "was refused by the provider; open the link again").into(),
        NotConnected::Unreachable => Cause::UpstreamUnavailable.because("the provider cannot be reached"),
        NotConnected::Erased => Refusal::erased(),
        NotConnected::Store(error) => error.into(),
    })
}

pub fn client_document(context: &Context) -> Result<Response, Refusal> {
    let public_url = context.config.server.public_url.as_ref();
    Ok(reply::json(&mcp::client_document(public_url.ok_or_else(|| Cause::NotFound.because("there is no public_url"))?)))
}

/// It carries no bearer token, so it stores a grant only if the browser's own session is that of the link's owner.
/// Otherwise it hands the code to a page that the operator names, which shows it with its user's token.
pub async fn callback(context: &mut Context) -> Response {
    let config = context.config.clone();
    let [state, code, issuer] = ["state", "code", "iss"].map(|name| context.query().get(name));
    let state = state.unwrap_or_default();
    let begun = config.mcp_servers().find_map(|it| Some((&it.name, it.oauth()?, it.oauth()?.pending(&state)?)));
    let Some((server, oauth, pending)) = begun.filter(|(.., pending)| pending.may_be_from(issuer.as_deref())) else {
        return page(
            context,
            StatusCode::BAD_REQUEST,
            "This link is too old, or not valid. Ask again in the chat.",
            None,
        );
    };
    let Some(code) = code else {
        return page(
            context,
            StatusCode::BAD_REQUEST,
            "The account was not connected. You can close this window.",
            None,
        );
    };

    if sign_in::by_session_alone(context).await && pending.is_for(&context.principal.caller.owner) {
        return match connect(context, oauth, pending, &code).await {
            Ok(_) => {
                let message = json!({"type": "agui-connection", "server": server});
                page(context, StatusCode::OK, "Your account is connected. You can go back to the chat.", Some(message))
            }
            Err(refusal) => {
                page(context, refusal.0.cause.status_and_code().0, "The account was not connected. Try again.", None)
            }
        };
    }
    let Some(mut url) = oauth.return_url.clone() else {
        let message = json!({"type": "agui-connection", "server": server, "code": code, "state": state});
        return page(
            context,
            StatusCode::OK,
            "Go back to the chat, which finishes connecting your account.",
            Some(message),
        );
    };
    let members = [("server", server), ("code", &code), ("state", &state)];
    url.set_fragment(Some(&form_urlencoded::Serializer::new(String::new()).extend_pairs(members).finish()));
    let mut response = page(context, StatusCode::SEE_OTHER, "Going back to the application.", None);
    response.headers_mut().extend(HeaderValue::try_from(url.as_str()).map(|url| (header::LOCATION, url)));
    response
}

/// `message` goes to the window that opened the link, if that is the gateway's own or has an origin that is named.
fn page(context: &Context, status: StatusCode, text: &'static str, message: Option<Value>) -> Response {
    const SCRIPT: &str = r#"history.replaceState(null, "", location.pathname);
if (message && opener) new Set([location.origin, ...origins]).forEach((origin) => opener.postMessage(message, origin));
else if (message) new BroadcastChannel("agui-connection").postMessage(message);"#;
    let origins: Vec<_> = context.config.server.cors_origins.iter().filter(|origin| *origin != "*").collect();
    let (data, nonce) = (json!([message, origins]).to_string().replace('<', "\\u003c"), mint_id());
    let html = format!(
        "<!doctype html>\n<html lang=\"en\"><meta name=\"viewport\" content=\"width=device-width\">\
         <title>Connect an account</title>\n<p>{text}</p>\n\
         <script nonce=\"{nonce}\">const [message, origins] = {data};\n{SCRIPT}</script></html>\n"
    );
    let mut response = reply::whole("text/html; charset=utf-8", html);
    *response.status_mut() = status;
    let policy = format!("default-src 'none'; script-src 'nonce-{nonce}'; base-uri 'none'; frame-ancestors 'none'");
    let headers = response.headers_mut();
    headers.extend(HeaderValue::try_from(policy).map(|policy| (header::CONTENT_SECURITY_POLICY, policy)));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    response
}
