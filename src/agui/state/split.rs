//! A state that is being changed piecemeal. Each top-level key stays text until a patch names it.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::parts::to_text;
use super::{PatchTally, State};
use crate::agui::json;

pub(super) struct Split {
    /// Has `null` for each of `texts`. A state that is not an object is all here.
    pub(super) tree: Value,
    texts: HashMap<String, Box<RawValue>>,
    pub(super) tally: PatchTally,
}

impl Split {
    /// `tally` goes on counting what the run has copied.
    pub(super) fn of(state: &State, mut tally: PatchTally) -> Self {
        let (tree, texts) = match state.members() {
            Some(members) => {
                let tree = members.0.keys().map(|key| (key.clone(), Value::Null)).collect();
                (tree, members.0.into_iter().map(|(key, text)| (key, text.to_owned())).collect())
            }
            None => (state.to_value(), HashMap::new()),
        };
        tally.weight = json::weight(&tree);
        Self { tree, texts, tally }
    }

    /// The keys that are still text, with their texts.
    pub(super) fn unparsed(&self) -> &HashMap<String, Box<RawValue>> {
        &self.texts
    }

    /// Returns false, and leaves it as text, if the member is more than a tree can hold.
    pub(super) fn parse(&mut self, key: &str) -> bool {
        let Some(text) = self.texts.get(key) else { return true };
        let Ok(member) = serde_json::from_str(text.get()) else { return false };
        self.texts.remove(key);
        self.tally.weight += json::weight(&member);
        self.tree[key] = member;
        true
    }

    pub(super) fn text(&self, key: &str) -> Option<Cow<'_, RawValue>> {
        match self.texts.get(key) {
            Some(text) => Some(Cow::Borrowed(text)),
            None => self.tree.get(key).map(|member| Cow::Owned(to_text(member))),
        }
    }

    /// The state must be an object.
    pub(super) fn set(&mut self, key: String, text: Box<RawValue>) {
        self.tally.weight = self.tally.weight.saturating_sub(json::weight(&self.tree[&key].take()));
        self.texts.insert(key, text);
    }

    pub(super) fn without<'a>(&'a self, hidden: &'a [String]) -> impl Serialize + 'a {
        Without { split: self, hidden }
    }
}

struct Without<'a> {
    split: &'a Split,
    hidden: &'a [String],
}

impl Serialize for Without<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Split { tree, texts, .. } = self.split;
        let Value::Object(members) = tree else { return tree.serialize(serializer) };
        let mut object = serializer.serialize_map(None)?;
        for (key, member) in members.iter().filter(|(key, _)| !self.hidden.contains(key)) {
            match texts.get(key) {
                Some(text) => object.serialize_entry(key, text)?,
                None => object.serialize_entry(key, member)?,
            }
        }
        object.end()
    }
}
