//! An answer on its way through a guard with patterns.

use std::sync::Arc;

use super::arguments::ArgumentScan;
use super::patterns::{Patterns, Scan};
use super::{Blocked, Checks, Direction, Guard};
use super::{Held, Stream, StreamKind};

pub struct PatternStage {
    guard: Arc<Guard>,
    patterns: Arc<Patterns>,
    /// By the stream's number.
    scans: Vec<Option<AnyScan>>,
    has_changed_reasoning: bool,
}

enum AnyScan {
    Text(Scan),
    Arguments(Box<ArgumentScan>),
}

impl PatternStage {
    pub fn new(guard: &Arc<Guard>, patterns: &Arc<Patterns>) -> Self {
        Self {
            guard: Arc::clone(guard),
            patterns: Arc::clone(patterns),
            scans: Vec::new(),
            has_changed_reasoning: false,
        }
    }

    pub fn pass(&mut self, checks: &Checks, items: Vec<Held>, passed: &mut Vec<Held>) -> Result<(), Blocked> {
        for item in items {
            match item {
                Held::Delta(stream, delta) if self.guard.covers(Direction::Output, stream.is_tools()) => {
                    let released = self.scan(checks, &stream, Some(&delta))?;
                    passed.push(Held::Delta(stream, released));
                }
                Held::Flush(stream) if self.guard.covers(Direction::Output, stream.is_tools()) => {
                    let rest = self.scan(checks, &stream, None)?;
                    passed.extend((!rest.is_empty()).then(|| Held::Delta(Arc::clone(&stream), rest)));
                    passed.push(Held::Flush(stream));
                }
                Held::Whole(whole) if self.has_changed_reasoning && whole.vouches_for_reasoning() => {}
                Held::Whole(mut whole) => {
                    checks.apply_patterns(&self.guard, &self.patterns, Direction::Output, &mut *whole)?;
                    passed.push(Held::Whole(whole));
                }
                uncovered => passed.push(uncovered),
            }
        }
        Ok(())
    }

    /// Returns what can go on now. Without a delta, that is all that has been held.
    fn scan(&mut self, checks: &Checks, stream: &Stream, delta: Option<&str>) -> Result<String, Blocked> {
        if self.scans.len() <= stream.number {
            self.scans.resize_with(stream.number + 1, || None);
        }
        let new =
            || if stream.is_tools() { AnyScan::Arguments(Box::default()) } else { AnyScan::Text(Scan::default()) };
        let mut released = String::new();
        let has_match = match (self.scans[stream.number].get_or_insert_with(new), delta) {
            (AnyScan::Text(scan), Some(delta)) => scan.push(&self.patterns, delta, &mut released),
            (AnyScan::Text(scan), None) => scan.flush(&self.patterns, &mut released),
            (AnyScan::Arguments(scan), Some(delta)) => scan.push(&self.patterns, delta, &mut released),
            (AnyScan::Arguments(scan), None) => scan.flush(&self.patterns, &mut released),
        };
        if has_match {
            checks.note_match(&self.guard, Direction::Output)?;
            self.has_changed_reasoning |= stream.kind == StreamKind::Reasoning;
        }
        Ok(released)
    }
}
