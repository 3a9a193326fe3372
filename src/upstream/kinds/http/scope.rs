//! What each placeholder stands for.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::template::{Scope, name_of, placeholders};
use super::turns::MessageForms;
use crate::agui::{Message, Role, WarningCode};
use crate::auth::Caller;
use crate::toml_reader::Section;
use crate::upstream::{Call, Link};

/// Known whenever there is a thread.
pub const OF_THREAD: &[&str] = &["thread", "caller", "kept", "url_end"];
/// Known for as long as a run lasts.
pub const OF_RUN: &[&str] = &["thread", "caller", "kept", "url_end", "run"];
/// Known to the request that carries the input.
pub const OF_INPUT: &[&str] =
    &["text", "messages", "history", "state", "context", "props", "thread", "caller", "kept", "url_end", "run"];

/// The placeholders that a request uses. Only their values are worked out.
#[derive(Default)]
pub struct Used(BTreeSet<String>);

impl Used {
    /// Adds those of `template`, and reports any that is not `allowed` or names no key of `keep`.
    pub fn add(&mut self, template: &Value, allowed: &[&str], kept: &[String], section: &Section<'_>, key: &str) {
        for placeholder in placeholders(template) {
            if !allowed.contains(&name_of(placeholder)) {
                let choices = allowed.join(", ");
                section.problem(key, format_args!("{{{{{placeholder}}}}} is not known here; choose from {choices}"));
            } else if let Some(name) = placeholder.strip_prefix("kept.")
                && !kept.iter().any(|kept| kept == name_of(name))
            {
                section.problem(key, format_args!("{{{{{placeholder}}}}} names nothing in `keep`"));
            }
            self.0.insert(placeholder.to_owned());
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn any(&self, names: &[&str]) -> bool {
        self.all().any(|placeholder| names.contains(&name_of(placeholder)))
    }

    /// A kept value that this request does not send back is not the thread's, and may name the run that gave it.
    pub fn without_values_of_earlier_runs(&self, scope: &Scope) -> Scope {
        let is_sent =
            |name: &str| self.all().any(|used| used == "kept" || used.strip_prefix("kept.").map(name_of) == Some(name));
        let mut scope = scope.clone();
        if let Some(Value::Object(kept)) = scope.get_mut("kept") {
            kept.retain(|name, _| is_sent(name));
        }
        scope
    }

    /// Whether the request names something that an earlier reply has given the thread.
    pub fn sends_kept_values(&self, scope: &Scope) -> bool {
        self.without_values_of_earlier_runs(scope).get("kept").is_some_and(|kept| *kept != json!({}))
    }

    /// See [`Abilities::state_needs`](crate::upstream::Abilities::state_needs).
    pub fn state_needs(&self) -> Option<&'static str> {
        if self.any(&["state"]) { None } else { Some(r#"request = { state = "{{state}}" }"#) }
    }

    /// The values for a turn. Context that the request has no place for gets a warning.
    pub fn scope_of_input(&self, link: &Link, call: &Call<'_>, forms: &MessageForms) -> Scope {
        if !call.context.is_empty() && !self.any(&["context"]) {
            call.warnings.add(WarningCode::ContextIgnored, None);
        }
        let new = || call.retried.iter().chain(call.input).filter(|message| message.role == Role::User);
        let value_of = |name: &str| match name {
            "text" => Some(new().map(Message::text).collect::<Vec<_>>().join("\n\n").into()),
            "messages" => Some(forms.list(call.history.iter())),
            "history" => {
                let new_ids: BTreeSet<_> = new().map(|message| &message.id).collect();
                Some(forms.list(call.history.iter().filter(|message| !new_ids.contains(&message.id))))
            }
            "state" => Some(call.state.map_or_else(|| json!({}), |state| state.to_value())),
            "context" => Some(json!(call.context)),
            "props" => Some(call.forwarded_props.cloned().unwrap_or_else(|| json!({}))),
            _ => None,
        };
        let names: BTreeSet<&str> = self.all().map(name_of).collect();
        let mut scope = scope_of_run(link, call);
        scope.extend(names.into_iter().filter_map(|name| Some((name.to_owned(), value_of(name)?))));
        scope
    }
}

pub fn scope_of_run(link: &Link, call: &Call<'_>) -> Scope {
    let mut scope = scope_of_thread(link, call.thread, call.caller, call.memo);
    scope.insert("run".to_owned(), call.run.into());
    scope
}

pub fn scope_of_thread(link: &Link, thread: &str, caller: &Caller, memo: Option<&Value>) -> Scope {
    let url = link.url(&[]);
    let url_end = url.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let kept = memo.and_then(|memo| memo.get("kept")).filter(|kept| kept.is_object());
    Scope::from_iter([
        ("thread".to_owned(), thread.into()),
        ("caller".to_owned(), caller.user_id().into()),
        ("url_end".to_owned(), percent_decode_str(url_end).decode_utf8_lossy().into()),
        ("kept".to_owned(), kept.cloned().unwrap_or_else(|| json!({}))),
    ])
}
