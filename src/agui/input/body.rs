//! A request's JSON, parsed apart from its `state`, which stays text.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::InvalidInput;
use crate::agui::State;
use crate::agui::json::{self, Scanner, Shape};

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
    pub(super) state: Option<State>,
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
        if self.state.as_ref().is_some_and(|state| state.shape().depth >= limit) {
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
    /// With the place in `json` where `null` stands for it.
    state: Option<(State, usize)>,
}

const NULL: &[u8] = b"null";

impl BodyText {
    /// `json` may start with a byte order mark. `last_state` gives the state that a thread is likely to have.
    pub fn new(mut json: Vec<u8>, place: StatePlace, last_state: impl FnOnce(&str) -> Option<State>) -> Self {
        const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
        /// A smaller body is not worth a second pass.
        const SMALL: usize = 4 << 10;
        if json.starts_with(BYTE_ORDER_MARK) {
            json.drain(..BYTE_ORDER_MARK.len());
        }
        if let Cow::Owned(mended) = json::mend_surrogates(&json) {
            json = mended;
        }
        let found = if json.len() > SMALL { find_state(&json, place, last_state) } else { None };
        let state = found.map(|(state, range)| {
            json.splice(range.clone(), NULL.iter().copied());
            json.shrink_to_fit();
            (state, range.start)
        });
        Self { json, state }
    }

    /// See [`Shape::tree_size`].
    pub fn tree_size(&self) -> usize {
        Shape::of(&self.json).tree_size + self.state.as_ref().map_or(0, |(state, _)| state.shape().top_size)
    }

    pub fn parse(self) -> serde_json::Result<RunBody> {
        let Self { mut json, state } = self;
        match (serde_json::from_slice(&json), state) {
            (Ok(value), state) => Ok(RunBody { value, state: state.map(|(state, _)| state) }),
            (Err(error), None) => Err(error),
            // The message names a place, which has to be that in the text as it was sent.
            (Err(error), Some((state, at))) => {
                json.splice(at..at + NULL.len(), state.text().bytes());
                Err(serde_json::from_slice::<IgnoredAny>(&json).err().unwrap_or(error))
            }
        }
    }
}

/// Whatever is wrong with `json` is left for the parser to report.
fn find_state(
    json: &[u8],
    place: StatePlace,
    last_state: impl FnOnce(&str) -> Option<State>,
) -> Option<(State, Range<usize>)> {
    let input = match place {
        StatePlace::Top => json,
        StatePlace::InEnvelope => json::from_member(json, "body")?,
    };
    let is_enclosed = |text: &&[u8]| matches!(text.first(), Some(b'{' | b'[' | b'"'));
    let sent = json::from_member(input, "state").filter(is_enclosed).filter(|sent| !sent.starts_with(b"{}"))?;
    let start = json.len() - sent.len();

    // A page mostly sends the state back as it is, and then it need not be checked or kept a second time.
    let thread_id = json::from_member(input, "threadId")
        .and_then(|id| serde_json::from_slice::<String>(&id[..json::string_length(id)]).ok());
    if let Some(last) = thread_id.and_then(|id| last_state(&id)).filter(|last| sent.starts_with(last.text().as_bytes()))
    {
        let end = start + last.text().len();
        return Some((last, start..end));
    }
    let sent = &sent[..Scanner::default().find_end(sent)?];
    let state = State::from_sent(sent)?;
    // Once the white space is gone, the place of a mistake further on could not be told.
    if state.text().len() < sent.len() {
        serde_json::from_slice::<IgnoredAny>(json).ok()?;
    }
    Some((state, start..start + sent.len()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(body: &str, last: Option<&State>) -> serde_json::Result<RunBody> {
        let body = body.replace("LONG", &"x".repeat(5000));
        BodyText::new(body.into(), StatePlace::Top, |id| last.filter(|_| id == "t").cloned()).parse()
    }

    #[test]
    fn a_state_reads_the_same_whatever_the_thread_had_before() {
        let same = State::of(&json!({"a": [1, "}"]}));
        for last in [None, Some(&same), Some(&State::of(&json!({"a": [1]})))] {
            for state in [r#"{"a":[1,"}"]}"#, "{\r\n \"a\": [1, \"}\"] }"] {
                let body = parsed(&format!(r#"{{"state": {state} ,"threadId":"t","b":"LONG"}}"#), last).unwrap();
                assert_eq!((body.state.as_ref(), &body.value["state"]), (Some(&same), &Value::Null));
            }
        }
    }

    #[test]
    fn a_mistake_is_reported_where_it_was_made() {
        let last = State::of(&json!({"a": 1}));
        for state in [r#"{"a":1},"#, r#"{"a":1}1"#, "{\n\"a\": 1},", r#"{"a":1 2}"#, r#"{"a":}"#, r#"{"a":["#] {
            let body = format!(r#"{{"threadId":"t","b":"LONG","state":{state}, "c": 1}}"#);
            let expected = serde_json::from_str::<Value>(&body.replace("LONG", &"x".repeat(5000))).unwrap_err();
            let error = parsed(&body, Some(&last)).err().unwrap();
            assert_eq!((error.line(), error.column()), (expected.line(), expected.column()), "{state}");
        }
    }
}
