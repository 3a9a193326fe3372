//! What the upstream is given for a turn: the transcript and the caller's request, by the operator's rules.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::claim::Claim;
use super::stops::Abort;
use super::{RunContext, media, screening};
use crate::agui::{
    Answer, Content, ContextEntry, Message, Role, SUGGEST_TOOL, Sequencer, State, Tool, WarningCode, Warnings, mint_id,
};
use crate::memory::{Overdraft, Reservation};
use crate::policy::guard::Direction;
use crate::thread::Purpose;
use crate::tools::{ToolUser, Toolbox};
use crate::upstream::{Call, UpstreamError, is_for_the_agent, retell};

/// Owns what a [`Call`] borrows. It can hold whole files, so it is dropped once the request has been sent.
pub(super) struct UpstreamInput {
    thread: String,
    run: String,
    is_recoverable: bool,
    is_first_turn: bool,
    history: Arc<Vec<Message>>,
    input: Vec<Message>,
    retried: Vec<Message>,
    answers: Vec<Answer>,
    tools: Vec<Tool>,
    tool_notes: Option<String>,
    /// For what the gateway's own tools add to the request.
    _room: (Reservation, Option<Overdraft>),
    /// Stands in for the request's, if a fallback's guards have seen that.
    masked_context: Option<Vec<ContextEntry>>,
    state: Option<State>,
    removed_keys: Vec<String>,
    forwarded_props: Option<Value>,
    memo: Option<Value>,
    rewound: bool,
    moved: bool,
    first: bool,
}

impl UpstreamInput {
    pub(super) async fn build(
        context: &RunContext,
        claim: &Claim,
        out: &Sequencer,
        toolbox: Option<&Toolbox>,
    ) -> Result<Self, Abort> {
        let Claim { thread, run, turn, .. } = claim;
        let agent = &context.agent;
        let machine = &thread.machine;
        let mut history = out.transcript().messages();
        let is_first_turn = run.turn.number == 1;
        let abilities = &agent.upstream.abilities;
        // A model has to be told again in each turn.
        let needs_words = run.is_empty && !abilities.empty_turns && (is_first_turn || !abilities.side_effects);
        let words = needs_words.then(|| words_for_an_empty_turn(context));
        if let Some(words) = &words {
            let start_of_run = history.len() - out.transcript().added().len();
            Arc::make_mut(&mut history).insert(start_of_run, words.clone());
        }
        // A model's adapter finds out by trials what it refuses, which a runtime's side effects do not allow.
        if agent.upstream.adapter.model().is_none() && !machine.given_up().is_empty() {
            withhold(Arc::make_mut(&mut history), machine.given_up(), WarningCode::MessageRefused, &context.warnings);
        }
        let blocked = screening::screen_history(context, machine, &mut history).await?;
        if !blocked.is_empty() {
            withhold(Arc::make_mut(&mut history), &blocked, WarningCode::MessageBlocked, &context.warnings);
        }
        media::prepare(context, machine, &mut history).await?;
        let room = toolbox.map_or_else(Reservation::default, |_| context.memory.split_off(0));
        let overdraft = room.grow_without_fail(2 * toolbox.map_or(0, Toolbox::size), false).await?;
        let mut tool_notes =
            toolbox.zip(context.tool_user.as_ref()).and_then(|(it, user)| it.instructions(&agent.tools, user));
        let (mut tools, mut state) = (offered_tools(context, toolbox), out.state().cloned());
        // A model would repeat them to the user.
        if agent.upstream.adapter.model().is_some() && !agent.hidden_state_keys.is_empty() {
            state = state.map(|state| state.without(&agent.hidden_state_keys));
        }
        let (mut forwarded_props, mut masked_context) = (allowed_props(context), None);
        // A fallback is a model, so this is all that it reads.
        if let Some(checks) = screening::of_fallback(context, claim) {
            let (messages, entries) =
                (Arc::make_mut(&mut history), masked_context.insert(context.input.context.clone()));
            let mut all = ((messages, entries), ((&mut tools, &mut tool_notes), (&mut state, &mut forwarded_props)));
            Box::pin(checks.check(Direction::Input, &mut all, context.store())).await?;
        }

        let mut input = turn.not_run.clone();
        let mut answers = turn.answers.clone();
        if abilities.side_effects && !machine.renamed_calls().is_empty() {
            let messages = Arc::make_mut(&mut history).iter_mut().chain(&mut input);
            restore_call_ids(machine.renamed_calls(), messages, &mut answers);
        }
        let (new, mut retried) = machine.split_input(&history);
        input.extend(new);
        // A result has to follow its call directly, whatever the client put between them.
        input.sort_by_key(|message| message.tool_call_id.is_none());
        input.extend(words.filter(|_| is_first_turn));
        // A backend that cannot be brought in line with the history hears of it in the new message.
        if machine.has_moved()
            && abilities.hides_its_copy
            && !abilities.rewind
            && let Some(retold) = retell(&history)
        {
            (input, retried) = (vec![retold], Vec::new());
        }

        Ok(Self {
            thread: agent.upstream_thread_id(thread).to_owned(),
            run: run.turn.id.clone(),
            is_recoverable: claim.is_recoverable,
            is_first_turn,
            history,
            input,
            retried,
            answers,
            tools,
            tool_notes,
            _room: (room, overdraft),
            masked_context,
            state,
            removed_keys: machine.states.removed_keys().to_vec(),
            forwarded_props,
            memo: machine.memo().cloned(),
            rewound: machine.is_rewound(),
            moved: machine.has_moved(),
            first: !machine.is_known_upstream(),
        })
    }

