//! Runs a turn's MCP calls side by side. Their start is stored first, so that none can ever run a second time.

use std::mem::take;
use std::pin::pin;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Batch, Job, Kit};
use crate::agui::{OfTools, Reason, Update};
use crate::run::halt::{Cut, Halt};
use crate::run::run_loop::Run;
use crate::tools::mcp::{CallEnd, ToolCalling};
use crate::tools::{ToolResult, apps, elicitation};
use crate::upstream::UpstreamError;

const AT_ONCE: usize = 8;

/// The most progress events of one turn that are passed on.
const MAX_PROGRESS: usize = 10_000;

enum News {
    Progress(String, Value),
    Ended(Box<Job>, CallEnd),
}

impl Run {
    pub(super) async fn run_jobs(&mut self, kit: &Kit, batch: &mut Batch, halt: &mut Halt) -> Result<(), Cut> {
        let jobs = take(&mut batch.to_run);
        if jobs.is_empty() {
            return Ok(());
        }
        let call_ids: Vec<String> = jobs.iter().map(|job| job.call_id.clone()).collect();
        for call_id in &call_ids {
            self.note_taken_up(call_id);
        }
        let outcome = self.commit_and_run(kit, jobs, batch, halt).await;
        if outcome.is_err() {
            for call_id in &call_ids {
                if !self.out.transcript().is_answered(call_id) {
                    self.answer(call_id, &ToolResult::cancelled());
                }
            }
        }
        outcome
    }

    /// Returning drops the calls that are still open, which cancels them.
    async fn commit_and_run(
        &mut self,
        kit: &Kit,
        jobs: Vec<Job>,
        batch: &mut Batch,
        halt: &mut Halt,
    ) -> Result<(), Cut> {
        self.commit().await?;
        let (progress, mut progress_news) = mpsc::channel(64);
        let mut room_for_progress = MAX_PROGRESS;
        let mut waiting = jobs.into_iter();
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < AT_ONCE
                && let Some(job) = waiting.next()
            {
                running.push(carry_out(job, &kit.user.owner, &progress));
            }
            let next = async {
                tokio::select! {
                    biased;
                    Some(news) = progress_news.recv() => Some(news),
                    news = running.next() => news,
                }
            };
            let Some(news) = halt.unless_halted(pin!(next.map(Ok))).await? else { return Ok(()) };
            match news {
                News::Progress(call_id, mut value) if room_for_progress > 0 && !self.out.is_hidden_call(&call_id) => {
                    room_for_progress -= 1;
                    self.screen_output(&mut OfTools(&mut value), halt).await?;
                    value["toolCallId"] = call_id.into();
                    self.out.push(Update::Custom { name: "tool_progress", value: &value }).ok();
                }
                News::Progress(..) => {}
                News::Ended(job, end) => {
                    self.take_result(&job, end, batch, halt).await?;
                    self.check_room().await?;
                }
            }
            self.out.hand_over(|bytes| self.feed.publish(bytes));
        }
    }

    async fn take_result(&mut self, job: &Job, end: CallEnd, batch: &mut Batch, halt: &mut Halt) -> Result<(), Cut> {
        let is_hidden = self.out.is_hidden_call(&job.call_id);
        batch.wants_turn = true;
        let (mut result, mut app) = match end {
            CallEnd::Result(result) => {
                let app = if is_hidden { None } else { apps::activity(&job.tool, &job.arguments, &result) };
                (ToolResult::from_mcp(&result, job.tool.server.result_size), app)
            }
            CallEnd::Failure(failure) => (failure, None),
            CallEnd::Questions(questions) => {
                for asked in questions {
                    let mut interrupt = OfTools(elicitation::interrupt(&job.call_id, job.tool.target(), asked));
                    self.screen_output(&mut interrupt, halt).await?;
                    interrupt.0.tool_call_id.take_if(|_| is_hidden);
                    batch.interrupts.push(interrupt.0);
                }
                return Ok(());
            }
        };
        if let Err(cut) = self.screen_output(&mut OfTools((&mut result.content, &mut app)), halt).await {
            self.answer(&job.call_id, &ToolResult::withheld());
            return Err(cut);
        }
        self.answer(&job.call_id, &result);
        if let Some(content) = app {
            let key = &format!("mcp-app-{}", job.call_id);
            self.out.push(Update::Activity { key, activity_type: apps::ACTIVITY_TYPE, content, replace: true }).ok();
        }
        Ok(())
    }

    async fn check_room(&mut self) -> Result<(), UpstreamError> {
        if self.out.output_size() > self.request.config.limits.run_output_size {
            return Err(UpstreamError::new(Reason::OutputTooLarge, "tool results are over limits.run_output_size"));
        }
        Ok(self.memory.before_sending(&self.out).await?)
    }
}

async fn carry_out(mut job: Job, caller: &str, progress: &mpsc::Sender<News>) -> News {
    let replies = take(&mut job.replies);
    let on_progress = |value| drop(progress.try_send(News::Progress(job.call_id.clone(), value)));
    let calling = ToolCalling { tool: &job.tool, caller, arguments: &job.arguments, on_progress: &on_progress };
    let end = calling.run(replies).await;
    News::Ended(Box::new(job), end)
}
