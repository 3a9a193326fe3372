//! Where a run meets its agent's guards: the request before it is planned, what a fallback is sent, and each answer
//! as it ends.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::claim::Claim;
use super::output::Output;
use super::stops::{Abort, Stops};
use super::{RunContext, trail};
use crate::agui::{Ending, Message, Reason, Role, RunInput, WarningCode, Warnings};
use crate::audit;
use crate::policy::guard::{Blocked, Checks, Direction, Editable, Editor, OfTools};
use crate::store::{Conversation, Metered};
use crate::thread::{Purpose, StateMachine};
use crate::tools::apps::PROXIED_REQUEST;

/// The most checks that go into finding which of a request's earlier messages are blocked.
const MAX_SEARCH: usize = 32;

/// What guards have done to a request.
#[derive(Default)]
pub(super) struct Screened {
    is_masked: bool,
    /// The ids of earlier messages that were blocked.
    left_out: Vec<String>,
}

impl Screened {
    /// If so, the page holds text that the thread does not, and gets the thread's copy in its place.
    pub(super) fn is_changed(&self) -> bool {
        self.is_masked || !self.left_out.is_empty()
    }

    pub(super) fn add(&mut self, more: Self) {
        self.is_masked |= more.is_masked;
        self.left_out.extend(more.left_out);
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

/// Masks the request in place. `stored` is its thread, whose text is not judged a second time.
pub(super) async fn screen_request(
    context: &mut RunContext,
    checks: &Checks,
    stored: &Conversation,
) -> Result<Screened, Blocked> {
    let stored_state = stored.state.as_ref().map(|state| state.without(&context.agent.hidden_state_keys));
    let is_state_known =
        stored_state.zip(context.input.state.as_ref()).is_some_and(|(own, sent)| own.says_the_same(sent));
    let store = Metered { store: &*context.engine.store, memory: &context.memory };
    let screened = screen_input(checks, store, &mut context.input, &stored.messages, is_state_known).await;
    audit::record(&*context.engine.store, trail::verdicts(context), context.asked_at).await;
    screened
}

/// A page keeps a message that was blocked and sends it again with the next, so earlier ones are only left out.
async fn screen_input(
    checks: &Checks,
    store: Metered<'_>,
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
        Screened { is_masked: checks.check(Direction::Input, &mut current, store).await?, left_out: Vec::new() };

    let (is_masked, blocked) = screen_earlier(checks, store, earlier).await?;
    screened.is_masked |= is_masked;
    // The search goes from the last to the first, so no removal moves another.
    screened.left_out = blocked.into_iter().map(|at| messages.remove(at).id).collect();
    input.messages = messages;
    Ok(screened)
}

/// Says whether any of `messages` was masked, and which are blocked, from the last to the first.
async fn screen_earlier(
    checks: &Checks,
    store: Metered<'_>,
    mut messages: Vec<Numbered<'_>>,
) -> Result<(bool, Vec<usize>), Blocked> {
    let (mut is_any_masked, mut blocked) = (false, Vec::new());
    let mut suspects = vec![messages.as_mut_slice()];
    let mut checks_made = 0;
    while let Some(mut group) = suspects.pop() {
        checks_made += 1;
        let _mark = store.mark();
        match checks.check(Direction::Input, &mut group, store).await {
            Ok(is_masked) => is_any_masked |= is_masked,
            Err(block) if block.is_unreachable || checks_made > MAX_SEARCH => return Err(block),
            Err(_) if group.len() == 1 => blocked.push(group[0].0),
            Err(_) => suspects.extend(<[_; 2]>::from(group.split_at_mut(group.len() / 2))),
        }
    }
    Ok((is_any_masked, blocked))
}

/// A thread that is older than its agent's guards holds input that they have not seen, and a model would get that with
/// every turn. Masks the model's copy, and returns the ids of the messages that are blocked.
pub(super) async fn screen_history(
    context: &RunContext,
    machine: &StateMachine,
    history: &mut Arc<Vec<Message>>,
) -> Result<BTreeSet<String>, Blocked> {
    let gets_history = context.agent.upstream.adapter.model().is_some() || machine.has_moved();
    let is_due = context.purpose == Purpose::Chat && gets_history && !machine.is_all_guarded();
    let Some(checks) = context.checks.as_ref().filter(|checks| is_due && checks.cover(Direction::Input)) else {
        return Ok(BTreeSet::new());
    };
    let messages = Arc::make_mut(history).iter_mut().enumerate();
    let inputs =
        messages.filter(|(_, message)| message.role != Role::Assistant).map(|(at, message)| Numbered(at, message));
    let (_, blocked) = Box::pin(screen_earlier(checks, context.store(), inputs.collect())).await?;
    Ok(blocked.into_iter().map(|at| history[at].id.clone()).collect())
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
        (tools, context).edit(editor);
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

/// The guards that only the fallback has which is answering. Nothing in the thread has passed them.
pub(super) fn of_fallback(context: &RunContext, claim: &Claim) -> Option<Checks> {
    let checks = context.checks.as_ref()?.added_by(&context.route(claim.run.turn.fallback).0.guards);
    checks.cover(Direction::Input).then_some(checks)
}

/// The agent's guards, and those of a fallback that is answering.
pub(super) fn of_answer(context: &RunContext, claim: &Claim) -> Option<Arc<Checks>> {
    Some(context.checks.as_ref()?.with(&context.route(claim.run.turn.fallback).0.guards))
}

/// Ends the guards' work on one attempt's answer.
pub(super) async fn finish_answer(
    context: &RunContext,
    claim: &Claim,
    out: &mut Output,
    result: Result<Ending, Abort>,
    stops: &mut Stops,
) -> Result<Ending, Abort> {
    let mut result = out.finish_screening(result, stops).await;
    if let Ok(Ending::Interrupted(interrupts)) = &mut result {
        let checked = screen_with(of_answer(context, claim).as_deref(), context, interrupts, stops).await;
        result = checked.and(result);
    }
    match &result {
        Err(abort) if abort.is(Reason::Blocked) => out.take_back(|_| true),
        // A message opens before any of its text has passed.
        Err(_) => out.take_back(|message| message.text().is_empty() && message.tool_calls.is_empty()),
        Ok(_) => {}
    }
    result
}

/// For what does not come from a decoder.
pub(super) async fn screen_output(
    context: &RunContext,
    item: &mut impl Editable,
    stops: &mut Stops,
) -> Result<(), Abort> {
    screen_with(context.checks.as_deref(), context, item, stops).await
}

async fn screen_with(
    checks: Option<&Checks>,
    context: &RunContext,
    item: &mut impl Editable,
    stops: &mut Stops,
) -> Result<(), Abort> {
    if let Some(checks) = checks {
        stops.or(Box::pin(checks.check(Direction::Output, item, context.store())).as_mut()).await??;
    }
    Ok(())
}
