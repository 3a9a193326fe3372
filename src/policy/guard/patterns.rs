//! Masks the matches of regular expressions, in whole text and in text that is still arriving.
//!
//! The matches are those that `regex` would give. But it cannot say that one may be under way, and it searches afresh
//! after each, which for some patterns reads the rest of the text each time. So the same expression's automaton is run
//! here, once over each byte, with the search for the next match going on while the last may still be overruled.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::mem::take;
use std::ops::Range;

use regex::Regex;
use regex_automata::nfa::thompson::{NFA, State, WhichCaptures};
use regex_automata::util::look::LookSet;
use regex_automata::util::primitives::StateID;

pub const MASK: &str = "[redacted]";

pub struct Patterns {
    /// Much the faster way to find that a text has no match.
    regex: Regex,
    automaton: NFA,
    /// By byte: the states that an attempt which begins with it goes to, each if its assertions hold. The best first.
    openings: Vec<Vec<(LookSet, StateID)>>,
}

impl Patterns {
    /// Where several match at one place, the first wins.
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let any = patterns.iter().map(|pattern| format!("(?:{pattern})")).collect::<Vec<_>>().join("|");
        let regex = Regex::new(&any).map_err(|error| one_line(&error))?;
        let config = NFA::config().which_captures(WhichCaptures::None);
        let automaton = NFA::compiler().configure(config).build(&any).map_err(|error| one_line(&error))?;
        if automaton.has_empty() {
            return Err("can match empty text, and so would match everywhere".to_owned());
        }
        let first = first_states(&automaton);
        let after =
            |byte| first.iter().filter_map(|&(looks, state)| Some((looks, step(&automaton, state, byte)?))).collect();
        Ok(Self { regex, openings: (0..=u8::MAX).map(after).collect(), automaton })
    }

    /// `None` if nothing matches.
    pub fn masked(&self, text: &str) -> Option<String> {
        self.regex.is_match(text).then(|| {
            let (mut scan, mut masked) = (Scan::default(), String::new());
            scan.push(self, text, &mut masked);
            scan.flush(self, &mut masked);
            masked
        })
    }

    /// Whether the end of `text` could turn out to be the start of a match.
    pub fn may_go_on(&self, text: &str) -> bool {
        let mut search = Search::default();
        search.advance(self, text.as_bytes(), 0, 0);
        !search.attempts.is_empty()
    }
}

