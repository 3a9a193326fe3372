//! Where each kind of value has its text. Ids and the names of tools are not text.

use std::mem::take;

use json_patch::{Patch, PatchOperation};
use serde_json::Value;

use super::editor::{Editor, holds_text_to_replace};
use super::files::edit_file_in;
use super::masked_keys::MaskedKeys;
use crate::agui::{Content, ContextEntry, Extra, Interrupt, Message, Part, Role, Source, State, Tool};

pub trait Editable: Send + Sync {
    fn edit(&mut self, editor: &mut Editor<'_>);
}

/// Marks a value as a tool's arguments or result.
pub struct OfTools<T>(pub T);

impl<T: Editable> Editable for OfTools<T> {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        self.0.edit(&mut editor.of_tools());
    }
}

impl Editable for () {
    fn edit(&mut self, _: &mut Editor<'_>) {}
}

impl<A: Editable, B: Editable> Editable for (A, B) {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        self.0.edit(editor);
        self.1.edit(editor);
    }
}

impl<T: Editable + ?Sized> Editable for &mut T {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        (**self).edit(editor);
    }
}

impl<T: Editable> Editable for Option<T> {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        self.as_mut_slice().edit(editor);
    }
}

impl<T: Editable> Editable for [T] {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        self.iter_mut().for_each(|item| item.edit(editor));
    }
}

impl<T: Editable> Editable for Vec<T> {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        self.as_mut_slice().edit(editor);
    }
}

impl Editable for String {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        editor.text(self);
    }
}

impl Editable for Value {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        match self {
            _ if !editor.reads_text() => {}
            Self::String(text) => editor.data(text),
            Self::Number(number) => {
                if let Some(new) = editor.replacement(&number.to_string(), true) {
                    *self = new.into();
                }
            }
            Self::Array(items) => items.edit(editor),
            Self::Object(members) => members.edit(editor),
            Self::Null | Self::Bool(_) => {}
        }
    }
}

impl Editable for Extra {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        if !editor.reads_text() {
            return;
        }
        edit_file_in(self, editor);
        self.values_mut().for_each(|value| value.edit(editor));
        let new_keys: Vec<Option<String>> = self.keys().map(|key| editor.replacement(key, true)).collect();
        if new_keys.iter().any(Option::is_some) {
            let kept = self.keys().zip(&new_keys).filter(|(_, new)| new.is_none()).map(|(key, _)| key.clone());
            let mut keys = MaskedKeys::beside(kept.collect());
            for ((key, value), new_key) in take(self).into_iter().zip(new_keys) {
                self.insert(if let Some(new) = new_key { keys.name(key, new) } else { key }, value);
            }
        }
    }
}

impl Editable for State {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        if editor.reads_text()
            && let Some(new) = editor.in_json(self.text()).and_then(Self::from_text)
        {
            *self = new;
        }
    }
}

impl Editable for Patch {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        for operation in &mut self.0 {
            let (path, from, mut value) = match operation {
                PatchOperation::Add(add) => (&mut add.path, None, Some(&mut add.value)),
                PatchOperation::Replace(replace) => (&mut replace.path, None, Some(&mut replace.value)),
                PatchOperation::Test(test) => (&mut test.path, None, Some(&mut test.value)),
                PatchOperation::Remove(remove) => (&mut remove.path, None, None),
                PatchOperation::Move(moved) => (&mut moved.path, Some(&mut moved.from), None),
                PatchOperation::Copy(copy) => (&mut copy.path, Some(&mut copy.from), None),
            };
            from.into_iter().chain([path]).for_each(|pointer| editor.pointer(pointer));
            value.edit(editor);
        }
    }
}

impl Editable for Content {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        match self {
            Self::Text(text) => text.edit(editor),
            Self::Parts(parts) => parts.edit(editor),
            Self::Activity(value) => value.edit(editor),
        }
    }
}

impl Editable for Part {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        match self {
            Self::Text { text, extra } => (text, extra).edit(editor),
            Self::Image(media) | Self::Audio(media) | Self::Video(media) | Self::Document(media) => {
                if let Source::Url { value, .. } = &mut media.source
                    && !value.starts_with("data:")
                {
                    value.edit(editor);
                }
                media.extra.edit(editor);
                editor.media(media);
            }
        }
    }
}

/// It loses an encrypted value that holds text to be replaced.
impl Editable for Message {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        let mut said = (&mut self.content, &mut self.error);
        if self.role == Role::Tool {
            OfTools(said).edit(editor);
        } else {
            said.edit(editor);
        }
        (&mut self.name, &mut self.extra).edit(editor);
        self.encrypted_value.take_if(|value| holds_text_to_replace(value, editor));
        for call in &mut self.tool_calls {
            (OfTools(&mut call.function.arguments), &mut call.extra).edit(editor);
            call.encrypted_value.take_if(|value| holds_text_to_replace(value, editor));
        }
    }
}

impl Editable for Tool {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        let mut parameters = self.parameters.to_value();
        (&mut self.description, (&mut parameters, &mut self.extra)).edit(editor);
        self.parameters = parameters.into();
    }
}

impl Editable for ContextEntry {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        self.description.edit(editor);
        editor.data(&mut self.value);
    }
}

impl Editable for Interrupt {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        (&mut self.message, &mut self.response_schema).edit(editor);
        (&mut self.metadata, &mut self.extra).edit(editor);
        // A request for approval repeats the call's arguments.
        OfTools(&mut self.value).edit(editor);
        for (_, copy) in self.metadata.iter_mut().filter(|(key, _)| ["value", "payload"].contains(&key.as_str())) {
            OfTools(copy).edit(editor);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::guard::Found;

    fn masked<T: Editable>(mut value: T) -> T {
        let mut mask = |found: Found<'_>| found.text.contains("42").then(|| found.text.replace("42", "\"*\""));
        value.edit(&mut Editor::new(&mut mask));
        value
    }

    #[test]
    fn json_in_text_is_edited_behind_its_escapes_and_stays_json() {
        let edited =
            masked(OfTools(r#"{"a\\": "\u0034\u0032", "42" : [142, 1.50, "\u00e9", "{\"b\":42}"]}"#.to_owned()));
        let wanted = r#"{"a\\": "\"*\"", "\"*\"" : ["1\"*\"", 1.50, "\u00e9", "{\"b\":\"\\\"*\\\"\"}"]}"#;
        assert_eq!(edited.0, wanted);
        assert_eq!(masked(OfTools("[not JSON] 42".to_owned())).0, "[not JSON] \"*\"");
    }

    #[test]
    fn keys_that_are_masked_alike_keep_their_values() {
        let state = json!({"ada@": 1, "x": 2, "bob@": 3, "cy@": 4});
        let mut mask = |found: Found<'_>| found.text.contains('@').then(|| "x".to_owned());
        let mut both = (state.clone(), OfTools(state.to_string()));
        both.edit(&mut Editor::new(&mut mask));
        let wanted = json!({"x 2": 1, "x": 2, "x 3": 3, "x 4": 4});
        assert_eq!((both.1.0, both.0), (wanted.to_string(), wanted));
    }

    #[test]
    fn an_edited_patch_applies_to_the_edited_state() {
        let mut state = masked(json!({"k42": {"list": [42]}}));
        let patch = json!([
            {"op": "test", "path": "/k42/list/0", "value": 42},
            {"op": "move", "from": "/k42/list", "path": "/to42"},
        ]);
        json_patch::patch(&mut state, &masked(serde_json::from_value::<Patch>(patch).unwrap())).unwrap();
        assert_eq!(state, masked(json!({"k42": {}, "to42": [42]})));
    }
}
