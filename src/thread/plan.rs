//! Decides what a request does to its thread. `docs/protocol.md` has the same rules as a table.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use serde::Deserialize;

use super::branch::find_fork;
use super::ids::settle_ids;
use super::index::{ThreadIndex, turn_of, turn_start};
use super::{StateMachine, Thread, TurnInput};
use crate::agui::{Answer, Message, Reason, ResumeEntry, Role, mint_id};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HistorySource {
    #[default]
    Stored,
    Branch,
    Client,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub history: HistorySource,
    pub rewind: bool,
    /// Without `rewind`, a user message that is sent again is nothing new, and not a regenerate to refuse.
    pub ignores_repeats: bool,
    pub allow_system_messages: bool,
    pub empty_runs: bool,
    /// The upstream leaves a call of its own open, and takes the user's yes or no as its result.
    pub approves_by_result: bool,
}

/// The parts of a request that bear on its thread.
pub struct Sent<'a> {
    /// These come back with the ids that they were given, and without repeats.
    pub messages: &'a mut Vec<Message>,
    pub resume: &'a [ResumeEntry],
    pub trigger: Trigger,
    /// The store's copies of the set-aside messages that it names, for [`HistorySource::Branch`].
    pub set_aside: &'a [Message],
    pub at: SystemTime,
}

/// What the page sent the request for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Messages,
    /// The user acted on generated UI, which is input though it is no message.
    Action,
}

pub enum Plan {
    Refuse(Reason),
    RepeatInterrupts,
    NothingNew,
    Run(Box<RunPlan>),
}

/// A run that calls the upstream.
pub struct RunPlan {
    /// How many of the stored messages stay. The rest are set aside.
    pub keep: usize,
    pub append: Vec<Message>,
    /// Where the thread stands once the run has its input.
    pub machine: StateMachine,
    pub turn: TurnInput,
}

/// `stored` are the messages of `thread`.
pub fn plan(mut rules: Rules, thread: &Thread, stored: &[Message], sent: Sent<'_>) -> Plan {
    let is_newly_adopted = thread.is_newly_adopted();
    let mut thread = ThreadIndex::new(thread, stored);
    thread.approves_by_result = rules.approves_by_result;
    // A page that knows nothing of the thread's past does not mean to replace it.
    if is_newly_adopted && sent.messages.iter().all(|message| thread.position(&message.id).is_none()) {
        rules.history = HistorySource::Stored;
    }
    settle_ids(&thread, sent.messages, rules.history);
    let mut plan = plan_input(rules, &thread, &sent);
    if let Plan::Run(run) = &mut plan {
        close_cut_off_calls(&thread, run);
    }
    plan
}

fn plan_input(rules: Rules, thread: &ThreadIndex<'_>, sent: &Sent<'_>) -> Plan {
    if thread.machine.is_held() {
        return while_held(rules, thread, sent);
    }
    if thread.machine.is_paused() {
        return edit_while_paused(thread, sent, rules.rewind).unwrap_or_else(|| resume(thread, sent));
    }
    if sent.resume.iter().any(|entry| !entry.cancelled) {
        return Plan::Refuse(Reason::NotPaused);
    }
    // A client keeps an interrupt whose run failed, and cancels it to be rid of it. That is no regenerate.
    if !sent.resume.is_empty() && sent.trigger == Trigger::Messages && new_input(thread, sent.messages).is_empty() {
        return Plan::NothingNew;
    }
    let plan = match rules.history {
        HistorySource::Branch if let Some(forked) = fork(thread, sent, rules.rewind) => forked,
        HistorySource::Stored | HistorySource::Branch => continue_stored(thread, sent, rules),
        HistorySource::Client => take_history(thread, sent, rules.allow_system_messages),
    };
    match plan {
        Plan::NothingNew if rules.empty_runs || sent.trigger == Trigger::Action => run_empty(thread),
        plan => plan,
    }
}

/// Of the calls that earlier runs have left to the gateway, only those go on whose interrupts this run answers.
pub(super) fn close_cut_off_calls(thread: &ThreadIndex<'_>, run: &mut RunPlan) {
    let is_answered = |id: &&str| run.turn.answers.iter().any(|answer| answer.interrupt.id == **id);
    let kept = &thread.messages[..run.keep];
    let results = run.machine.calls.close_cut_off(kept, |call| call.interrupts().iter().any(is_answered));
    run.append.splice(..0, results);
}

