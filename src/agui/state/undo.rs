//! The way back from a state to the outline of the one before it. It holds keys, places and digests, and no value.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::State;
use super::outline::{Digest, Outline, origins};
use super::parts::{MAX_DEPTH, MAX_PARTS, elements, members};
use crate::agui::json;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Undo {
    Same,
    Absent,
    Was(Digest),
    /// The members that were otherwise.
    Object(BTreeMap<String, Self>),
    List(Vec<Entries>),
}

/// Part of an earlier list. Places are those of the later one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entries {
    Kept(usize, usize),
    Changed(usize, Undo),
    Removed(Digest),
}

impl Undo {
    /// As fine as fits into `max_size` bytes of JSON.
    pub fn between(before: Option<&State>, after: &State, max_size: usize) -> Self {
        let Some(before) = before else { return Self::Absent };
        let mut attempts = [MAX_DEPTH, 2, 1].into_iter().filter_map(|levels| {
            // No part takes fewer bytes than this, so the work can stop early.
            let mut parts_left = max_size / 8;
            Self::of(before.raw(), after.raw(), levels, &mut parts_left)
        });
        attempts.find(|undo| json::size(undo) <= max_size).unwrap_or_else(|| Self::Was(Outline::of(before).digest()))
    }

    /// `None` stands for no value.
    pub fn apply<'a>(&self, after: Option<Outline<'a>>) -> Option<Outline<'a>> {
        match self {
            Self::Same => after,
            Self::Absent => None,
            Self::Was(digest) => Some(Outline::Opaque(*digest)),
            Self::Object(changed) => {
                let mut members = after?.members()?;
                for (key, undo) in changed {
                    if let Some(member) = undo.apply(members.swap_remove(key)) {
                        members.insert(key.clone(), member);
                    }
                }
                Some(Outline::Object(members))
            }
            Self::List(parts) => {
                let (after, mut before) = (after?.elements()?, Vec::new());
                for part in parts {
                    match part {
                        Entries::Kept(start, end) => before.extend_from_slice(after.get(*start..*end)?),
                        Entries::Changed(at, undo) => before.extend(undo.apply(after.get(*at).cloned())),
                        Entries::Removed(digest) => before.push(Outline::Opaque(*digest)),
                    }
                }
                Some(Outline::List(before))
            }
        }
    }

    /// `None` once there are too many parts.
    fn of(before: &RawValue, after: &RawValue, levels: usize, parts_left: &mut usize) -> Option<Self> {
        if before.get() == after.get() {
            return Some(Self::Same);
        }
        if levels > 0
            && let Some((before, after)) = members(before, MAX_PARTS).zip(members(after, MAX_PARTS))
        {
            let mut changed = BTreeMap::new();
            for key in before.0.keys().chain(after.0.keys().filter(|key| !before.0.contains_key(*key))) {
                let undo = match (before.0.get(key), after.0.get(key)) {
                    (Some(before), Some(after)) => Self::of(before, after, levels - 1, parts_left)?,
                    (Some(before), None) => Self::Was(Outline::Text(before).digest()),
                    (None, _) => Self::Absent,
                };
                if undo != Self::Same {
                    *parts_left = parts_left.checked_sub(1)?;
                    changed.insert(key.clone(), undo);
                }
            }
            return Some(if changed.is_empty() { Self::Same } else { Self::Object(changed) });
        }
        if levels > 0
            && let Some((before, after)) = elements(before).zip(elements(after))
        {
            return Self::of_lists(&before, &after, levels - 1, parts_left);
        }
        let digest = Outline::Text(before).digest();
        Some(if digest == Outline::Text(after).digest() { Self::Same } else { Self::Was(digest) })
    }

    fn of_lists(before: &[&RawValue], after: &[&RawValue], levels: usize, parts_left: &mut usize) -> Option<Self> {
        let outlines: Vec<_> = before.iter().map(|entry| Outline::Text(entry)).collect();
        let mut places = vec![None; before.len()];
        for (to, from) in origins(&outlines, after).into_iter().enumerate() {
            if let Some(from) = from {
                places[from] = Some(to);
            }
        }
        let mut parts = Vec::new();
        for (entry, place) in before.iter().zip(places) {
            let part = match place {
                None => Entries::Removed(Outline::Text(entry).digest()),
                Some(at) => match (Self::of(entry, after[at], levels, parts_left)?, parts.last_mut()) {
                    (Self::Same, Some(Entries::Kept(_, end))) if *end == at => {
                        *end += 1;
                        continue;
                    }
                    (Self::Same, _) => Entries::Kept(at, at + 1),
                    (undo, _) => Entries::Changed(at, undo),
                },
            };
            *parts_left = parts_left.checked_sub(1)?;
            parts.push(part);
        }
        Some(if parts == [Entries::Kept(0, after.len())] { Self::Same } else { Self::List(parts) })
    }
}
