//! The stored conversation, in the forms that runtimes take it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use crate::agui::{Message, Role};
use crate::upstream::Call;

/// The user and tool messages that a runtime with its own history may lack, oldest first.
///
/// Besides the input, that is whatever nothing has answered: a run can be stopped before the runtime has saved it.
pub fn unsent<'c>(call: &Call<'c>) -> Vec<&'c Message> {
    let input: HashSet<&str> = call.retried.iter().chain(call.input).map(|message| message.id.as_str()).collect();
    let last_reply = call.history.iter().rposition(|message| message.role == Role::Assistant);
    let from_client = call.history.iter().enumerate().filter(|(_, m)| matches!(m.role, Role::User | Role::Tool));
    from_client.filter(|(at, m)| Some(*at) > last_reply || input.contains(m.id.as_str())).map(|(_, m)| m).collect()
}

/// `history` with each call followed by one result, as models demand. A call without one is answered as not run,
/// except in the last turn of a `paused` thread, whose calls the runtime is about to carry out.
pub fn paired(history: &[Message], paused: bool) -> Vec<Cow<'_, Message>> {
    let mut caller = HashMap::new();
    let mut results = HashMap::new();
    for (at, message) in history.iter().enumerate() {
        caller.extend(message.tool_calls.iter().map(|call| (call.id.as_str(), at)));
        if let Some((&call, &caller)) = message.tool_call_id.as_deref().and_then(|id| caller.get_key_value(id)) {
            results.entry((caller, call)).or_insert(message);
        }
    }
    let last_turn = history.iter().rposition(|message| message.role == Role::User);
    let mut ordered = Vec::with_capacity(history.len());
    for (at, message) in history.iter().enumerate().filter(|(_, message)| message.role != Role::Tool) {
        ordered.push(Cow::Borrowed(message));
        ordered.extend(message.tool_calls.iter().filter_map(|call| match results.get(&(at, call.id.as_str())) {
            Some(&result) => Some(Cow::Borrowed(result)),
            None if paused && Some(at) > last_turn => None,
            None => Some(Cow::Owned(Message {
                subagent_run_id: message.subagent_run_id.clone(),
                ..Message::not_run(&call.id)
            })),
        }));
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agui::{Content, ToolCall};

    #[test]
    fn each_call_is_followed_by_one_result() {
        let user = |id| Message::new(id, Role::User, Some(Content::Text("hi".into())));
        let result = |id, call| Message::tool_result(id, call, Content::Text("ok".into()));
        let calls = |id, calls: &[&str]| Message {
            tool_calls: calls.iter().map(|call| ToolCall::new(*call, "f", "{}")).collect(),
            ..Message::new(id, Role::Assistant, None)
        };
        let history = [
            result("orphan", "c0"),
            calls("a1", &["c1", "c2"]),
            user("u1"),
            result("late", "c1"),
            result("surplus", "c1"),
            calls("a2", &["c1"]),
        ];
        let ids = |paused| paired(&history, paused).iter().map(|message| message.id.clone()).collect::<Vec<_>>();
        assert_eq!(ids(true), ["a1", "late", "c2-not-run", "u1", "a2"]);
        assert_eq!(ids(false), ["a1", "late", "c2-not-run", "u1", "a2", "c1-not-run"]);
    }
}
