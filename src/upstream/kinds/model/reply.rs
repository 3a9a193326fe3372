//! A model's answer as it streams: which message each piece belongs to.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Issuer;
use super::content::type_of_base64;
use super::envelope::PROVIDER_CALL;
use super::sources::{self, MAX_SOURCES, Source};
use crate::agui::{Content, Entity, MediaKind, Update, Usage, Violation, mint_id};
use crate::upstream::Sink;

/// Providers' own ids are often blank, repeated or shared by reasoning and text, so messages get ours.
#[derive(Clone)]
pub struct Reply {
    issuer: Issuer,
    message: String,
    reasoning: String,
    thinking: bool,
    /// Whether there has been any text, call or media. Reasoning alone is no answer.
    has_answered: bool,
    /// Those of the current message, which follow it when it ends.
    sources: Vec<Source>,
    /// Cumulative, so it is reported once, at the end.
    pub usage: Option<Usage>,
}

impl Reply {
    pub fn new(issuer: Issuer) -> Self {
        Self {
            issuer,
            message: mint_id(),
            reasoning: mint_id(),
            thinking: false,
            has_answered: false,
            sources: Vec::new(),
            usage: None,
        }
    }

    pub fn message(&self) -> Entity<'_> {
        Entity::Message(&self.message)
    }

    pub fn message_key(&self) -> &str {
        &self.message
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered
    }

    pub fn thought(&self) -> Entity<'_> {
        Entity::Reasoning(&self.reasoning)
    }

    #[inline]
    pub fn say(&mut self, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if delta.is_empty() {
            return Ok(());
        }
        self.has_answered = true;
        self.stop_thinking(out)?;
        out.push(Update::Text { key: &self.message, delta })
    }

    #[inline]
    pub fn think(&mut self, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.thinking |= !delta.is_empty();
        out.push(Update::Reasoning { key: &self.reasoning, delta })
    }

    pub fn call(&mut self, key: &str, name: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.has_answered = true;
        self.stop_thinking(out)?;
        out.push(Update::TextEnd { key: &self.message })?;
        out.push(Update::ToolCall { key, name, parent: Some(&self.message) })
    }

    /// Text and calls from here on belong to a new message.
    pub fn next_message(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        out.push(Update::TextEnd { key: &self.message })?;
        sources::report(&mut self.sources, &self.message, out)?;
        self.message = mint_id();
        Ok(())
    }

    /// Reasoning from here on is a new message, and so is what follows it, which keeps the history in order.
    pub fn next_thought(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.stop_thinking(out)?;
        self.reasoning = mint_id();
        self.next_message(out)
    }

    /// Adds a source to the current message, or adds to one that it has.
    pub fn cite(&mut self, entry: &Value, out: &mut Sink<'_>) {
        let Some(source) = Source::read(entry) else { return };
        if !self.sources.iter_mut().any(|known| known.absorb(&source)) && self.sources.len() < MAX_SOURCES {
            self.sources.push(source.clone());
        }
        out.hold(source.size());
    }

    /// For sources that the text names by their numbers, which therefore keep their places even if they repeat.
    pub fn cite_in_order(&mut self, entries: &[Value], out: &mut Sink<'_>) {
        let numbered: Vec<_> = entries.iter().filter_map(Source::read).take(MAX_SOURCES).collect();
        out.hold(numbered.iter().map(Source::size).sum());
        for earlier in std::mem::replace(&mut self.sources, numbered) {
            if !self.sources.iter_mut().any(|known| known.absorb(&earlier)) && self.sources.len() < MAX_SOURCES {
                self.sources.push(earlier);
            }
        }
    }

    /// Shows generated media that is at `url`, which may be a `data:` URL.
    pub fn show_url(&mut self, kind: MediaKind, url: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if let Some((label, data)) = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            return self.show_data(kind, label, data, out);
        }
        if !url.starts_with("https://") && !url.starts_with("http://") {
            out.count_repair();
            return Ok(());
        }
        self.show(kind, json!({"type": "url", "value": url}), out)
    }

    /// Shows generated media. `label` is its type, unless its bytes tell.
    pub fn show_data(
        &mut self,
        kind: MediaKind,
        label: &str,
        base64: &str,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        // Raw samples have no signature of their own, and may begin like an MP3's.
        let by_bytes = type_of_base64(base64).filter(|found| label != "audio/pcm" || found.ends_with("wav"));
        let mime_type = by_bytes.unwrap_or(label);
        self.show(kind, json!({"type": "data", "value": base64, "mimeType": mime_type}), out)
    }

    fn show(&mut self, kind: MediaKind, source: Value, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.has_answered = true;
        self.stop_thinking(out)?;
        let part = Map::from_iter([("type".to_owned(), json!(kind)), ("source".to_owned(), source)]);
        out.push(Update::Activity { key: &mint_id(), activity_type: "media", content: part, replace: true })
    }

    /// Answers a call that the provider ran, so that the client does not. `native` is what goes back in its place.
    pub fn provider_result(
        &mut self,
        call: &str,
        shown: String,
        native: &impl Serialize,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        out.push(Update::ToolResult { call, key: None, content: Content::Text(shown) })?;
        self.mark_provider_call(call, native, out)?;
        self.next_message(out)
    }

    /// Marks a call as the provider's while its result is still to come.
    pub fn mark_provider_call(&self, call: &str, native: &impl Serialize, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.carry(Entity::ToolCall(call), PROVIDER_CALL, native, out)
    }

    /// A call that is left without a result would be taken by the client for its own.
    pub fn give_up_provider_call(&mut self, call: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.provider_result(call, "The provider gave no result.".to_owned(), &(), out)
    }

    /// Keeps `payload` with `entity` for later requests.
    pub fn carry(
        &self,
        entity: Entity<'_>,
        kind: &str,
        payload: &impl Serialize,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        out.push(Update::Encrypted { entity, value: &self.issuer.seal(kind, payload) })
    }

    /// Reports what has waited for the answer's end, however it ended.
    pub fn finish(&mut self, out: &mut Sink<'_>) {
        // Neither update opens an item, so neither can be refused.
        let _ = sources::report(&mut self.sources, &self.message, out);
        if let Some(usage) = self.usage.take().filter(|usage| *usage != Usage::default()) {
            let _ = out.push(Update::Usage(Usage { model: Some(self.issuer.model().to_owned()), ..usage }));
        }
    }

    #[inline]
    fn stop_thinking(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        if !std::mem::take(&mut self.thinking) {
            return Ok(());
        }
        out.push(Update::ReasoningEnd { key: &self.reasoning })
    }
}
