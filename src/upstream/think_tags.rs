//! Servers without a reasoning parser leave the model's `<think>...</think>` at the start of its text, and runtimes
//! pass that on. Where the chat template has opened the tag, only the closing one arrives.

use std::collections::VecDeque;
use std::mem::take;

use crate::agui::{Content, Entity, Marks, Message, Receiver, Role, Update, Violation, mint_id};
use crate::toml_reader::Section;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// How many of an answer's newest messages are followed at once.
const MAX_TEXTS: usize = 64;

type Step = Result<(), Violation>;

/// Stands between every decoder and its receiver, and holds back only what may yet turn out to be a tag.
#[derive(Clone, Default)]
pub struct ThinkTags {
    is_off: bool,
    /// The operator says that the template opens the tag.
    starts_thinking: bool,
    texts: VecDeque<Text>,
}

/// One message of the answer.
#[derive(Clone, Default)]
struct Text {
    key: String,
    subagent: Option<String>,
    place: Place,
    held: String,
    /// The key of its reasoning, while that is open.
    thought: Option<String>,
    /// The key of its reasoning, once that has ended.
    told_thought: Option<String>,
    has_said: bool,
    was_opened: bool,
    /// Where its answer goes, once what was said under `key` has turned out to be reasoning.
    new_key: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Inside,
    /// In text without an opening tag, which a closing one may yet show to have been reasoning.
    Unopened,
    /// In the blank lines that follow the closing tag.
    After,
    Answer,
}

impl ThinkTags {
    pub fn read(section: &mut Section<'_>) -> Self {
        let (is_on, starts_thinking) =
            (section.get("think_tags").unwrap_or(true), section.get("starts_thinking").unwrap_or(false));
        Self { is_off: !is_on && !starts_thinking, starts_thinking, texts: VecDeque::new() }
    }

    #[inline]
    pub(super) fn route(&mut self, update: Update<'_>, marks: Marks<'_>, out: &mut dyn Receiver) -> Step {
        match update {
            _ if self.is_off => out.receive(update, marks),
            Update::Text { key, delta } if !delta.is_empty() => {
                let starts_thinking = self.starts_thinking;
                self.text(key, marks, out)?.add(delta, starts_thinking, marks, out)
            }
            update => self.route_other(update, marks, out),
        }
    }

    /// Lets go of what is held, since no more text will follow it.
    pub(super) fn flush(&mut self, out: &mut dyn Receiver) -> Step {
        self.texts.iter_mut().try_for_each(|text| text.flush(out))
    }

    /// Whether the newest message has had nothing but tagged reasoning.
    pub(super) fn has_only_thought(&self) -> bool {
        self.texts.back().is_some_and(|text| matches!(text.place, Place::Inside | Place::After))
    }

    pub(super) fn new_key_of(&self, key: &str) -> Option<&str> {
        self.texts.iter().rfind(|text| text.key == key)?.new_key.as_deref()
    }

    /// What is left of a whole message's text without its tagged reasoning.
    pub(super) fn answer_in<'t>(&self, text: &'t str) -> &'t str {
        let is_opened = self.starts_thinking || text.trim_start().starts_with(OPEN);
        match text.split_once(CLOSE) {
            _ if self.is_off => text,
            Some((before, after)) if is_opened || !is_mention(before, after) => after.trim_start_matches(['\r', '\n']),
            None if text.trim_start().strip_prefix(OPEN).is_some_and(|rest| !goes_on_a_sentence(rest)) => "",
            _ => text,
        }
    }

    #[inline]
    fn text(&mut self, key: &str, marks: Marks<'_>, out: &mut dyn Receiver) -> Result<&mut Text, Violation> {
        if let Some(at) = self.texts.iter().rposition(|text| text.key == key) {
            return Ok(&mut self.texts[at]);
        }
        if self.texts.len() == MAX_TEXTS
            && let Some(mut oldest) = self.texts.pop_front()
        {
            oldest.flush(out)?;
        }
        let at = self.texts.len();
        let subagent = marks.subagent.map(str::to_owned);
        self.texts.push_back(Text { key: key.to_owned(), subagent, ..Text::default() });
        Ok(&mut self.texts[at])
    }

    /// An update that names a message comes after all of that message's text, and under its present key.
    fn route_other(&mut self, update: Update<'_>, marks: Marks<'_>, out: &mut dyn Receiver) -> Step {
        match update {
            Update::TextStart { key, role, .. } if role != Role::Assistant => {
                self.text(key, marks, out)?.place = Place::Answer;
                out.receive(update, marks)
            }
            // A runtime may read the tags too, once it has streamed them, and then reports the same reasoning whole.
            Update::Reasoning { delta, .. } if self.has_just_told(delta, out) => Ok(()),
            Update::TextEnd { key } => {
                let key = self.settle(key, out)?;
                out.receive(Update::TextEnd { key }, marks)
            }
            Update::ToolCall { key, name, parent: Some(parent) } => {
                let parent = Some(self.settle(parent, out)?);
                out.receive(Update::ToolCall { key, name, parent }, marks)
            }
            Update::Encrypted { entity: Entity::Message(key), value } => {
                let entity = Entity::Message(self.settle(key, out)?);
                out.receive(Update::Encrypted { entity, value }, marks)
            }
            Update::Withdraw(Entity::Message(key)) => {
                let entity = Entity::Message(self.settle(key, out)?);
                out.receive(Update::Withdraw(entity), marks)
            }
            Update::Rewrite(mut message) if message.role == Role::Assistant => {
                message.id = self.settle(&message.id, out)?.to_owned();
                self.take_out_reasoning(&mut message);
                out.receive(Update::Rewrite(message), marks)
            }
            Update::SubagentEnd { id, .. } => {
                let mut its_texts = self.texts.iter_mut().filter(|text| text.subagent.as_deref() == Some(id));
                its_texts.try_for_each(|text| text.flush(out))?;
                out.receive(update, marks)
            }
            update => out.receive(update, marks),
        }
    }

    fn has_just_told(&self, reasoning: &str, out: &dyn Receiver) -> bool {
        let Some(key) = self.texts.back().and_then(|text| text.told_thought.as_deref()) else { return false };
        out.transcript().message(key).is_some_and(|told| told.text().trim() == reasoning.trim())
    }

    fn settle<'k>(&'k mut self, key: &'k str, out: &mut dyn Receiver) -> Result<&'k str, Violation> {
        let Some(text) = self.texts.iter_mut().rfind(|text| text.key == key) else { return Ok(key) };
        text.flush(out)?;
        Ok(text.present_key())
    }

    fn take_out_reasoning(&self, message: &mut Message) {
        if let Some(Content::Text(text)) = &mut message.content {
            let start = text.len() - self.answer_in(text).len();
            text.drain(..start);
        }
    }
}

