//! Decides, by the agent's rules, what becomes of each call: it runs, waits for the user, gets its answer at once, or
//! is left to the page.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{Batch, Job, Kit};
use crate::agui::a2ui::{self, RENDER_TOOL};
use crate::agui::{Answer, Interrupt, ToolCall};
use crate::run::run_loop::Run;
use crate::tools::approval::{self, Decision, HeldCall};
use crate::tools::elicitation::Reply;
use crate::tools::state::{StateWriter, is_state_tool};
use crate::tools::{Action, McpTool, ToolResult};

/// The most calls of one turn that the gateway carries out.
const MAX_CALLS: usize = 64;

enum Fate {
    Run(Job),
    Ask(Box<Interrupt>),
    Answered(ToolResult),
    /// The card is the answer, so the model need not go on.
    Drawn,
    ForThePage,
    ForTheUpstream,
}

impl Run {
    pub(super) fn triage_calls(&mut self, kit: &Kit, calls: &[ToolCall]) -> Batch {
        let mut batch = Batch::default();
        for (nth, call) in calls.iter().enumerate() {
            let fate = if !self.is_own_tool(&call.function.name) {
                self.fate_of_others(kit, call)
            } else if nth >= MAX_CALLS {
                Fate::Answered(ToolResult::failed(format!("At most {MAX_CALLS} tools can be called at once.")))
            } else {
                self.fate_of_own(kit, call, kit.toolbox.named(&call.function.name), false)
            };
            self.settle(&call.id, fate, &mut batch);
        }
        batch
    }

    pub(super) fn triage_answers(&mut self, kit: &Kit, answers: &[Answer]) -> Batch {
        let mut by_call: IndexMap<String, Vec<(HeldCall, &Answer)>> = IndexMap::new();
        for (held, answer) in answers.iter().filter_map(|answer| Some((HeldCall::of(answer)?, answer))) {
            by_call.entry(held.call_id.clone()).or_default().push((held, answer));
        }
        let mut batch = Batch::default();
        for (call_id, answers) in by_call {
            let transcript = self.out.transcript();
            let Some((call, _)) = transcript.call(&call_id).filter(|_| !transcript.is_answered(&call_id)) else {
                continue;
            };
            let fate = self.fate_of_held(kit, call.clone(), answers);
            self.settle(&call_id, fate, &mut batch);
        }
        batch
    }

