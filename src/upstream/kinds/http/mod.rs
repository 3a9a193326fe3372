//! Any HTTP service, from configuration alone: a template for the request, and rules for the frames of the reply.
//!
//! `mapping` reads the keys. `request` fills the template from a `scope`. In the reply, `selector` finds the values
//! that rules point to, `decoder` picks the `rule`, and `mapper` reports what that says.

mod calls;
mod condition;
mod decoder;
mod kept;
mod mapper;
mod mapping;
pub mod presets;
pub mod probe;
mod request;
mod rule;
pub mod scope;
mod selector;
pub mod template;
#[cfg(test)]
mod tests;
pub mod turns;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::Value;

use self::decoder::MappedDecoder;
use self::kept::Kept;
use self::mapping::Mapping;
use self::request::RequestTemplate;
use self::scope::{scope_of_run, scope_of_thread};
use self::template::Scope;
use super::Kind;
use crate::auth::Caller;
use crate::upstream::{
    Abilities, Adapter, Call, Exchange, Framing, InputRequest, Link, Request, Response, UpstreamError, retell,
};

pub const KIND: Kind = Kind {
    name: "http",
    remote: true,
    pasted_paths: &[],
    build: |section| Box::new(Http(Mapping::read(section).into())),
};

struct Http(Arc<Mapping>);

#[async_trait]
impl Adapter for Http {
    fn abilities(&self) -> Abilities {
        let Mapping { input, stop, delete, rules, .. } = &*self.0;
        Abilities {
            state: rules.iter().any(|rule| rule.state.is_some()),
            parses_state: input.used.any(&["state"]),
            state_needs: input.used.state_needs(),
            // A service that is told of a thread and not of its messages remembers them, and cannot forget a turn.
            rewind: input.used.any(&["messages", "history"]) || !input.used.any(&["thread", "kept"]),
            reasoning: rules.iter().any(|rule| rule.reasoning.is_some()),
            side_effects: true,
            hides_its_copy: true,
            forgets: delete.is_some(),
            outlives_connection: stop.as_ref().is_some_and(|stop| stop.used.any(&["kept"])),
            forwarded_props: if input.used.any(&["props"]) { None } else { Some(&[]) },
            ..Abilities::NONE
        }
    }

    async fn prepare<'a>(&'a self, link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        let request = self.request(link, call)?;
        Ok(InputRequest::new(move |link| async move {
            let scope = scope_of_run(&link, call);
            let names_a_conversation = self.0.input.used.sends_kept_values(&scope);
            match self.send(&link, request, scope).await {
                Err(error) if error.status == Some(StatusCode::NOT_FOUND) && names_a_conversation => {
                    Box::pin(self.start_anew(&link, call, error)).await
                }
                sent => sent,
            }
        }))
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        let input = &self.0.input;
        match input.url(link, &input.path, &Scope::new()) {
            Ok(url) if !input.path.contains("{{") => probe::probe(link, url, true).await,
            _ => probe::probe(link, link.url(&[]), false).await,
        }
    }

    async fn forget(
        &self,
        link: &Link,
        thread: &str,
        caller: &Caller,
        memo: Option<&Value>,
    ) -> Result<(), UpstreamError> {
        send_aside(&self.0, self.0.delete.as_ref(), link, &scope_of_thread(link, thread, caller, memo)).await
    }
}

impl Http {
    fn request(&self, link: &Link, call: &Call<'_>) -> Result<Request, UpstreamError> {
        let input = &self.0.input;
        input.build(link, &input.path, &input.used.scope_of_input(link, call, &self.0.message_forms))
    }

    async fn send(&self, link: &Link, request: Request, scope: Scope) -> Result<Exchange, UpstreamError> {
        let for_stop = self.0.input.used.without_values_of_earlier_runs(&scope);
        let mut unanswered = StopOnDrop { mapping: &self.0, link, scope: &for_stop, is_due: true };
        let response = link.send(request).await;
        unanswered.is_due = false;
        self.read(response?, scope)
    }

    /// The service no longer has the conversation that the thread has kept. A new one is told the earlier turns.
    async fn start_anew(&self, link: &Link, call: &Call<'_>, gone: UpstreamError) -> Result<Exchange, UpstreamError> {
        let mut call = Call { memo: None, ..*call };
        let retold = retell(call.history).filter(|_| !self.0.input.used.any(&["messages", "history"]));
        if retold.is_some() {
            (call.input, call.retried) = (retold.as_slice(), &[]);
        }
        let request = self.request(link, &call).map_err(|_| gone)?;
        self.send(link, request, scope_of_run(link, &call)).await
    }

    fn read(&self, response: Response, scope: Scope) -> Result<Exchange, UpstreamError> {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let mut kept = Kept::default();
        for (name, source) in &self.0.keep_headers {
            if let Some(value) = header(source) {
                kept.set(name, &Value::from(value).to_string())?;
            }
        }
        let content_type = header(&CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
        let framing = Framing::Loose(self.0.expectation(&content_type));
        Ok(Exchange::new(response, framing, MappedDecoder::new(Arc::clone(&self.0), scope, kept)))
    }
}

/// Sends the `stop` or `delete` request. If it needs a value that no reply has given, there is nothing for it to name.
async fn send_aside(
    mapping: &Mapping,
    template: Option<&RequestTemplate>,
    link: &Link,
    scope: &Scope,
) -> Result<(), UpstreamError> {
    let Some(template) = template.filter(|template| template.has_all_values(scope)) else { return Ok(()) };
    match link.send(template.build(link, &mapping.input.path, scope)?).await {
        Err(error) if error.status != Some(StatusCode::NOT_FOUND) => Err(error),
        _ => Ok(()),
    }
}

/// A service that answers all at once is still at work when a run gives up waiting, and has no decoder yet to stop it.
struct StopOnDrop<'a> {
    mapping: &'a Arc<Mapping>,
    link: &'a Link,
    scope: &'a Scope,
    is_due: bool,
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        const PATIENCE: Duration = Duration::from_secs(3);
        if !self.is_due || self.mapping.stop.is_none() || !self.link.may_have_sent() {
            return;
        }
        let (mapping, link, scope) = (Arc::clone(self.mapping), self.link.clone(), self.scope.clone());
        let stop = async move { send_aside(&mapping, mapping.stop.as_ref(), &link, &scope).await };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { tokio::time::timeout(PATIENCE, stop).await });
        }
    }
}

/// The decoder of an agent with these keys, and how it reads a reply of this content type.
#[cfg(any(test, fuzzing))]
pub fn decoder_for(keys: &str, content_type: &str) -> Option<(Framing, impl Fn() -> MappedDecoder + use<>)> {
    let document = crate::toml_reader::Document::new(None, keys);
    let mapping = Arc::new(Mapping::read(&mut document.root()?));
    document.finish().ok()?;
    let framing = Framing::Loose(mapping.expectation(content_type));
    Some((framing, move || MappedDecoder::new(Arc::clone(&mapping), Scope::new(), Kept::default())))
}
