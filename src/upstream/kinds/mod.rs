//! The kinds of upstream, by the name that `kind` gives. `graph` and `model` hold what several of them share.

mod a2a;
mod adk;
mod ag_ui;
mod ai_sdk;
mod anthropic;
mod citations;
mod demo;
#[cfg(fuzzing)]
pub mod fuzzing;
mod graph;
mod http;
mod langgraph;
mod lenient;
mod model;
mod openai_chat;
mod openai_responses;
mod tenxgraph;
mod token_form;

pub use self::http::presets;
use crate::toml_reader::Section;
use crate::upstream::Adapter;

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
    openai_chat::KIND,
    openai_responses::KIND,
    anthropic::KIND,
    a2a::KIND,
    adk::KIND,
    langgraph::KIND,
    tenxgraph::KIND,
    ag_ui::KIND,
    ai_sdk::KIND,
    http::KIND,
    demo::KIND,
];

impl Kind {
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let name = name.to_ascii_lowercase().replace('_', "-");
        KINDS.iter().find(|kind| kind.name == name).ok_or_else(|| {
            format!("must be one of {}", KINDS.iter().map(|kind| kind.name).collect::<Vec<_>>().join(", "))
        })
    }
}
