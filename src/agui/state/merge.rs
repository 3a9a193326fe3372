//! Makes to the stored state the changes that a client has made to its base. Where both have changed one value, the
//! client's stands.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::State;
use super::outline::{Digest, Outline, origins};
use super::parts::{MAX_DEPTH, MAX_PARTS, Members, elements, members, to_text};

type Merged<'a> = Cow<'a, RawValue>;

impl State {
    /// `base` is `None` if there was no state then.
    pub fn with_changes(&self, base: Option<&Outline<'_>>, clients: &Self) -> Self {
        match merge(base, self.raw(), clients.raw(), 0) {
            Cow::Borrowed(text) if std::ptr::eq(text, self.raw()) => self.clone(),
            Cow::Borrowed(_) => clients.clone(),
            Cow::Owned(text) => text.into(),
        }
    }
}

fn merge<'a>(base: Option<&Outline<'_>>, stored: &'a RawValue, clients: &'a RawValue, depth: usize) -> Merged<'a> {
    if stored.get() == clients.get() || base.is_some_and(|base| base.says(clients)) {
        return Cow::Borrowed(stored);
    }
    if depth == MAX_DEPTH || base.is_some_and(|base| base.says(stored)) {
        return Cow::Borrowed(clients);
    }
    let merged = merge_objects(base, stored, clients, depth).or_else(|| merge_lists(base, stored, clients, depth));
    merged.map_or(Cow::Borrowed(clients), Cow::Owned)
}

/// For a member or an entry, which either side may lack.
fn merge_part<'a>(
    base: Option<&Outline<'_>>,
    stored: Option<&'a RawValue>,
    clients: Option<&'a RawValue>,
    depth: usize,
) -> Option<Merged<'a>> {
    match (stored, clients) {
        (Some(stored), Some(clients)) => Some(merge(base, stored, clients, depth + 1)),
        (stored, None) => stored.filter(|_| base.is_none()).map(Cow::Borrowed),
        (None, Some(clients)) => (!base.is_some_and(|base| base.says(clients))).then_some(Cow::Borrowed(clients)),
    }
}

fn merge_objects(
    base: Option<&Outline<'_>>,
    stored: &RawValue,
    clients: &RawValue,
    depth: usize,
) -> Option<Box<RawValue>> {
    let (stored, clients) = (members(stored, MAX_PARTS)?.0, members(clients, MAX_PARTS)?.0);
    let base = base.and_then(Outline::members).unwrap_or_default();
    let keys = stored.keys().chain(clients.keys().filter(|key| !stored.contains_key(*key)));
    let merged = keys.filter_map(|key| {
        Some((key, merge_part(base.get(key), stored.get(key).copied(), clients.get(key).copied(), depth)?))
    });
    let merged: Vec<_> = merged.collect();
    let mut object = Members(IndexMap::new());
    object.0.extend(merged.iter().map(|(key, member)| ((*key).clone(), member.as_ref())));
    Some(to_text(&object))
}

/// One side's list, and how it relates to the base.
struct Side<'a> {
    entries: Vec<&'a RawValue>,
    origins: Vec<Option<usize>>,
}

impl<'a> Side<'a> {
    fn new(base: &[Outline<'_>], list: &'a RawValue) -> Option<Self> {
        let entries = elements(list)?;
        Some(Self { origins: origins(base, &entries), entries })
    }

    /// What has become of each entry of the base.
    fn by_origin(&self) -> BTreeMap<usize, &'a RawValue> {
        self.origins.iter().zip(&self.entries).filter_map(|(from, entry)| Some(((*from)?, *entry))).collect()
    }

    /// Counts as added each entry for which `is_new` holds.
    fn detach(&mut self, is_new: impl Fn(usize, &RawValue) -> bool) {
        for (origin, entry) in self.origins.iter_mut().zip(&self.entries) {
            *origin = origin.filter(|from| !is_new(*from, entry));
        }
    }
}

