//! The kinds of upstream, by the name that `kind` gives.

use super::Adapter;
use crate::settings::Section;

pub struct Kind {
    pub name: &'static str,
    /// Whether the agent has a `url`.
    pub remote: bool,
    /// Paths of the backend's endpoints, longest first, to take off a `url` that was pasted in whole.
    pub pasted_paths: &'static [&'static str],
    /// Reads the kind's own keys from the agent's table, reporting mistakes there.
    pub build: fn(&mut Section<'_>) -> Box<dyn Adapter>,
}

const KINDS: &[Kind] = &[
    super::openai_chat::KIND,
    super::openai_responses::KIND,
    super::anthropic::KIND,
    super::a2a::KIND,
    super::adk::KIND,
    super::langgraph::KIND,
    super::tenxgraph::KIND,
    super::ag_ui::KIND,
    super::demo::KIND,
];

impl Kind {
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let name = name.to_ascii_lowercase().replace('_', "-");
        KINDS.iter().find(|kind| kind.name == name).ok_or_else(|| {
            format!("must be one of {}", KINDS.iter().map(|kind| kind.name).collect::<Vec<_>>().join(", "))
        })
    }
}
