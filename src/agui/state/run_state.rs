//! The state during a run, and the smallest event that brings a client's copy up to date after each change.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::mem::take;
use std::sync::{Arc, OnceLock};

use json_patch::jsonptr::Pointer;
use json_patch::{Patch, PatchOperation};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::delta::Delta;
use super::parts::to_text;
use super::patch::source;
use super::split::Split;
use super::{PatchTally, State, apply_patch};
use crate::agui::json::{self, Shape};

pub enum StateChange {
    /// Nothing that a client can see.
    None,
    Snapshot(State),
    Delta(Box<RawValue>),
}

pub struct RunState {
    /// Made again from `split` when it is wanted. With neither, the thread has no state.
    whole: OnceLock<State>,
    split: Option<Box<Split>>,
    tally: PatchTally,
    hidden: Arc<[String]>,
    hidden_growth: usize,
    size: usize,
    /// The state was too large to send, so the client has nothing to apply a delta to.
    pub is_withheld: bool,
}

impl RunState {
    pub fn new(state: Option<State>, hidden: Arc<[String]>) -> Self {
        let size = state.as_ref().map_or(0, |state| state.text().len());
        let whole = state.map(OnceLock::from).unwrap_or_default();
        Self { whole, split: None, tally: PatchTally::default(), hidden, hidden_growth: 0, size, is_withheld: false }
    }

    /// With its hidden keys.
    pub fn whole(&self) -> Option<&State> {
        match &self.split {
            Some(split) => Some(self.whole.get_or_init(|| State::of(&split.without(&[])))),
            None => self.whole.get(),
        }
    }

    pub fn visible(&self) -> Option<State> {
        self.whole().map(|state| state.without(&self.hidden))
    }

    /// How many bytes the run has added where clients do not see them, and so the journal does not count them.
    pub fn hidden_growth(&self) -> usize {
        self.hidden_growth
    }

    /// About the bytes of what is still text, which a change may have to go through.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The weight of what has been parsed.
    pub fn weight(&self) -> usize {
        self.split.as_ref().map_or(0, |split| split.tally.weight)
    }

    /// By how much [`RunState::weight`] grows when the parts that `patch` names are parsed.
    pub fn weight_to_patch(&mut self, patch: &Patch) -> usize {
        let weight = |text: &str| text.len() + Shape::of(text.as_bytes()).tree_size;
        if self.split.is_none()
            && let Some(whole) = self.whole.get().filter(|whole| !whole.is_object())
        {
            return weight(whole.text());
        }
        let split = self.split();
        unparsed_keys(split, patch).iter().filter_map(|key| split.text(key)).map(|text| weight(text.get())).sum()
    }

    pub fn replace(&mut self, state: &Value) -> StateChange {
        let before = self.whole().cloned().unwrap_or_else(empty);
        self.replace_text(&before, State::of(state))
    }

    pub fn set_keys(&mut self, keys: Map<String, Value>) -> StateChange {
        let is_object = match &self.split {
            Some(split) => split.tree.is_object(),
            None => self.whole.get().is_none_or(State::is_object),
        };
        if !is_object {
            return self.replace(&Value::Object(keys));
        }
        let mut delta = Delta::new();
        for (key, member) in keys {
            let is_hidden = self.hidden.contains(&key);
            let after = to_text(&member);
            let before = self.split().text(&key);
            let growth = after.get().len().saturating_sub(before.as_ref().map_or(0, |text| text.get().len()));
            if is_hidden {
                self.hidden_growth += growth;
            } else {
                delta.compare_part(&key, before.as_deref(), Some(&after));
            }
            self.size += growth;
            self.split().set(key, after);
        }
        self.changed_by(delta)
    }

