//! What the client holds a copy of, kept in step by snapshots and patches: state, activities and the message list.

use std::borrow::Cow;
use std::collections::HashMap;

use json_patch::Patch;
use serde_json::{Map, Value};

use super::Sequencer;
use super::items::Kind;
use crate::agui::event::Event;
use crate::agui::state::{StateChange, apply_patch};
use crate::agui::{Content, Marks, Message, Receiver, Role, State, json, mint_id};

impl Sequencer {
    /// Sends the state if the client's copy differs. Deltas rely on this having been called.
    pub fn sync_state(&mut self, clients_copy: Option<&State>) {
        let Some(snapshot) = self.state.visible() else { return };
        if !clients_copy.map_or(snapshot.is_empty_object(), |copy| copy.says_the_same(&snapshot)) {
            self.out.emit(Event::StateSnapshot { snapshot: &snapshot }, Marks::default());
            // Failing here would fail every run of the thread, even the one that would have made the state smaller.
            self.state.is_withheld = self.out.journal.excuse_left_out_event();
        }
    }

    /// Restates the thread to a client that holds the messages `held`, in that order.
    ///
    /// A client keeps the messages that it knows where they are and appends the others. Where that would give the
    /// wrong order, a first snapshot cuts its list back to the part that is right.
    pub fn sync_messages(&mut self, held: &[String]) {
        let places: HashMap<&str, usize> = held.iter().enumerate().map(|(at, id)| (id.as_str(), at)).collect();
        let mut last_place = None;
        let misplaced = self.clients_view().iter().position(|message| {
            let place = places.get(message.id.as_str()).copied().unwrap_or(usize::MAX);
            last_place.replace(place).is_some_and(|last| place < last)
        });
        if let Some(count) = misplaced {
            self.snapshot_messages(count);
        }
        self.snapshot_messages(usize::MAX);
    }

    /// Begins another turn after [`Sequencer::seal`]. The keys of the turn before name nothing in this one.
    /// `input` joins the thread here, wherever the client has put it in its own list.
    pub fn begin_turn(&mut self, input: Vec<Message>) {
        self.named = Default::default();
        self.carried_calls.clear();
        self.out.streak = None;
        if input.is_empty() {
            return self.out.transcript.begin_turn();
        }
        let held: Vec<String> = self.clients_view().iter().map(|message| message.id.clone()).collect();
        for mut message in input {
            self.foreign.retain(|(_, foreign)| foreign.id != message.id);
            if self.out.transcript.message(&message.id).is_some() {
                message.id = mint_id();
            }
            self.out.transcript.add(message);
        }
        self.out.transcript.begin_turn();
        self.sync_messages(&held);
    }

    /// The run ends in a pause that is not the client's to answer. It is shown `messages` after the thread's, and is
    /// asked for no results.
    pub fn show_hold(&mut self, messages: Vec<Message>) {
        let end = self.out.transcript.all().count();
        self.foreign.retain(|(_, foreign)| messages.iter().all(|message| message.id != foreign.id));
        self.foreign.extend(messages.into_iter().map(|message| (end, message)));
        self.is_held = true;
        self.snapshot_messages(usize::MAX);
    }

    /// Sends the first `count` messages as a snapshot.
    pub(super) fn snapshot_messages(&mut self, count: usize) {
        let shown = self.out.view.messages(interleave(self.out.transcript.all(), &self.foreign));
        let messages: Vec<&Message> = shown.iter().take(count).map(AsRef::as_ref).collect();
        self.out.journal.write(Event::MessagesSnapshot { messages: &messages }, Marks::default());
    }

