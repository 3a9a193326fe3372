//! What the upstream is given of a caller's request, by the operator's rules.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::ledger::Ledger;
use super::{Request, media};
use crate::agui::{Answer, Content, Message, Tool};
use crate::config::Agent;
use crate::store::{self, Store};
use crate::upstream::Call;

/// Owns what a [`Call`] borrows.
pub(super) struct Offer {
    thread: String,
    history: Arc<Vec<Message>>,
    input: Vec<Message>,
    retried: Vec<Message>,
    answers: Vec<Answer>,
    tools: Vec<Tool>,
    state: Option<Arc<Value>>,
    forwarded_props: Option<Value>,
    memo: Option<Value>,
    rewound: bool,
    first: bool,
}

impl Offer {
    pub(super) async fn prepare(store: &dyn Store, request: &Request, ledger: &Ledger) -> store::Result<Self> {
        let (agent, thread) = (&request.agent, &ledger.thread);
        let machine = &thread.machine;
        let mut history = ledger.history.clone();
        if !machine.given_up.is_empty() {
            withhold(Arc::make_mut(&mut history), &machine.given_up);
        }
        media::prepare(store, request, machine, &mut history).await?;

        let mut not_run = ledger.not_run.clone();
        let mut answers = ledger.answers.clone();
        if agent.upstream.abilities.side_effects && !machine.renamed_calls.is_empty() {
            let upstream_ids: HashMap<_, _> =
                machine.renamed_calls.iter().map(|(theirs, ours)| (ours, theirs)).collect();
            let in_messages = Arc::make_mut(&mut history).iter_mut().chain(&mut not_run).flat_map(|message| {
                message.tool_calls.iter_mut().map(|call| &mut call.id).chain(&mut message.tool_call_id)
            });
            for id in in_messages.chain(answers.iter_mut().filter_map(|answer| answer.interrupt.tool_call_id.as_mut()))
            {
                if let Some(&theirs) = upstream_ids.get(id) {
                    id.clone_from(theirs);
                }
            }
        }

        let (wanted, undelivered): (HashSet<_>, HashSet<_>) =
            (machine.input_ids(), machine.undelivered.iter().collect());
        let turn = history.iter().filter(|message| wanted.contains(&message.id)).cloned();
        let (new, retried): (Vec<_>, Vec<_>) = turn.partition(|message| undelivered.contains(&message.id));
        let mut input = not_run;
        input.extend(new);
        // A result has to follow its call directly, whatever the client put between them.
        input.sort_by_key(|message| message.tool_call_id.is_none());
        Ok(Self {
            thread: agent.upstream_thread_id(thread).to_owned(),
            history,
            input,
            retried,
            answers,
            tools: offered_tools(request),
            state: ledger.state.clone(),
            forwarded_props: allowed_props(agent, request.input.forwarded_props.as_ref()),
            memo: machine.memo.clone(),
            rewound: machine.rewound,
            first: !machine.known_upstream,
        })
    }

    pub(super) fn call<'a>(&'a self, request: &'a Request, token: &'a str) -> Call<'a> {
        Call {
            thread: &self.thread,
            run: token,
            caller: &request.caller,
            history: &self.history,
            input: &self.input,
            retried: &self.retried,
            rewound: self.rewound,
            first: self.first,
            resume: &self.answers,
            tools: &self.tools,
            context: &request.input.context,
            state: self.state.as_deref(),
            client_state: request.input.state.as_ref(),
            forwarded_props: self.forwarded_props.as_ref(),
            extra: &request.input.extra,
            memo: self.memo.as_ref(),
        }
    }
}

/// Takes out these messages. A tool result leaves a stand-in, since providers refuse a call without one.
fn withhold(history: &mut Vec<Message>, ids: &BTreeSet<String>) {
    history.retain(|message| message.tool_call_id.is_some() || !ids.contains(&message.id));
    for result in history.iter_mut().filter(|message| ids.contains(&message.id)) {
        let text = "The tool's result could not be delivered.";
        (result.content, result.error) = (Some(Content::Text(text.into())), Some(text.into()));
    }
}

fn offered_tools(request: &Request) -> Vec<Tool> {
    let (agent, request_id) = (&request.agent, request.request_id.as_str());
    let is_operators = |tool: &&Tool| {
        agent.server_tools.contains(&tool.name) || agent.remote_tools.iter().any(|own| own.name == tool.name)
    };
    let (clashing, own): (Vec<_>, Vec<_>) =
        request.input.tools.iter().filter(|_| agent.allow_client_tools).partition(is_operators);
    for tool in clashing {
        tracing::warn!(
            request_id,
            tool = tool.name,
            "ignored a client tool that has the name of a server or remote tool"
        );
    }
    if !own.is_empty() && !agent.upstream.abilities.client_tools {
        let advice = "declare them on the upstream, or use its AG-UI endpoint with kind = \"ag-ui\"";
        tracing::warn!(request_id, agent = agent.id, "this kind of upstream cannot take tools per run; {advice}");
    }
    agent.remote_tools.iter().chain(own).cloned().collect()
}

fn allowed_props(agent: &Agent, props: Option<&Value>) -> Option<Value> {
    let Some(keys) = &agent.forwarded_props else { return props.cloned() };
    let allowed = props?.as_object()?.iter().filter(|(key, _)| keys.contains(key));
    Some(allowed.map(|(key, value)| (key.clone(), value.clone())).collect())
}
