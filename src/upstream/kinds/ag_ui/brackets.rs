//! Counts the starts and ends that a server leaves out or repeats. The client gets the right ones either way.

use hashbrown::HashSet;

use super::event::Family;
use crate::upstream::Sink;

/// What the server has started and not ended.
#[derive(Default)]
pub struct Brackets {
    items: [HashSet<String>; 3],
    /// Each with its subagent and its name.
    scopes: HashSet<(Scope, Option<String>, String)>,
}

/// What stands around items.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    Step,
    Reasoning,
    Subagent,
}

impl Brackets {
    pub fn is_open(&self, family: Family, key: &str) -> bool {
        self.items[family as usize].contains(key)
    }

    pub fn start(&mut self, family: Family, key: &str, out: &mut Sink<'_>) {
        out.hold(key.len());
        if !self.items[family as usize].insert(key.to_owned()) {
            out.count_repair();
        }
    }

    /// Content stands for the start that it lacks.
    pub fn go_on(&mut self, family: Family, key: &str, out: &mut Sink<'_>) {
        if !self.is_open(family, key) {
            out.count_repair();
            self.start(family, key, out);
        }
    }

    pub fn end(&mut self, family: Family, key: &str, out: &mut Sink<'_>) {
        if !self.items[family as usize].remove(key) {
            out.count_repair();
        }
    }

    pub fn scope(&mut self, scope: Scope, starts: bool, owner: Option<&str>, name: &str, out: &mut Sink<'_>) {
        out.hold(name.len() + owner.map_or(0, str::len));
        let key = (scope, owner.map(str::to_owned), name.to_owned());
        let is_in_order = if starts { self.scopes.insert(key) } else { self.scopes.remove(&key) };
        // The sequencer counts a subagent that starts twice.
        if !is_in_order && (scope, starts) != (Scope::Subagent, true) {
            out.count_repair();
        }
    }

    /// The server says that the run has finished.
    pub fn finish(self, out: &mut Sink<'_>) {
        let left_open = self.items.iter().map(HashSet::len).sum::<usize>() + self.scopes.len();
        (0..left_open).for_each(|_| out.count_repair());
    }
}