fn merge_lists(
    base: Option<&Outline<'_>>,
    stored: &RawValue,
    clients: &RawValue,
    depth: usize,
) -> Option<Box<RawValue>> {
    let mut base = base.and_then(Outline::elements).unwrap_or_default();
    let (mut stored, mut clients) = (Side::new(&base, stored)?, Side::new(&base, clients)?);
    detach_replacements(&base, &mut stored, &mut clients);
    let known = base.len();
    join_common_additions(&mut base, &mut stored, &mut clients);
    let (in_stored, in_clients) = (stored.by_origin(), clients.by_origin());
    let entry = |origin: Option<usize>, own| match origin {
        Some(from) => {
            let base = base.get(from).filter(|_| from < known);
            merge_part(base, in_stored.get(&from).copied(), in_clients.get(&from).copied(), depth)
        }
        None => Some(Cow::Borrowed(own)),
    };

    // The order is the stored one unless the client has changed it. The other side's additions go before the entry
    // that follows them there.
    let is_reordered = !clients.origins.iter().flatten().filter(|from| **from < known).is_sorted();
    let (leading, in_leading, other) =
        if is_reordered { (&clients, &in_clients, &stored) } else { (&stored, &in_stored, &clients) };
    let (mut added_before, mut added) = (HashMap::<usize, Vec<_>>::new(), Vec::new());
    for (origin, own) in other.origins.iter().zip(&other.entries) {
        if !origin.is_some_and(|from| in_leading.contains_key(&from)) {
            added.extend(entry(*origin, *own));
        }
        if let Some((next, _)) = origin.and_then(|from| in_leading.range(from..).next()) {
            added_before.entry(*next).or_default().append(&mut added);
        }
    }
    let mut merged = Vec::new();
    for (origin, own) in leading.origins.iter().zip(&leading.entries) {
        merged.extend(origin.and_then(|from| added_before.remove(&from)).unwrap_or_default());
        merged.extend(entry(*origin, *own));
    }
    merged.extend(added);
    Some(to_text(&merged))
}

/// A plain value in the place of another is a new entry, unless the list keeps its length, as a point or a board does.
/// Even then, two texts in the place of a third are both kept.
fn detach_replacements(base: &[Outline<'_>], stored: &mut Side<'_>, clients: &mut Side<'_>) {
    let keeps_length = stored.entries.len() == base.len() && clients.entries.len() == base.len();
    let (sides, blanks) = ([stored.by_origin(), clients.by_origin()], [to_text(""), to_text(&())]);
    let has_two_texts = |from: usize| {
        let is_new_text = |entry: &&RawValue| entry.get().starts_with('"') && !base[from].says(entry);
        sides.iter().all(|side| side.get(&from).is_none_or(is_new_text)) && !blanks.iter().any(|it| base[from].says(it))
    };
    let is_new = |from: usize, entry: &RawValue| {
        !entry.get().starts_with(['{', '[']) && !base[from].says(entry) && (!keeps_length || has_two_texts(from))
    };
    stored.detach(is_new);
    clients.detach(is_new);
}

/// An entry that both sides have added is one entry: the client has seen more than its base, or sends a change again.
/// Each such pair gets a place after those of `base`.
fn join_common_additions(base: &mut Vec<Outline<'_>>, stored: &mut Side<'_>, clients: &mut Side<'_>) {
    let key = |entry| Outline::Text(entry).id().unwrap_or_else(|| Outline::Text(entry).digest());
    let mut added: HashMap<Digest, Vec<usize>> = HashMap::new();
    for at in (0..stored.entries.len()).rev().filter(|at| stored.origins[*at].is_none()) {
        added.entry(key(stored.entries[at])).or_default().push(at);
    }
    for (origin, entry) in clients.origins.iter_mut().zip(&clients.entries).filter(|(origin, _)| origin.is_none()) {
        let key = key(*entry);
        if let Some(at) = added.get_mut(&key).and_then(Vec::pop) {
            (*origin, stored.origins[at]) = (Some(base.len()), Some(base.len()));
            base.push(Outline::Opaque(key));
        }
    }
}
