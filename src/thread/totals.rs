//! Tokens, and what they cost.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    #[serde(skip_serializing_if = "is_nought")]
    pub runs: i64,
    #[serde(skip_serializing_if = "is_nought")]
    pub input_tokens: i64,
    #[serde(skip_serializing_if = "is_nought")]
    pub output_tokens: i64,
    /// Part of `input_tokens`.
    #[serde(skip_serializing_if = "is_nought")]
    pub cached_input_tokens: i64,
    /// Those of `runs`, and of the tokens, that the gateway had to guess at.
    #[serde(skip_serializing_if = "is_nought")]
    pub estimated_runs: i64,
    #[serde(skip_serializing_if = "is_nought")]
    pub estimated_tokens: i64,
    #[serde(skip_serializing_if = "is_nought")]
    pub cost: f64,
}

fn is_nought<T: Default + PartialEq>(figure: &T) -> bool {
    *figure == T::default()
}

impl Totals {
    pub fn tokens(&self) -> i64 {
        self.input_tokens + self.output_tokens
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    /// What takes these back.
    pub fn negated(&self) -> Self {
        Self {
            runs: -self.runs,
            input_tokens: -self.input_tokens,
            output_tokens: -self.output_tokens,
            cached_input_tokens: -self.cached_input_tokens,
            estimated_runs: -self.estimated_runs,
            estimated_tokens: -self.estimated_tokens,
            cost: -self.cost,
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.runs += more.runs;
        self.input_tokens += more.input_tokens;
        self.output_tokens += more.output_tokens;
        self.cached_input_tokens += more.cached_input_tokens;
        self.estimated_runs += more.estimated_runs;
        self.estimated_tokens += more.estimated_tokens;
        self.cost += more.cost;
    }
}
