//! `titles`: once a thread has its first answer, the model names it in a run of its own, of which nothing is stored.

use std::sync::Arc;
use std::time::Instant;

use super::run_loop::Run;
use super::{Mode, Request, Runner, suggestion};
use crate::agui::{Content, Ending, Message, Role, RunInput, Transcript, mint_id};
use crate::thread::TurnKind;

const INSTRUCTION: &str = "Write a title of two to five words for this conversation, in the user's language. \
    Answer with the title alone.";
const MAX_WORDS: usize = 8;
const MAX_CHARACTERS: usize = 80;

impl Run {
    /// `None` unless this is the run after which the thread gets its name.
    pub(super) fn messages_for_title(&mut self, ending: &Ending) -> Option<Vec<Message>> {
        let is_answered = ending.is_complete() && self.turn.carries.kind != TurnKind::Aside;
        let wants_name = self.request.agent.titles && self.request.mode.is_stored() && self.guard.thread.name.is_none();
        let is_due = wants_name && is_answered && self.guard.thread.machine.claim_title();
        is_due.then(|| opening_and_instruction(self.out.transcript()))
    }
}

fn opening_and_instruction(transcript: &Transcript) -> Vec<Message> {
    const QUOTED_MESSAGES: usize = 4;
    const QUOTED_BYTES: usize = 2 << 10;
    let said = |role, text: &str| Message::new(mint_id(), role, Some(Content::Text(text.to_owned())));
    let mut messages = Vec::new();
    for message in transcript.all().filter(|message| matches!(message.role, Role::User | Role::Assistant)) {
        let text = message.text();
        if !text.trim().is_empty() && messages.len() < QUOTED_MESSAGES {
            messages.push(said(message.role, &text[..text.floor_char_boundary(QUOTED_BYTES)]));
        }
    }
    messages.push(said(Role::User, INSTRUCTION));
    messages
}

/// `request` is that of the run which has just ended. The caller pays the tokens, but not a place or a request.
pub(super) fn start(runner: Arc<Runner>, mut request: Box<Request>, messages: Vec<Message>) {
    let thread_id = request.input.thread_id.clone();
    request.input = RunInput { thread_id, run_id: "title".to_owned(), messages, ..RunInput::default() };
    request.mode = Mode::Title;
    request.received = Instant::now();
    request.memory = request.memory.split_off(0);
    request.hints.lock().clear();
    let tasks = runner.live.runs.tasks.clone();
    tasks.spawn(async move {
        let Ok((permit, _)) = runner.quotas.admit(&request.config.limits, None, &*runner.store).await else { return };
        let Ok(start) = suggestion::open_unstored(&runner, &mut request) else { return };
        let (_, run) = Run::open(request, start, permit, 0);
        run.run().await;
    });
}

/// Names the thread, unless its user has done so meanwhile. If the model gave no title, the thread's first words serve.
pub(super) async fn store(runner: &Runner, request: &Request, transcript: &Transcript, ending: &Ending) {
    let Ok(Some(thread)) = runner.store.thread(&request.input.thread_id).await else { return };
    if thread.owner != request.caller.owner || thread.name.is_some() {
        return;
    }
    let answer = transcript.added().iter().rfind(|message| message.role == Role::Assistant && ending.is_complete());
    let title = answer.and_then(|answer| title_in(&answer.text())).unwrap_or_else(|| first_words(&thread.preview));
    if !title.is_empty()
        && let Err(error) = runner.store.rename(&thread, Some(title)).await
    {
        tracing::warn!(request_id = request.request_id, %error, "the thread's title could not be stored");
    }
}

/// Models add quotes, Markdown, a label or JSON, whatever they are told.
fn title_in(answer: &str) -> Option<String> {
    let unfenced = answer.trim().trim_start_matches("```json").trim_matches('`');
    let json: serde_json::Value = serde_json::from_str(unfenced).unwrap_or_default();
    let line = json["title"].as_str().unwrap_or(unfenced).lines().find(|line| !line.trim().is_empty())?;
    let is_decoration = |c: char| c.is_whitespace() || "\"'“”„«»*#`.".contains(c);
    let title = line.trim_matches(is_decoration).trim_start_matches("Title:").trim_matches(is_decoration);
    (1..=MAX_WORDS).contains(&title.split_whitespace().count()).then(|| first_words(title))
}

fn first_words(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().take(MAX_WORDS).collect();
    words.join(" ").chars().filter(|c| !c.is_control()).take(MAX_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_is_found_in_what_models_wrap_it_in() {
        for answer in [
            "Trip to Oslo",
            "\n\"Trip to Oslo.\"\n\nI hope that helps!",
            "**Title:** Trip to Oslo",
            "# Trip  to Oslo",
            "```json\n{\"title\": \"Trip to Oslo\"}\n```",
        ] {
            assert_eq!(title_in(answer).as_deref(), Some("Trip to Oslo"), "{answer}");
        }
        assert_eq!(title_in("I am sorry, but I cannot help you with that today."), None);
        assert_eq!(title_in(" \"\" "), None);
    }
}