    fn settle(&mut self, call_id: &str, fate: Fate, batch: &mut Batch) {
        match fate {
            Fate::Run(job) => {
                self.note_tool_call(Some(call_id), Some(&job.tool), true);
                batch.to_run.push(job);
            }
            Fate::Ask(interrupt) => batch.interrupts.push(*interrupt),
            Fate::Answered(result) => {
                if result.error == ToolResult::denied().error {
                    self.note_tool_call(Some(call_id), None, false);
                }
                self.answer(call_id, &result);
                batch.wants_turn = true;
            }
            Fate::Drawn => self.answer(call_id, &ToolResult::text(r#"{"status":"rendered"}"#)),
            Fate::ForThePage => batch.page_has_calls = true,
            Fate::ForTheUpstream => {}
        }
    }

    /// The call is the one in the store, whatever the page now says that it was. `answers` are one approval, or the
    /// answers to a tool's questions.
    fn fate_of_held(&mut self, kit: &Kit, mut call: ToolCall, answers: Vec<(HeldCall, &Answer)>) -> Fate {
        let Some((held, answer)) = answers.first() else { return Fate::Answered(ToolResult::declined()) };
        if held.asked.is_none() {
            match Decision::of(answer) {
                Decision::Approved => {}
                Decision::Declined => return Fate::Answered(ToolResult::declined()),
                Decision::Edited(arguments) => {
                    call.function.arguments = Value::Object(arguments).to_string();
                    self.out.edit_arguments(&call.id, call.function.arguments.clone());
                }
            }
        }
        let tool = held.target.as_ref().and_then(|(server, name)| kit.toolbox.of_server(server, name));
        if tool.is_none() && (held.target.is_some() || !self.request.agent.tools.write_state) {
            return Fate::Answered(ToolResult::failed("The tool is not available now, so the call did not go on."));
        }
        let mut fate = self.fate_of_own(kit, &call, tool, true);
        if let Fate::Run(job) = &mut fate {
            job.replies.extend(answers.into_iter().filter_map(|(held, answer)| Some(Reply::new(held.asked?, answer))));
        }
        fate
    }

    /// `tool` is `None` for one that is built in.
    fn fate_of_own(&mut self, kit: &Kit, call: &ToolCall, tool: Option<&Arc<McpTool>>, is_approved: bool) -> Fate {
        let agent = Arc::clone(&self.request.agent);
        let name = &call.function.name;
        let Some(arguments) = arguments_of(call) else {
            return Fate::Answered(ToolResult::failed("The arguments are not a JSON object, so the tool was not run."));
        };
        let action = match tool {
            Some(tool) => tool.decide(&agent.tools, &arguments, &kit.user),
            None => agent.tools.rules.decide(std::slice::from_ref(name), Action::Allow, &arguments, &kit.user),
        };
        match (action, tool) {
            (Action::Deny, _) => Fate::Answered(ToolResult::denied()),
            // It has been drawn as it streamed, so there is nothing left to approve.
            (_, None) if name == RENDER_TOOL => match a2ui::operations_for_call(&call.function.arguments, "") {
                Ok(_) => Fate::Drawn,
                Err(problem) => Fate::Answered(ToolResult::failed(problem)),
            },
            (Action::Ask, _) if !is_approved && self.out.is_hidden_call(&call.id) => {
                self.request.hint("a hidden tool needed approval, and was denied", "action = \"allow\" in its rule");
                Fate::Answered(ToolResult::denied())
            }
            (Action::Ask, _) if !is_approved => {
                Fate::Ask(Box::new(approval::interrupt(call, arguments, tool.map(|tool| tool.target()))))
            }
            (_, Some(tool)) => {
                Fate::Run(Job { call_id: call.id.clone(), tool: Arc::clone(tool), arguments, replies: Vec::new() })
            }
            (_, None) if is_state_tool(name) => {
                let (out, memory) = (&mut self.out, &self.request.memory);
                Fate::Answered(StateWriter { out, hidden_keys: &agent.hidden_state_keys, memory }.call(name, arguments))
            }
            (_, None) => Fate::Answered(no_such_tool()),
        }
    }

    fn fate_of_others(&self, kit: &Kit, call: &ToolCall) -> Fate {
        let agent = &self.request.agent;
        let name = &call.function.name;
        let is_pages = self.request.input.tools.iter().chain(&agent.remote_tools).any(|tool| tool.name == *name);
        let is_model = agent.upstream.adapter.model().is_some();
        // A paused provider has calls of its own open.
        if agent.server_tools.contains(name) || (!is_pages && (!is_model || self.turn.is_unfinished)) {
            return Fate::ForTheUpstream;
        }
        let arguments = arguments_of(call).unwrap_or_default();
        if agent.tools.rules.decide(std::slice::from_ref(name), Action::Allow, &arguments, &kit.user) == Action::Deny {
            Fate::Answered(ToolResult::denied())
        } else if self.out.is_hidden_call(&call.id) || (!is_pages && agent.tools.has_own()) {
            Fate::Answered(no_such_tool())
        } else {
            Fate::ForThePage
        }
    }
}

/// They are parsed once, so the rules and the tool see the same.
fn arguments_of(call: &ToolCall) -> Option<Map<String, Value>> {
    match call.function.arguments.trim() {
        "" | "null" => Some(Map::new()),
        text => serde_json::from_str(text).ok(),
    }
}

fn no_such_tool() -> ToolResult {
    ToolResult::failed("There is no such tool at present.")
}
