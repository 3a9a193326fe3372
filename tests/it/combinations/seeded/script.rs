//! Makes up what the model will say and call.

use fastrand::Rng;
use serde_json::{Value, json};

use super::features::{Feature, Features};
use crate::combinations::fixtures::replies::card;
use crate::support::with;

/// In all that Alice, the model and the tools say.
pub const PRIVATE: &str = "private-matter";
/// In the arguments and the result of the hidden tool, and nowhere else.
pub const HIDDEN: &str = "hidden-text";
/// Under the hidden key of the runtime's state.
pub const MARGIN: &str = "hidden-margin";
/// What the guards look for, as the two tokens that the model sends. The first is enough to count as a leak.
pub const MASKED: [&str; 2] = ["card-42", "42"];
pub const BLOCKED: [&str; 2] = ["forbidden-", "word"];

pub const PATCH_TOOL: &str = "AGUISendStateDelta";

/// Below, between and above the rules' bounds.
pub const AMOUNTS: [u64; 3] = [50, 500, 5000];

#[derive(Clone, Debug)]
pub struct Call {
    /// Unique, and also among the arguments, by which the server knows the call.
    pub id: String,
    pub tool: &'static str,
    pub arguments: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum End {
    #[default]
    Whole,
    Hangs,
    Blocked,
}

#[derive(Clone, Debug, Default)]
pub struct Turn {
    pub calls: Vec<Call>,
    pub end: End,
    pub needs_fallback: bool,
}

impl Turn {
    pub fn calling(calls: impl Into<Vec<Call>>) -> Self {
        Self { calls: calls.into(), ..Self::default() }
    }

    pub fn summary(&self) -> String {
        let call = |call: &Call| {
            let hangs = if call.arguments["hangs"] == true { " hangs" } else { "" };
            format!("{} {} {}{hangs}, ", call.id, call.tool, call.arguments["amount"])
        };
        let by = if self.needs_fallback { " by the fallback" } else { "" };
        format!("[{}{:?}{by}]", self.calls.iter().map(call).collect::<String>(), self.end)
    }
}

/// A text with something to mask in it, if anything is masked.
pub fn words(features: &Features) -> String {
    format!("A {PRIVATE} {} here.", features.text(Feature::Masking, &MASKED.concat()))
}

pub struct Author {
    pub features: Features,
    pub random: Rng,
    /// Every call so far.
    pub calls: Vec<Call>,
}

impl Author {
    /// Up to two turns with calls, and an answer. With `hangs`, the answer or one call never ends.
    pub fn turns(&mut self, has_vault: bool, hangs: bool) -> Vec<Turn> {
        let mut tools = vec!["look", "pay", "pay", "send"];
        tools.extend(self.features.has(Feature::Denials).then_some("wipe"));
        tools.extend(self.features.has(Feature::A2ui).then_some("render_a2ui"));
        tools.extend(self.features.has(Feature::State).then_some(PATCH_TOOL));
        tools.extend(has_vault.then_some("open_vault"));

        let mut turns = vec![Turn::default(); self.random.usize(1..=3)];
        for turn in turns.iter_mut().rev().skip(1) {
            for _ in 0..self.random.usize(1..=3) {
                let tool = self.random.choice(&tools).unwrap();
                turn.calls.push(self.call(tool));
            }
        }
        for turn in &mut turns {
            turn.needs_fallback = self.features.has(Feature::Fallback) && self.random.u8(..3) == 0;
        }
        if hangs {
            let mut calls = turns.iter_mut().flat_map(|turn| &mut turn.calls);
            match calls.find(|call| ["look", "pay", "open_vault"].contains(&call.tool) && self.random.bool()) {
                Some(call) => call.arguments["hangs"] = true.into(),
                None => turns.last_mut().unwrap().end = End::Hangs,
            }
        } else if self.features.has(Feature::Blocking) && self.random.u8(..4) == 0 {
            turns.last_mut().unwrap().end = End::Blocked;
        }
        turns
    }

    pub fn call(&mut self, tool: &'static str) -> Call {
        self.call_with(tool, json!({}))
    }

    /// `more` are arguments that are not left to chance.
    pub fn call_with(&mut self, tool: &'static str, more: Value) -> Call {
        let (id, note) = (format!("call-{}", self.calls.len()), words(&self.features));
        let arguments = json!({"id": id, "amount": self.random.choice(AMOUNTS), "note": note});
        let arguments = match tool {
            "open_vault" => with(arguments, json!({"code": HIDDEN})),
            "render_a2ui" => with(arguments, card(&id, &note)),
            PATCH_TOOL => with(arguments, json!({"delta": [{"op": "add", "path": format!("/{id}"), "value": note}]})),
            _ => arguments,
        };
        self.calls.push(Call { id, tool, arguments: with(arguments, more) });
        self.calls.last().unwrap().clone()
    }
}
