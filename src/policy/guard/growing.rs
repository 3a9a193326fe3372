//! The state and activities, which an agent may restate as a value in them grows. Each version passes the guards by
//! itself, and yet may end in the first half of something to mask. Such a version waits here until a later one
//! replaces it or the answer is complete. So a page is never shown a value that the agent did not have.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{Direction, Editable, Editor, Found, Guard, Held, Method};
use crate::agui::{Content, Marks, PatchTally, RunState, Sequencer, State, Update, Violation, apply_patch, json};
use crate::memory::Reservation;

/// A shorter number is more likely a count, and gives next to nothing away.
const SHORTEST_NUMBER: usize = 4;

/// What waits is looked at again once its changes come to this part of its size, which keeps the work linear.
const CHANGE_DIVISOR: usize = 64;

pub struct Growing {
    guards: Vec<Arc<Guard>>,
    /// With all that has been reported of it, while some of that waits.
    state: Option<Waiting<RunState>>,
    /// By key.
    activities: IndexMap<String, Waiting<Activity>>,
    tally: PatchTally,
    size: usize,
}

struct Waiting<T> {
    value: T,
    size: usize,
    /// In bytes, since it was last looked at.
    changed: usize,
}

struct Activity {
    activity_type: String,
    content: Value,
    subagent: Option<String>,
}

impl<T> Waiting<T> {
    fn new(value: T, size: usize) -> Self {
        Self { value, size, changed: 0 }
    }

    /// Returns by how much it has grown.
    fn note_change(&mut self, bytes: usize, new_size: usize) -> usize {
        self.changed += bytes;
        let growth = new_size.saturating_sub(self.size);
        self.size += growth;
        growth
    }

    fn is_due(&mut self, is_complete: bool) -> bool {
        let is_due = is_complete || self.changed > self.size / CHANGE_DIVISOR;
        if is_due {
            self.changed = 0;
        }
        is_due
    }
}

impl Growing {
    pub fn new(guards: &[Arc<Guard>]) -> Self {
        let guards = guards.iter().filter(|guard| guard.covers(Direction::Output, false)).cloned().collect();
        Self { guards, state: None, activities: IndexMap::new(), tally: PatchTally::default(), size: 0 }
    }

