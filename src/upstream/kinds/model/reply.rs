//! A model's answer as it streams: which message each piece belongs to.

use serde::Serialize;

use super::Issuer;
use super::envelope::PROVIDER_CALL;
use crate::agui::{Content, Entity, Update, Usage, Violation, mint_id};
use crate::upstream::Sink;

/// Providers' own ids are often blank, repeated or shared by reasoning and text, so messages get ours.
pub struct Reply {
    issuer: Issuer,
    message: String,
    reasoning: String,
    thinking: bool,
    /// Calls that the provider runs and has not answered.
    awaited: Vec<String>,
    /// Cumulative, so it is reported once, at the end.
    pub usage: Option<Usage>,
}

impl Reply {
    pub fn new(issuer: Issuer) -> Self {
        Self { issuer, message: mint_id(), reasoning: mint_id(), thinking: false, awaited: Vec::new(), usage: None }
    }

    pub fn message(&self) -> Entity<'_> {
        Entity::Message(&self.message)
    }

    pub fn message_key(&self) -> &str {
        &self.message
    }

    pub fn thought(&self) -> Entity<'_> {
        Entity::Reasoning(&self.reasoning)
    }

    #[inline]
    pub fn say(&mut self, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        if delta.is_empty() {
            return Ok(());
        }
        self.stop_thinking(out)?;
        out.push(Update::Text { key: &self.message, delta })
    }

    #[inline]
    pub fn think(&mut self, delta: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.thinking |= !delta.is_empty();
        out.push(Update::Reasoning { key: &self.reasoning, delta })
    }

    pub fn call(&mut self, key: &str, name: &str, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.stop_thinking(out)?;
        out.push(Update::TextEnd { key: &self.message })?;
        out.push(Update::ToolCall { key, name, parent: Some(&self.message) })
    }

    /// Text and calls from here on belong to a new message.
    pub fn next_message(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        out.push(Update::TextEnd { key: &std::mem::replace(&mut self.message, mint_id()) })
    }

    /// Reasoning from here on is a new message, and so is what follows it, which keeps the history in order.
    pub fn next_thought(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        self.stop_thinking(out)?;
        self.reasoning = mint_id();
        self.next_message(out)
    }

    /// Notes that the provider runs this call.
    pub fn await_provider(&mut self, call: &str) {
        self.awaited.push(call.to_owned());
    }

    /// Answers a call that the provider ran, so that the client does not. `native` is what goes back in its place.
    pub fn provider_result(
        &mut self,
        call: &str,
        shown: String,
        native: &impl Serialize,
        out: &mut Sink<'_>,
    ) -> Result<(), Violation> {
        self.awaited.retain(|awaited| awaited != call);
        out.push(Update::ToolResult { call, key: None, content: Content::Text(shown) })?;
        self.carry(Entity::ToolCall(call), PROVIDER_CALL, native, out)?;
        self.next_message(out)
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

    /// Ends the answer. No call of the provider's is left open, since the client would take it for its own.
    pub fn finish(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        for call in std::mem::take(&mut self.awaited) {
            self.provider_result(&call, "The provider gave no result.".to_owned(), &(), out)?;
        }
        self.report_usage(out);
        Ok(())
    }

    pub fn report_usage(&mut self, out: &mut Sink<'_>) {
        if let Some(usage) = self.usage.take().filter(|usage| *usage != Usage::default()) {
            // A run has one model, so there is always room for its entry.
            let _ = out.push(Update::Usage(Usage { model: Some(self.issuer.model().to_owned()), ..usage }));
        }
    }

    #[inline]
    fn stop_thinking(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        match std::mem::take(&mut self.thinking) {
            true => out.push(Update::ReasoningEnd { key: &self.reasoning }),
            false => Ok(()),
        }
    }
}
