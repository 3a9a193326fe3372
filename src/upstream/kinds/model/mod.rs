//! What the three model APIs share. A bare model keeps nothing, so every turn sends it the whole conversation.
//!
//! A request is made in three steps: `conversation` picks the messages, `prompt` repairs them and adds the rest, and an
//! [`Api`] gives them its form. If the provider refuses the result, `recovery` finds out why.

mod content;
mod conversation;
mod envelope;
pub mod failure;
mod history;
mod probe;
mod prompt;
mod recovery;
mod remembering;
mod reply;
mod schema;
mod settings;
mod shortening;
pub mod sources;
#[cfg(test)]
pub mod testing;
mod tool_lists;
mod tools;
mod usage;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method};
use serde::Serialize;

pub use self::content::{Attachment, Content, DataUrl, Piece};
use self::conversation::Conversation;
pub use self::envelope::Issuer;
pub use self::history::{AssistantTurn, ClientCall, Item, Turn};
pub use self::prompt::Prompt;
use self::prompt::caller_data;
pub use self::recovery::Concession;
use self::recovery::{Concessions, search};
use self::remembering::Remembering;
pub use self::reply::Reply;
pub use self::settings::Settings;
use self::tool_lists::ToolLists;
pub use self::tools::ClientTool;
pub use self::usage::OpenAiUsage;
use crate::agui::json::long_text;
use crate::agui::{MediaKind, Warning};
use crate::upstream::{
    Abilities, Adapter, Body, Call, Decoder, Exchange, Framing, InputRequest, Link, ModelProfile, UpstreamError,
};

/// Stands where the model never answered, for servers that refuse a user message there.
pub const NO_ANSWER: &str = "(no answer)";

/// One model API: the form of its request, and its decoder.
pub trait Api: Send + Sync {
    /// It is cloned, unused, to look into an answer before the run does.
    type Decoder: Decoder + Clone + 'static;

    /// Where a run is posted, below the base URL.
    const RUN_PATH: &[&str];
    const MODELS_PATH: &[&str];
    const MEDIA: &[MediaKind];
    const API_KEY_HEADER: HeaderName = http::header::AUTHORIZATION;

    fn headers(&self) -> HeaderMap {
        HeaderMap::new()
    }

    /// An object with all members but `tools`. It is written by [`long_text::to_vec`], as each tool is.
    fn request(&self, prompt: &Prompt<'_>) -> impl Serialize;

    fn tool(tool: ClientTool<'_>) -> impl Serialize;

    fn decoder(&self, prompt: &Prompt<'_>, reply: Reply) -> Self::Decoder;
}

/// The adapter for any model API.
pub struct Model<A> {
    api: A,
    settings: Settings,
    tool_lists: ToolLists,
}

/// A request's body, and what goes with it.
struct Built<A: Api> {
    /// Its own start, and the ending that other requests share.
    json: (Vec<u8>, Bytes),
    decoder: A::Decoder,
    left_out: Vec<Warning>,
}

/// A request that got a 2xx status.
struct Sent<A: Api> {
    body: Body,
    framing: Framing,
    decoder: A::Decoder,
    left_out: Vec<Warning>,
}

impl<A: Api> Model<A> {
    pub fn new(api: A, settings: Settings) -> Self {
        Self { api, settings, tool_lists: ToolLists::default() }
    }

    fn body(&self, call: &Call<'_>, concessions: &Concessions) -> Result<Built<A>, UpstreamError> {
        let conversation = Conversation::select(&self.settings, call, concessions);
        let prompt = Prompt::new(&self.settings, call, &conversation, concessions)?;
        let mut start = long_text::to_vec(&self.api.request(&prompt), prompt.expected_size());
        // The ending has the closing brace.
        start.pop();
        let is_simplified = concessions.contains(&Concession::SimpleSchemas);
        let json = (start, self.tool_lists.ending::<A>(&self.settings.provider_tools, prompt.tools(), is_simplified));
        let decoder = self.api.decoder(&prompt, Reply::new(self.settings.issuer.clone()));
        Ok(Built { json, decoder, left_out: prompt.into_left_out() })
    }

    async fn send(&self, link: &Link, call: &Call<'_>, concessions: &Concessions) -> Result<Sent<A>, UpstreamError> {
        let Built { json: (start, ending), decoder, left_out } = self.body(call, concessions)?;
        let request = link.request(Method::POST, link.url(A::RUN_PATH)).json_bytes(start).ending_in(ending);
        let response = link.send(request.headers(self.api.headers())).await.map_err(failure::refine)?;
        Ok(Sent { framing: Framing::of(&response), body: response.into_body(), decoder, left_out })
    }
}

impl<A: Api> Sent<A> {
    /// Makes this the turn's answer. The thread keeps `concessions` for its next turns.
    fn into_exchange(self, call: &Call<'_>, concessions: Concessions) -> Exchange {
        self.left_out.into_iter().for_each(|warning| call.warnings.push(warning));
        let decoder = Box::new(Remembering::new(self.decoder, call, concessions));
        Exchange { body: self.body, framing: self.framing, decoder }
    }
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

    fn model(&self) -> Option<&ModelProfile> {
        Some(&self.settings.profile)
    }

    fn api_key_header(&self) -> HeaderName {
        A::API_KEY_HEADER
    }

    async fn prepare<'a>(&'a self, _link: &Link, call: &'a Call<'a>) -> Result<InputRequest<'a>, UpstreamError> {
        let concessions = Concessions::recall(&self.settings, call);
        Ok(InputRequest::new(async move |link| match call.refusal {
            None => Ok(self.send(&link, call, &concessions).await?.into_exchange(call, concessions)),
            Some(refusal) => Box::pin(search(self, &link, call, concessions, refusal)).await,
        }))
    }

    async fn probe(&self, link: &Link) -> Result<String, String> {
        probe::probe(&self.api, link, self.settings.issuer.model()).await
    }
}
