//! `titles`: once a thread has its first answer, the model names it in a run of its own, of which nothing is stored.

use std::sync::Arc;
use std::time::Instant;

use super::claim::Claim;
use super::drive::take_steps;
use super::finish::finish;
use super::output::Output;
use super::screening::Screened;
use super::{RunContext, suggestion};
use crate::agui::{Content, Ending, Message, Role, RunInput, Transcript, mint_id};
use crate::store::{self, Store};
use crate::thread::Purpose;

const INSTRUCTION: &str = "Write a title of two to five words for this conversation, in the user's language. \
    Answer with the title alone.";
const MAX_WORDS: usize = 8;
const MAX_CHARACTERS: usize = 80;

/// What the model is asked. `None` unless this is the run after which the thread gets its name.
pub(super) fn material(context: &RunContext, claim: &mut Claim, out: &Output, ending: &Ending) -> Option<Vec<Message>> {
    let wants_name = context.agent.titles && context.purpose == Purpose::Chat && claim.thread.name.is_none();
    let is_due = wants_name && ending.is_complete() && claim.thread.machine.claim_title();
    is_due.then(|| opening_and_instruction(out.sequencer.transcript()))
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

/// `context` is that of the run which has just ended. The caller pays the tokens, but not a place or a request.
pub(super) fn start(mut context: Box<RunContext>, thread_uuid: String, messages: Vec<Message>) {
    let (engine, thread_id) = (Arc::clone(&context.engine), context.input.thread_id.clone());
    context.input =
        RunInput { thread_id: thread_id.clone(), run_id: "title".to_owned(), messages, ..RunInput::default() };
    context.purpose = Purpose::Title;
    context.received = Instant::now();
    context.memory = context.memory.split_off(0);
    context.hints.lock().clear();
    engine.live.runs.tasks.clone().spawn(async move {
        let request_id = context.request_id.clone();
        let title = ask_for_title(context).await;
        if let Err(error) = name_thread(&*engine.store, &thread_id, &thread_uuid, title).await {
            tracing::warn!(request_id, %error, "the thread's title could not be stored");
        }
    });
}

async fn ask_for_title(context: Box<RunContext>) -> Option<String> {
    let engine = &context.engine;
    let permit = engine.quotas.take_place(context.config.limits.total_runs).ok()?;
    let mut run = suggestion::open_unstored(context, Screened::default(), permit).await.ok()?;
    let ending = take_steps(&mut run).await?;
    let said = run.out.sequencer.transcript().added();
    let answer = said.iter().rfind(|message| message.role == Role::Assistant && ending.is_complete());
    let title = answer.and_then(|answer| title_in(&answer.text()));
    finish(run, ending).await;
    title
}

/// Unless its user has named it meanwhile, or deleted it and used its id again. With no title, its first words serve.
async fn name_thread(store: &dyn Store, id: &str, uuid: &str, title: Option<String>) -> store::Result<()> {
    let Some(thread) = store.thread(id).await?.filter(|thread| thread.uuid == uuid && thread.name.is_none()) else {
        return Ok(());
    };
    let title = title.unwrap_or_else(|| first_words(&thread.preview));
    if title.is_empty() { Ok(()) } else { store.rename(&thread, Some(title)).await }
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