impl Text {
    fn present_key(&self) -> &str {
        self.new_key.as_deref().unwrap_or(&self.key)
    }

    #[inline]
    fn add(&mut self, delta: &str, starts_thinking: bool, marks: Marks<'_>, out: &mut dyn Receiver) -> Step {
        match self.place {
            Place::Answer => self.say(delta, marks, out),
            Place::Unopened if self.held.is_empty() && !delta.contains('>') => self.say(delta, marks, out),
            Place::Inside if self.held.is_empty() && !delta.contains('<') => self.think(delta, marks, out),
            _ => self.add_near_tags(delta, starts_thinking, marks, out),
        }
    }

    fn add_near_tags(&mut self, delta: &str, starts_thinking: bool, marks: Marks<'_>, out: &mut dyn Receiver) -> Step {
        let mut joined = take(&mut self.held);
        let mut rest = delta;
        if !joined.is_empty() {
            joined.push_str(delta);
            rest = &joined;
        }
        if self.place == Place::Start {
            match rest.trim_start() {
                start if let Some(thought) = start.strip_prefix(OPEN) => {
                    (self.place, self.was_opened) = (Place::Inside, true);
                    rest = thought;
                }
                start if OPEN.starts_with(start) && rest.len() < 4 * OPEN.len() => {
                    self.held.push_str(rest);
                    return Ok(());
                }
                _ if starts_thinking => self.place = Place::Inside,
                _ => self.place = Place::Unopened,
            }
        }
        if self.place == Place::Unopened {
            rest = self.look_for_closing_tag(rest, false, out)?;
        }
        if self.place == Place::Inside {
            let Some((thought, answer)) = rest.split_once(CLOSE) else {
                let tag = rest.rfind('<').filter(|&at| CLOSE.starts_with(&rest[at..])).unwrap_or(rest.len());
                self.held.push_str(&rest[tag..]);
                return self.think(&rest[..tag], marks, out);
            };
            self.think(thought, marks, out)?;
            self.place = Place::After;
            rest = answer;
        }
        self.answer(rest, marks, out)
    }

