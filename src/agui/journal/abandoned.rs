//! Closes a journal from the outside, when the replica that had its sequencer has died.

use serde::{Deserialize, Serialize};

use super::Cursor;
use crate::agui::json;

/// Each opening event type, with the types that close it.
const BRACKETS: [(&str, &[&str]); 6] = [
    ("TEXT_MESSAGE_START", &["TEXT_MESSAGE_END"]),
    ("REASONING_START", &["REASONING_END"]),
    ("REASONING_MESSAGE_START", &["REASONING_MESSAGE_END"]),
    ("TOOL_CALL_START", &["TOOL_CALL_END"]),
    ("STEP_STARTED", &["STEP_FINISHED"]),
    ("SUBAGENT_STARTED", &["SUBAGENT_ERROR", "SUBAGENT_FINISHED"]),
];

/// The members that tell which item an event is about.
#[derive(Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Subject {
    #[serde(skip_serializing_if = "Option::is_none")]
    message_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subagent_run_id: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Bracket<'a> {
    r#type: &'a str,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    #[serde(flatten)]
    subject: Subject,
}

pub(super) fn closing_lines(journal: &[u8]) -> Vec<u8> {
    let mut open: Vec<(u8, &[&str], Subject)> = Vec::new();
    let mut cursor = Cursor::default();
    while let Some((tag, line)) = cursor.next_line(journal) {
        let Ok(event) = serde_json::from_slice::<Bracket<'_>>(line) else { continue };
        match BRACKETS.iter().find(|(opener, _)| *opener == event.r#type) {
            Some((_, closers)) => open.push((tag, closers, event.subject)),
            None => open.retain(|item| !(item.0 == tag && item.1.contains(&event.r#type) && item.2 == event.subject)),
        }
    }
    let mut lines = Vec::new();
    for (tag, closers, subject) in open.into_iter().rev() {
        let message = (closers[0] == "SUBAGENT_ERROR").then_some("The subagent did not finish.");
        lines.push(tag);
        json::write(&mut lines, &Bracket { r#type: closers[0], message, subject });
        lines.push(b'\n');
    }
    lines
}