    /// `None` if the patch does not apply, in which case nothing has changed.
    pub fn patch(&mut self, patch: &Patch) -> Option<StateChange> {
        let split = self.split();
        if !unparsed_keys(split, patch).iter().all(|key| split.parse(key)) {
            return None;
        }
        // Clients do not agree on what an operation on the root does.
        if patch.iter().flat_map(pointers).any(Pointer::is_root) {
            let before = self.whole().cloned()?;
            self.apply(patch)?;
            let after = State::of(&self.split().without(&[]));
            return Some(self.replace_text(&before, after));
        }

        let hidden = if self.split().tree.is_object() { Arc::clone(&self.hidden) } else { Arc::default() };
        let is_hidden = |path: &Pointer| first_key(path).is_some_and(|key| hidden.contains(&key));
        let crosses = |operation| source(operation).is_some_and(|from| is_hidden(from) != is_hidden(operation.path()));
        let mut delta = Delta::new();
        if patch.iter().any(crosses) {
            // A client cannot follow a value into or out of a hidden key, so it is told what came of that.
            let shown = patch.iter().flat_map(pointers).filter(|path| !is_hidden(path)).filter_map(first_key);
            let shown: BTreeSet<String> = shown.collect();
            let split = self.split();
            let before: Vec<_> = shown.iter().map(|key| split.text(key).map(Cow::into_owned)).collect();
            self.apply(patch)?;
            for (key, before) in shown.iter().zip(before) {
                delta.compare_part(key, before.as_deref(), self.split().text(key).as_deref());
            }
        } else {
            self.apply(patch)?;
            patch.iter().filter(|operation| !is_hidden(operation.path())).for_each(|operation| delta.push(operation));
        }
        self.hidden_growth +=
            patch.iter().filter(|operation| is_hidden(operation.path())).map(json::size).sum::<usize>();
        Some(self.changed_by(delta))
    }

    fn apply(&mut self, patch: &Patch) -> Option<()> {
        let Split { tree, tally, .. } = self.split();
        apply_patch(tree, patch, tally).then_some(())
    }

    fn split(&mut self) -> &mut Split {
        self.split.get_or_insert_with(|| Box::new(Split::of(self.whole.get_or_init(empty), self.tally)))
    }

    /// `delta` is what a client can see of a change that has been made to `split`.
    fn changed_by(&mut self, delta: Delta) -> StateChange {
        let Some(split) = &self.split else { return StateChange::None };
        self.whole.take();
        if delta.is_empty() {
            return StateChange::None;
        }
        let visible = split.without(&self.hidden);
        if take(&mut self.is_withheld) || json::size_within(&visible, delta.size()).is_some() {
            StateChange::Snapshot(State::of(&visible))
        } else {
            StateChange::Delta(delta.into_json())
        }
    }

    fn replace_text(&mut self, before: &State, after: State) -> StateChange {
        let (shown_before, shown) = (before.without(&self.hidden), after.without(&self.hidden));
        let hidden_size = |whole: &State, shown: &State| whole.text().len().saturating_sub(shown.text().len());
        self.hidden_growth += hidden_size(&after, &shown).saturating_sub(hidden_size(before, &shown_before));
        self.size = after.text().len();
        self.whole = after.into();
        if let Some(split) = self.split.take() {
            self.tally = split.tally;
        }
        // An operation on the root holds the whole snapshot, so it never wins.
        let delta = Delta::between(&shown_before, &shown, shown.text().len());
        if delta.is_empty() {
            StateChange::None
        } else if take(&mut self.is_withheld) || delta.size() >= shown.text().len() {
            StateChange::Snapshot(shown)
        } else {
            StateChange::Delta(delta.into_json())
        }
    }
}

fn empty() -> State {
    State::of(&Map::new())
}

/// The top-level keys that have to be parsed before `patch` can be applied.
fn unparsed_keys(split: &Split, patch: &Patch) -> BTreeSet<String> {
    let named = || patch.iter().flat_map(pointers);
    if named().any(Pointer::is_root) {
        return split.unparsed().keys().cloned().collect();
    }
    named().filter_map(first_key).filter(|key| split.unparsed().contains_key(key)).collect()
}

fn pointers(operation: &PatchOperation) -> impl Iterator<Item = &Pointer> {
    source(operation).into_iter().chain([operation.path()])
}

fn first_key(path: &Pointer) -> Option<String> {
    path.first().map(|key| key.decoded().into_owned())
}
