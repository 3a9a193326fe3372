//! The ways in which pages and people say yes, no, and "with these arguments".

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::{Decision, Proposal};

const YES: &[&str] = &[
    "true",
    "yes",
    "y",
    "ok",
    "okay",
    "approve",
    "approved",
    "accept",
    "accepted",
    "confirm",
    "confirmed",
    "allow",
    "allowed",
    "continue",
    "proceed",
];
const NO: &[&str] = &[
    "false",
    "no",
    "n",
    "reject",
    "rejected",
    "decline",
    "declined",
    "deny",
    "denied",
    "refuse",
    "refused",
    "cancel",
    "cancelled",
    "canceled",
    "abort",
    "stop",
    "skip",
    "ignore",
];

// The names of members, as `plain` spells them.
const VERDICTS: &[&str] = &["approved", "approve", "confirmed", "confirm", "accepted", "accept", "allowed", "allow"];
const OBJECTIONS: &[&str] = &["rejected", "reject", "declined", "decline", "denied", "deny", "cancelled", "canceled"];
/// These may hold a word for the decision, or something else altogether.
const LABELS: &[&str] = &["type", "action", "decision", "status", "answer", "response"];
const REASONS: &[&str] = &["reason", "message", "note", "feedback", "comment"];
const EDITS: &[&str] = &["editedargs", "editedarguments"];
/// A page may also have copied these from the question.
const ARGUMENTS: &[&str] = &["args", "arguments", "input"];
const EDITED_CALL: &str = "editedaction";

#[derive(Clone, Copy, PartialEq)]
enum Word {
    Yes,
    No,
    Edit,
    Respond,
    Unclear,
}

/// Some clients send their JSON as text.
pub fn unquoted(payload: &Value) -> Cow<'_, Value> {
    let parsed = payload.as_str().and_then(|text| serde_json::from_str(text.trim_start_matches('\u{feff}')).ok());
    parsed.map_or(Cow::Borrowed(payload), Cow::Owned)
}

impl Decision {
    /// `None` unless all that `payload` says about `call` agrees.
    pub fn of(payload: &Value, call: &Proposal) -> Option<Self> {
        let payload = unquoted(payload);
        let Value::Object(members) = &*payload else {
            return match word(&payload) {
                Word::Yes => Some(Self::Approve),
                Word::No => Some(Self::Decline(None)),
                Word::Edit | Word::Respond | Word::Unclear => None,
            };
        };
        let words = words(members);
        let only = |allowed: &[Word]| !words.is_empty() && words.iter().all(|word| allowed.contains(word));
        let reason = named(members, REASONS).find_map(Value::as_str).map(str::to_owned);
        if only(&[Word::No]) {
            Some(Self::Decline(reason.filter(|reason| !reason.trim().is_empty())))
        } else if only(&[Word::Respond]) {
            reason.map(Self::Respond)
        } else if only(&[Word::Yes, Word::Edit]) {
            approval(members, words.contains(&Word::Edit), call)
        } else {
            None
        }
    }
}

/// Whether any member of `payload` does.
pub(super) fn says_no(payload: &Value) -> bool {
    payload.as_object().is_some_and(|members| words(members).contains(&Word::No))
}

/// A yes, with whatever it changes. A change that cannot be used must not let the original run.
fn approval(members: &Map<String, Value>, says_edit: bool, call: &Proposal) -> Option<Decision> {
    let mut tool = None;
    let mut edits: Vec<&Value> = named(members, EDITS).collect();
    for edited in named(members, &[EDITED_CALL]) {
        tool = edited["name"].as_str().filter(|name| Some(*name) != call.tool.as_deref()).or(tool);
        edits.push(&edited["args"]);
    }
    if edits.is_empty() && says_edit {
        edits.extend(named(members, ARGUMENTS));
    }
    let with_bare_edits = with_bare_edits(members, call);
    edits.extend(&with_bare_edits);
    let Some(first) = edits.first() else {
        return (!says_edit && !hints_at_a_change(members, call)).then_some(Decision::Approve);
    };
    let arguments = unquoted(first).as_object().filter(|_| edits.iter().all(|edit| edit == first))?.clone();
    if tool.is_none() && call.choices.approve && call.arguments.as_ref() == Some(&arguments) {
        return Some(Decision::Approve);
    }
    Some(Decision::Edit { tool: tool.map(str::to_owned), arguments })
}