/// An approver has the pause. New messages wait for the decision, and going back in the thread withdraws the request.
fn while_held(rules: Rules, thread: &ThreadIndex<'_>, sent: &Sent<'_>) -> Plan {
    if sent.resume.iter().any(|entry| !entry.cancelled) {
        return Plan::Refuse(Reason::AwaitsApprover);
    }
    if rules.history == HistorySource::Branch
        && let Some(forked) = fork(thread, sent, rules.rewind)
    {
        return forked;
    }
    let (results, users): (Vec<_>, Vec<_>) =
        new_input(thread, sent.messages).into_iter().partition(|message| message.role == Role::Tool);
    if results.is_empty() && users.is_empty() {
        let last =
            turn_of(sent.messages).next_back().filter(|_| sent.resume.is_empty() && sent.trigger == Trigger::Messages);
        return last.map_or(Plan::NothingNew, |last| go_back_to(thread, last, rules));
    }
    let mut machine = thread.machine.clone();
    machine.add_input(&results);
    machine.keep_waiting(users);
    Plan::Run(Box::new(RunPlan { keep: thread.messages.len(), append: results, machine, turn: TurnInput::default() }))
}

/// The interrupts are about what the user has just replaced, so they go with it, and none can be approved.
fn edit_while_paused(thread: &ThreadIndex<'_>, sent: &Sent<'_>, may_rewind: bool) -> Option<Plan> {
    let last = sent.messages.last().filter(|last| last.role == Role::User)?;
    let at = thread.position(&last.id).filter(|&at| last.text() != thread.messages[at].text())?;
    if !may_rewind || sent.resume.iter().any(|entry| !entry.cancelled) {
        return Some(Plan::Refuse(Reason::CannotRewind));
    }
    Some(rewind(thread, at, vec![last.clone()], vec![last.id.clone()]))
}

fn resume(thread: &ThreadIndex<'_>, sent: &Sent<'_>) -> Plan {
    let open = thread.machine.interrupts();
    let open_ids: HashSet<&String> = open.iter().map(|interrupt| &interrupt.id).collect();
    let mut entries = HashMap::new();
    for entry in sent.resume {
        // One contract names a lone interrupt after the run that raised it.
        let id = match open {
            [lone] if thread.machine.paused_by() == Some(&entry.interrupt_id) => &lone.id,
            _ => &entry.interrupt_id,
        };
        let is_open = open_ids.contains(id);
        // Cancelling one that is used up changes nothing.
        if (is_open && entries.insert(id, entry).is_some()) || (!is_open && !entry.cancelled) {
            return Plan::Refuse(Reason::UnknownInterrupt);
        }
    }

    let mut answers = Vec::new();
    for interrupt in open {
        let has_expired = interrupt.has_expired(sent.at);
        match entries.get(&interrupt.id) {
            Some(entry) if has_expired && !entry.cancelled => return Plan::Refuse(Reason::InterruptExpired),
            Some(entry) => answers.push(Answer::new(interrupt, entry)),
            // Older clients cannot even cancel an expired interrupt, so leaving it out does.
            None if has_expired => answers.push(Answer::cancelling(interrupt)),
            None => return Plan::RepeatInterrupts,
        }
    }
    let (results, users): (Vec<_>, Vec<_>) =
        new_input(thread, sent.messages).into_iter().partition(|message| message.role == Role::Tool);
    if entries.is_empty() && users.is_empty() {
        return Plan::RepeatInterrupts;
    }

    let mut machine = thread.machine.clone();
    machine.add_input(&results);
    machine.keep_waiting(users);
    let is_gateways_pause = answers.iter().all(|answer| answer.interrupt.by_gateway);
    let mut turn = machine.use_answers(answers);
    // The model is asked as in any other turn, so a call of the page's that has no result is passed over.
    if is_gateways_pause {
        let has_result = |call: &str| results.iter().any(|result| result.tool_call_id.as_deref() == Some(call));
        turn.not_run = machine.plain_turn(|call| thread.result(call).is_some() || has_result(call)).not_run;
    }
    Plan::Run(Box::new(RunPlan { keep: thread.messages.len(), append: results, machine, turn }))
}