    /// An upstream with a memory restates the conversation in one frame, files and all, and that must not outgrow the
    /// frame limit as the thread grows. LangGraph's events hold it twice, and its other members take some room too.
    pub(super) fn room_to_restate(&self) -> usize {
        let size = |message: &Message| {
            let media = message.media().map(|(_, media)| media.source.value().len());
            let calls = message.tool_calls.iter().map(|call| call.function.arguments.len());
            message.text().len() + media.chain(calls).sum::<usize>()
        };
        3 * self.history.iter().map(size).sum::<usize>()
    }

    pub(super) fn call<'a>(&'a self, context: &'a RunContext, refusal: Option<&'a UpstreamError>) -> Call<'a> {
        Call {
            thread: &self.thread,
            run: &self.run,
            recoverable: self.is_recoverable,
            caller: &context.principal.caller,
            names_the_caller: context.names_the_caller(),
            history: &self.history,
            input: &self.input,
            retried: &self.retried,
            rewound: self.rewound,
            moved: self.moved,
            first: self.first,
            continues: !self.is_first_turn,
            resume: &self.answers,
            tools: &self.tools,
            tool_notes: self.tool_notes.as_deref(),
            required_tool: (context.purpose == Purpose::Suggestion).then_some(SUGGEST_TOOL),
            context: self.masked_context.as_ref().unwrap_or(&context.input.context),
            state: self.state.as_ref(),
            // By a later turn the client's state is out of date, and would undo what the earlier ones changed.
            client_state: if self.is_first_turn { context.input.state.as_ref() } else { None },
            removed_keys: &self.removed_keys,
            forwarded_props: self.forwarded_props.as_ref(),
            extra: &context.input.extra,
            memo: self.memo.as_ref(),
            profile: context.agent.upstream.adapter.model(),
            refusal,
            warnings: &context.warnings,
        }
    }
}

/// It goes upstream in this run only, and is not stored.
fn words_for_an_empty_turn(context: &RunContext) -> Message {
    let text = match context.input.prop("a2uiAction") {
        Some(action) => format!("I used the interface that you showed me: {action}"),
        None => "(no new message)".to_owned(),
    };
    Message::new(mint_id(), Role::User, Some(Content::Text(text)))
}

