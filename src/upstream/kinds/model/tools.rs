//! The client's tools, in a form that providers accept.

use std::borrow::Cow;

use super::recovery::digest;
use super::{Concession, Concessions, schema};
use crate::agui::{Schema, Tool};
use crate::upstream::Call;

pub struct ClientTool<'a> {
    pub name: &'a str,
    /// Never empty, since some providers refuse that.
    pub description: Option<&'a str>,
    pub schema: Cow<'a, Schema>,
}

impl<'a> ClientTool<'a> {
    pub(super) fn new(tool: &'a Tool, is_simplified: bool) -> Self {
        let mut schema = Cow::Borrowed(&tool.parameters);
        if !schema.is_plain_object() {
            schema = Cow::Owned(schema::with_plain_root(&schema.to_value()).as_ref().into());
        }
        if is_simplified {
            schema = Cow::Owned(schema::simplified(&schema.to_value()).into());
        }
        let description = Some(tool.description.as_str()).filter(|text| !text.trim().is_empty());
        Self { name: &tool.name, description, schema }
    }
}

/// The call's tools, less those that the provider has refused.
pub(super) fn offered<'a>(call: &Call<'a>, concessions: &Concessions) -> Vec<&'a Tool> {
    let mut tools: Vec<_> = call.tools.iter().collect();
    if concessions.iter().any(|concession| matches!(concession, Concession::WithoutTool(_))) {
        tools.retain(|tool| !concessions.contains(&Concession::WithoutTool(digest(tool))));
    }
    for concession in concessions.iter() {
        if let Concession::MaxTools(most) = concession {
            tools.truncate(*most);
        }
    }
    tools
}
