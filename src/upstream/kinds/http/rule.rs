//! One rule: which frames it takes, and where in them it finds what.

use super::condition::Condition;
use super::selector::{Found, Selector, Slot};
use crate::toml_reader::Section;

#[derive(Default)]
pub struct Rule {
    /// Where the configuration has it, such as `on[2]`.
    pub label: String,
    pub events: Vec<String>,
    pub condition: Condition,
    /// What an earlier frame of the reply must have matched.
    pub after: Condition,
    pub text: Option<Slot>,
    pub full_text: Option<Slot>,
    /// Takes the place of all that the reply has said.
    pub new_text: Option<Slot>,
    /// Where the answer is in a `text` that is itself a JSON document.
    pub text_within: Vec<String>,
    pub reasoning: Option<Slot>,
    /// Together they name the message that the text belongs to.
    pub message: Vec<Slot>,
    pub call: Option<CallPointers>,
    pub sources: Option<Slot>,
    pub step: Option<Slot>,
    pub step_end: Option<Slot>,
    pub state: Option<Slot>,
    pub input_tokens: Option<Slot>,
    pub output_tokens: Option<Slot>,
    pub total_tokens: Option<Slot>,
    pub error: Option<Slot>,
    pub end: bool,
    /// The reply is whole, but a frame that fails it may still follow.
    pub may_end: bool,
    pub keep: Vec<(String, Slot)>,
    /// Every pointer at which a value is output.
    outputs: Vec<Slot>,
}

pub struct CallPointers {
    /// A list of calls. The other pointers then start from each of its items.
    pub each: Option<Slot>,
    pub id: Option<Slot>,
    pub name: Option<Slot>,
    pub args: Option<Slot>,
    pub args_delta: Option<Slot>,
    pub result: Option<Slot>,
    /// Joins the names of several tools. The arguments and the result are then objects with a member for each.
    pub separator: Option<String>,
}

impl Rule {
    /// One table of `on`.
    pub fn read(label: String, section: &mut Section<'_>, selector: &mut Selector) -> Self {
        let mut keep = section.table_or_empty("keep");
        let names = keep.keys();
        let kept = |name: String| keep.parsed(&name, |pointer| selector.add(pointer)).map(|slot| (name, slot));
        Self {
            keep: names.into_iter().filter_map(kept).collect(),
            events: section.texts("event").unwrap_or_default(),
            condition: Condition::read(section, "match", selector),
            after: Condition::read(section, "after", selector),
            end: section.get("end").unwrap_or(false),
            may_end: section.get("may_end").unwrap_or(false),
            ..Self::read_outputs(label, section, selector)
        }
    }

    /// The keys that may also stand in the agent's own table, where they make a rule without conditions.
    pub fn read_outputs(label: String, section: &mut Section<'_>, selector: &mut Selector) -> Self {
        let message = section.texts("message").unwrap_or_default();
        let message = message.iter().map(|pointer| selector.add(pointer));
        let message = message.filter_map(|slot| slot.map_err(|problem| section.problem("message", problem)).ok());
        let message = message.collect();
        let error = section.parsed("error", |pointer| selector.add(pointer));

        let mut outputs = Vec::new();
        let mut pointer = |section: &mut Section<'_>, key: &str| {
            section.parsed(key, |pointer| selector.add(pointer)).inspect(|slot| outputs.push(*slot))
        };
        let call = section.table("call").map(|mut call| {
            let [each, id, name, args, args_delta, result] =
                ["each", "id", "name", "args", "args_delta", "result"].map(|key| pointer(&mut call, key));
            if !["name", "args", "args_delta", "result"].iter().any(|key| call.has(key)) {
                call.problem("", "needs one of name, args, args_delta and result");
            }
            CallPointers { each, id, name, args, args_delta, result, separator: call.text("separator") }
        });
        let mut usage = section.table_or_empty("usage");
        let [input_tokens, output_tokens, total_tokens] =
            ["input", "output", "total"].map(|key| pointer(&mut usage, key));
        let [text, full_text, new_text, reasoning, sources, step, step_end, state] =
            ["text", "full_text", "new_text", "reasoning", "sources", "step", "step_end", "state"]
                .map(|key| pointer(section, key));
        // An id alone is no sign of a call: many services give every frame one.
        outputs.retain(|slot| call.as_ref().is_none_or(|call| call.id != Some(*slot)));
        Self {
            label,
            text,
            full_text,
            new_text,
            text_within: section.list("text_within", json_pointer).unwrap_or_default(),
            reasoning,
            message,
            call,
            sources,
            step,
            step_end,
            state,
            input_tokens,
            output_tokens,
            total_tokens,
            error,
            outputs,
            ..Self::default()
        }
    }

    /// For an agent whose rules read no answer.
    pub fn whole_frame_as_text() -> Self {
        let label = "the body is the text".to_owned();
        Self { label, text: Some(Slot::WHOLE), outputs: vec![Slot::WHOLE], ..Self::default() }
    }

    pub fn reads_nothing(&self) -> bool {
        self.outputs.is_empty() && self.error.is_none()
    }

    pub fn reads_an_answer(&self) -> bool {
        self.call.is_some() || [self.text, self.full_text, self.new_text, self.state].iter().any(Option::is_some)
    }

    pub fn needs_json(&self) -> bool {
        self.outputs.iter().any(|&slot| slot != Slot::WHOLE)
    }

    /// Whether the rule was written for a certain kind of frame, and so knows better than any guess at what that is.
    pub fn is_specific(&self) -> bool {
        !self.condition.is_empty() || self.events.iter().any(|event| event != "message")
    }

    /// A rule without conditions takes the frames in which it finds something.
    #[inline]
    pub fn takes(&self, event: &str, found: Found<'_>) -> bool {
        if self.events.is_empty() && self.condition.is_empty() && !self.reads_nothing() {
            return found.is_set(self.error)
                || self.outputs.iter().any(|&slot| slot == Slot::WHOLE || found.json(slot).is_some());
        }
        (self.events.is_empty() || self.events.iter().any(|name| name == event)) && self.condition.holds(found)
    }

    /// A rule that reads nothing but an error needs no text for it.
    pub fn fails(&self, found: Found<'_>) -> bool {
        self.error.is_some() && (self.outputs.is_empty() || found.is_set(self.error))
    }
}

fn json_pointer(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.to_owned()).ok_or("must be a JSON Pointer, such as \"/output\"")
}
