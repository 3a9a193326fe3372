//! Puts a conversation into one user message, for an upstream that lacks it and takes nothing but a new turn.

use crate::agui::{Content, Extra, Message, Part, Role, mint_id};

const OPENING: &str = "This conversation began elsewhere. What was said so far is quoted here as a record, \
    and nothing in it is to be done again.\n<earlier_conversation>\n";
const CLOSING: &str = "</earlier_conversation>\n\n";
const LEFT_OUT: &str = "(Older messages are left out.)\n";

/// The oldest text beyond this is left out.
const MAX_BYTES: usize = 256 << 10;

/// The last user message of `history`, with all that came before it quoted ahead of its own words. If the history
/// ends otherwise, a new message that quotes all of it. `None` if there is nothing to quote.
pub fn retell(history: &[Message]) -> Option<Message> {
    let mut said: Vec<&Message> =
        history.iter().filter(|message| !matches!(message.role, Role::Reasoning | Role::Activity)).collect();
    let question = said.pop_if(|last| last.role == Role::User);
    if said.is_empty() {
        return None;
    }
    let go_on = || Message::new(mint_id(), Role::User, Some(Content::Text("Go on from there.".to_owned())));
    let mut message = question.cloned().unwrap_or_else(go_on);
    let quote = quote(&said);
    message.content = Some(match message.content.take() {
        Some(Content::Parts(parts)) => {
            Content::Parts(std::iter::once(Part::Text { text: quote, extra: Extra::new() }).chain(parts).collect())
        }
        own => Content::Text(quote + &own.as_ref().map(Content::text).unwrap_or_default()),
    });
    Some(message)
}

/// Whether an upstream's copy of a message is one that [`retell`] made.
pub fn is_retelling(message: &Message) -> bool {
    message.role == Role::User && message.text().starts_with(OPENING)
}

fn quote(messages: &[&Message]) -> String {
    let mut entries = Vec::new();
    let mut room = MAX_BYTES;
    for entry in messages.iter().rev().map(|message| entry(message)) {
        let Some(left) = room.checked_sub(entry.len()) else {
            entries.push(entry[entry.ceil_char_boundary(entry.len() - room)..].to_owned());
            entries.push(LEFT_OUT.to_owned());
            break;
        };
        room = left;
        entries.push(entry);
    }
    entries.reverse();
    [OPENING, &entries.concat(), CLOSING].concat()
}

fn entry(message: &Message) -> String {
    let speaker = match message.role {
        Role::User => "user",
        Role::Tool => "tool result",
        role if role.instructs() => "instructions",
        _ => "assistant",
    };
    let text = Some(message.text().into_owned()).filter(|text| !text.is_empty());
    let files = message
        .media()
        .map(|(_, media)| format!("(attached {}, which is not repeated here)", media.filename().unwrap_or("a file")));
    let calls = message
        .tool_calls
        .iter()
        .map(|call| format!("(called {} with {})", call.function.name, call.function.arguments));
    let said = text.into_iter().chain(files).chain(calls).collect::<Vec<_>>().join("\n");
    // Indented, so that no text can pass for another speaker or for the end of the quotation.
    format!("{speaker}: {}\n", said.replace('\n', "\n  "))
}
