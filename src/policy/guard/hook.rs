//! A web hook that speaks LiteLLM's generic guardrail API.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::{Direction, Subject};
use super::{Editable, Editor, Found};
use crate::agui::{Reason, ToolCall};
use crate::credentials::Credentials;
use crate::toml_reader::Section;
use crate::upstream::{Endpoint, Proxy, Settings, Transport, UpstreamError, read_headers};

pub struct Hook {
    endpoint: Arc<Endpoint>,
    transport: Transport,
    headers: HeaderMap,
    credentials: Option<Credentials>,
    params: Map<String, Value>,
    timeout: Duration,
    passes_when_unreachable: bool,
    /// How many characters of a text that is still arriving are kept back, unless the hook says. With neither, all.
    pub holdback: Option<usize>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Unreachable {
    Block,
    Allow,
}

#[derive(Default)]
pub struct Question {
    pub texts: IndexSet<String>,
    pub calls: Vec<ToolCall>,
}

#[derive(Default)]
pub struct Reply {
    /// By the text, or the arguments, that each stands in for.
    pub replacements: HashMap<String, String>,
    /// For each of the question's texts, as far as the hook says.
    pub holdbacks: Vec<Option<usize>>,
}

#[derive(Deserialize)]
struct WireReply {
    action: Option<String>,
    texts: Option<Vec<String>>,
    tool_calls: Option<Vec<Value>>,
    #[serde(default)]
    stream_holdback_chars: Value,
}

impl Hook {
    pub fn read(section: &mut Section<'_>, reply_limit: usize) -> Option<Self> {
        let endpoint = section.parsed("url", |url| Endpoint::parse(url, &["/beta/litellm_basic_guardrail_api"]));
        let timeout = section.duration("timeout").unwrap_or(Duration::from_secs(10));
        let transport = Transport::new(Settings {
            connect_timeout: timeout,
            uses_tls: endpoint.as_ref().is_some_and(Endpoint::uses_tls),
            extra_roots: section.certificates("ca_file"),
            proxy: section.parsed("proxy", Proxy::parse),
            frame_limit: reply_limit,
        });
        let (headers, _) = read_headers(section, HeaderName::from_static("x-api-key"));
        Some(Self {
            transport,
            timeout,
            credentials: Credentials::read(section, &headers),
            headers,
            params: section.get("params").unwrap_or_default(),
            passes_when_unreachable: section.choice("unreachable") == Some(Unreachable::Allow),
            holdback: section.number("holdback", 0..=1_000_000_000),
            endpoint: Arc::new(endpoint?),
        })
    }

    /// `None` if the hook blocks the text.
    pub async fn ask(
        &self,
        subject: &Subject,
        direction: Direction,
        question: &Question,
    ) -> Result<Option<Reply>, UpstreamError> {
        let body = json!({
            "input_type": if direction == Direction::Input { "request" } else { "response" },
            "texts": Vec::from_iter(&question.texts),
            "tool_calls": Some(&question.calls).filter(|calls| !calls.is_empty()),
            "request_data": {"user_api_key_user_id": subject.caller, "user_api_key_end_user_id": subject.caller},
            "model": subject.agent,
            "litellm_call_id": subject.request_id,
            "litellm_trace_id": subject.thread,
            "additional_provider_specific_params": self.params,
        });
        let link = self.transport.link(Arc::clone(&self.endpoint), self.headers.clone())?;
        let link = link.signed_in_with(self.credentials.clone());
        let request = link.post(&["beta", "litellm_basic_guardrail_api"], &body);
        drop(body);
        let reply = timeout(self.timeout, link.fetch_json::<Map<String, Value>>(request)).await;
        let reply = reply.map_err(|_| UpstreamError::new(Reason::Timeout, "no answer within `timeout`"))??;
        serde_json::from_value::<WireReply>(reply.into())?.understood(question)
    }

    /// Only an outage counts. A caller could bring about a 413 or a 500 with its text, and a 401 would never end.
    pub fn lets_pass_after(&self, error: &UpstreamError) -> bool {
        self.passes_when_unreachable
            && match error.status {
                Some(status) => matches!(status.as_u16(), 502..=504),
                None => matches!(error.reason, Reason::Unreachable | Reason::Timeout | Reason::Truncated),
            }
    }

    pub async fn probe(&self) -> Result<String, String> {
        let question = Question { texts: ["Hello".to_owned()].into(), calls: Vec::new() };
        let reply = self.ask(&Subject::default(), Direction::Input, &question).await;
        reply.map(|_| "it gives a verdict".to_owned()).map_err(|error| error.advice())
    }
}

impl WireReply {
    fn understood(self, question: &Question) -> Result<Option<Reply>, UpstreamError> {
        let has_objected = match self.action.unwrap_or_default().trim().to_ascii_uppercase().as_str() {
            "" | "NONE" => false,
            "GUARDRAIL_INTERVENED" => true,
            "BLOCKED" => return Ok(None),
            _ => return Err(UpstreamError::new(Reason::Malformed, "an unknown action")),
        };
        // What is no count holds the whole text back.
        let count = |holdback: &Value| holdback.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX);
        let holdbacks = self.stream_holdback_chars.as_array().into_iter().flatten();
        let holdbacks = holdbacks.map(|holdback| (!holdback.is_null()).then(|| count(holdback))).collect();
        let mut reply = Reply { holdbacks, ..Reply::default() };

        // Replacements count under any action, and those that cannot be used must not let the text through.
        let arguments = |call: &Value| call["function"]["arguments"].as_str().map(str::to_owned);
        let texts = self.texts.unwrap_or_default();
        let calls = self.tool_calls.unwrap_or_default().iter().map(arguments).collect::<Option<Vec<_>>>();
        let Some(calls) = calls.filter(|calls| !has_objected || !calls.is_empty() || !texts.is_empty()) else {
            return Ok(None);
        };
        if ![0, question.texts.len()].contains(&texts.len()) || ![0, question.calls.len()].contains(&calls.len()) {
            return Ok(None);
        }
        let sent_calls = question.calls.iter().map(|call| &call.function.arguments);
        let pairs = question.texts.iter().zip(texts).chain(sent_calls.zip(calls));
        reply.replacements = pairs.filter(|(old, new)| *old != new).map(|(old, new)| (old.clone(), new)).collect();
        Ok(Some(reply))
    }
}

impl Question {
    pub fn is_empty(&self) -> bool {
        self.texts.is_empty() && self.calls.is_empty()
    }

    pub fn add_texts_of(&mut self, item: &mut (impl Editable + ?Sized), mut is_wanted: impl FnMut(Found<'_>) -> bool) {
        item.edit(&mut Editor::new(&mut |found: Found<'_>| {
            if is_wanted(found) {
                self.texts.insert(found.text.to_owned());
            }
            None
        }));
    }
}

impl Reply {
    pub fn changes_anything(&self) -> bool {
        !self.replacements.is_empty()
    }

    /// Says whether `item` was changed.
    pub fn apply_to(&self, item: &mut (impl Editable + ?Sized), is_covered: impl Fn(Found<'_>) -> bool) -> bool {
        let mut is_changed = false;
        if self.changes_anything() {
            item.edit(&mut Editor::new(&mut |found: Found<'_>| {
                let new = self.replacements.get(found.text).filter(|_| is_covered(found));
                is_changed |= new.is_some();
                new.cloned()
            }));
        }
        is_changed
    }
}
