//! What users of an earlier release rely on: its stores, configuration, routes and flags.

mod stores;

use std::path::{Path, PathBuf};

use serde_json::Value;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released/0.1.0").join(name)
}

/// A section of what the release answered.
fn recorded(section: &str) -> Value {
    let mut answers: Value = serde_json::from_slice(&std::fs::read(sample("answers.json")).unwrap()).unwrap();
    answers[section].take()
}