/// The library draws the pattern with a mark under it, and names the fault last.
pub fn one_line(error: &dyn std::error::Error) -> String {
    error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

/// Those that can read the first byte of a match, each with the assertions on the way to it.
fn first_states(automaton: &NFA) -> Vec<(LookSet, StateID)> {
    let (mut first, mut seen) = (Vec::new(), HashSet::new());
    let mut to_visit = vec![(LookSet::empty(), automaton.start_anchored())];
    while let Some((looks, state)) = to_visit.pop() {
        match automaton.state(state) {
            _ if !seen.insert((looks.bits, state)) => {}
            State::Look { look, next } => to_visit.push((looks.insert(*look), *next)),
            State::Capture { next, .. } => to_visit.push((looks, *next)),
            State::Union { alternates } => to_visit.extend(alternates.iter().rev().map(|next| (looks, *next))),
            State::BinaryUnion { alt1, alt2 } => to_visit.extend([(looks, *alt2), (looks, *alt1)]),
            _ => first.push((looks, state)),
        }
    }
    first
}

fn step(automaton: &NFA, state: StateID, byte: u8) -> Option<StateID> {
    match automaton.state(state) {
        State::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
        State::Sparse(transitions) => transitions.matches_byte(byte),
        State::Dense(transitions) => transitions.matches_byte(byte),
        _ => None,
    }
}

/// A match that may be under way. One that is complete stays for a byte, since what follows can still undo it.
#[derive(Clone, Copy)]
struct Attempt {
    state: StateID,
    start: usize,
}

/// Which states have been reached at the present byte. It is as large as the automaton, so streams share it.
#[derive(Default)]
struct Visits {
    last_round: Vec<u64>,
    round: u64,
    to_visit: Vec<StateID>,
    spare: Vec<Attempt>,
}

thread_local!(static VISITS: RefCell<Visits> = RefCell::default());

/// Positions count bytes from the beginning of the whole text, and `offset` is that of the `text` at hand.
#[derive(Default)]
struct Search {
    /// The best first, which is also the earliest first.
    attempts: Vec<Attempt>,
    /// In order. Each stands unless an attempt that began before its end succeeds.
    matches: VecDeque<Range<usize>>,
}

impl Search {
    fn advance(&mut self, patterns: &Patterns, text: &[u8], from: usize, offset: usize) {
        let looks = patterns.automaton.look_matcher();
        VISITS.with_borrow_mut(|visits| {
            for (at, &byte) in text.iter().enumerate().skip(from) {
                if !self.attempts.is_empty() {
                    self.go_on(&patterns.automaton, visits, text, at, offset);
                }
                for &(needed, state) in &patterns.openings[usize::from(byte)] {
                    if needed.is_empty() || looks.matches_set(needed, text, at) {
                        self.attempts.push(Attempt { state, start: offset + at });
                    }
                }
            }
        });
    }

    /// Takes each attempt over the byte at `at`, if there is one. Of two that meet in a state only the better goes on:
    /// they would fail together, and the success of the better one would overrule the other.
    fn go_on(&mut self, automaton: &NFA, visits: &mut Visits, text: &[u8], at: usize, offset: usize) {
        let Visits { last_round, round, to_visit, spare } = visits;
        *round += 1;
        last_round.resize(last_round.len().max(automaton.states().len()), 0);
        std::mem::swap(&mut self.attempts, spare);
        for Attempt { state, start } in spare.drain(..) {
            to_visit.push(state);
            while let Some(state) = to_visit.pop() {
                match automaton.state(state) {
                    _ if std::mem::replace(&mut last_round[state.as_usize()], *round) == *round => {}
                    State::Look { look, next } => {
                        to_visit.extend(automaton.look_matcher().matches(*look, text, at).then_some(*next));
                    }
                    State::Capture { next, .. } => to_visit.push(*next),
                    State::Union { alternates } => to_visit.extend(alternates.iter().rev()),
                    State::BinaryUnion { alt1, alt2 } => to_visit.extend([alt2, alt1]),
                    State::Match { .. } => {
                        // It overrules the attempts that have not had their turn, and the matches that it overlaps.
                        to_visit.clear();
                        while self.matches.pop_back_if(|last| last.end > start).is_some() {}
                        return self.matches.push_back(start..offset + at);
                    }
                    _ => {
                        let next = text.get(at).and_then(|byte| step(automaton, state, *byte));
                        self.attempts.extend(next.map(|state| Attempt { state, start }));
                    }
                }
            }
        }
    }
}

/// One text that arrives in pieces.
#[derive(Default)]
pub struct Scan {
    search: Search,
    /// The text from `window_start` on, which is one character before `released`, for assertions to look at.
    window: String,
    window_start: usize,
    released: usize,
}

impl Scan {
    /// Adds to `out` what is now certain, masked, and says whether that has a match.
    pub fn push(&mut self, patterns: &Patterns, piece: &str, out: &mut String) -> bool {
        let from = self.window.len();
        self.window.push_str(piece);
        self.search.advance(patterns, self.window.as_bytes(), from, self.window_start);
        self.release(self.search.attempts.first().map_or(self.end(), |earliest| earliest.start), out)
    }

    /// As if the text ended here. Should it go on after all, the rest of a match that spans the break is still masked.
    pub fn flush(&mut self, patterns: &Patterns, out: &mut String) -> bool {
        let mut ended = Search { attempts: self.search.attempts.clone(), matches: take(&mut self.search.matches) };
        let text = self.window.as_bytes();
        VISITS.with_borrow_mut(|visits| ended.go_on(&patterns.automaton, visits, text, text.len(), self.window_start));
        self.search.matches = ended.matches;
        self.release(self.end(), out)
    }

    fn end(&self) -> usize {
        self.window_start + self.window.len()
    }

    /// No attempt began before `until`.
    fn release(&mut self, until: usize, out: &mut String) -> bool {
        let mut has_match = false;
        while let Some(found) = self.search.matches.pop_front_if(|found| found.end <= until) {
            if found.end > self.released {
                self.copy_up_to(found.start, out);
                out.push_str(MASK);
                self.released = found.end;
                has_match = true;
            }
        }
        self.copy_up_to(until, out);
        let unneeded = self.window.floor_char_boundary((self.released - self.window_start).saturating_sub(1));
        self.window.drain(..unneeded);
        self.window_start += unneeded;
        has_match
    }

    fn copy_up_to(&mut self, until: usize, out: &mut String) {
        if until > self.released {
            out.push_str(&self.window[self.released - self.window_start..until - self.window_start]);
            self.released = until;
        }
    }
}
