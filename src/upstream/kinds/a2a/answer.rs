//! Turns an agent's artifacts and messages into text, each thing once. Agents repeat themselves in many ways: a task
//! restates its artifacts, an artifact restates the progress messages, and the last status restates either.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::wire::{Artifact, Part, text_of};
use crate::agui::{Update, Violation, mint_id};
use crate::upstream::Sink;

/// What to make of the text in a working task's status, which may be progress or the answer itself.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StatusText {
    #[default]
    Text,
    Reasoning,
    Ignore,
}

/// What the client has been given of a task. It is kept across a pause, after which the task may be restated.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Shown {
    /// The length and digest of each artifact's text.
    texts: BTreeMap<String, (usize, String)>,
    /// The digests of data and file parts.
    parts: BTreeSet<String>,
}

pub struct Answer {
    status_text: StatusText,
    earlier: Shown,
    artifacts: Vec<Written>,
    progress: Progress,
}

struct Written {
    id: String,
    key: String,
    text: String,
    /// How much of `text` the client has. The rest is held back while it may be a repeat of the progress.
    sent: usize,
}

/// The latest message made of working statuses.
#[derive(Default)]
struct Progress {
    key: String,
    text: String,
    /// Where in `text` the latest status begins.
    latest: usize,
    open: bool,
}

impl Progress {
    /// The ways in which an agent repeats it.
    fn versions(&self) -> [&str; 2] {
        [&self.text, &self.text[self.latest..]]
    }

    /// Statuses may be the tokens of one answer or separate remarks. Two phrases that would run together are remarks.
    fn is_continued_by(&self, next: &str) -> bool {
        let is_phrase = |text: &str| text.trim().contains(' ');
        let run_together = !self.text.ends_with(char::is_whitespace) && next.starts_with(char::is_uppercase);
        self.open && !(run_together && is_phrase(&self.text[self.latest..]) && is_phrase(next))
    }
}

impl Answer {
    pub fn new(status_text: StatusText, earlier: Shown) -> Self {
        Self { status_text, earlier, artifacts: Vec::new(), progress: Progress::default() }
    }

    pub fn artifact(&mut self, artifact: &Artifact<'_>, append: bool, last: bool, out: &mut Sink<'_>) -> Step {
        const MAX_ARTIFACTS: usize = 4096;
        let parts = artifact.parts.as_deref().unwrap_or_default();
        let at = match self.artifacts.iter().rposition(|written| written.id == *artifact.artifact_id) {
            Some(at) => at,
            None if self.artifacts.len() >= MAX_ARTIFACTS => return Err(Violation::TooManyOpen),
            None => {
                let id = artifact.artifact_id.to_string();
                self.artifacts.push(Written { id, key: mint_id(), text: String::new(), sent: 0 });
                self.artifacts.len() - 1
            }
        };
        let (written, text) = (&mut self.artifacts[at], text_of(parts));
        if append {
            written.text.push_str(&text);
        } else if written.sent > 0 && text.starts_with(&written.text) {
            written.text = text;
        } else {
            // Text that has been sent cannot be taken back, so a replacement is a new message.
            out.push(Update::TextEnd { key: &std::mem::replace(&mut written.key, mint_id()) })?;
            let restated =
                |(length, known): &&(usize, String)| text.get(..*length).is_some_and(|t| digest(t) == *known);
            written.sent = self.earlier.texts.get(&written.id).filter(restated).map_or(0, |(length, _)| *length);
            written.text = text;
        }
        self.release(at, last, out)?;
        self.other_parts(parts, Some(artifact), append, out)
    }

    pub fn progress(&mut self, parts: &[Part<'_>], out: &mut Sink<'_>) -> Step {
        let text = text_of(parts);
        let sums_up = self.progress.latest > 0 && text == self.progress.text;
        if self.status_text != StatusText::Ignore && !text.is_empty() && !sums_up {
            if !self.progress.is_continued_by(&text) {
                self.end_progress(out)?;
                self.progress = Progress { key: mint_id(), open: true, ..Progress::default() };
            }
            let (key, delta) = (self.progress.key.as_str(), text.as_str());
            out.push(match self.status_text {
                StatusText::Reasoning => Update::Reasoning { key, delta },
                _ => Update::Text { key, delta },
            })?;
            self.progress.latest = self.progress.text.len();
            self.progress.text.push_str(&text);
        }
        self.other_parts(parts, None, false, out)
    }

    /// A whole message: the agent's reply, or its last word on a task.
    pub fn message(&mut self, parts: &[Part<'_>], out: &mut Sink<'_>) -> Step {
        self.release_all(out)?;
        let text = text_of(parts);
        let artifacts = self.artifacts.iter().map(|written| written.text.as_str());
        if !artifacts.chain(self.told_as_progress()).any(|said| said.trim() == text.trim()) {
            self.end_progress(out)?;
            let key = mint_id();
            out.push(Update::Text { key: &key, delta: &text })?;
            out.push(Update::TextEnd { key: &key })?;
        }
        self.other_parts(parts, None, false, out)
    }

    pub fn release_all(&mut self, out: &mut Sink<'_>) -> Step {
        (0..self.artifacts.len()).try_for_each(|at| self.release(at, true, out))
    }

    pub fn shown(&self) -> Shown {
        let mut shown = self.earlier.clone();
        shown.texts.extend(self.artifacts.iter().map(|w| (w.id.clone(), (w.text.len(), digest(&w.text)))));
        shown
    }

    fn told_as_progress(&self) -> impl Iterator<Item = &str> {
        self.progress.versions().into_iter().filter(|_| self.status_text == StatusText::Text)
    }

    fn release(&mut self, at: usize, last: bool, out: &mut Sink<'_>) -> Step {
        let Written { text, sent, .. } = &self.artifacts[at];
        let repeats = |told: &str| if last { told.trim() == text.trim() } else { told.starts_with(text.as_str()) };
        if *sent == 0 && self.told_as_progress().any(repeats) {
            return Ok(());
        }
        if *sent < text.len() {
            self.end_progress(out)?;
        }
        let Written { key, text, sent, .. } = &mut self.artifacts[at];
        out.push(Update::Text { key, delta: &text[std::mem::replace(sent, text.len())..] })?;
        if last { out.push(Update::TextEnd { key }) } else { Ok(()) }
    }

    fn end_progress(&mut self, out: &mut Sink<'_>) -> Step {
        if !std::mem::take(&mut self.progress.open) {
            return Ok(());
        }
        out.push(Update::ReasoningEnd { key: &self.progress.key })?;
        out.push(Update::TextEnd { key: &self.progress.key })
    }

    /// Data and files. An appended one is new even if it equals an earlier one.
    fn other_parts(&mut self, parts: &[Part<'_>], of: Option<&Artifact<'_>>, append: bool, out: &mut Sink<'_>) -> Step {
        for (name, mut members) in parts.iter().filter_map(Part::as_event) {
            members.extend(of.map(|artifact| ("artifactId".to_owned(), Value::from(&*artifact.artifact_id))));
            let mut value = Value::Object(members);
            if self.earlier.parts.insert(digest(&value.to_string())) || append {
                if let Some(title) = of.and_then(|artifact| artifact.name.present()) {
                    value["artifactName"] = title.into();
                }
                out.push(Update::Custom { name, value: &value })?;
            }
        }
        Ok(())
    }
}

type Step = Result<(), Violation>;

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}
