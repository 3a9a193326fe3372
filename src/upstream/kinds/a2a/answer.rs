//! Turns an agent's artifacts and messages into text, each thing once. Agents repeat themselves in many ways: a task
//! restates its artifacts, an artifact restates the progress messages, and the last status restates either.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::progress::Progress;
use super::text;
use super::thoughts::Thoughts;
use super::wire::{Artifact, Part};
use crate::agui::{Entity, Update, Violation, mint_id};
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
    thoughts: Thoughts,
    /// Whether the client has been given any text in this run.
    has_spoken: bool,
}

/// How an artifact arrives.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    /// As an update that adds to it.
    Appended,
    /// As an update that starts or replaces it.
    Whole,
    /// Within its task, with all the parts that it has gathered.
    Stored,
}

struct Written {
    id: String,
    key: String,
    text: String,
    /// How much of `text` the client has. The rest is held back while it may be a repeat of the progress.
    sent: usize,
}

impl Written {
    /// `earlier` is what runs before a pause have shown.
    fn replace(&mut self, text: String, earlier: &Shown, out: &mut Sink<'_>) -> Step {
        if self.sent > 0
            && let Some(added) = text::addition(&self.text, &text)
        {
            self.text.push_str(added);
            return Ok(());
        }
        // The new text streams as a message of its own, and the old one goes when the run ends.
        let replaced = std::mem::replace(&mut self.key, mint_id());
        out.push(Update::TextEnd { key: &replaced })?;
        out.push(Update::Withdraw(Entity::Message(&replaced)))?;
        let restated = |(length, known): &&(usize, String)| text.get(..*length).is_some_and(|t| digest(t) == *known);
        self.sent = earlier.texts.get(&self.id).filter(restated).map_or(0, |(length, _)| *length);
        self.text = text;
        Ok(())
    }
}

impl Answer {
    pub fn new(status_text: StatusText, earlier: Shown) -> Self {
        Self {
            status_text,
            earlier,
            artifacts: Vec::new(),
            progress: Progress::default(),
            thoughts: Thoughts::default(),
            has_spoken: false,
        }
    }

    pub fn artifact(&mut self, artifact: &Artifact<'_>, arrival: Arrival, last: bool, out: &mut Sink<'_>) -> Step {
        const MAX_ARTIFACTS: usize = 4096;
        let parts = artifact.parts.as_deref().unwrap_or_default();
        let at = match self.artifacts.iter().rposition(|written| written.id == *artifact.artifact_id) {
            Some(at) => at,
            None if self.artifacts.len() >= MAX_ARTIFACTS => return Err(Violation::TooManyOpen),
            None => {
                let id = artifact.artifact_id.to_string();
                out.hold(id.len());
                self.artifacts.push(Written { id, key: mint_id(), text: String::new(), sent: 0 });
                self.artifacts.len() - 1
            }
        };
        let text = if arrival == Arrival::Stored { text::of_stored_artifact(parts) } else { text::of_message(parts) };
        let written = &mut self.artifacts[at];
        // Text that only repeats the progress is never sent, so the run's output would not show it.
        if written.sent == 0 && !self.progress.is_empty() && arrival != Arrival::Stored {
            out.hold(text.len());
        }
        if arrival == Arrival::Appended {
            self.thoughts.add(&text::of_thoughts(parts), out)?;
            written.text.push_str(&text);
        } else {
            self.thoughts.restate(&text::of_thoughts(parts), out)?;
            written.replace(text, &self.earlier, out)?;
        }
        self.release(at, last, out)?;
        self.other_parts(parts, Some(artifact), arrival == Arrival::Appended, out)
    }

    /// Takes back the artifacts that the finished task no longer has.
    pub fn keep_only(&self, artifacts: &[Artifact<'_>], out: &mut Sink<'_>) -> Step {
        let is_kept = |written: &&Written| artifacts.iter().any(|artifact| *artifact.artifact_id == written.id);
        let mut gone = self.artifacts.iter().filter(|written| !is_kept(written));
        gone.try_for_each(|written| out.push(Update::Withdraw(Entity::Message(&written.key))))
    }

    pub fn has_spoken(&self) -> bool {
        self.has_spoken
    }

    /// A working status.
    pub fn progress(&mut self, parts: &[Part<'_>], out: &mut Sink<'_>) -> Step {
        if self.status_text != StatusText::Ignore {
            self.thoughts.add(&text::of_thoughts(parts), out)?;
            self.progress_text(&text::of_message(parts), out)?;
        }
        self.other_parts(parts, None, false, out)
    }

    pub fn progress_text(&mut self, text: &str, out: &mut Sink<'_>) -> Step {
        if self.status_text == StatusText::Ignore || text.is_empty() || self.progress.is_summed_up_by(text) {
            return Ok(());
        }
        self.thoughts.end(out)?;
        if !self.progress.is_continued_by(text) {
            self.end_progress(out)?;
            self.progress.start_message(mint_id());
        }
        let key = self.progress.key.as_str();
        out.push(match self.status_text {
            StatusText::Reasoning => Update::Reasoning { key, delta: text },
            _ => Update::Text { key, delta: text },
        })?;
        self.has_spoken = true;
        self.progress.add(text);
        Ok(())
    }

    /// A whole message: the agent's reply, or its last word on a task.
    pub fn message(&mut self, parts: &[Part<'_>], out: &mut Sink<'_>) -> Step {
        self.release_all(out)?;
        self.thoughts.restate(&text::of_thoughts(parts), out)?;
        let text = text::of_message(parts);
        let mut artifacts = self.artifacts.iter().map(|written| written.text.as_str());
        let repeats = |said: &str| text::addition(said.trim(), text.trim()) == Some("");
        let repeats_progress = self.told_as_progress().is_some_and(|told| told.is_repeated_by(&text));
        if !text.is_empty() && !repeats_progress && !artifacts.any(repeats) {
            self.thoughts.end(out)?;
            self.end_progress(out)?;
            self.has_spoken = true;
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

    fn told_as_progress(&self) -> Option<&Progress> {
        Some(&self.progress).filter(|progress| self.status_text == StatusText::Text && !progress.is_empty())
    }

    fn release(&mut self, at: usize, last: bool, out: &mut Sink<'_>) -> Step {
        let Written { text, sent, .. } = &self.artifacts[at];
        let repeats = |told: &Progress| if last { told.is_repeated_by(text) } else { told.may_be_repeated_by(text) };
        if *sent == 0 && self.told_as_progress().is_some_and(repeats) {
            return Ok(());
        }
        if *sent < text.len() {
            self.has_spoken = true;
            self.thoughts.end(out)?;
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
    pub fn other_parts(
        &mut self,
        parts: &[Part<'_>],
        of: Option<&Artifact<'_>>,
        append: bool,
        out: &mut Sink<'_>,
    ) -> Step {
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
