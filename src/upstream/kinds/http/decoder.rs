//! Finds the rule for each frame, and decides how the reply has ended.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use super::kept::Kept;
use super::mapper::Mapper;
use super::mapping::Mapping;
use super::rule::Rule;
use super::selector::{Found, Slot};
use super::template::Scope;
use crate::agui::{Ending, Reason};
use crate::upstream::{Decoder, Flow, Frame, Link, Sink, UpstreamError};

pub struct MappedDecoder {
    mapping: Arc<Mapping>,
    mapper: Mapper,
    /// The values of the run, for the request that stops it.
    scope: Scope,
    kept: Kept,
    spans: Vec<Range<usize>>,
    /// For each rule, whether its `after` has been met.
    is_armed: Vec<bool>,
    last: Option<Verdict>,
    /// What the first frame that no rule took was like, without any of its values.
    first_stray: Option<String>,
    has_taken_any: bool,
    may_end: bool,
}

#[derive(Clone, Copy)]
enum Verdict {
    Rule(usize),
    EndMarker,
    Failure,
    NoRule,
}

impl MappedDecoder {
    pub fn new(mapping: Arc<Mapping>, scope: Scope, kept: Kept) -> Self {
        Self {
            mapper: Mapper::new(Arc::clone(&mapping)),
            is_armed: mapping.rules.iter().map(|rule| rule.after.is_empty()).collect(),
            mapping,
            scope,
            kept,
            spans: Vec::new(),
            last: None,
            first_stray: None,
            has_taken_any: false,
            may_end: false,
        }
    }

    fn values_for_stop(&self) -> Scope {
        self.kept.over(&self.mapping.input.used.without_values_of_earlier_runs(&self.scope))
    }

    fn complete(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        if !self.mapper.has_answer {
            let problem = match &self.first_stray {
                Some(stray) => format!("no rule found an answer in the reply, and none took {stray}"),
                None if self.last.is_none() => "the reply is empty".to_owned(),
                None => "no rule found an answer at its pointers".to_owned(),
            };
            return Err(UpstreamError::new(Reason::Malformed, problem + "; `agui-gateway try` shows each frame"));
        }
        self.mapper.complete(out)?;
        Ok(Ending::Success)
    }
}

#[async_trait]
impl Decoder for MappedDecoder {
    fn frame(&mut self, frame: Frame<'_>, out: &mut Sink<'_>) -> Result<Flow, UpstreamError> {
        let mapping = &*self.mapping;
        let json = if frame.event == Frame::TEXT { "" } else { frame.data };
        if json.trim_ascii() == "[DONE]" {
            self.last = Some(Verdict::EndMarker);
            return self.complete(out).map(Flow::End);
        }
        let found = mapping.selector.select(json, &mut self.spans);
        let verdict = judge(mapping, &self.is_armed, frame.event, found);
        self.last = Some(verdict);
        for (rule, is_armed) in mapping.rules.iter().zip(&mut self.is_armed) {
            *is_armed = *is_armed || rule.after.holds(found);
        }
        keep(&mapping.keep, found, &mut self.kept)?;

        let rule = match verdict {
            Verdict::Rule(at) => &mapping.rules[at],
            Verdict::Failure => return Err(UpstreamError::reported(frame.data)),
            Verdict::EndMarker | Verdict::NoRule if found.is_broken => return Err(broken(json)),
            Verdict::EndMarker | Verdict::NoRule => {
                self.first_stray.get_or_insert_with(|| outline(frame));
                return Ok(Flow::More);
            }
        };
        self.has_taken_any = true;
        keep(&rule.keep, found, &mut self.kept)?;
        if rule.fails(found) {
            return Err(UpstreamError::reported(found.text(rule.error).unwrap_or(frame.data.into())));
        }
        if found.is_broken && rule.needs_json() {
            return Err(broken(json));
        }
        self.mapper.apply(rule, frame, found, out)?;
        self.may_end |= rule.may_end;
        if rule.end { self.complete(out).map(Flow::End) } else { Ok(Flow::More) }
    }

