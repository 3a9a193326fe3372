//! An earlier state, known well enough to tell what has changed since. What it shares with the present state is that
//! state's text, and the rest is digests.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use indexmap::IndexMap;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

use super::State;
use super::parts::{MAX_DEPTH, MAX_PARTS, elements, members};

#[derive(Clone)]
pub enum Outline<'a> {
    Text(&'a RawValue),
    Opaque(Digest),
    Object(IndexMap<String, Self>),
    List(Vec<Self>),
}

impl<'a> Outline<'a> {
    pub fn of(state: &'a State) -> Self {
        Self::Text(state.raw())
    }

    pub(super) fn members(&self) -> Option<IndexMap<String, Self>> {
        match self {
            Self::Text(text) => {
                Some(members(text, MAX_PARTS)?.0.into_iter().map(|(k, v)| (k, Self::Text(v))).collect())
            }
            Self::Object(members) => Some(members.clone()),
            Self::Opaque(_) | Self::List(_) => None,
        }
    }

    pub(super) fn elements(&self) -> Option<Vec<Self>> {
        match self {
            Self::Text(text) => Some(elements(text)?.into_iter().map(Self::Text).collect()),
            Self::List(elements) => Some(elements.clone()),
            Self::Opaque(_) | Self::Object(_) => None,
        }
    }

    pub(super) fn digest(&self) -> Digest {
        match self {
            Self::Text(text) => match serde_json::from_str(text.get()) {
                Ok(Digested(digest)) => digest,
                Err(_) => Digest::of(b'?', text.get().as_bytes()),
            },
            Self::Opaque(digest) => *digest,
            Self::Object(members) => {
                members.iter().fold(Digest::OBJECT, |sum, (key, member)| sum.with_member(key, member.digest()))
            }
            Self::List(elements) => elements.iter().fold(Digest::LIST, |sum, element| sum.then(element.digest())),
        }
    }

    pub(super) fn says(&self, text: &RawValue) -> bool {
        self.is_written_as(text) || self.digest() == Outline::Text(text).digest()
    }

    /// That of its member `id`, by which an entry of a list is known after it has changed.
    pub(super) fn id(&self) -> Option<Digest> {
        self.members()?.get("id").map(Self::digest)
    }

    /// About how many changes it takes to make `state` of this.
    pub fn distance_to(&self, state: &State) -> usize {
        self.distance(state.raw(), 0)
    }

    fn distance(&self, text: &RawValue, depth: usize) -> usize {
        if self.is_written_as(text) {
            return 0;
        }
        if let Some((own, other)) = self.members().zip(members(text, MAX_PARTS)).filter(|_| depth < MAX_DEPTH) {
            let added = other.0.keys().filter(|key| !own.contains_key(*key)).count();
            let changes = own.iter().map(|(key, own)| other.0.get(key).map_or(1, |it| own.distance(it, depth + 1)));
            return added + changes.sum::<usize>();
        }
        if let Some((own, other)) = self.elements().zip(elements(text)) {
            let is_kept = |(from, text): &(Option<usize>, &&RawValue)| from.is_some_and(|from| own[from].says(text));
            let kept = origins(&own, &other).into_iter().zip(&other).filter(is_kept).count();
            return own.len() + other.len() - 2 * kept;
        }
        usize::from(!self.says(text))
    }

    fn is_written_as(&self, text: &RawValue) -> bool {
        matches!(self, Self::Text(own) if own.get() == text.get())
    }
}

