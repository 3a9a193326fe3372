//! What the three model APIs share. A bare model keeps nothing, so every run sends it the whole conversation.

mod content;
mod envelope;
pub mod failure;
mod history;
mod probe;
mod prompt;
mod reply;
mod settings;
#[cfg(test)]
pub mod testing;
mod usage;

use async_trait::async_trait;
use http::{HeaderMap, HeaderName};
use serde::Serialize;

pub use self::content::{Attachment, Content, DataUrl, Piece};
pub use self::envelope::Issuer;
pub use self::history::{AssistantTurn, ClientCall, Item, Turn};
use self::prompt::Omitted;
pub use self::prompt::{Prompt, ToolEntry};
pub use self::reply::Reply;
pub use self::settings::Settings;
pub use self::usage::OpenAiUsage;
use crate::agui::MediaKind;
use crate::upstream::{Abilities, Adapter, Call, Decoder, Exchange, Framing, InputRequest, Link, UpstreamError};

/// One model API: the form of its request, and its decoder.
pub trait Api: Send + Sync {
    /// Where a run is posted, below the base URL.
    const RUN_PATH: &[&str];
    const MODELS_PATH: &[&str];
    const MEDIA: &[MediaKind];
    const API_KEY_HEADER: HeaderName = http::header::AUTHORIZATION;

    fn headers(&self) -> HeaderMap {
        HeaderMap::new()
    }

    fn request(&self, prompt: &Prompt<'_>) -> impl Serialize;

    fn decoder(&self, reply: Reply) -> impl Decoder + 'static;
}

/// The adapter for any model API.
pub struct Model<A> {
    pub api: A,
    pub settings: Settings,
}

#[async_trait]
impl<A: Api> Adapter for Model<A> {
    fn abilities(&self) -> Abilities {
        Abilities {
            client_tools: true,
            rewind: true,
            reasoning: true,
            media: A::MEDIA,
            forwarded_props: Some(&[]),
            ..Abilities::NONE
        }
    }

    fn api_key_header(&self) -> HeaderName {
        A::API_KEY_HEADER
    }

    async fn prepare<'a>(&'a self, _link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        Ok(InputRequest::new(async move |link| {
            let mut omitted = Omitted::default();
            let response = loop {
                let request = link.post(A::RUN_PATH, &self.api.request(&Prompt::new(&self.settings, call, omitted)?));
                match link.send(request.headers(self.api.headers())).await.map_err(failure::refine) {
                    Ok(response) => break response,
                    Err(error) => omitted = omitted.after(&error, call.history).ok_or(error)?,
                }
            };
            let framing = Framing::of(&response);
            Ok(Exchange::new(response, framing, self.api.decoder(Reply::new(self.settings.issuer.clone()))))
        }))
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        probe::probe(&self.api, link, self.settings.issuer.model()).await
    }
}