    fn clients_view(&self) -> Vec<Cow<'_, Message>> {
        self.out.view.messages(interleave(self.out.transcript.all(), &self.foreign))
    }

    pub(super) fn replace_state(&mut self, state: &Value, marks: Marks<'_>) {
        let change = self.state.replace(state);
        self.emit_state_change(change, marks);
    }

    pub(super) fn set_state_keys(&mut self, keys: Map<String, Value>, marks: Marks<'_>) {
        let change = self.state.set_keys(keys);
        self.emit_state_change(change, marks);
    }

    pub(super) fn patch_state(&mut self, patch: &Patch, marks: Marks<'_>) {
        if !patch.is_empty() && !self.try_to_patch_state(patch, marks) {
            self.count_repair();
        }
    }

    /// False if the patch does not apply, in which case nothing has changed.
    pub fn try_to_patch_state(&mut self, patch: &Patch, marks: Marks<'_>) -> bool {
        self.state.patch(patch).map(|change| self.emit_state_change(change, marks)).is_some()
    }

    fn emit_state_change(&mut self, change: StateChange, marks: Marks<'_>) {
        match change {
            StateChange::None => {}
            StateChange::Snapshot(snapshot) => self.out.emit(Event::StateSnapshot { snapshot: &snapshot }, marks),
            StateChange::Delta(delta) => self.out.emit(Event::StateDelta { delta: &delta }, marks),
        }
    }

    pub(super) fn activity(
        &mut self,
        key: &str,
        activity_type: &str,
        content: &Value,
        replace: bool,
        marks: Marks<'_>,
    ) {
        let id = match self.find_activity(key) {
            Some(_) if !replace => return,
            Some(activity) => {
                let id = activity.id.clone();
                if let Some(Content::Activity(replaced)) = &activity.content {
                    self.activities.weight = self.activities.weight.saturating_sub(json::weight(replaced));
                }
                id
            }
            None => self.message_id(Kind::Activity, key, Role::Activity, marks),
        };
        self.activities.weight += json::weight(content);
        self.out.emit(Event::ActivitySnapshot { message_id: &id, activity_type, content }, marks);
    }

    pub(super) fn patch_activity(&mut self, key: &str, new_type: Option<&str>, patch: &Patch, marks: Marks<'_>) {
        let Some(id) = self.find_activity(key).map(|activity| activity.id.clone()) else { return self.count_repair() };
        // A client need not hold an activity of an earlier run, and clients differ on an operation on the root.
        let touches_root = patch.iter().any(|operation| operation.path().is_root());
        let is_restated = touches_root || self.id_of(Kind::Activity, key).is_none();
        let is_shown = !self.out.view.hides_activity(&id);
        let Some(activity) = self.out.transcript.message_mut(&id) else { return };
        let Some(Content::Activity(content)) = &mut activity.content else { return };
        let before = touches_root.then(|| content.clone());
        if !apply_patch(content, patch, &mut self.activities) || !content.is_object() {
            if let Some(before) = before {
                *content = before;
            }
            return self.count_repair();
        }
        if let Some(new_type) = new_type {
            activity.activity_type = Some(new_type.to_owned());
        }
        let message_id = id.as_str();
        let activity_type = activity.activity_type.as_deref().unwrap_or_default();
        let event = if is_restated {
            Event::ActivitySnapshot { message_id, activity_type, content }
        } else {
            Event::ActivityDelta { message_id, activity_type, patch }
        };
        let owned = self.scopes.admit(Marks { subagent: activity.subagent_run_id.as_deref(), ..marks });
        if is_shown {
            self.out.journal.write(event, owned);
        }
        self.out.transcript.annotate_message(&id, marks);
        self.named[Kind::Activity as usize].entry(key.to_owned()).or_insert(id);
    }

    /// Unlike other items, an activity of an earlier run can be carried on under its id.
    pub fn find_activity(&self, key: &str) -> Option<&Message> {
        let id = self.id_of(Kind::Activity, key).unwrap_or(key);
        self.out.transcript.message(id).filter(|message| message.role == Role::Activity)
    }
}

fn interleave<'m>(own: impl Iterator<Item = &'m Message>, foreign: &'m [(usize, Message)]) -> Vec<&'m Message> {
    let mut foreign = foreign.iter().peekable();
    let mut all = Vec::new();
    for (at, message) in own.enumerate() {
        while let Some((_, earlier)) = foreign.next_if(|(before, _)| *before <= at) {
            all.push(earlier);
        }
        all.push(message);
    }
    all.extend(foreign.map(|(_, message)| message));
    all
}
