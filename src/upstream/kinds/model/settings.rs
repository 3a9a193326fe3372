//! The keys that every model kind has.

use serde_json::{Map, Value};

use super::Issuer;
use crate::toml_reader::Section;

/// Request fields that the gateway writes itself, in one API or another.
pub(super) const OWN_FIELDS: &[&str] = &["model", "stream", "messages", "input", "system", "instructions", "tools"];

pub struct Settings {
    pub(super) issuer: Issuer,
    pub(super) instructions: Option<String>,
    pub(super) send_state: bool,
    pub(super) identify_user: bool,
    /// The `tools` of `extra_body`, which the provider runs.
    pub(super) provider_tools: Vec<Value>,
    /// The request's fields that are the same on every run.
    pub(super) body: Map<String, Value>,
}

impl Settings {
    /// `cap_field` is the API's name for `max_tokens`.
    pub fn read(section: &mut Section<'_>, kind: &str, cap_field: &str) -> Self {
        let model = section.required_text("model", "the name that the server knows the model by");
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
            instructions: section.text("instructions"),
            send_state: section.get("send_state").unwrap_or(true),
            identify_user: section.get("identify_user").unwrap_or(false),
            provider_tools,
            body,
        }
    }

    /// Sends `field` with every request, unless the operator has given it another value.
    pub fn default_field(&mut self, field: &str, value: Value) {
        self.body.entry(field).or_insert(value);
    }
}
