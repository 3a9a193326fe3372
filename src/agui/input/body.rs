//! A request's JSON, parsed apart from its `state`, which stays text.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::InvalidInput;
use crate::agui::State;
use crate::agui::json::{self, Shape};

#[derive(Clone, Copy)]
pub enum StatePlace {
    Top,
    /// In the member `body`, as CopilotKit's single endpoint has it.
    InEnvelope,
}

#[derive(Default)]
pub struct RunBody {
    pub value: Value,
    /// If present, `value` has `null` in its place.
    pub(super) state: Option<(State, Shape)>,
}

impl RunBody {
    /// Takes the member `body` out of an envelope.
    pub fn take_enclosed(&mut self) -> Self {
        Self { value: self.value.get_mut("body").map(Value::take).unwrap_or_default(), state: self.state.take() }
    }

    /// `limit` counts the body itself as a level.
    pub(super) fn check_depth(&self, limit: usize) -> Result<(), InvalidInput> {
        let too_deep = |name: &str| {
            let name: String = name.chars().take(64).collect();
            Err(InvalidInput::new(name, format!("is nested too deeply; the limit is {limit} levels")))
        };
        if self.state.as_ref().is_some_and(|(_, shape)| shape.depth >= limit) {
            return too_deep("state");
        }
        let mut members = self.value.as_object().into_iter().flatten();
        members
            .find(|(_, member)| json::deeper_than(member, limit.saturating_sub(1)))
            .map_or(Ok(()), |(name, _)| too_deep(name))
    }
}

/// A body that has not been parsed yet, so that it can be weighed first.
pub struct BodyText {
    json: Vec<u8>,
    state: Option<(State, Shape)>,
}

impl BodyText {
    /// `json` may start with a byte order mark.
    pub fn new(mut json: Vec<u8>, place: StatePlace) -> Self {
        const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
        /// A smaller body is not worth a second pass.
        const SMALL: usize = 4 << 10;
        if json.starts_with(BYTE_ORDER_MARK) {
            json.drain(..BYTE_ORDER_MARK.len());
        }
        if let Cow::Owned(mended) = json::mend_surrogates(&json) {
            json = mended;
        }
        let state = if json.len() > SMALL { cut_out_state(&mut json, place) } else { None };
        Self { json, state }
    }

    /// See [`Shape::tree_size`].
    pub fn tree_size(&self) -> usize {
        Shape::of(&self.json).tree_size + self.state.as_ref().map_or(0, |(_, shape)| shape.top_size)
    }

    pub fn parse(self) -> serde_json::Result<RunBody> {
        Ok(RunBody { value: serde_json::from_slice(&self.json)?, state: self.state })
    }
}

/// Whatever is wrong with `json` is left for the parser to report.
fn cut_out_state(json: &mut Vec<u8>, place: StatePlace) -> Option<(State, Shape)> {
    let sent = find_state(json, place)?;
    let shape = Shape::of(sent.get().as_bytes());
    let state = match shape.has_white_space {
        true => State::from_text(String::from_utf8(json::compact(sent.get().as_bytes())).ok()?)?,
        false => State::from_compact(sent),
    };
    let start = sent.get().as_ptr().addr() - json.as_ptr().addr();
    let range = start..start + sent.get().len();
    json.splice(range, *b"null");
    json.shrink_to_fit();
    Some((state, shape))
}

fn find_state(json: &[u8], place: StatePlace) -> Option<&RawValue> {
    #[derive(Deserialize)]
    struct Input<'a> {
        #[serde(borrow)]
        state: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        body: Input<'a>,
    }
    let input = match place {
        StatePlace::Top => serde_json::from_slice::<Input<'_>>(json).ok()?,
        StatePlace::InEnvelope => serde_json::from_slice::<Envelope<'_>>(json).ok()?.body,
    };
    Some(input.state)
}
