//! How the client's list of messages relates to the thread's.

use std::cell::LazyCell;
use std::collections::HashSet;

use hashbrown::HashMap;

use crate::agui::{Message, Role, View};

#[derive(Default)]
pub struct ClientCopy {
    /// The ids of the client's messages, in its order.
    pub held: Vec<String>,
    /// Its messages that the thread never had, each with the position in the thread that it precedes.
    pub foreign: Vec<(usize, Message)>,
    /// It sent history, and that lacks turns of the thread, holds some that were set aside, or has a question reworded.
    pub stale: bool,
    /// It sent history, and that lacks turns of the thread.
    pub leaves_out_turns: bool,
    /// The same, though it may have sent nothing but the run's input.
    pub lacks_turns: bool,
    /// A snapshot would change what it shows.
    pub differs: bool,
}

impl ClientCopy {
    /// `history` includes the run's `input`, whose ids are given.
    pub fn compare(
        sent: Vec<Message>,
        history: &[Message],
        superseded: &HashSet<String>,
        input: &[String],
        view: &View,
    ) -> Self {
        let shown = view.each(history);
        let positions: HashMap<&str, usize> = history.iter().enumerate().map(|(at, m)| (m.id.as_str(), at)).collect();
        let input: hashbrown::HashSet<&String> = input.iter().collect();
        // CopilotKit keeps its answer to an interrupt as the call's result, and would drop the real one for it.
        let open_calls = LazyCell::new(|| open_calls(shown.iter().flatten().map(AsRef::as_ref)));
        let is_echo = |message: &Message| message.tool_call_id.as_ref().is_some_and(|call| open_calls.contains(call));
        let mut copy = Self::default();
        let mut has = vec![false; history.len()];
        let (mut sent_history, mut holds_superseded, mut next) = (false, false, 0);
        // A client that gives no ids cannot reconcile a snapshot, so those messages say nothing about its copy.
        for message in sent.into_iter().filter(|message| !message.id.is_empty()) {
            sent_history |= !message.role.instructs() && !input.contains(&message.id);
            copy.held.push(message.id.clone());
            match positions.get(message.id.as_str()) {
                Some(&at) => {
                    has[at] = true;
                    next = next.max(at + 1);
                    if !shown[at].as_ref().is_some_and(|shown| message.says_the_same(shown)) {
                        copy.differs = true;
                        let is_earlier_question = message.role == Role::User && !input.contains(&message.id);
                        copy.stale |= is_earlier_question && message.text() != history[at].text();
                    }
                }
                None if superseded.contains(&message.id) || is_echo(&message) => holds_superseded = true,
                None => copy.foreign.push((next, message)),
            }
        }
        // Clients leave activities out of requests, and some leave out reasoning.
        copy.lacks_turns =
            shown.iter().zip(has).filter(|(_, has)| !has).filter_map(|(shown, _)| shown.as_ref()).any(|message| {
                !matches!(message.role, Role::Activity | Role::Reasoning) && !input.contains(&message.id)
            });
        copy.leaves_out_turns = sent_history && copy.lacks_turns;
        copy.stale |= holds_superseded || copy.leaves_out_turns;
        copy.differs |= holds_superseded || copy.lacks_turns;
        copy
    }
}

/// The ids of the calls that have no result.
fn open_calls<'m>(messages: impl Iterator<Item = &'m Message>) -> HashSet<&'m String> {
    let mut open = HashSet::new();
    for message in messages {
        open.extend(message.tool_calls.iter().map(|call| &call.id));
        if let Some(call) = &message.tool_call_id {
            open.remove(call);
        }
    }
    open
}
