//! The keys that every model kind has.

use serde_json::{Map, Value};

use super::Issuer;
use super::recovery::Lessons;
use crate::toml_reader::Section;
use crate::upstream::ModelProfile;

/// Request fields that the gateway writes itself, in one API or another.
pub(super) const OWN_FIELDS: &[&str] = &["model", "stream", "messages", "input", "system", "instructions", "tools"];

pub struct Settings {
    pub(super) issuer: Issuer,
    pub(super) profile: ModelProfile,
    /// How much of a thread is sent, in bytes of text.
    pub(super) history_size: Option<usize>,
    pub(super) identify_user: bool,
    /// The `tools` of `extra_body`, which the provider runs.
    pub(super) provider_tools: Vec<Value>,
    /// The request's fields that are the same on every run.
    pub(super) body: Map<String, Value>,
    /// Those of them that a request can do without.
    pub(super) optional_fields: Vec<&'static str>,
    pub(super) lessons: Lessons,
}

impl Settings {
    /// `cap_field` is the API's name for `max_tokens`.
    pub fn read(section: &mut Section<'_>, kind: &str, cap_field: &str) -> Self {
        let hint = match section.has("kind") {
            true => "the name that the server knows the model by",
            false => "the name that the server knows the model by. If this is no Chat Completions API, set `kind`",
        };
        let model = section.required_text("model", hint);
        let mut body: Map<String, Value> = section.get("extra_body").unwrap_or_default();
        let provider_tools = match body.shift_remove("tools") {
            Some(Value::Array(tools)) => tools,
            Some(_) => {
                section.problem("extra_body", "its `tools` must be a list");
                Vec::new()
            }
            None => Vec::new(),
        };
        for field in OWN_FIELDS.iter().filter(|field| body.contains_key(**field)) {
            section.problem("extra_body", format_args!("cannot set `{field}`, which the gateway writes"));
        }
        body.insert("model".into(), model.as_str().into());
        body.insert("stream".into(), true.into());
        body.extend(section.number("max_tokens", 1..=u32::MAX).map(|cap| (cap_field.to_owned(), cap.into())));
        Self {
            issuer: Issuer::new(kind, &model),
            profile: ModelProfile {
                name: model,
                instructions: section.text("instructions"),
                send_state: section.get("send_state").unwrap_or(true),
            },
            history_size: section.size("history_size"),
            identify_user: section.get("identify_user").unwrap_or(false),
            provider_tools,
            body,
            optional_fields: Vec::new(),
            lessons: Lessons::default(),
        }
    }

    /// Sends `field` with every request, unless the operator has given it another value.
    pub fn default_field(&mut self, field: &str, value: Value) {
        self.body.entry(field).or_insert(value);
    }

    /// Like [`Settings::default_field`], for a field that is dropped if the provider refuses it.
    pub fn optional_field(&mut self, field: &'static str, value: Value) {
        if !self.body.contains_key(field) {
            self.optional_fields.push(field);
        }
        self.default_field(field, value);
    }
}
