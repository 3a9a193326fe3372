//! Keys that are masked to the same text would become one, and all but the last value would be lost.

use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct MaskedKeys {
    taken: HashSet<String>,
    /// By the key as it was.
    names: HashMap<String, String>,
    /// The last number that each masked text was given.
    numbers: HashMap<String, usize>,
}

impl MaskedKeys {
    pub fn beside(kept_keys: HashSet<String>) -> Self {
        Self { taken: kept_keys, ..Self::default() }
    }

    /// `masked`, with a number if another key has that name.
    pub fn name(&mut self, key: String, masked: String) -> String {
        let name = self.names.entry(key).or_insert_with(|| {
            let (mut name, number) = (masked.clone(), self.numbers.entry(masked.clone()).or_insert(1));
            while !self.taken.insert(name.clone()) {
                *number += 1;
                name = format!("{masked} {number}");
            }
            name
        });
        name.clone()
    }
}
