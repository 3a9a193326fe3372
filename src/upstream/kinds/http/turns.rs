//! The conversation as `{{messages}}` and `{{history}}` give it.

use serde_json::{Value, json};

use super::scope::Used;
use super::template::{Scope, fill};
use crate::agui::{Message, Role};
use crate::toml_reader::Section;

const ROLES: [&str; 3] = ["user", "assistant", "system"];

/// The `each_message` key: a template for a message of each role. Nearly every chat service takes the default.
#[derive(Default)]
pub struct MessageForms(Scope);

impl MessageForms {
    pub fn read(&mut self, section: &mut Section<'_>) {
        let mut table = section.table_or_empty("each_message");
        for role in ROLES {
            if let Some(template) = table.get(role) {
                Used::default().add(&template, &["text"], &[], &table, role);
                self.0.insert(role.to_owned(), template);
            }
        }
    }

    pub fn list<'m>(&self, messages: impl Iterator<Item = &'m Message>) -> Value {
        messages.filter_map(|message| self.one(message)).collect()
    }

    /// `None` for a message in which nobody says anything.
    fn one(&self, message: &Message) -> Option<Value> {
        let role = match message.role {
            Role::User => "user",
            Role::Assistant => "assistant",
            role if role.instructs() => "system",
            _ => return None,
        };
        let text = Some(message.text()).filter(|text| !text.is_empty())?;
        match self.0.get(role) {
            Some(template) => fill(template, &Scope::from_iter([("text".to_owned(), text.into())])),
            None => Some(json!({"role": role, "content": text})),
        }
    }
}
