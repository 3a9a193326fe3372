use crate::thread::Totals;
use crate::toml_reader::Section;

/// What a million tokens cost, in the operator's currency.
#[derive(Clone, Copy, Default)]
pub struct Price {
    input: f64,
    cached_input: f64,
    cache_write: f64,
    output: f64,
}

/// The input tokens that a provider has written to its prompt cache, by how long it keeps them.
#[derive(Clone, Copy, Default)]
pub struct CacheWrites {
    pub brief: i64,
    pub for_an_hour: i64,
}

/// What Anthropic charges for those, in multiples of the price of input.
const BRIEF_WRITE: f64 = 1.25;
const HOUR_WRITE: f64 = 2.0;

impl Price {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
        let mut read = |key| section.number(key, 0.0..=1e12);
        let input = read("input").unwrap_or(0.0);
        Self {
            input,
            cached_input: read("cached_input").unwrap_or(input),
            cache_write: read("cache_write").unwrap_or(input * BRIEF_WRITE),
            output: read("output").unwrap_or(0.0),
        }
    }

    pub fn of(self, used: &Totals, CacheWrites { brief, for_an_hour }: CacheWrites) -> f64 {
        let parts = [
            (used.input_tokens - used.cached_input_tokens - brief - for_an_hour, self.input),
            (used.cached_input_tokens, self.cached_input),
            (brief, self.cache_write),
            (for_an_hour, self.input * HOUR_WRITE),
            (used.output_tokens, self.output),
        ];
        parts.into_iter().map(|(tokens, price)| tokens as f64 * price).sum::<f64>() / 1e6
    }
}
