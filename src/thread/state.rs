//! What a request's `state` does to the stored one. The client's changes are told from its base: the state as of the
//! last stored message that it sends.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::agui::{Message, Outline, Role, State, Undo, View, json};

/// The history is written with each commit, so these bound its bytes: in all, for one change, and for removed keys.
const MAX_SIZE: usize = 16 << 10;
const MAX_CHANGE_SIZE: usize = 4 << 10;
const MAX_REMOVED_SIZE: usize = 4 << 10;

/// The states that a thread has had. Moments are told by how many messages the thread had then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateHistory {
    /// Oldest first. Each is told from the next, and the last from the stored state.
    earlier: Vec<Earlier>,
    /// Nothing is known of the moments before this one.
    since: usize,
    /// The top-level keys that a client has removed and nobody has set again, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    removed_keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Earlier {
    /// The last moment at which it was the state.
    until: usize,
    /// The thread's last message then, if that has been set aside since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set_aside: Option<String>,
    undo: Undo,
}

/// What a request tells of when its client last had the thread's state.
pub enum Seen<'a> {
    /// It sends no stored message, so it has no base.
    Nothing,
    All,
    Part {
        moments: RangeInclusive<usize>,
        /// The last message that it sends of those that the thread has had, if that has been set aside.
        set_aside: Option<&'a str>,
    },
}

impl<'a> Seen<'a> {
    /// The request keeps the first `keep` of the `stored` messages.
    pub fn by(sent: &'a [Message], stored: &[Message], superseded: &HashSet<String>, keep: usize, view: &View) -> Self {
        let places: HashMap<&str, usize> = stored.iter().enumerate().map(|(at, m)| (m.id.as_str(), at)).collect();
        let held = sent.iter().filter_map(|message| Some((*places.get(message.id.as_str())?, message)));
        let last_known = sent.iter().rfind(|m| places.contains_key(m.id.as_str()) || superseded.contains(&m.id));
        let set_aside = last_known.map(|message| message.id.as_str()).filter(|id| !places.contains_key(id));
        let Some((last, copy)) = held.max_by_key(|(at, _)| *at) else {
            return if set_aside.is_some() { Self::Part { moments: 0..=0, set_aside } } else { Self::Nothing };
        };

        let is_question = |message: &Message| message.role == Role::User;
        let end_of_turn = last + 1 + stored[last + 1..].iter().take_while(|message| !is_question(message)).count();
        // Clients leave activities out of requests, and some leave out reasoning.
        let is_sent = |message: &Message| !matches!(message.role, Role::Activity | Role::Reasoning);
        let lacks_answers = view.each(&stored[last + 1..end_of_turn]).iter().flatten().any(|shown| is_sent(shown));
        let is_cut_short = copy.role == Role::Assistant && copy.text().trim().len() < stored[last].text().trim().len();
        // A client that edits or regenerates a turn has seen the answer that it leaves out.
        let has_whole_turn = keep < stored.len() || !(lacks_answers || is_cut_short);
        if has_whole_turn && end_of_turn == stored.len() && set_aside.is_none() {
            return Self::All;
        }
        let start_of_turn = stored[..=last].iter().rposition(is_question).map_or(0, |at| at + 1);
        Self::Part { moments: if has_whole_turn { end_of_turn } else { start_of_turn }..=end_of_turn, set_aside }
    }
}

impl StateHistory {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn removed_keys(&self) -> &[String] {
        &self.removed_keys
    }

    /// `stored` with the client's changes. A client has no hidden keys, and those stay.
    pub fn merge(&self, stored: &State, clients: &State, seen: &Seen<'_>, hidden_keys: &[String]) -> State {
        if stored == clients {
            return clients.clone();
        }
        let merged = match seen {
            Seen::All => clients.clone(),
            Seen::Part { moments, set_aside } if let Some(base) = self.base(stored, clients, moments, *set_aside) => {
                stored.with_changes(base.as_ref(), clients)
            }
            Seen::Part { .. } | Seen::Nothing => return lay_over(stored, clients, |_| true),
        };
        if hidden_keys.is_empty() { merged } else { lay_over(stored, &merged, |key| hidden_keys.contains(key)) }
    }

    /// The state changes to `after` while the thread has so many `messages`.
    pub fn note_change(&mut self, before: Option<&State>, after: &State, messages: usize) {
        let undo = Undo::between(before, after, MAX_CHANGE_SIZE);
        if undo != Undo::Same {
            self.push(Earlier { until: messages, set_aside: None, undo });
        }
        if !self.removed_keys.is_empty() {
            let members = after.members().unwrap_or_default();
            self.removed_keys.retain(|key| !members.0.contains_key(key));
        }
    }

