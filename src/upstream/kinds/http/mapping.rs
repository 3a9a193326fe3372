//! An agent's own keys, laid over those of its preset.

use encoding_rs::{Encoding, UTF_8};
use http::{HeaderName, Method};
use serde::Deserialize;

use super::presets;
use super::request::RequestTemplate;
use super::rule::Rule;
use super::scope::{OF_INPUT, OF_RUN, OF_THREAD};
use super::selector::{Selector, Slot};
use super::template::placeholders;
use super::turns::MessageForms;
use crate::toml_reader::{Document, Section};
use crate::upstream::service::header_name;
use crate::upstream::{Expectation, Form};

pub struct Mapping {
    pub input: RequestTemplate,
    pub message_forms: MessageForms,
    pub stop: Option<RequestTemplate>,
    pub delete: Option<RequestTemplate>,
    framing: Option<Form>,
    /// In the order in which they are tried.
    pub rules: Vec<Rule>,
    /// Kept from whichever frame has them.
    pub keep: Vec<(String, Slot)>,
    pub keep_headers: Vec<(String, HeaderName)>,
    pub selector: Selector,
    /// Where services report a failure: `/error`, and `/type` and `/event` with the value `error`.
    pub failure_signs: [Option<Slot>; 3],
    /// Whether text that has been said must be compared with later frames.
    pub has_full_text: bool,
}

/// The values of `framing`.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum FramingName {
    Sse,
    Json,
    Ndjson,
    Text,
}

impl Mapping {
    pub fn read(section: &mut Section<'_>) -> Self {
        let mut selector = Selector::default();
        let mut mapping = Self {
            input: RequestTemplate::new(Method::POST),
            message_forms: MessageForms::default(),
            stop: None,
            delete: None,
            framing: None,
            rules: Vec::new(),
            keep: Vec::new(),
            keep_headers: Vec::new(),
            failure_signs: ["/error", "/type", "/event"].map(|pointer| selector.add(pointer).ok()),
            selector,
            has_full_text: false,
        };
        if let Some(preset) = section.parsed("preset", presets::named) {
            let document = Document::new(None, preset.text);
            if let Some(mut root) = document.root() {
                let mut agent = root.table_or_empty("agents").table_or_empty(preset.name);
                mapping.lay_over(&mut agent, &format!("{} ", preset.name));
                agent.abandon();
            }
        }
        mapping.lay_over(section, "");
        if !mapping.rules.iter().any(Rule::reads_an_answer) {
            mapping.rules.push(Rule::whole_frame_as_text());
        }
        mapping.has_full_text = mapping.rules.iter().any(|rule| rule.full_text.or(rule.new_text).is_some());
        mapping.check(section);
        mapping
    }

    /// The rules of `section` come before those that are there already.
    fn lay_over(&mut self, section: &mut Section<'_>, origin: &str) {
        self.input.read(section);
        self.message_forms.read(section);
        for (key, request, method) in
            [("stop", &mut self.stop, Method::POST), ("delete", &mut self.delete, Method::DELETE)]
        {
            if section.is_table(key) {
                request.get_or_insert(RequestTemplate::new(method)).read(&mut section.table_or_empty(key));
            } else if let Some(wanted) = section.get::<bool>(key) {
                request.take_if(|_| !wanted);
            }
        }
        if let Some(name) = section.choice("framing") {
            self.framing = Some(match name {
                FramingName::Sse => Form::Events,
                FramingName::Json | FramingName::Ndjson => Form::Values,
                FramingName::Text => Form::Text,
            });
        }

        let mut keep = section.table_or_empty("keep");
        for name in keep.keys() {
            self.keep.retain(|(earlier, _)| *earlier != name);
            keep.parsed(&name, |source| match source.strip_prefix("header:") {
                Some(header) => header_name(header).map(|header| self.keep_headers.push((name.clone(), header))),
                None => self.selector.add(source).map(|slot| self.keep.push((name.clone(), slot))),
            });
        }

        let mut rules = Vec::new();
        for (at, mut table) in section.tables("on").into_iter().enumerate() {
            rules.push(Rule::read(format!("{origin}on[{at}]"), &mut table, &mut self.selector));
        }
        let own = Rule::read_outputs(format!("{origin}the agent's own keys"), section, &mut self.selector);
        rules.extend(Some(own).filter(|rule| !rule.reads_nothing()));
        self.rules.splice(..0, rules);
    }

    fn check(&mut self, section: &mut Section<'_>) {
        let from_frames = self.keep.iter().chain(self.rules.iter().flat_map(|rule| &rule.keep)).map(|(name, _)| name);
        let kept: Vec<String> = from_frames.chain(self.keep_headers.iter().map(|(name, _)| name)).cloned().collect();
        self.input.check(section, OF_INPUT, &kept);
        for (key, request, allowed) in [("stop", &mut self.stop, OF_RUN), ("delete", &mut self.delete, OF_THREAD)] {
            if let Some(request) = request {
                let mut table = section.table_or_empty(key);
                request.check(&table, allowed, &kept);
                table.abandon();
            }
        }
        if !self.input.used.any(&["text", "messages", "state", "props"]) {
            let example = r#"request = { question = "{{text}}" }"#;
            section.problem("request", format_args!("must say where the user's message goes, as in {example}"));
        }
        for (key, instead) in [("url", "`path` or `query`"), ("headers", "`request_headers`")] {
            if section.get(key).is_some_and(|value| !placeholders(&value).is_empty()) {
                section.problem(key, format_args!("takes no placeholders; put them in {instead}"));
            }
        }
    }

    /// How to read a reply with this content type, which is in lower case.
    pub fn expectation(&self, content_type: &str) -> Expectation {
        let labelled = match content_type {
            _ if content_type.contains("event-stream") => Form::Events,
            _ if content_type.contains("json") => Form::Values,
            _ => Form::Text,
        };
        let reads_text =
            |rule: &Rule| [rule.text, rule.full_text].contains(&Some(Slot::WHOLE)) && rule.condition.is_empty();
        let charset = content_type.split(';').find_map(|parameter| parameter.trim().strip_prefix("charset="));
        Expectation {
            charset: charset.and_then(|name| Encoding::for_label(name.trim_matches('"').as_bytes())).unwrap_or(UTF_8),
            form: self.framing.unwrap_or(labelled),
            is_certain: self.framing.is_some(),
            allows_text: self.rules.iter().any(reads_text),
        }
    }
}