    fn eof(&mut self, out: &mut Sink<'_>) -> Result<Ending, UpstreamError> {
        if self.has_taken_any && !self.may_end && self.mapping.rules.iter().any(|rule| rule.end || rule.may_end) {
            return Err(UpstreamError::truncated());
        }
        self.complete(out)
    }

    fn abort(&mut self, out: &mut Sink<'_>) {
        self.mapper.report(out);
    }

    /// A value that an earlier run kept may name that run, so this waits for the reply to have its say.
    fn can_cancel(&self) -> bool {
        let Some(stop) = self.mapping.stop.as_ref().filter(|stop| stop.used.any(&["kept"])) else { return true };
        (self.last.is_some() || !self.kept.is_empty()) && stop.has_all_values(&self.values_for_stop())
    }

    async fn cancel(&mut self, link: &Link) -> Result<(), UpstreamError> {
        let stop = self.mapping.stop.as_ref();
        super::send_aside(&self.mapping, stop, link, &self.values_for_stop()).await
    }

    fn memo(&self) -> Option<Value> {
        (!self.kept.is_empty()).then(|| json!({"kept": self.kept.over(&self.scope).remove("kept")}))
    }

    fn explain_frame(&self) -> Option<&str> {
        Some(match self.last? {
            Verdict::Rule(at) => &self.mapping.rules[at].label,
            Verdict::EndMarker => "the end marker",
            Verdict::Failure => "taken for an error",
            Verdict::NoRule => "no rule",
        })
    }
}

/// The first rule that takes a frame decides. A rule for any frame at all must not show an error as the answer, though.
#[inline]
fn judge(mapping: &Mapping, is_armed: &[bool], event: &str, found: Found<'_>) -> Verdict {
    let takes = |(rule, is_armed): (&Rule, &bool)| *is_armed && rule.takes(event, found);
    let taker = mapping.rules.iter().zip(is_armed).position(takes);
    let [error, kind, event_member] = mapping.failure_signs;
    let says_error = |slot| found.json(slot) == Some("\"error\"");
    match taker {
        Some(at) if mapping.rules[at].is_specific() => Verdict::Rule(at),
        _ if event == "error" || found.is_set(error) || says_error(kind) || says_error(event_member) => {
            Verdict::Failure
        }
        Some(at) if mapping.rules[at].text == Some(Slot::WHOLE) && matches!(event, "end" | "done" | "close") => {
            Verdict::NoRule
        }
        Some(at) => Verdict::Rule(at),
        None => Verdict::NoRule,
    }
}

#[inline]
fn keep(pointers: &[(String, Slot)], found: Found<'_>, kept: &mut Kept) -> Result<(), UpstreamError> {
    for (name, slot) in pointers {
        if let Some(json) = found.json(*slot) {
            kept.set(name, json)?;
        }
    }
    Ok(())
}

fn broken(json: &str) -> UpstreamError {
    match serde_json::from_str::<Value>(json) {
        Err(error) => error.into(),
        Ok(_) => UpstreamError::new(Reason::Malformed, "JSON that cannot be read"),
    }
}

/// Describes a frame for the log, which must not hold the conversation.
fn outline(frame: Frame<'_>) -> String {
    let short = |name: &str| format!("{:?}", &name[..name.floor_char_boundary(40)]);
    let event = if matches!(frame.event, "message" | Frame::TEXT) { "a frame".to_owned() } else { short(frame.event) };
    match serde_json::from_str::<Map<String, Value>>(frame.data) {
        Ok(members) => {
            let names: Vec<String> = members.keys().take(12).map(|name| short(name)).collect();
            format!("{event} with the members {}", names.join(", "))
        }
        Err(_) => format!("{event} that is no JSON object"),
    }
}
