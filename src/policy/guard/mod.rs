//! Guards: patterns and web hooks that mask or block text on its way in or out.

mod arguments;
mod checks;
mod draft;
mod editable;
mod editor;
mod files;
mod growing;
mod held;
mod hook;
mod hook_stage;
mod masked_keys;
mod pattern_stage;
mod patterns;
mod screen;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::checks::{Blocked, Checks, Subject};
pub use self::draft::Draft;
pub use self::editable::{Editable, OfTools};
pub use self::editor::{Editor, Found};
pub use self::held::Held;
use self::held::{Stream, StreamKind};
use self::hook::Hook;
use self::patterns::Patterns;
pub use self::screen::Screen;
use crate::toml_reader::Section;

/// One `[guards.<name>]` table. `docs/guards.md` explains each key.
pub struct Guard {
    pub name: String,
    on: Vec<Traffic>,
    action: Action,
    method: Method,
    /// Changes when the guard would judge text otherwise.
    digest: [u8; 32],
}

enum Method {
    Patterns(Arc<Patterns>),
    Hook(Arc<Hook>),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Mask,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Traffic {
    Input,
    Output,
    /// Arguments and results, in both directions.
    Tools,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// From the caller.
    Input,
    /// From the agent or its tools.
    Output,
}

/// By name. One that has a mistake is `None`, so that agents which name it add no second complaint.
pub struct Guards(IndexMap<String, Option<Arc<Guard>>>);

impl Guards {
    pub fn read(root: &mut Section<'_>, reply_limit: usize) -> Self {
        let mut tables = root.table_or_empty("guards");
        let mut guards = IndexMap::new();
        for name in tables.keys() {
            let guard = tables.table(&name).and_then(|mut section| Guard::read(&name, &mut section, reply_limit));
            guards.insert(name, guard.map(Arc::new));
        }
        Self(guards)
    }

    /// Reads an agent's `guards`.
    pub fn named_by(&self, agent: &mut Section<'_>) -> Vec<Arc<Guard>> {
        let find = |name: &str| self.0.get(name).cloned().ok_or_else(|| format!("there is no [guards.{name}]"));
        agent.list("guards", find).unwrap_or_default().into_iter().flatten().collect()
    }

    /// For `check --probe`: the key of each web hook, and what was found there.
    pub async fn probe(&self) -> Vec<(String, Result<String, String>)> {
        let mut findings = Vec::new();
        for guard in self.0.values().flatten() {
            if let Method::Hook(hook) = &guard.method {
                findings.push((format!("guards.{}.url", guard.name), hook.probe().await));
            }
        }
        findings
    }
}

impl Guard {
    fn read(name: &str, section: &mut Section<'_>, reply_limit: usize) -> Option<Self> {
        if section.has("on") && section.is_blank("on") {
            section.problem("on", "is empty, so the guard would check nothing");
        }
        let on = section.list("on", Section::word).unwrap_or_else(|| vec![Traffic::Input, Traffic::Output]);
        let action = section.choice("action").unwrap_or(Action::Mask);
        let mut digest = Sha256::new().chain_update(format!("{name:?} {on:?} {action:?}"));
        let method = match (section.is_blank("patterns"), section.is_blank("url")) {
            (false, true) => Method::Patterns(Arc::new(read_patterns(section, &mut digest)?)),
            (true, false) => Method::Hook(Arc::new(Hook::read(section, reply_limit)?)),
            _ => {
                section.problem("", "needs exactly one of patterns and url");
                section.abandon();
                return None;
            }
        };
        Some(Self { name: name.to_owned(), on, action, method, digest: digest.finalize().into() })
    }

    fn covers(&self, direction: Direction, is_tools: bool) -> bool {
        let all_of_it = if direction == Direction::Input { Traffic::Input } else { Traffic::Output };
        self.on.contains(&all_of_it) || (is_tools && self.on.contains(&Traffic::Tools))
    }
}

/// Spaces around a pattern are part of it, so these are not trimmed as other strings are.
fn read_patterns(section: &mut Section<'_>, digest: &mut Sha256) -> Option<Patterns> {
    let patterns = section.exact_texts("patterns")?;
    digest.update(format!("{patterns:?}"));
    let mut faults =
        patterns.iter().filter_map(|pattern| Some((pattern, regex::Regex::new(pattern).err()?))).peekable();
    if faults.peek().is_some() {
        faults.for_each(|(pattern, fault)| {
            section.problem("patterns", format_args!("{pattern}: {}", patterns::one_line(&fault)))
        });
        return None;
    }
    Patterns::new(&patterns).inspect_err(|problem| section.problem("patterns", problem)).ok()
}