/// `None` unless the request has a new user message, and puts it elsewhere than at the thread's end.
fn fork(thread: &ThreadIndex<'_>, sent: &Sent<'_>, may_rewind: bool) -> Option<Plan> {
    let mut input = new_input(thread, sent.messages);
    input.retain(|message| message.role == Role::User);
    let first = input.first()?;
    let earlier = &sent.messages[..sent.messages.iter().position(|message| message.id == first.id)?];
    let mut fork = find_fork(thread, earlier, sent.set_aside)?;
    if !may_rewind {
        return Some(Plan::Refuse(Reason::CannotRewind));
    }
    let input_ids = input.iter().map(|message| message.id.clone()).collect();
    fork.restored.extend(input);
    Some(rewind(thread, fork.keep, fork.restored, input_ids))
}

fn continue_stored(thread: &ThreadIndex<'_>, request: &Sent<'_>, rules: Rules) -> Plan {
    let sent = request.messages.as_slice();
    let mut input = new_input(thread, sent);
    let waiting = id_set(thread.machine.waiting());
    if !input.is_empty() || sent.iter().any(|message| waiting.contains(message.id.as_str())) {
        let mut machine = thread.machine.clone();
        let mut earlier = machine.take_waiting();
        let sent_again = id_set(&input);
        earlier.retain(|message| !sent_again.contains(message.id.as_str()));
        let first_user = input.iter().position(|message| message.role == Role::User).unwrap_or(input.len());
        input.splice(first_user..first_user, earlier);
        return append(thread, machine, input);
    }
    if request.trigger == Trigger::Action {
        return Plan::NothingNew;
    }

    let Some(last) = turn_of(sent).next_back() else { return Plan::NothingNew };
    retry(thread, last).unwrap_or_else(|| go_back_to(thread, last, rules))
}

/// An edit or a regenerate, if `last` is one of the user's stored messages.
fn go_back_to(thread: &ThreadIndex<'_>, last: &Message, rules: Rules) -> Plan {
    let (Role::User, Some(at)) = (last.role, thread.position(&last.id)) else { return Plan::NothingNew };
    let is_edited = !last.says_the_same(&thread.messages[at]);
    if !rules.rewind {
        return if is_edited || !rules.ignores_repeats { Plan::Refuse(Reason::CannotRewind) } else { Plan::NothingNew };
    }
    if is_edited {
        rewind(thread, at, vec![last.clone()], vec![last.id.clone()])
    } else {
        rewind(thread, at + 1, Vec::new(), vec![last.id.clone()])
    }
}

fn take_history(thread: &ThreadIndex<'_>, request: &Sent<'_>, allow_system_messages: bool) -> Plan {
    let sent = request.messages.as_slice();
    let sent_ids = id_set(sent);
    // CopilotKit keeps its answer to an approval as a tool message, beside the call's real result.
    let is_echo = |message: &Message| {
        let result = message.tool_call_id.as_deref().and_then(|call| thread.result(call));
        result.is_some_and(|result| result.id != message.id && sent_ids.contains(result.id.as_str()))
    };
    let counts = |message: &&Message| {
        message.role != Role::Activity && (allow_system_messages || !message.role.instructs()) && !is_echo(message)
    };
    let history: Vec<&Message> = sent.iter().filter(counts).collect();
    let Some(last) = history.iter().rfind(|message| !message.role.instructs()) else { return Plan::NothingNew };

    // Clients leave activities out of requests, so those stay wherever the messages around them do.
    let mut shared = 0;
    let mut keep = 0;
    for stored in thread.messages {
        if stored.role != Role::Activity {
            if !history.get(shared).is_some_and(|sent| is_copy(sent, stored)) {
                break;
            }
            shared += 1;
        }
        keep += 1;
    }
    let new: Vec<Message> = history[shared..].iter().map(|&message| message.clone()).collect();
    if new.is_empty() && request.trigger == Trigger::Action {
        return Plan::NothingNew;
    }
    if new.is_empty()
        && let Some(retry) = retry(thread, last)
    {
        return retry;
    }
    if keep == thread.messages.len() && !new.is_empty() && turn_of(&new).count() == new.len() {
        let mut machine = thread.machine.clone();
        // The client's list has them, if it still wants them.
        machine.take_waiting();
        return append(thread, machine, new);
    }
    rewind(thread, keep, new, turn_of(sent).filter(counts).map(|message| message.id.clone()).collect())
}

