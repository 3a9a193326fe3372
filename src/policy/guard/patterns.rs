//! Masks the matches of regular expressions, in whole text and in text that is still arriving.
//!
//! `regex` finds the matches, but cannot say that one may be under way. So the same expression's automaton is run over
//! each byte as it comes, and text is held from the earliest place where an attempt is still alive. The automaton takes
//! every assertion such as `\b` to hold, so it may hold too much but never too little.

use std::borrow::Cow;
use std::cell::RefCell;

use regex::{NoExpand, Regex};
use regex_automata::nfa::thompson::{NFA, State, WhichCaptures};
use regex_automata::util::primitives::StateID;

pub const MASK: &str = "[redacted]";

pub struct Patterns {
    regex: Regex,
    automaton: NFA,
    /// By byte: the states that an attempt which begins with it goes to.
    openings: Vec<Vec<StateID>>,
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
        let mut first = Vec::new();
        Visits::default().restarted(&automaton).follow(&automaton, automaton.start_anchored(), 0, &mut first);
        let after = |byte| first.iter().filter_map(|attempt| step(&automaton, attempt.state, byte)).collect();
        Ok(Self { regex, openings: (0..=u8::MAX).map(after).collect(), automaton })
    }

    /// `None` if nothing matches.
    pub fn masked(&self, text: &str) -> Option<String> {
        match self.regex.replace_all(text, NoExpand(MASK)) {
            Cow::Owned(masked) => Some(masked),
            Cow::Borrowed(_) => None,
        }
    }
}

/// The library draws the pattern with a mark under it, and names the fault last.
pub fn one_line(error: &dyn std::error::Error) -> String {
    error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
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

impl Visits {
    fn restarted(&mut self, automaton: &NFA) -> &mut Self {
        self.round += 1;
        self.last_round.resize(self.last_round.len().max(automaton.states().len()), 0);
        self
    }

    /// Adds the states that `from` leads to without a byte, unless an earlier attempt is there. Says if one is a match.
    fn follow(&mut self, automaton: &NFA, from: StateID, start: usize, attempts: &mut Vec<Attempt>) -> bool {
        let mut is_match = false;
        self.to_visit.push(from);
        while let Some(state) = self.to_visit.pop() {
            if std::mem::replace(&mut self.last_round[state.as_usize()], self.round) == self.round {
                continue;
            }
            match automaton.state(state) {
                State::Look { next, .. } | State::Capture { next, .. } => self.to_visit.push(*next),
                State::Union { alternates } => self.to_visit.extend(alternates),
                State::BinaryUnion { alt1, alt2 } => self.to_visit.extend([alt1, alt2]),
                State::Fail => {}
                other => {
                    is_match |= matches!(other, State::Match { .. });
                    attempts.push(Attempt { state, start });
                }
            }
        }
        is_match
    }
}

/// One text that arrives in pieces. Positions count bytes from its beginning.
#[derive(Default)]
pub struct Scan {
    /// The text from `window_start` on, which is one character before `searched`, for assertions to look at.
    window: String,
    window_start: usize,
    /// No further match starts before this.
    searched: usize,
    released: usize,
    /// No match ends after this, so far.
    last_match_end: usize,
    /// The earliest first.
    attempts: Vec<Attempt>,
}

impl Scan {
    /// Adds to `out` what is now certain, masked, and says whether that has a match.
    pub fn push(&mut self, patterns: &Patterns, piece: &str, out: &mut String) -> bool {
        self.advance(patterns, piece);
        self.window.push_str(piece);
        let certain = self.attempts.first().map_or(self.end(), |earliest| earliest.start);
        let has_match = self.release(patterns, certain, out);
        self.searched = self.searched.max(certain);
        let unneeded = self.window.floor_char_boundary((self.searched - self.window_start).saturating_sub(1));
        self.window.drain(..unneeded);
        self.window_start += unneeded;
        has_match
    }

    /// As if the text ended here. Should it go on after all, the rest of a match that spans the break is still masked.
    pub fn flush(&mut self, patterns: &Patterns, out: &mut String) -> bool {
        self.release(patterns, self.end(), out)
    }

    fn end(&self) -> usize {
        self.window_start + self.window.len()
    }

    fn advance(&mut self, Patterns { automaton, openings, .. }: &Patterns, piece: &str) {
        for (byte, at) in piece.bytes().zip(self.end()..) {
            let opened = &openings[usize::from(byte)];
            if self.attempts.is_empty() && opened.is_empty() {
                continue;
            }
            VISITS.with_borrow_mut(|visits| {
                let mut next = std::mem::take(&mut visits.restarted(automaton).spare);
                let continued =
                    self.attempts.drain(..).filter_map(|a| Some((step(automaton, a.state, byte)?, a.start)));
                for (state, start) in continued.chain(opened.iter().map(|state| (*state, at))) {
                    if visits.follow(automaton, state, start, &mut next) {
                        self.last_match_end = at + 1;
                    }
                }
                visits.spare = std::mem::replace(&mut self.attempts, next);
            });
        }
    }

    /// Releases the text before `until`, and the whole of each match that starts there.
    fn release(&mut self, patterns: &Patterns, until: usize, out: &mut String) -> bool {
        let mut has_match = false;
        while self.searched < until.min(self.last_match_end)
            && let Some(found) = patterns.regex.find_at(&self.window, self.searched - self.window_start)
            && self.window_start + found.start() < until
        {
            self.searched = self.window_start + found.end();
            if self.searched > self.released {
                self.copy_up_to(self.window_start + found.start(), out);
                out.push_str(MASK);
                self.released = self.searched;
                has_match = true;
            }
        }
        self.copy_up_to(until, out);
        has_match
    }

    fn copy_up_to(&mut self, until: usize, out: &mut String) {
        if until > self.released {
            out.push_str(&self.window[self.released - self.window_start..until - self.window_start]);
            self.released = until;
        }
    }
}
