//! JSON with placeholders such as `{{text}}` in its strings. They are filled as values, so nothing that a caller
//! writes can change the shape of a request, or be taken for a placeholder itself.

use std::borrow::Cow;

use serde_json::{Map, Value};

/// The placeholders' values, by name.
pub type Scope = Map<String, Value>;

enum Piece<'t> {
    Literal(&'t str),
    /// A name, perhaps followed by `.member`s.
    Placeholder(&'t str),
}

/// Braces around anything but a name are literal.
fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let mut pieces = Vec::new();
    while let Some(close) = text.find("}}") {
        match text[..close].rsplit_once("{{") {
            Some((before, name)) if is_name(name.trim()) => {
                pieces.extend([Piece::Literal(before), Piece::Placeholder(name.trim())]);
            }
            _ => pieces.push(Piece::Literal(&text[..close + 2])),
        }
        text = &text[close + 2..];
    }
    pieces.push(Piece::Literal(text));
    pieces.retain(|piece| !matches!(piece, Piece::Literal("")));
    pieces
}

/// Every placeholder in `template`, with its members.
pub fn placeholders(template: &Value) -> Vec<&str> {
    match template {
        Value::String(text) => pieces(text)
            .into_iter()
            .filter_map(|piece| if let Piece::Placeholder(name) = piece { Some(name) } else { None })
            .collect(),
        Value::Array(items) => items.iter().flat_map(placeholders).collect(),
        Value::Object(members) => members.values().flat_map(placeholders).collect(),
        _ => Vec::new(),
    }
}

/// `state` of `state.city`.
pub fn name_of(placeholder: &str) -> &str {
    placeholder.split('.').next().unwrap_or_default()
}

pub fn look_up<'s>(placeholder: &str, scope: &'s Scope) -> Option<&'s Value> {
    let member = |value: &'s Value, name: &str| value.get(name).or_else(|| value.get(name.parse::<usize>().ok()?));
    placeholder.split('.').skip(1).try_fold(scope.get(name_of(placeholder))?, member)
}

/// A string that is one placeholder becomes its value, and is left out if it has none.
pub fn fill(template: &Value, scope: &Scope) -> Option<Value> {
    match template {
        Value::String(text) => match pieces(text)[..] {
            [Piece::Placeholder(name)] => look_up(name, scope).cloned(),
            _ => Some(fill_text(text, scope, str::to_owned).into()),
        },
        Value::Array(items) => Some(items.iter().filter_map(|item| fill(item, scope)).collect()),
        Value::Object(members) => {
            let filled = members.iter().filter_map(|(name, member)| Some((name.clone(), fill(member, scope)?)));
            Some(Value::Object(filled.collect()))
        }
        constant => Some(constant.clone()),
    }
}

/// `text` with each placeholder's value put through `escape`.
pub fn fill_text(text: &str, scope: &Scope, escape: impl Fn(&str) -> String) -> String {
    let filled = pieces(text).into_iter().map(|piece| match piece {
        Piece::Literal(literal) => literal.to_owned(),
        Piece::Placeholder(name) => look_up(name, scope).map(|value| escape(&as_text(value))).unwrap_or_default(),
    });
    filled.collect()
}

pub fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(text),
        Value::Null => Cow::Borrowed(""),
        other => Cow::Owned(other.to_string()),
    }
}