    /// If `delta` completes a closing tag, the text so far is taken back and told as reasoning. Returns what is left.
    fn look_for_closing_tag<'d>(
        &mut self,
        delta: &'d str,
        is_last: bool,
        out: &mut dyn Receiver,
    ) -> Result<&'d str, Violation> {
        if !delta.contains('>') {
            return Ok(delta);
        }
        let so_far = out.transcript().this_turn().iter().rfind(|message| message.id == self.key);
        if self.has_said && so_far.is_none() {
            // It went out under another id, so there is no telling what came before.
            self.place = Place::Answer;
            return Ok(delta);
        }
        let said = so_far.filter(|_| self.has_said).map(Message::text).unwrap_or_default();
        let tail = &said[said.ceil_char_boundary(said.len().saturating_sub(CLOSE.len() - 1))..];
        let mut ends = delta.match_indices('>').map(|(at, _)| delta.split_at(at + 1));
        let completes_tag = |head: &str| match CLOSE.strip_suffix(head) {
            Some(begun) => tail.ends_with(begun),
            None => head.ends_with(CLOSE),
        };
        let Some((through_tag, answer)) = ends.find(|(head, _)| completes_tag(head)) else { return Ok(delta) };
        if !is_last && matches!(answer, "" | " ") {
            self.held.push_str(delta);
            return Ok("");
        }
        let whole = [&said, through_tag].concat();
        let thought = &whole[..whole.len() - CLOSE.len()];
        if is_mention(thought, answer) {
            self.place = Place::Answer;
            return Ok(delta);
        }
        let subagent = self.subagent.clone();
        let marks = Marks { subagent: subagent.as_deref(), extra: None };
        if self.has_said {
            tracing::info!("a model's text turned out to be reasoning; `starts_thinking = true` shows it so at once");
            out.count_repair();
            out.receive(Update::Withdraw(Entity::Message(&self.key)), marks)?;
            out.receive(Update::TextEnd { key: &self.key }, marks)?;
            self.new_key = Some(mint_id());
        }
        self.think(thought, marks, out)?;
        self.place = Place::After;
        Ok(answer)
    }

    fn flush(&mut self, out: &mut dyn Receiver) -> Step {
        let (held, subagent) = (take(&mut self.held), self.subagent.clone());
        let marks = Marks { subagent: subagent.as_deref(), extra: None };
        match self.place {
            _ if held.is_empty() => {}
            Place::Inside => self.think(&held, marks, out)?,
            Place::Unopened => {
                let rest = self.look_for_closing_tag(&held, true, out)?;
                self.answer(rest, marks, out)?;
            }
            _ => self.say(&held, marks, out)?,
        }
        self.take_back_mention(marks, out)?;
        self.stop_thinking(marks, out)
    }

    /// An opening tag that is never closed, and after which a sentence goes on, was the answer's first word.
    fn take_back_mention(&mut self, marks: Marks<'_>, out: &mut dyn Receiver) -> Step {
        let Some(key) = self.thought.clone().filter(|_| self.was_opened && self.place == Place::Inside) else {
            return Ok(());
        };
        let thought = out.transcript().message(&key).map(Message::text).filter(|text| goes_on_a_sentence(text));
        let Some(answer) = thought.map(|thought| [OPEN, &thought].concat()) else { return Ok(()) };
        self.stop_thinking(marks, out)?;
        out.receive(Update::Withdraw(Entity::Reasoning(&key)), marks)?;
        self.place = Place::Answer;
        self.say(&answer, marks, out)
    }

    fn answer(&mut self, mut text: &str, marks: Marks<'_>, out: &mut dyn Receiver) -> Step {
        if self.place == Place::After {
            self.stop_thinking(marks, out)?;
            text = text.trim_start_matches(['\r', '\n']);
            self.place = if text.is_empty() { Place::After } else { Place::Answer };
        }
        if text.is_empty() { Ok(()) } else { self.say(text, marks, out) }
    }

    #[inline]
    fn say(&mut self, delta: &str, marks: Marks<'_>, out: &mut dyn Receiver) -> Step {
        self.has_said = true;
        out.receive(Update::Text { key: self.present_key(), delta }, marks)
    }

    #[inline]
    fn think(&mut self, delta: &str, marks: Marks<'_>, out: &mut dyn Receiver) -> Step {
        out.receive(Update::Reasoning { key: self.thought.get_or_insert_with(mint_id), delta }, marks)
    }

    fn stop_thinking(&mut self, marks: Marks<'_>, out: &mut dyn Receiver) -> Step {
        let Some(key) = self.thought.take() else { return Ok(()) };
        let key = self.told_thought.insert(key);
        out.receive(Update::ReasoningEnd { key }, Marks { extra: None, ..marks })
    }
}

/// Whether a closing tag that was never opened is a word of the answer: quoted, in code, or within a sentence.
fn is_mention(before: &str, after: &str) -> bool {
    let is_quoted = before.ends_with(['`', '"', '\'', '“', '‘', '«', '「', '(', '[', '*', '_', '/', '='])
        || before.matches("```").count() % 2 == 1;
    let line = before.rsplit('\n').next().unwrap_or_default().trim_end();
    let continues_a_sentence =
        before.ends_with(char::is_whitespace) && !line.is_empty() && !line.ends_with(['.', '!', '?', '。']);
    let stands_in_unspaced_script = line.ends_with(|c: char| c.is_alphabetic() && c >= '\u{2E80}')
        && after.starts_with(|c: char| c.is_alphabetic() && c >= '\u{2E80}');
    before.contains(OPEN) || is_quoted || continues_a_sentence || stands_in_unspaced_script || goes_on_a_sentence(after)
}

fn goes_on_a_sentence(after_tag: &str) -> bool {
    after_tag.starts_with(['.', ',', ';', ':', ')', '?', '。', '，'])
        || after_tag.strip_prefix(' ').is_some_and(|word| word.starts_with(char::is_lowercase))
}