/// Takes out these messages. A tool result leaves a stand-in, since providers refuse a call without one.
fn withhold(history: &mut Vec<Message>, ids: &BTreeSet<String>, why: WarningCode, warnings: &Warnings) {
    const STAND_IN: &str = "The tool's result could not be delivered.";
    for message in history.iter().filter(|message| ids.contains(&message.id)) {
        warnings.add(why, Some(&message.id));
    }
    history.retain(|message| message.tool_call_id.is_some() || !ids.contains(&message.id));
    for result in history.iter_mut().filter(|message| ids.contains(&message.id)) {
        result.content = Some(Content::Text(STAND_IN.into()));
        result.error = Some(STAND_IN.into());
    }
}

/// An upstream with a memory has to get its own call ids back.
fn restore_call_ids<'m>(
    renamed: &HashMap<String, String>,
    messages: impl Iterator<Item = &'m mut Message>,
    answers: &mut [Answer],
) {
    let upstream_ids: HashMap<_, _> = renamed.iter().map(|(theirs, ours)| (ours, theirs)).collect();
    let restore = |id: &mut String| {
        if let Some(&theirs) = upstream_ids.get(id) {
            id.clone_from(theirs);
        }
    };
    for message in messages {
        message.tool_calls.iter_mut().for_each(|call| restore(&mut call.id));
        message.tool_call_id.iter_mut().for_each(restore);
    }
    for answer in answers {
        answer.interrupt.tool_call_id.iter_mut().for_each(restore);
    }
}

fn offered_tools(context: &RunContext, toolbox: Option<&Toolbox>) -> Vec<Tool> {
    let (agent, warnings) = (&context.agent, &context.warnings);
    let own = toolbox.zip(context.tool_user.as_ref()).map(|(toolbox, user)| toolbox.offer(&agent.tools, user));
    let mut tools = own.unwrap_or_default();
    let request_id = context.request_id.as_str();
    let rules = &agent.tools.rules;
    let is_ruled_out = |tool: &Tool| {
        let is_denied = |user: &ToolUser| rules.rules_out(std::slice::from_ref(&tool.name), &user.caller);
        rules.hidden.contains(&tool.name) || context.tool_user.as_deref().is_some_and(is_denied)
    };
    let mut taken = agent.declared_tool_names();
    taken.extend(tools.iter().map(|tool| tool.name.as_str()));

    let mut pages = Vec::new();
    for tool in &context.input.tools {
        if !agent.allow_client_tools || is_ruled_out(tool) {
            warnings.add(WarningCode::ToolsIgnored, None);
        } else if taken.contains(&tool.name.as_str()) {
            warnings.add(WarningCode::ToolsIgnored, None);
            let tool = tool.name.as_str();
            tracing::warn!(request_id, tool, "ignored a client tool that has the name of a server or remote tool");
        } else {
            pages.push(tool.clone());
        }
    }
    if !pages.is_empty() && !agent.upstream.abilities.client_tools {
        warnings.add(WarningCode::ToolsIgnored, None);
        let advice = "declare them on the upstream, or use its AG-UI endpoint with kind = \"ag-ui\"";
        tracing::warn!(request_id, agent = agent.id, "this kind of upstream cannot take tools per run; {advice}");
    }
    // What changes least comes first, for the provider's prompt cache.
    let remote = agent.remote_tools.iter().filter(|tool| !is_ruled_out(tool)).cloned();
    tools.splice(..0, remote);
    tools.extend(pages);
    tools
}

fn allowed_props(context: &RunContext) -> Option<Value> {
    let props = context.input.forwarded_props.as_ref();
    let Some(keys) = &context.agent.forwarded_props else { return props.cloned() };
    let mut allowed = serde_json::Map::new();
    for (key, value) in props?.as_object()? {
        if keys.contains(key) {
            allowed.insert(key.clone(), value.clone());
        } else if is_for_the_agent(key, value) {
            context.warnings.add(WarningCode::PropsIgnored, None);
            context.hint("some of a page's forwardedProps were not passed on", "forwarded_props");
        }
    }
    Some(allowed.into())
}
