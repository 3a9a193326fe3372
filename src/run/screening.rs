//! Where a run meets its agent's guards: the request before it is planned, and each answer as it ends.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use serde_json::json;

use super::halt::{Cut, Halt};
use super::run_loop::Run;
use super::{Request, Runner, trail};
use crate::agui::Warnings;
use crate::agui::{Editable, Editor, Ending, Entity, Message, OfTools, Reason, Role, RunInput, Update, WarningCode};
use crate::audit;
use crate::guard::{Blocked, Checks, Direction, Screen, Subject};
use crate::store::{AuditEvent, Conversation};
use crate::tools::apps::PROXIED_REQUEST;
use crate::upstream::UpstreamError;

/// The most checks that go into finding which of a request's earlier messages are blocked.
const MAX_SEARCH: usize = 32;

/// What guards have done to a request.
#[derive(Default)]
pub struct Screened {
    is_masked: bool,
    /// The ids of earlier messages that were blocked.
    left_out: Vec<String>,
}

impl Screened {
    /// If so, the page holds text that the thread does not, and gets the thread's copy in its place.
    pub(super) fn is_changed(&self) -> bool {
        self.is_masked || !self.left_out.is_empty()
    }

    pub(super) fn warn(&self, warnings: &Warnings) {
        if self.is_masked {
            warnings.add(WarningCode::InputMasked, None);
        }
        for id in &self.left_out {
            warnings.add(WarningCode::MessageBlocked, Some(id.as_str()).filter(|id| !id.is_empty()));
        }
    }
}

pub(super) fn checks_for(request: &Request) -> Option<Arc<Checks>> {
    let subject = || Subject {
        caller: request.caller.owner.clone(),
        agent: request.agent.id.clone(),
        thread: request.input.thread_id.clone(),
        request_id: request.request_id.clone(),
    };
    (!request.agent.guards.is_empty()).then(|| Checks::new(&request.agent.guards, subject()))
}

pub(super) fn verdict_events(request: &Request, checks: &Checks) -> Vec<AuditEvent> {
    checks.take_verdicts().iter().map(|verdict| trail::event(request, "guard", json!(verdict))).collect()
}

/// Masks the request in place. `stored` is its thread, whose text is not judged a second time.
pub(super) async fn screen_request(
    runner: &Runner,
    request: &mut Request,
    checks: &Checks,
    stored: &Conversation,
) -> Result<(), Blocked> {
    let stored_state = stored.state.as_ref().map(|state| state.without(&request.agent.hidden_state_keys));
    let is_state_known =
        stored_state.zip(request.input.state.as_ref()).is_some_and(|(own, sent)| own.says_the_same(sent));
    let screened = screen_input(checks, &mut request.input, &stored.messages, is_state_known).await;
    audit::record(&*runner.store, verdict_events(request, checks)).await;
    request.screened = screened?;
    Ok(())
}

/// A page keeps a message that was blocked and sends it again with the next, so earlier ones are only left out.
async fn screen_input(
    checks: &Checks,
    input: &mut RunInput,
    stored: &[Message],
    is_state_known: bool,
) -> Result<Screened, Blocked> {
    let mut messages = std::mem::take(&mut input.messages);
    let last_question = messages.iter().rposition(|message| message.role == Role::User).unwrap_or(0);
    let stored: HashMap<&str, &Message> = stored.iter().map(|message| (message.id.as_str(), message)).collect();
    let (mut earlier, mut current) = (Vec::new(), Vec::new());
    for (at, message) in messages.iter_mut().enumerate() {
        match stored.get(message.id.as_str()) {
            // It may differ in what else it carries, and `history = "client"` would store that unchecked.
            Some(own) if own.says_the_same(message) => message.clone_from(own),
            _ if at < last_question => earlier.push(Numbered(at, message)),
            _ => current.push(message),
        }
    }
    let mut current = (current.as_mut_slice(), OtherInput { input, is_state_known });
    let mut screened =
        Screened { is_masked: checks.check(Direction::Input, &mut current).await?, left_out: Vec::new() };

    let mut blocked = Vec::new();
    let mut suspects = vec![earlier.as_mut_slice()];
    let mut checks_made = 0;
    while let Some(mut group) = suspects.pop() {
        checks_made += 1;
        match checks.check(Direction::Input, &mut group).await {
            Ok(is_masked) => screened.is_masked |= is_masked,
            Err(block) if block.is_unreachable || checks_made > MAX_SEARCH => return Err(block),
            Err(_) if group.len() == 1 => blocked.push(group[0].0),
            Err(_) => suspects.extend(<[_; 2]>::from(group.split_at_mut(group.len() / 2))),
        }
    }
    // The search goes from the last to the first, so no removal moves another.
    screened.left_out = blocked.into_iter().map(|at| messages.remove(at).id).collect();
    input.messages = messages;
    Ok(screened)
}

