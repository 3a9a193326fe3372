//! Servers without a reasoning parser leave the model's `<think>...</think>` at the start of its text.

use crate::agui::Violation;
use crate::upstream::Sink;
use crate::upstream::kinds::model::Reply;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Holds back only what may yet turn out to be a tag.
pub struct ThinkTags {
    place: Place,
    held: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    Inside,
    /// In the blank lines that follow the closing tag.
    After,
    Answer,
}

impl ThinkTags {
    pub fn new(enabled: bool) -> Self {
        Self { place: if enabled { Place::Start } else { Place::Answer }, held: String::new() }
    }

    #[inline]
    pub fn route(&mut self, delta: &str, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        if self.place == Place::Answer {
            return reply.say(delta, out);
        }
        let text = std::mem::take(&mut self.held) + delta;
        let mut rest = text.as_str();
        if self.place == Place::Start {
            match rest.trim_start() {
                start if start.starts_with(OPEN) => (self.place, rest) = (Place::Inside, &start[OPEN.len()..]),
                start if OPEN.starts_with(start) && text.len() < 4 * OPEN.len() => {
                    self.held = text;
                    return Ok(());
                }
                _ => self.place = Place::Answer,
            }
        }
        if self.place == Place::Inside {
            let Some((thought, answer)) = rest.split_once(CLOSE) else {
                let tag = rest.rfind('<').filter(|&at| CLOSE.starts_with(&rest[at..])).unwrap_or(rest.len());
                self.held.push_str(&rest[tag..]);
                return reply.think(&rest[..tag], out);
            };
            reply.think(thought, out)?;
            (self.place, rest) = (Place::After, answer);
        }
        if self.place == Place::After {
            rest = rest.trim_start_matches(['\r', '\n']);
            self.place = if rest.is_empty() { Place::After } else { Place::Answer };
        }
        reply.say(rest, out)
    }

    /// Lets go of what is held, since no more text will follow it.
    pub fn flush(&mut self, reply: &mut Reply, out: &mut Sink<'_>) -> Result<(), Violation> {
        let held = std::mem::take(&mut self.held);
        if self.place == Place::Inside { reply.think(&held, out) } else { reply.say(&held, out) }
    }
}