    /// About how many of the answer's bytes have had to wait.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes an update that has passed the guards, and gives it back unless it has to wait.
    pub fn hold<'u>(
        &mut self,
        mut update: Update<'u>,
        marks: Marks<'_>,
        shown: &Sequencer,
        memory: &Reservation,
    ) -> Result<Option<Update<'u>>, Violation> {
        let guards = &self.guards;
        let (is_state, waits) = match &mut update {
            Update::State(state) => (true, self.state.is_some() || may_go_on(guards, state)),
            Update::StateKeys(keys) => (true, self.state.is_some() || may_go_on(guards, keys)),
            Update::StatePatch(patch) => (true, self.state.is_some() || may_go_on(guards, patch)),
            Update::Activity { key, content, .. } => {
                (false, self.activities.contains_key(*key) || may_go_on(guards, content))
            }
            Update::ActivityPatch { key, patch, .. } => {
                (false, self.activities.contains_key(*key) || may_go_on(guards, patch))
            }
            _ => (false, false),
        };
        if !waits {
            return Ok(Some(update));
        }
        self.size += if is_state {
            self.change_state(update, shown, memory)?
        } else {
            self.change_activity(update, marks, shown)
        };
        Ok(None)
    }

    /// Returns by how much it has grown.
    fn change_state(
        &mut self,
        update: Update<'_>,
        shown: &Sequencer,
        memory: &Reservation,
    ) -> Result<usize, Violation> {
        let state = self.state.get_or_insert_with(|| {
            let state = RunState::new(shown.state().cloned(), Arc::default());
            let size = state.size();
            Waiting::new(state, size)
        });
        Ok(match update {
            Update::State(new) => {
                state.value = RunState::new(Some(State::of(&new)), Arc::default());
                state.note_change(state.value.size(), state.value.size())
            }
            Update::StateKeys(keys) => {
                let bytes = json::size(&keys);
                state.value.set_keys(keys);
                state.note_change(bytes, state.value.size())
            }
            Update::StatePatch(patch) => {
                let weight = state.value.weight_to_patch(&patch);
                memory.try_grow(weight).map_err(|shortage| Violation::NoRoom(shortage.into()))?;
                state.value.patch(&patch);
                let bytes = json::size(&patch);
                state.note_change(bytes, state.size + bytes)
            }
            _ => 0,
        })
    }

    /// Returns by how much it has grown.
    fn change_activity(&mut self, update: Update<'_>, marks: Marks<'_>, shown: &Sequencer) -> usize {
        let subagent = marks.subagent.map(str::to_owned);
        match update {
            Update::Activity { key, replace: false, .. }
                if self.activities.contains_key(key) || shown.find_activity(key).is_some() =>
            {
                0
            }
            Update::Activity { key, activity_type, content, .. } => {
                let bytes = json::size(&content);
                let new = Activity { activity_type: activity_type.to_owned(), content: content.into(), subagent };
                let size = self.activities.get(key).map_or(0, |old| old.size);
                let mut waiting = Waiting::new(new, size);
                let growth = waiting.note_change(bytes, bytes + key.len());
                self.activities.insert(key.to_owned(), waiting);
                growth
            }
            Update::ActivityPatch { key, activity_type, patch } => {
                if !self.activities.contains_key(key)
                    && let Some(message) = shown.find_activity(key)
                    && let Some(Content::Activity(content)) = &message.content
                {
                    let activity_type = message.activity_type.clone().unwrap_or_default();
                    let activity = Activity { activity_type, content: content.clone(), subagent };
                    self.activities.insert(key.to_owned(), Waiting::new(activity, json::size(content)));
                }
                let Some(waiting) = self.activities.get_mut(key) else { return 0 };
                if apply_patch(&mut waiting.value.content, &patch, &mut self.tally)
                    && let Some(new_type) = activity_type
                {
                    new_type.clone_into(&mut waiting.value.activity_type);
                }
                let bytes = json::size(&patch);
                waiting.note_change(bytes, waiting.size + bytes)
            }
            _ => 0,
        }
    }

    /// What need not wait any longer. Once the answer is complete, that is all of it.
    pub fn release(&mut self, shown: &Sequencer, is_complete: bool) -> Vec<Held> {
        let mut released = Vec::from_iter(
            self.release_state(shown, is_complete).and_then(|update| Held::whole(update, Marks::default())),
        );
        let guards = &self.guards;
        self.activities.retain(|key, waiting| {
            if !waiting.is_due(is_complete) || (!is_complete && may_go_on(guards, &mut waiting.value.content)) {
                return true;
            }
            let Activity { activity_type, content, subagent } = &mut waiting.value;
            if let Value::Object(content) = content.take() {
                let update = Update::Activity { key, activity_type, content, replace: true };
                released.extend(Held::whole(update, Marks { subagent: subagent.as_deref(), extra: None }));
            }
            false
        });
        released
    }

    /// A key that waits does not hold up the others.
    fn release_state(&mut self, shown: &Sequencer, is_complete: bool) -> Option<Update<'static>> {
        let waiting = self.state.as_mut()?;
        let mut state = waiting.is_due(is_complete).then(|| waiting.value.whole().cloned())??;
        if !is_complete && let Some(members) = state.members() {
            let shown = shown.state().and_then(State::members);
            let was_shown = |key: &String, text: &str| {
                shown.as_ref().and_then(|shown| shown.0.get(key)).is_some_and(|own| own.get() == text)
            };
            let changed = members.0.iter().filter(|(key, value)| !was_shown(key, value.get()));
            let (mut free, mut is_any_held) = (Map::new(), false);
            for (key, mut value) in changed.map(|(key, value)| (key, State::of(value))) {
                if may_go_on(&self.guards, &mut value) {
                    is_any_held = true;
                } else {
                    free.insert(key.clone(), value.to_value());
                }
            }
            if is_any_held {
                return (!free.is_empty()).then_some(Update::StateKeys(free));
            }
        } else if !is_complete && may_go_on(&self.guards, &mut state) {
            return None;
        }
        self.state = None;
        Some(Update::State(state.to_value()))
    }
}

/// A hook cannot say of any text that it is not the start of something.
fn may_go_on(guards: &[Arc<Guard>], item: &mut impl Editable) -> bool {
    let mut may = false;
    item.edit(&mut Editor::new(&mut |Found { text, is_label, .. }| {
        let can_grow = !is_label || (text.len() >= SHORTEST_NUMBER && text.parse::<f64>().is_ok());
        let is_suspect = |guard: &Arc<Guard>| match &guard.method {
            Method::Patterns(patterns) => patterns.may_go_on(text),
            Method::Hook(_) => true,
        };
        may = may || (can_grow && guards.iter().any(is_suspect));
        None
    }));
    may
}
