use crate::thread::Totals;
use crate::toml_reader::Section;

/// What a million tokens cost, in the operator's currency.
#[derive(Clone, Copy, Default)]
pub struct Price {
    input: f64,
    cached_input: f64,
    output: f64,
}

impl Price {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
        let mut read = |key| section.number(key, 0.0..=1e12);
        let input = read("input").unwrap_or(0.0);
        Self { input, cached_input: read("cached_input").unwrap_or(input), output: read("output").unwrap_or(0.0) }
    }

    pub fn of(self, used: &Totals) -> f64 {
        let fresh = (used.input_tokens - used.cached_input_tokens) as f64 * self.input;
        let cached = used.cached_input_tokens as f64 * self.cached_input;
        (fresh + cached + used.output_tokens as f64 * self.output) / 1e6
    }
}
