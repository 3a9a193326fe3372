//! What the gateway does around a turn for an agent with tools: it lists them, takes up the calls that the user has
//! answered, and deals with those that the turn leaves open.

mod running;
mod triage;

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Map, Value};

use super::halt::{Cut, Halt};
use super::run_loop::Run;
use crate::agui::{Answer, Ending, Interrupt, OfTools, Reason, Role, Tool, ToolCall, Update, WarningCode};
use crate::thread::{Receipt, TurnKind};
use crate::tools::apps::{FrameRequest, PROXIED_REQUEST};
use crate::tools::elicitation::Reply;
use crate::tools::{McpTool, ToolResult, ToolUser, Toolbox};

pub(super) struct RunTools {
    user: Arc<ToolUser>,
    /// `None` until it has been gathered.
    toolbox: Option<Arc<Toolbox>>,
}

impl RunTools {
    pub(super) fn new(user: Arc<ToolUser>) -> Box<Self> {
        Box::new(Self { user, toolbox: None })
    }
}

/// The run's user and tools for the length of one step.
struct Kit {
    user: Arc<ToolUser>,
    toolbox: Arc<Toolbox>,
}

/// What is to become of a turn's calls.
#[derive(Default)]
struct Batch {
    to_run: Vec<Job>,
    interrupts: Vec<Interrupt>,
    /// The model has results to go on from.
    wants_turn: bool,
    page_has_calls: bool,
}

/// A call of an MCP tool that is free to run.
struct Job {
    call_id: String,
    tool: Arc<McpTool>,
    arguments: Map<String, Value>,
    replies: Vec<Reply>,
}

impl Run {
    pub(super) async fn take_turn_with_tools(&mut self, halt: &mut Halt) -> Ending {
        match self.tool_step(halt).await {
            Ok(ending) | Err(Cut::Halted(ending)) => ending,
            Err(Cut::Failed(error)) => self.upstream.fail(error),
        }
    }

    async fn tool_step(&mut self, halt: &mut Halt) -> Result<Ending, Cut> {
        let is_aside = self.turn.carries.kind == TurnKind::Aside;
        if is_aside && !self.request.agent.tools.has_own() {
            return Ok(self.take_turn(halt).await);
        }
        let Some(kit) = self.list_tools(halt).await? else { return Ok(self.take_turn(halt).await) };
        if is_aside {
            return self.answer_frame(&kit, halt).await;
        }

        let answers = self.turn.carries.take_gateways_answers();
        if !answers.is_empty() {
            let paused_again = self.take_up_answers(&kit, &answers, halt).await?;
            if !paused_again.is_empty() {
                return Ok(Ending::Interrupted(paused_again));
            }
            self.commit().await?;
        }

        let ending = self.take_turn(halt).await;
        let ending = self.out.seal(ending, false);
        if !matches!(ending, Ending::Success | Ending::TokenLimit) {
            return Ok(ending);
        }
        let calls: Vec<ToolCall> = self.out.transcript().unanswered_calls().cloned().collect();
        let mut batch = self.triage_calls(&kit, &calls);
        self.run_jobs(&kit, &mut batch, halt).await?;
        if !batch.interrupts.is_empty() || batch.page_has_calls {
            self.turn.is_unfinished = false;
        } else if batch.wants_turn && self.turn.number >= self.request.agent.max_turns {
            return Ok(Ending::Failed(Reason::TooManyTurns));
        } else if batch.wants_turn {
            self.turn.is_unfinished = true;
        }
        Ok(if batch.interrupts.is_empty() { ending } else { Ending::Interrupted(batch.interrupts) })
    }

    /// Once for each run, and again when a server says that its tools have changed.
    async fn list_tools(&mut self, halt: &mut Halt) -> Result<Option<Kit>, Cut> {
        let Some(tools) = &mut self.tools else { return Ok(None) };
        let user = Arc::clone(&tools.user);
        if let Some(toolbox) = tools.toolbox.clone().filter(|toolbox| !toolbox.is_out_of_date()) {
            return Ok(Some(Kit { user, toolbox }));
        }
        let agent = &self.request.agent;
        let taken = agent.declared_tool_names();
        let toolbox = halt.unless_halted(pin!(Toolbox::gather(&agent.tools, &user, &taken).map(Ok))).await?;
        for (server, cause) in &toolbox.failures {
            self.warnings.add(WarningCode::ToolsUnavailable, None);
            tracing::warn!(request_id = self.request.request_id, server, cause, "an MCP server's tools are left out");
        }
        let toolbox = Arc::new(toolbox);
        tools.toolbox = Some(Arc::clone(&toolbox));
        Ok(Some(Kit { user, toolbox }))
    }

    /// The gateway's own tools, for the upstream's request.
    pub(super) fn own_tools(&self) -> Vec<Tool> {
        let Some(RunTools { user, toolbox: Some(toolbox) }) = self.tools.as_deref() else { return Vec::new() };
        toolbox.offer(&self.request.agent.tools, user)
    }

    pub(super) fn is_own_tool(&self, name: &str) -> bool {
        let toolbox = self.tools.as_ref().and_then(|tools| tools.toolbox.as_ref());
        toolbox.is_some_and(|toolbox| toolbox.has(&self.request.agent.tools, name))
    }

    /// An MCP App's request. The model has no part in it, and the thread stays as it is.
    async fn answer_frame(&mut self, kit: &Kit, halt: &mut Halt) -> Result<Ending, Cut> {
        let request = self.request.input.prop(PROXIED_REQUEST).unwrap_or(&Value::Null);
        let on_call = &|tool: &McpTool, is_allowed| self.note_tool_call(None, Some(tool), is_allowed);
        let agent = &self.request.agent.tools;
        let frame = FrameRequest { agent, toolbox: &kit.toolbox, user: &kit.user, request, on_call };
        let mut result = OfTools(halt.unless_halted(pin!(frame.answer().map(Ok))).await?);
        // A resource is the app's own code.
        if request["method"] != "resources/read" {
            self.screen_output(&mut result, halt).await?;
        }
        self.out.push(Update::Result(result.0)).ok();
        Ok(Ending::Success)
    }

    /// Returns the interrupts of tools that have a question now.
    async fn take_up_answers(&mut self, kit: &Kit, answers: &[Answer], halt: &mut Halt) -> Result<Vec<Interrupt>, Cut> {
        let mut batch = self.triage_answers(kit, answers);
        self.run_jobs(kit, &mut batch, halt).await?;
        if !batch.interrupts.is_empty() {
            // No request goes out in this turn, and the model gets the whole thread with the next.
            self.turn.receipt = Receipt::Accepted;
        }
        Ok(batch.interrupts)
    }

    fn answer(&mut self, call_id: &str, result: &ToolResult) {
        let id = self.out.answer_call(call_id, &result.content, result.error);
        if self.request.agent.upstream.abilities.side_effects {
            self.turn.owed_results.push(id);
        } else {
            self.note_taken_up(call_id);
        }
    }

    /// From here on a retry keeps the call, so the model never makes it anew for want of knowing about it.
    fn note_taken_up(&mut self, call_id: &str) {
        let question = self.out.transcript().all().rfind(|message| message.role == Role::User);
        self.guard.thread.machine.take_up_call(call_id, question.map(|message| message.id.as_str()));
    }
}
