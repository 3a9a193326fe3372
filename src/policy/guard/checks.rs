//! An agent's guards at work for one request, and what they have found.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::files::Files;
use super::hook::{Hook, Question, Reply};
use super::patterns::Patterns;
use super::{Action, Direction, Guard, Method};
use super::{Editable, Editor, Found};
use crate::clock::{self, Millis};
use crate::store::Metered;

pub struct Checks {
    pub(super) guards: Vec<Arc<Guard>>,
    subject: Arc<Subject>,
    verdicts: Arc<Mutex<Verdicts>>,
}

/// What a web hook is told about the text.
#[derive(Default)]
pub struct Subject {
    pub caller: String,
    pub agent: String,
    pub thread: String,
    pub request_id: String,
}

#[derive(Default)]
struct Verdicts {
    /// Each once.
    all: Vec<Verdict>,
    taken: usize,
    hook_calls: Vec<HookCall>,
}

/// Of one request. A long answer is asked about again and again.
const MAX_HOOK_CALLS: usize = 256;

/// One question to a web hook.
pub struct HookCall {
    pub guard: String,
    pub on: &'static str,
    pub times: (Millis, Millis),
    pub has_verdict: bool,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Verdict {
    guard: String,
    on: Direction,
    verdict: Finding,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Finding {
    Masked,
    Blocked,
    /// A guard gave no verdict, and so the text was blocked.
    Unreachable,
    /// A hook gave no verdict, and the operator lets such text pass.
    Unchecked,
}

#[derive(Debug, thiserror::Error)]
#[error("the guard {guard} {}", if *is_unreachable { "gave no verdict" } else { "blocked the text" })]
pub struct Blocked {
    guard: String,
    /// The text itself may be harmless.
    pub is_unreachable: bool,
}

impl Checks {
    pub fn new(guards: &[Arc<Guard>], subject: Subject) -> Arc<Self> {
        Arc::new(Self { guards: guards.to_vec(), subject: subject.into(), verdicts: Arc::default() })
    }

    /// Those of a fallback's `guards` that are not among these.
    pub fn added_by(&self, guards: &[Arc<Guard>]) -> Self {
        let is_new = |guard: &&Arc<Guard>| !self.guards.iter().any(|own| own.name == guard.name);
        let guards = guards.iter().filter(is_new).cloned().collect();
        Self { guards, subject: Arc::clone(&self.subject), verdicts: Arc::clone(&self.verdicts) }
    }

    /// These, and then a fallback's `guards`.
    pub fn with(&self, guards: &[Arc<Guard>]) -> Arc<Self> {
        let mut all = self.added_by(guards);
        all.guards.splice(0..0, self.guards.iter().cloned());
        Arc::new(all)
    }

    pub fn cover(&self, direction: Direction) -> bool {
        self.guards.iter().any(|guard| guard.covers(direction, true))
    }

    /// Stands for those guards that look at input.
    pub fn input_digest(&self) -> String {
        let guards = self.guards.iter().filter(|guard| guard.covers(Direction::Input, true));
        hex::encode(&guards.fold(Sha256::new(), |all, guard| all.chain_update(guard.digest)).finalize()[..8])
    }

    /// Puts `item` and the text of its files through each guard in turn, and says whether it was changed.
    pub async fn check(
        &self,
        direction: Direction,
        item: &mut impl Editable,
        store: Metered<'_>,
    ) -> Result<bool, Blocked> {
        let Some(first) = self.guards.iter().find(|guard| guard.covers(direction, true)) else { return Ok(false) };
        let is_covered = |is_tools| self.guards.iter().any(|guard| guard.covers(direction, is_tools));
        let mut files = Files::of(item, is_covered, store, &self.subject.caller).await.map_err(|cause| {
            tracing::warn!(request_id = self.subject.request_id, %cause, "the guards could not read a file");
            self.block(first, direction, Finding::Unreachable)
        })?;
        let is_changed = self.check_text(direction, &mut (&mut *item, &mut files)).await?;
        files.write_back(item);
        Ok(is_changed)
    }

    async fn check_text(&self, direction: Direction, item: &mut impl Editable) -> Result<bool, Blocked> {
        let mut is_changed = false;
        for guard in &self.guards {
            is_changed |= match &guard.method {
                Method::Patterns(patterns) => self.apply_patterns(guard, patterns, direction, item)?,
                Method::Hook(hook) => {
                    let mut question = Question::default();
                    question.add_texts_of(item, |found| guard.covers(direction, found.is_tools));
                    let reply = self.ask(guard, hook, direction, &question).await?;
                    reply.apply_to(item, |found| guard.covers(direction, found.is_tools))
                }
            };
        }
        Ok(is_changed)
    }

    /// Those that are new since this was last called.
    pub fn take_verdicts(&self) -> Vec<Verdict> {
        let Verdicts { all, taken, .. } = &mut *self.verdicts.lock();
        all[std::mem::replace(taken, all.len())..].to_vec()
    }

    pub fn take_hook_calls(&self) -> Vec<HookCall> {
        std::mem::take(&mut self.verdicts.lock().hook_calls)
    }

    pub(super) fn apply_patterns(
        &self,
        guard: &Guard,
        patterns: &Patterns,
        direction: Direction,
        item: &mut (impl Editable + ?Sized),
    ) -> Result<bool, Blocked> {
        let mut has_match = false;
        item.edit(&mut Editor::new(&mut |found: Found<'_>| {
            let masked = guard.covers(direction, found.is_tools).then(|| patterns.masked(found.text))?;
            has_match |= masked.is_some();
            // What is blocked stays as it is, or it would pass a second check.
            masked.filter(|_| guard.action != Action::Block)
        }));
        if has_match {
            self.note_match(guard, direction)?;
        }
        Ok(has_match)
    }

    /// The guard has found something to mask, which is an error if it is one that blocks.
    pub(super) fn note_match(&self, guard: &Guard, direction: Direction) -> Result<(), Blocked> {
        if guard.action == Action::Block {
            return Err(self.block(guard, direction, Finding::Blocked));
        }
        self.note(guard, direction, Finding::Masked);
        Ok(())
    }

    pub(super) async fn ask(
        &self,
        guard: &Guard,
        hook: &Hook,
        direction: Direction,
        question: &Question,
    ) -> Result<Reply, Blocked> {
        if question.is_empty() {
            return Ok(Reply::default());
        }
        let start = clock::now();
        let answer = hook.ask(&self.subject, direction, question).await;
        self.note_hook_call(guard, direction, start, answer.is_ok());
        match answer {
            Ok(None) => Err(self.block(guard, direction, Finding::Blocked)),
            Ok(Some(reply)) if reply.changes_anything() => self.note_match(guard, direction).map(|()| reply),
            Ok(Some(reply)) => Ok(reply),
            Err(error) => {
                let request_id = self.subject.request_id.as_str();
                tracing::warn!(request_id, guard = guard.name, cause = error.advice(), "a guard gave no verdict");
                if !hook.lets_pass_after(&error) {
                    return Err(self.block(guard, direction, Finding::Unreachable));
                }
                self.note(guard, direction, Finding::Unchecked);
                Ok(Reply::default())
            }
        }
    }

    fn note_hook_call(&self, guard: &Guard, direction: Direction, start: Millis, has_verdict: bool) {
        let on = if direction == Direction::Input { "input" } else { "output" };
        let calls = &mut self.verdicts.lock().hook_calls;
        if calls.len() < MAX_HOOK_CALLS {
            calls.push(HookCall { guard: guard.name.clone(), on, times: (start, clock::now()), has_verdict });
        }
    }

    fn block(&self, guard: &Guard, direction: Direction, finding: Finding) -> Blocked {
        self.note(guard, direction, finding);
        Blocked { guard: guard.name.clone(), is_unreachable: finding == Finding::Unreachable }
    }

    fn note(&self, guard: &Guard, on: Direction, verdict: Finding) {
        let verdict = Verdict { guard: guard.name.clone(), on, verdict };
        let all = &mut self.verdicts.lock().all;
        if !all.contains(&verdict) {
            all.push(verdict);
        }
    }
}