/// The call's arguments with the members of a yes that change them. `None` if it has none.
fn with_bare_edits(members: &Map<String, Value>, call: &Proposal) -> Option<Value> {
    let asked = call.arguments.as_ref().filter(|_| call.takes_bare_edits)?;
    let edits = members.iter().filter(|(name, _)| asked.contains_key(*name) && !is_among(name, VERDICTS));
    let mut arguments = asked.clone();
    arguments.extend(edits.map(|(name, value)| (name.clone(), value.clone())));
    (arguments != *asked).then(|| arguments.into())
}

/// Whether a plain yes holds arguments, or one argument, that the call does not have, however it wraps them.
fn hints_at_a_change(members: &Map<String, Value>, call: &Proposal) -> bool {
    let asked = call.arguments.as_ref();
    let is_ours = |name: &str| [VERDICTS, LABELS, REASONS].iter().any(|ours| is_among(name, ours));
    let is_for_the_tool = |name: &str| call.takes_payload && name == "payload";
    members
        .iter()
        .filter(|(name, _)| !is_for_the_tool(name))
        .any(|(name, value)| (!is_ours(name) && differs(name, value, asked)) || holds_a_change(&unquoted(value), asked))
}

fn differs(name: &str, value: &Value, asked: Option<&Map<String, Value>>) -> bool {
    let names_arguments = ARGUMENTS.iter().chain(&["edits", "changes"]).any(|end| plain(name).ends_with(end));
    match asked.and_then(|asked| asked.get(name)) {
        Some(asked) => asked != value,
        None => names_arguments && unquoted(value).as_object().is_some_and(|given| Some(given) != asked),
    }
}

fn holds_a_change(value: &Value, asked: Option<&Map<String, Value>>) -> bool {
    // An argument that is repeated as it was may have members that are named like other arguments.
    let is_repeated = asked.is_some_and(|asked| asked.values().any(|argument| argument == value));
    match value {
        _ if is_repeated => false,
        Value::Object(members) => {
            members.iter().any(|(name, value)| differs(name, value, asked) || holds_a_change(value, asked))
        }
        Value::Array(items) => items.iter().any(|item| holds_a_change(item, asked)),
        _ => false,
    }
}

fn words(members: &Map<String, Value>) -> Vec<Word> {
    let objections = named(members, OBJECTIONS).filter_map(|objection| match word(objection) {
        Word::Yes => Some(Word::No),
        Word::No => None,
        _ => Some(Word::Unclear),
    });
    let labels = named(members, LABELS).map(word).filter(|word| *word != Word::Unclear);
    named(members, VERDICTS).map(word).chain(objections).chain(labels).collect()
}

fn word(value: &Value) -> Word {
    let text = match value {
        Value::Bool(true) => return Word::Yes,
        Value::Bool(false) => return Word::No,
        Value::String(text) => text.trim().trim_end_matches(['.', '!']),
        _ => return Word::Unclear,
    };
    let meanings = [(YES, Word::Yes), (NO, Word::No), (&["edit", "edited"], Word::Edit), (&["respond"], Word::Respond)];
    let meaning = meanings.iter().find(|(words, _)| words.iter().any(|word| text.eq_ignore_ascii_case(word)));
    meaning.map_or(Word::Unclear, |(_, meaning)| *meaning)
}

/// A member that is `null` is absent.
fn named<'m>(members: &'m Map<String, Value>, names: &'m [&str]) -> impl Iterator<Item = &'m Value> {
    members.iter().filter(|(name, value)| !value.is_null() && is_among(name, names)).map(|(_, value)| value)
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.contains(&plain(name).as_str())
}

fn plain(name: &str) -> String {
    name.replace(['_', '-'], "").to_ascii_lowercase()
}