struct Numbered<'m>(usize, &'m mut Message);

impl Editable for Numbered<'_> {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        self.1.edit(editor);
    }
}

/// All of a request but its messages.
struct OtherInput<'i> {
    input: &'i mut RunInput,
    is_state_known: bool,
}

impl Editable for OtherInput<'_> {
    fn edit(&mut self, editor: &mut Editor<'_>) {
        // Named in full, so that a new member has to be thought about here.
        let RunInput {
            state,
            tools,
            context,
            forwarded_props,
            resume,
            extra,
            thread_id: _,
            run_id: _,
            versioned: _,
            messages: _,
            unknown_parts: _,
        } = &mut *self.input;
        if !self.is_state_known {
            state.edit(editor);
        }
        for tool in tools {
            (&mut tool.description, (&mut tool.parameters, &mut tool.extra)).edit(editor);
        }
        for entry in context {
            entry.description.edit(editor);
            editor.data(&mut entry.value);
        }
        // These can hold a tool's arguments.
        for entry in resume {
            OfTools((&mut entry.payload, &mut entry.extra)).edit(editor);
        }
        match forwarded_props {
            Some(props) if props.get(PROXIED_REQUEST).or(props.get("command")).is_some() => OfTools(props).edit(editor),
            props => props.edit(editor),
        }
        extra.iter_mut().filter(|(name, _)| *name != "parentRunId").for_each(|(_, value)| value.edit(editor));
    }
}

impl Run {
    /// Lets through what the guards still hold of an attempt. If the answer broke off, its last few characters are
    /// dropped, since they may be the start of something to mask.
    pub(super) async fn finish_screening(
        &mut self,
        mut screen: Box<Screen>,
        mut result: Result<Ending, Cut>,
        halt: &mut Halt,
    ) -> Result<Ending, Cut> {
        self.out.take_counts_from(&mut screen.draft);
        if result.as_ref().is_ok_and(Ending::is_complete) {
            screen.draft.flush_copies();
        }
        if !is_blocked(&result) {
            let releasing = poll_fn(|cx| screen.poll_release(cx, &mut self.out));
            let released = halt.unless_halted(pin!(releasing)).await;
            result = result.and_then(|ending| released.map(|()| ending));
        }
        if let Ok(Ending::Interrupted(interrupts)) = &mut result {
            let checked = self.screen_output(&mut interrupts.as_mut_slice(), halt).await;
            result = checked.and(result);
        }
        if is_blocked(&result) {
            self.take_back(|_| true);
        } else if result.is_err() {
            // A message opens before any of its text has passed.
            self.take_back(|message| message.text().is_empty() && message.tool_calls.is_empty());
        }
        result
    }

    /// For what does not come from a decoder.
    pub(super) async fn screen_output(&self, item: &mut impl Editable, halt: &mut Halt) -> Result<(), Cut> {
        let Some(checks) = &self.checks else { return Ok(()) };
        let checking = async { checks.check(Direction::Output, item).await.map(drop).map_err(UpstreamError::from) };
        halt.unless_halted(Box::pin(checking).as_mut()).await
    }

    fn take_back(&mut self, is_unwanted: impl Fn(&Message) -> bool) {
        let turn = self.out.transcript().this_turn().iter().filter(|message| is_unwanted(message));
        let said = turn.filter(|message| matches!(message.role, Role::Assistant | Role::Reasoning));
        for id in said.map(|message| message.id.clone()).collect::<Vec<_>>() {
            self.out.push(Update::Withdraw(Entity::Message(&id))).ok();
        }
    }
}

fn is_blocked(result: &Result<Ending, Cut>) -> bool {
    matches!(result, Err(Cut::Failed(error)) if error.reason == Reason::Blocked)
}
