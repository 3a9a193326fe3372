//! Runs a turn's MCP calls side by side. Their start is stored first, so that none can ever run a second time.

use std::mem::take;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::{arguments_of, calls_where, give_result, keep_for_retry, list_tools};
use crate::agui::{APP_PREFIX, Reason, Update};
use crate::engine::RunContext;
use crate::engine::claim::Claim;
use crate::engine::output::Output;
use crate::engine::screening::screen_output;
use crate::engine::stops::{Abort, Stops};
use crate::policy::guard::OfTools;
use crate::thread::{CallRecord, CallStatus, Executor, Question, Reply, ReplyTo, Wait};
use crate::tools::mcp::{CallEnd, ToolCalling};
use crate::tools::{McpTool, ToolResult, ToolUser, Toolbox, apps, elicitation};

const AT_ONCE: usize = 8;

/// The most progress events of one turn that are passed on.
const MAX_PROGRESS: usize = 10_000;

struct Job {
    call_id: String,
    is_hidden: bool,
    tool: Arc<McpTool>,
    arguments: Map<String, Value>,
    replies: Vec<Reply>,
}

enum News {
    Progress(String, Value),
    Ended(Box<Job>, CallEnd),
}

pub(in crate::engine) async fn execute(
    context: &RunContext,
    claim: &mut Claim,
    out: &mut Output,
    toolbox: &mut Option<Arc<Toolbox>>,
    stops: &mut Stops,
) -> Result<(), Abort> {
    if toolbox.is_none() {
        list_tools(context, toolbox, stops).await?;
    }
    claim.run.note_result();
    let mut jobs = Vec::new();
    for call in calls_where(claim, |call| matches!(call.status, CallStatus::Allowed(_))) {
        let Some(job) = job_for(&call, toolbox.as_deref(), out) else {
            give_result(context, claim, out, &call.id, &ToolResult::unavailable());
            continue;
        };
        claim.thread.machine.calls.set_status(&call.id, CallStatus::Started);
        keep_for_retry(claim, out, &call.id);
        jobs.push(job);
    }
    claim.commit(context, out).await?;
    run_side_by_side(context, claim, out, jobs, stops).await
}

fn job_for(call: &CallRecord, toolbox: Option<&Toolbox>, out: &Output) -> Option<Job> {
    let (Executor::Mcp { server, tool }, CallStatus::Allowed(replies)) = (&call.executor, &call.status) else {
        return None;
    };
    Some(Job {
        call_id: call.id.clone(),
        is_hidden: call.is_hidden,
        tool: Arc::clone(toolbox?.of_server(server, tool)?),
        arguments: arguments_of(out.sequencer.transcript().call(&call.id)?.0)?,
        replies: replies.clone(),
    })
}

/// Returning drops the calls that are still open, which cancels them.
async fn run_side_by_side(
    context: &RunContext,
    claim: &mut Claim,
    out: &mut Output,
    jobs: Vec<Job>,
    stops: &mut Stops,
) -> Result<(), Abort> {
    let (progress, mut progress_news) = mpsc::channel(64);
    let mut room_for_progress = MAX_PROGRESS;
    let mut waiting = jobs.into_iter();
    let mut running = FuturesUnordered::new();
    loop {
        while running.len() < AT_ONCE
            && let Some(job) = waiting.next()
        {
            out.time_call(&job.call_id, false);
            running.push(run_job(job, context.tool_user.as_deref(), &progress));
        }
        let next = async {
            tokio::select! {
                biased;
                Some(news) = progress_news.recv() => Some(news),
                news = running.next() => news,
            }
        };
        match stops.or(pin!(next)).await? {
            None => return Ok(()),
            Some(News::Progress(call_id, mut value)) if room_for_progress > 0 => {
                room_for_progress -= 1;
                screen_output(context, &mut OfTools(&mut value), stops).await?;
                value["toolCallId"] = call_id.into();
                out.sequencer.push(Update::Custom { name: "tool_progress", value: &value })?;
            }
            Some(News::Progress(..)) => {}
            Some(News::Ended(job, end)) => {
                take_result(context, claim, out, &job, end, stops).await?;
                let size = out.sequencer.output_size();
                if size > context.config.limits.run_output_size {
                    let cause = "tool results are over limits.run_output_size".to_owned();
                    return Err(Abort::Gateway(Reason::OutputTooLarge, cause));
                }
                stops.or(pin!(out.memory.before_sending(size))).await??;
            }
        }
        out.publish();
    }
}

async fn run_job(mut job: Job, user: Option<&ToolUser>, progress: &mpsc::Sender<News>) -> News {
    let replies = take(&mut job.replies);
    let on_progress = |value| {
        if !job.is_hidden {
            progress.try_send(News::Progress(job.call_id.clone(), value)).ok();
        }
    };
    let (tool, arguments) = (&*job.tool.listed, &job.arguments);
    let end = match user.and_then(|user| user.visit_for(&job.tool)) {
        Some(visit) => ToolCalling { visit, tool, arguments, on_progress: &on_progress }.run(replies).await,
        None => CallEnd::Other(ToolResult::unavailable()),
    };
    News::Ended(Box::new(job), end)
}

async fn take_result(
    context: &RunContext,
    claim: &mut Claim,
    out: &mut Output,
    job: &Job,
    end: CallEnd,
    stops: &mut Stops,
) -> Result<(), Abort> {
    let (mut result, mut app, _room) = match end {
        CallEnd::Result { for_model, whole, memory } => {
            let app = whole.filter(|_| !job.is_hidden).and_then(|it| apps::activity(&job.tool, &job.arguments, &it));
            (for_model, app, Some(memory))
        }
        CallEnd::Other(failure) => (failure, None, None),
        CallEnd::Questions(questions) => return put_questions(context, claim, job, questions, stops).await,
    };
    if let Err(abort) = screen_output(context, &mut OfTools((&mut result.content, &mut app)), stops).await {
        give_result(context, claim, out, &job.call_id, &ToolResult::withheld());
        return Err(abort);
    }
    give_result(context, claim, out, &job.call_id, &result);
    if let Some(content) = app {
        let key = &format!("{APP_PREFIX}{}", job.call_id);
        out.sequencer.push(Update::Activity { key, activity_type: apps::ACTIVITY_TYPE, content, replace: true })?;
    }
    Ok(())
}

async fn put_questions(
    context: &RunContext,
    claim: &mut Claim,
    job: &Job,
    questions: Vec<Question>,
    stops: &mut Stops,
) -> Result<(), Abort> {
    let mut asked = Vec::new();
    for question in questions {
        let call_id = Some(job.call_id.as_str()).filter(|_| !job.is_hidden);
        let mut interrupt = OfTools(elicitation::interrupt(call_id, &job.tool.server.name, &question));
        // The gateway's own link holds nobody's words, and a pattern could match its random text.
        if question.reply_to != ReplyTo::Connect {
            screen_output(context, &mut interrupt, stops).await?;
        }
        asked.push((interrupt.0.id.clone(), question));
        claim.run.interrupts.push(interrupt.0);
    }
    claim.thread.machine.calls.set_status(&job.call_id, CallStatus::Waiting(Wait::Questions(asked)));
    Ok(())
}