/// Unknown user messages of the turn, and the first result for each pending call, in the request's order.
/// A result may stand before the turn, because clients put it right behind its call.
pub(super) fn new_input(thread: &ThreadIndex<'_>, sent: &[Message]) -> Vec<Message> {
    let mut awaited: HashSet<&str> = thread.machine.calls.for_page().collect();
    awaited.extend(sent.iter().filter_map(|message| thread.call_confirmed_by(message)));
    awaited.retain(|call| thread.result(call).is_none());
    for call in thread.machine.interrupts().iter().filter_map(|interrupt| interrupt.tool_call_id.as_deref()) {
        awaited.remove(call);
    }
    let start = turn_start(sent);
    let mut input = Vec::new();
    for (at, message) in sent.iter().enumerate() {
        let is_new = match &message.tool_call_id {
            Some(call) => awaited.remove(call.as_str()),
            None => at >= start && message.role == Role::User && thread.message(&message.id).is_none(),
        };
        if is_new {
            let id = if message.id.is_empty() { mint_id() } else { message.id.clone() };
            input.push(Message { id, ..message.clone() });
        }
    }
    input
}

pub(super) fn append(thread: &ThreadIndex<'_>, mut machine: StateMachine, input: Vec<Message>) -> Plan {
    if input.iter().any(|message| message.role == Role::User) {
        let is_users = |id: &str| thread.message(id).is_some_and(|message| message.role == Role::User);
        machine.give_up_refused_input(thread.last_ending.as_ref(), is_users);
    }
    machine.add_input(&input);
    run(thread, machine, thread.messages.len(), input)
}

/// Runs the unfinished input again if `last` is part of it. What the failed run wrote is set aside, apart from the
/// tools that the gateway has taken up.
fn retry(thread: &ThreadIndex<'_>, last: &Message) -> Option<Plan> {
    let repeats = |stored: &Message| match last.role {
        Role::Tool => stored.tool_call_id == last.tool_call_id,
        _ => stored.id == last.id && stored.says_the_same(last),
    };
    let own_calls = thread.machine.own_calls();
    let is_own = |call: &String| own_calls.contains(call);
    if !last.tool_call_id.as_ref().is_some_and(is_own) {
        thread.unfinished_input().find(|stored| repeats(stored))?;
    }
    let last_input = thread.machine.input().iter().filter_map(|id| thread.position(id)).max();
    let last_of_tools = thread
        .messages
        .iter()
        .rposition(|stored| stored.tool_calls.iter().map(|call| &call.id).chain(&stored.tool_call_id).any(is_own));
    let mut keep = last_input.max(last_of_tools)? + 1;
    if last_of_tools.is_some() {
        keep += thread.messages[keep..].iter().take_while(|stored| stored.role == Role::Activity).count();
    }
    let mut machine = thread.machine.clone();
    machine.retry_input();
    Some(run(thread, machine, keep, Vec::new()))
}

fn rewind(thread: &ThreadIndex<'_>, keep: usize, append: Vec<Message>, input: Vec<String>) -> Plan {
    let mut machine = thread.machine.clone();
    machine.rewind_to(input);
    run(thread, machine, keep, append)
}

fn run_empty(thread: &ThreadIndex<'_>) -> Plan {
    let mut machine = thread.machine.clone();
    machine.add_input(&[]);
    let mut turn = machine.plain_turn(|call| thread.result(call).is_some());
    turn.is_empty = true;
    Plan::Run(Box::new(RunPlan { keep: thread.messages.len(), append: Vec::new(), machine, turn }))
}

fn run(thread: &ThreadIndex<'_>, machine: StateMachine, keep: usize, append: Vec<Message>) -> Plan {
    let answered: HashSet<&str> = append.iter().filter_map(|message| message.tool_call_id.as_deref()).collect();
    let turn = machine.plain_turn(|call| thread.result(call).is_some() || answered.contains(call));
    Plan::Run(Box::new(RunPlan { keep, append, machine, turn }))
}

fn id_set(messages: &[Message]) -> HashSet<&str> {
    messages.iter().map(|message| message.id.as_str()).collect()
}

/// A client may drop encrypted values, in which case the stored ones still serve.
fn is_copy(sent: &Message, stored: &Message) -> bool {
    let agrees = |sent: &Option<String>, stored: &Option<String>| sent.is_none() || sent == stored;
    sent.id == stored.id
        && sent.says_the_same(stored)
        && agrees(&sent.encrypted_value, &stored.encrypted_value)
        && sent.tool_calls.iter().zip(&stored.tool_calls).all(|(a, b)| agrees(&a.encrypted_value, &b.encrypted_value))
}
