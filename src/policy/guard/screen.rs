//! The guards as stages between a decoder and the sequencer. Only what has passed all of them goes on, so nothing that
//! is made from the sequencer, be it an event, a snapshot, a commit or a tool's call, can go round a guard.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::growing::Growing;
use super::hook_stage::HookStage;
use super::pattern_stage::PatternStage;
use super::{Blocked, Checks, Direction, Draft, Held, Method};
use crate::agui::Sequencer;

pub struct Screen {
    /// What the decoder reports to.
    pub draft: Draft,
    /// The last stage, which takes what the others have passed as it is reported.
    pub growing: Growing,
    checks: Arc<Checks>,
    stages: Vec<Stage>,
}

enum Stage {
    Patterns(PatternStage),
    Hook(Box<HookStage>),
}

impl Screen {
    /// For one attempt. `None` if no guard looks at output.
    pub fn new(checks: &Arc<Checks>, sequencer: &Sequencer) -> Option<Box<Self>> {
        let guards = checks.guards.iter().filter(|guard| guard.covers(Direction::Output, true));
        let stages: Vec<Stage> = guards
            .map(|guard| match &guard.method {
                Method::Patterns(patterns) => Stage::Patterns(PatternStage::new(guard, patterns)),
                Method::Hook(hook) => Stage::Hook(Box::new(HookStage::new(guard, hook))),
            })
            .collect();
        if stages.is_empty() {
            return None;
        }
        let draft = Draft::new(sequencer, sequencer.carried_calls().clone());
        Some(Box::new(Self { draft, growing: Growing::new(&checks.guards), checks: Arc::clone(checks), stages }))
    }

    /// What the guards let through now, and whether they are done: not while anything waits for a web hook.
    /// After an error it must not be polled again, since the guards have lost their place.
    pub fn poll_pass(&mut self, cx: &mut Context<'_>) -> Result<(Vec<Held>, Poll<()>), Blocked> {
        let mut items = self.draft.take_copies();
        let mut is_waiting = false;
        for stage in &mut self.stages {
            let mut passed = Vec::new();
            match stage {
                Stage::Patterns(stage) => stage.pass(&self.checks, items, &mut passed)?,
                Stage::Hook(stage) => is_waiting |= stage.poll_pass(cx, &self.checks, items, &mut passed)?.is_pending(),
            }
            items = passed;
        }
        Ok((items, if is_waiting { Poll::Pending } else { Poll::Ready(()) }))
    }
}