/// For each entry of `after`, the entry of `before` that it comes from, changed or not. This takes linear time.
pub(super) fn origins(before: &[Outline<'_>], after: &[&RawValue]) -> Vec<Option<usize>> {
    let mut pairs = Pairs { origins: vec![None; after.len()], is_taken: vec![false; before.len()] };
    // Equal entries stay in their places where they can, as the empty squares of a board do.
    for at in 0..before.len().min(after.len()) {
        if before[at].is_written_as(after[at]) || (before.len() == after.len() && before[at].says(after[at])) {
            pairs.join(at, at);
        } else if before.len() != after.len() {
            break;
        }
    }
    for (from, to) in (0..before.len()).rev().zip((0..after.len()).rev()) {
        if pairs.is_taken[from] || pairs.origins[to].is_some() || !before[from].is_written_as(after[to]) {
            break;
        }
        pairs.join(from, to);
    }
    pairs.join_by(before, after, |entry| Some(entry.digest()));
    pairs.join_by(before, after, |entry| entry.id());
    // What is left has been changed in its place, unless it has an id, which would have been found.
    let mut next = 0;
    for (to, entry) in after.iter().enumerate() {
        if pairs.origins[to].is_none()
            && pairs.is_taken.get(next) == Some(&false)
            && Outline::Text(entry).id().is_none()
        {
            pairs.join(next, to);
        }
        next = pairs.origins[to].map_or(next, |from| from + 1);
    }
    pairs.origins
}

struct Pairs {
    origins: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl Pairs {
    fn join(&mut self, from: usize, to: usize) {
        self.origins[to] = Some(from);
        self.is_taken[from] = true;
    }

    fn join_by(&mut self, before: &[Outline<'_>], after: &[&RawValue], key: fn(&Outline<'_>) -> Option<Digest>) {
        let mut free: HashMap<Digest, VecDeque<usize>> = HashMap::new();
        for (from, entry) in before.iter().enumerate().filter(|(from, _)| !self.is_taken[*from]) {
            if let Some(key) = key(entry) {
                free.entry(key).or_default().push_back(from);
            }
        }
        for (to, entry) in after.iter().enumerate() {
            if !free.is_empty()
                && self.origins[to].is_none()
                && let Some(from) = key(&Outline::Text(entry)).and_then(|key| free.get_mut(&key)?.pop_front())
            {
                self.join(from, to);
            }
        }
    }
}

/// Equal for values that are equal in JavaScript, in whatever order their keys are. It is stored, so it must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(u64);

impl Digest {
    const OBJECT: Self = Self(1);
    const LIST: Self = Self(2);

    fn of(kind: u8, bytes: &[u8]) -> Self {
        let hash = Sha256::new().chain_update([kind]).chain_update(bytes).finalize();
        Self(hash.iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    fn then(self, next: Self) -> Self {
        Self::of(b',', [self.0.to_le_bytes(), next.0.to_le_bytes()].as_flattened())
    }

    fn with_member(self, key: &str, member: Self) -> Self {
        Self(self.0.wrapping_add(Self::of(b':', key.as_bytes()).then(member).0))
    }
}

/// Reads any JSON as its digest, in one pass and with no tree.
struct Digested(Digest);

impl<'de> Deserialize<'de> for Digested {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Digester).map(Self)
    }
}

struct Digester;

impl<'de> Visitor<'de> for Digester {
    type Value = Digest;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Digest, E> {
        Ok(Digest::of(b'n', &[]))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Digest, E> {
        Ok(Digest::of(b'b', &[value.into()]))
    }

    fn visit_i64<E: serde::de::Error>(self, value: i64) -> Result<Digest, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: serde::de::Error>(self, value: u64) -> Result<Digest, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Digest, E> {
        // Adding zero turns -0 into 0, as JavaScript does when it writes JSON.
        Ok(Digest::of(b'0', &(value + 0.0).to_le_bytes()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Digest, E> {
        Ok(Digest::of(b'"', value.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Digest, A::Error> {
        let mut sum = Digest::LIST;
        while let Some(Digested(element)) = list.next_element()? {
            sum = sum.then(element);
        }
        Ok(sum)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Digest, A::Error> {
        let mut sum = Digest::OBJECT;
        while let Some((key, Digested(member))) = object.next_entry::<String, _>()? {
            sum = sum.with_member(&key, member);
        }
        Ok(sum)
    }
}
