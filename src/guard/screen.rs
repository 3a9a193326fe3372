//! Stands between a decoder and the run. The decoder reports to a draft, and only what has passed every guard reaches
//! the run's sequencer. So nothing that is made from that, be it an event, a snapshot, a commit or a tool's call, can
//! go round a guard.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::hook_stage::HookStage;
use super::pattern_stage::PatternStage;
use super::{Checks, Direction, Method};
use crate::agui::{Sequencer, Update, Violation};
use crate::memory::Reservation;
use crate::upstream::UpstreamError;

pub struct Screen {
    pub draft: Sequencer,
    checks: Arc<Checks>,
    stages: Vec<Stage>,
    memory: Reservation,
}

enum Stage {
    Patterns(PatternStage),
    Hook(Box<HookStage>),
}

impl Screen {
    /// For one attempt. `None` if no guard looks at output.
    pub fn new(checks: &Arc<Checks>, out: &Sequencer, memory: &Reservation) -> Option<Box<Self>> {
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
        Some(Box::new(Self { draft: out.draft(), checks: Arc::clone(checks), stages, memory: memory.clone() }))
    }

    /// Moves what the guards let through from the draft to `out`. Ready once nothing waits for a web hook.
    /// After an error it must not be polled again, since the guards have lost their place.
    pub fn poll_release(&mut self, cx: &mut Context<'_>, out: &mut Sequencer) -> Poll<Result<(), UpstreamError>> {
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
        for item in items {
            item.report(&mut |update, marks| {
                if let Update::StatePatch(patch) = &update {
                    let weight = out.weight_to_patch(patch);
                    self.memory.try_grow(weight).map_err(|shortage| Violation::NoRoom(shortage.into()))?;
                }
                out.push_marked(update, marks)
            })?;
        }
        if is_waiting { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    /// About how many bytes the draft and the guards hold, of which there are a few copies.
    pub fn size(&self) -> usize {
        self.draft.output_size()
    }
}