    /// A client has made `after` of `before`.
    pub fn note_removals(&mut self, before: &State, after: &State) {
        let Some((before, after)) = before.members().zip(after.members()) else { return };
        self.removed_keys.extend(before.0.into_keys().filter(|key| !after.0.contains_key(key)));
        let too_many = excess(&self.removed_keys, MAX_REMOVED_SIZE);
        self.removed_keys.drain(..too_many);
    }

    /// All but `keep` of `messages` are set aside. Another tab may still hold them, with the state as it is now.
    pub fn note_rewind(&mut self, messages: &[Message], keep: usize) {
        self.push(Earlier { until: messages.len(), set_aside: None, undo: Undo::Same });
        for earlier in self.earlier.iter_mut().filter(|earlier| earlier.until > keep) {
            let last = messages.get(earlier.until - 1).map(|message| message.id.clone());
            earlier.set_aside = earlier.set_aside.take().or(last);
            earlier.until = keep;
        }
        self.since = self.since.min(keep + 1);
        self.trim();
    }

    fn push(&mut self, earlier: Earlier) {
        // A thread that was adopted or migrated has a state, and no record of how that came about.
        if self.earlier.is_empty() && earlier.undo != Undo::Absent {
            self.since = earlier.until;
        }
        self.earlier.push(earlier);
        self.trim();
    }

    fn trim(&mut self) {
        let too_many = excess(&self.earlier, MAX_SIZE);
        if let Some(forgotten) = self.earlier.drain(..too_many).next_back() {
            self.since = forgotten.until + 1;
        }
    }

    /// Of the states that the client may have had, the closest to its own. `None` if they are not known, and
    /// `Some(None)` if the thread had none.
    fn base<'s>(
        &self,
        stored: &'s State,
        clients: &State,
        moments: &RangeInclusive<usize>,
        set_aside: Option<&str>,
    ) -> Option<Option<Outline<'s>>> {
        /// Each costs a pass over the state.
        const MAX_CANDIDATES: usize = 8;
        let is_named = |earlier: &Earlier| set_aside.is_some() && earlier.set_aside.as_deref() == set_aside;
        let count_before = |moment: usize| self.earlier.iter().take_while(|earlier| earlier.until < moment).count();
        // The stored state has the place after the last.
        let (oldest, newest) = match self.earlier.iter().position(is_named) {
            Some(oldest) => (oldest, self.earlier.iter().rposition(is_named)?),
            None if self.earlier.is_empty() || *moments.end() < self.since.max(1) => return None,
            None => {
                let end = *moments.end();
                (count_before(*moments.start()), count_before(end).max(count_before(end + 1).saturating_sub(1)))
            }
        };
        let mut state = Some(Outline::of(stored));
        let mut closest: Option<(usize, Option<Outline<'s>>)> = None;
        for at in (oldest..=self.earlier.len()).rev() {
            if let Some(earlier) = self.earlier.get(at) {
                state = earlier.undo.apply(state);
            }
            if at == oldest && oldest == newest {
                return Some(state);
            }
            if at == oldest || (at <= newest && newest - at < MAX_CANDIDATES) {
                let keys = || clients.members().map_or(1, |members| members.0.len());
                let distance = state.as_ref().map_or_else(keys, |state| state.distance_to(clients));
                if closest.as_ref().is_none_or(|(least, _)| distance < *least) {
                    closest = Some((distance, state.clone()));
                }
            }
        }
        closest.map(|(_, state)| state)
    }
}

/// How many of the first `items` have to go for the rest to fit.
fn excess(items: &[impl Serialize], mut room: usize) -> usize {
    let fits = |item: &&_| room.checked_sub(json::size(*item) + 1).inspect(|left| room = *left).is_some();
    items.len() - items.iter().rev().take_while(fits).count()
}

/// `upper`, with those other keys of `lower` that `stays` lets through. A state that is not an object has no keys to mix.
fn lay_over(lower: &State, upper: &State, stays: impl Fn(&String) -> bool) -> State {
    let Some((mut members, changes)) = lower.members().zip(upper.members()) else { return upper.clone() };
    members.0.retain(|key, _| changes.0.contains_key(key) || stays(key));
    members.0.extend(changes.0);
    let merged = State::of(&members);
    // Most often the client has sent all of it, and then one text can serve for both.
    if merged == *upper { upper.clone() } else { merged }
}
