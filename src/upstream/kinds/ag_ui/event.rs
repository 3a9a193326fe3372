//! One event of an AG-UI server, read in place.

use serde_json::value::RawValue;

use crate::agui::{Extra, Marks, Update, Violation};
use crate::upstream::Sink;
use crate::upstream::kinds::graph::Members;
use crate::upstream::kinds::lenient::Text;

/// The three kinds of item that stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Text,
    Reasoning,
    Call,
}

/// An event whose known fields are taken out one by one. Those that are left go on to the client.
pub struct Event<'a> {
    pub fields: Members<'a>,
    pub delta: Option<&'a RawValue>,
    /// The subagent that it is attributed to.
    pub owner: Option<String>,
}

impl<'a> Event<'a> {
    pub fn new(mut fields: Members<'a>) -> Self {
        fields.remove("timestamp");
        Self { delta: fields.remove("delta"), owner: fields.take("subagentRunId"), fields }
    }

    /// A number in its place is read as its digits, which loses nothing.
    pub fn id(&mut self, family: Family) -> Option<Text<'a>> {
        let raw = self.fields.remove(if family == Family::Call { "toolCallId" } else { "messageId" });
        Some(Text::or_json(raw)).filter(|id| !id.is_empty())
    }

    pub fn text_delta(&self) -> serde_json::Result<Text<'a>> {
        self.delta.map_or(Ok(Text::default()), |delta| serde_json::from_str(delta.get()))
    }

    pub fn inherit_owner(&mut self, owner: Option<&str>) {
        self.owner = self.owner.take().or_else(|| owner.map(str::to_owned));
    }

    pub fn is_marked(&self) -> bool {
        self.owner.is_some() || !unknown_fields(&self.fields).is_empty()
    }

    pub fn push(&self, update: Update<'_>, out: &mut Sink<'_>) -> Result<(), Violation> {
        let extra = self.fields.iter().next().map(|_| unknown_fields(&self.fields)).filter(|extra| !extra.is_empty());
        out.push_marked(update, Marks { subagent: self.owner.as_deref(), extra: extra.as_ref() })
    }
}

/// Clients refuse a `null` for an optional field, and metadata that is not an object.
pub fn unknown_fields(fields: &Members<'_>) -> Extra {
    let mut extra = fields.to_map(|_| true);
    extra.retain(|name, value| !value.is_null() && (name != "metadata" || value.is_object()));
    extra
}
