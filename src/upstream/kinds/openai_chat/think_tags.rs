//! Servers without a reasoning parser leave the model's `<think>...</think>` at the start of its text. Where the chat
//! template has opened the tag, only the closing one arrives.

use crate::agui::{Update, Violation};
use crate::upstream::Sink;
use crate::upstream::kinds::model::Reply;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Holds back only what may yet turn out to be a tag.
#[derive(Clone)]
pub struct ThinkTags {
    place: Place,
    held: String,
    /// The operator says that the template opens the tag.
    starts_thinking: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    Inside,
    /// In text without an opening tag, which a closing one may yet show to have been reasoning.
    Unopened,
    /// In the blank lines that follow the closing tag.
    After,
    Answer,
}

impl ThinkTags {
    pub fn new(enabled: bool, starts_thinking: bool) -> Self {
        let place = if enabled || starts_thinking { Place::Start } else { Place::Answer };
        Self { place, held: String::new(), starts_thinking }
    }

    #[inline]
    pub fn route(&mut self, delta: &str, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        match self.place {
            Place::Answer => reply.say(delta, out),
            Place::Unopened if !delta.contains('>') => reply.say(delta, out),
            _ => self.route_near_tags(delta, reply, out),
        }
    }

    fn route_near_tags(&mut self, delta: &str, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        let text = std::mem::take(&mut self.held) + delta;
        let mut rest = text.as_str();
        if self.place == Place::Start {
            match rest.trim_start() {
                start if let Some(thought) = start.strip_prefix(OPEN) => {
                    self.place = Place::Inside;
                    rest = thought;
                }
                start if OPEN.starts_with(start) && text.len() < 4 * OPEN.len() => {
                    self.held = text;
                    return Ok(());
                }
                _ if self.starts_thinking => self.place = Place::Inside,
                _ => self.place = Place::Unopened,
            }
        }
        if self.place == Place::Unopened {
            rest = self.look_for_closing_tag(rest, reply, out)?;
        }
        if self.place == Place::Inside {
            let Some((thought, answer)) = rest.split_once(CLOSE) else {
                let tag = rest.rfind('<').filter(|&at| CLOSE.starts_with(&rest[at..])).unwrap_or(rest.len());
                self.held.push_str(&rest[tag..]);
                return reply.think(&rest[..tag], out);
            };
            reply.think(thought, out)?;
            self.place = Place::After;
            rest = answer;
        }
        if self.place == Place::After {
            rest = rest.trim_start_matches(['\r', '\n']);
            self.place = if rest.is_empty() { Place::After } else { Place::Answer };
        }
        reply.say(rest, out)
    }

    /// If `delta` completes a closing tag, the text so far is taken back and told as reasoning. Returns what is left.
    fn look_for_closing_tag<'d>(
        &mut self,
        delta: &'d str,
        reply: &mut Reply,
        out: &mut Sink<'_>,
    ) -> Result<&'d str, Violation> {
        let said = out.transcript().message(reply.message_key()).map(|message| message.text()).unwrap_or_default();
        let tail = &said[said.ceil_char_boundary(said.len().saturating_sub(CLOSE.len() - 1))..];
        let Some(tag) = [tail, delta].concat().find(CLOSE) else { return Ok(delta) };
        let (through_tag, answer) = delta.split_at(tag + CLOSE.len() - tail.len());
        let whole = [&said, through_tag].concat();
        let thought = &whole[..whole.len() - CLOSE.len()];
        // An answer may talk about the tags.
        if thought.contains(OPEN) || thought.ends_with(['`', '"', '\'']) || thought.matches("```").count() % 2 == 1 {
            self.place = Place::Answer;
            return Ok(delta);
        }
        if !said.is_empty() {
            tracing::info!("a model's text turned out to be reasoning; `starts_thinking = true` shows it so at once");
            out.count_repair();
            out.push(Update::Withdraw(reply.message()))?;
            reply.next_message(out)?;
        }
        reply.think(thought, out)?;
        self.place = Place::After;
        Ok(answer)
    }

    /// Lets go of what is held, since no more text will follow it.
    pub fn flush(&mut self, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        let held = std::mem::take(&mut self.held);
        if self.place == Place::Inside { reply.think(&held, out) } else { reply.say(&held, out) }
    }
}
