//! Decides what a request does to its thread. `docs/protocol.md` has the same rules as a table.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::StateMachine;
use crate::agui::{Answer, Message, Reason, ResumeEntry, Role, mint_id};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HistorySource {
    #[default]
    Stored,
    Client,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub history: HistorySource,
    pub rewind: bool,
    pub allow_system_messages: bool,
}

pub enum Plan {
    Refuse(Reason),
    RepeatInterrupts,
    NothingNew,
    Run(Box<Turn>),
}

/// A run that calls the upstream.
pub struct Turn {
    /// How many of the stored messages stay. The rest are set aside.
    pub keep: usize,
    pub append: Vec<Message>,
    /// The machine once the run has begun. Its `input` and `undelivered` say what goes upstream.
    pub machine: StateMachine,
    pub answers: Vec<Answer>,
    /// Results for pending calls that the client has passed over.
    pub not_run: Vec<Message>,
}

/// `sent` comes back with the ids that its messages were given, and without repeats.
pub fn plan(
    rules: Rules,
    stored: &[Message],
    machine: &StateMachine,
    sent: &mut Vec<Message>,
    resume: &[ResumeEntry],
) -> Plan {
    let thread = Thread::new(stored, machine);
    thread.settle_ids(sent, rules.history);
    if !resume.is_empty() {
        return thread.resume(sent, resume, rules.history);
    }
    if machine.is_paused() {
        return Plan::RepeatInterrupts;
    }
    match rules.history {
        HistorySource::Stored => thread.continue_stored(sent, rules.rewind),
        HistorySource::Client => thread.take_history(sent, rules.allow_system_messages),
    }
}

/// Where the request's turn starts: after its last assistant message.
fn turn_start(messages: &[Message]) -> usize {
    messages.iter().rposition(|message| message.role == Role::Assistant).map_or(0, |at| at + 1)
}

fn turn(messages: &[Message]) -> impl DoubleEndedIterator<Item = &Message> {
    messages[turn_start(messages)..].iter().filter(|message| matches!(message.role, Role::User | Role::Tool))
}

fn ids<'m>(messages: impl IntoIterator<Item = &'m Message>) -> Vec<String> {
    messages.into_iter().map(|message| message.id.clone()).collect()
}

fn id_set(messages: &[Message]) -> HashSet<&str> {
    messages.iter().map(|message| message.id.as_str()).collect()
}

/// Drops each message that says the same as the first one with its id.
fn drop_repeats(messages: &mut Vec<Message>) {
    let is_repeat: Vec<bool> = {
        let mut firsts = HashMap::new();
        let repeats = messages.iter().enumerate().map(|(at, message)| {
            let (first, gist) = firsts.entry(&message.id).or_insert_with(|| (at, message.gist()));
            *first != at && !message.id.is_empty() && *gist == message.gist()
        });
        repeats.collect()
    };
    let mut is_repeat = is_repeat.into_iter();
    messages.retain(|_| is_repeat.next() == Some(false));
}

struct Thread<'a> {
    messages: &'a [Message],
    machine: &'a StateMachine,
    positions: HashMap<&'a str, usize>,
    /// The stored result of each call.
    results: HashMap<&'a str, &'a Message>,
}

impl<'a> Thread<'a> {
    fn new(messages: &'a [Message], machine: &'a StateMachine) -> Self {
        let positions = messages.iter().enumerate().map(|(at, message)| (message.id.as_str(), at)).collect();
        let results = messages.iter().filter_map(|message| Some((message.tool_call_id.as_deref()?, message))).collect();
        Self { messages, machine, positions, results }
    }

    fn message(&self, id: &str) -> Option<&'a Message> {
        self.positions.get(id).map(|&at| &self.messages[at])
    }

    /// The input of a run that failed or was stopped.
    fn unfinished_input(&self) -> impl Iterator<Item = &'a Message> {
        self.machine.input.iter().filter_map(|id| self.message(id))
    }

    /// Drops repeats, and gives a usable id to each message that may be stored and lacks one.
    fn settle_ids(&self, sent: &mut Vec<Message>, source: HistorySource) {
        drop_repeats(sent);
        let mut taken = HashSet::new();
        for message in sent.iter_mut() {
            let names_another =
                |stored: &Message| stored.role != message.role || stored.tool_call_id != message.tool_call_id;
            if self.message(&message.id).is_some_and(names_another) || !taken.insert(message.id.clone()) {
                message.id.clear();
            }
        }

        // A message without an id that says what a stored one says, where that would be, is that message.
        let (start, known): (_, Vec<_>) = match source {
            HistorySource::Stored => (turn_start(sent), self.unfinished_input().collect()),
            HistorySource::Client => (0, self.messages.iter().collect()),
        };
        let mut known = known.into_iter().filter(|stored| !taken.contains(&stored.id));
        let storable = |m: &Message| source == HistorySource::Client || matches!(m.role, Role::User | Role::Tool);
        for message in sent[start..].iter_mut().filter(|message| message.id.is_empty() && storable(message)) {
            let gist = message.gist();
            let id = known.find(|stored| stored.gist() == gist).map_or_else(mint_id, |stored| stored.id.clone());
            drop(gist);
            message.id = id;
        }
    }

    /// Unknown user messages of the turn, and the first result for each pending call, in the request's order.
    /// A result may stand before the turn, because clients put it right behind its call.
    fn new_input(&self, sent: &[Message]) -> Vec<Message> {
        let paused_calls: HashSet<_> =
            self.machine.interrupts.iter().filter_map(|i| i.tool_call_id.as_deref()).collect();
        let pending = self.machine.pending_calls.iter().map(String::as_str);
        let mut awaited: HashSet<&str> =
            pending.filter(|call| !self.results.contains_key(call) && !paused_calls.contains(call)).collect();
        let start = turn_start(sent);
        let mut is_new = |at: usize, message: &Message| match &message.tool_call_id {
            Some(call) => awaited.remove(call.as_str()),
            None => at >= start && message.role == Role::User && self.message(&message.id).is_none(),
        };
        let with_id = |m: &Message| if m.id.is_empty() { Message { id: mint_id(), ..m.clone() } } else { m.clone() };
        sent.iter()
            .enumerate()
            .filter(|(at, message)| is_new(*at, message))
            .map(|(_, message)| with_id(message))
            .collect()
    }

    fn resume(&self, sent: &[Message], entries: &[ResumeEntry], source: HistorySource) -> Plan {
        let open = &self.machine.interrupts;
        if open.is_empty() {
            return Plan::Refuse(Reason::NotPaused);
        }
        let lone_id = |entry: &ResumeEntry| match &open[..] {
            [lone] if self.machine.paused_by.as_ref() == Some(&entry.interrupt_id) => Some(&lone.id),
            _ => None,
        };
        let by_id: HashMap<_, _> =
            entries.iter().map(|entry| (lone_id(entry).unwrap_or(&entry.interrupt_id), entry)).collect();
        if open.iter().filter(|interrupt| by_id.contains_key(&interrupt.id)).count() < entries.len() {
            return Plan::Refuse(Reason::UnknownInterrupt);
        }
        let answers = open.iter().map(|interrupt| {
            let entry = by_id.get(&interrupt.id)?;
            Some(Answer { interrupt: interrupt.clone(), cancelled: entry.cancelled, payload: entry.payload.clone() })
        });
        let Some(answers) = answers.collect() else { return Plan::RepeatInterrupts };

        let (results, users): (Vec<_>, Vec<_>) = self.new_input(sent).into_iter().partition(|m| m.role == Role::Tool);
        let mut turn = self.appending(results);
        if source == HistorySource::Stored {
            let resent = id_set(&users);
            turn.machine.waiting.retain(|waiting| !resent.contains(waiting.id.as_str()));
            turn.machine.waiting.extend(users);
        }
        // The answers are used up from here on. They come back only if the upstream certainly did not get them.
        turn.machine.interrupts.clear();
        turn.machine.paused_by = None;
        Plan::Run(Box::new(Turn { answers, not_run: Vec::new(), ..turn }))
    }

    fn continue_stored(&self, sent: &[Message], may_rewind: bool) -> Plan {
        let mut input = self.new_input(sent);
        let waiting = id_set(&self.machine.waiting);
        if !input.is_empty() || sent.iter().any(|message| waiting.contains(message.id.as_str())) {
            let new = id_set(&input);
            let held_back: Vec<_> =
                self.machine.waiting.iter().filter(|message| !new.contains(message.id.as_str())).cloned().collect();
            let first_user = input.iter().position(|message| message.role == Role::User).unwrap_or(input.len());
            input.splice(first_user..first_user, held_back);
            let mut turn = self.appending(input);
            turn.machine.waiting.clear();
            return Plan::Run(Box::new(turn));
        }
        let Some(last) = turn(sent).next_back() else { return Plan::NothingNew };
        if let Some(retry) = self.retry_of(last) {
            return Plan::Run(Box::new(retry));
        }
        let Some(&at) = self.positions.get(last.id.as_str()).filter(|_| last.role == Role::User) else {
            return Plan::NothingNew;
        };
        match (may_rewind, last.says_the_same(&self.messages[at])) {
            (false, true) => Plan::NothingNew,
            (false, false) => Plan::Refuse(Reason::CannotRewind),
            (true, true) => Plan::Run(Box::new(self.rewinding(at + 1, Vec::new(), ids([last])))),
            (true, false) => Plan::Run(Box::new(self.rewinding(at, vec![last.clone()], ids([last])))),
        }
    }

    fn take_history(&self, sent: &[Message], allow_system_messages: bool) -> Plan {
        let sent_ids = id_set(sent);
        // CopilotKit keeps its answer to an approval as a tool message, beside the call's real result.
        let is_echo = |message: &Message| {
            let result = message.tool_call_id.as_deref().and_then(|call| self.results.get(call));
            result.is_some_and(|result| result.id != message.id && sent_ids.contains(result.id.as_str()))
        };
        let counts =
            |m: &&Message| m.role != Role::Activity && (allow_system_messages || !m.role.instructs()) && !is_echo(m);
        let history: Vec<&Message> = sent.iter().filter(counts).collect();
        let Some(last) = history.iter().rfind(|message| !message.role.instructs()) else { return Plan::NothingNew };

        let stored = self.messages.iter().enumerate().filter(|(_, message)| message.role != Role::Activity);
        let shared: Vec<usize> = stored
            .zip(&history)
            .take_while(|((_, stored), sent)| is_copy(sent, stored))
            .map(|((at, _), _)| at)
            .collect();
        let append: Vec<Message> = history[shared.len()..].iter().map(|&message| message.clone()).collect();
        let after_shared = shared.last().map_or(0, |at| at + 1);
        let keep = after_shared + self.messages[after_shared..].iter().take_while(|m| m.role == Role::Activity).count();
        let turn = match self.retry_of(last) {
            Some(retry) if append.is_empty() => retry,
            _ if keep == self.messages.len() && !append.is_empty() && turn(&append).count() == append.len() => {
                self.appending(append)
            }
            _ => self.rewinding(keep, append, ids(turn(sent).filter(counts))),
        };
        Plan::Run(Box::new(turn))
    }

    /// Runs on `input`, after any earlier input that the upstream never accepted.
    fn appending(&self, input: Vec<Message>) -> Turn {
        let mut machine = self.machine.clone();
        if machine.was_objected_to() && input.iter().any(|message| message.role == Role::User) {
            machine.give_up_refused_input(|id| self.message(id).is_some_and(|message| message.role == Role::User));
        }
        machine.undelivered.extend(ids(&input));
        machine.input.clone_from(&machine.undelivered);
        self.turn(self.messages.len(), input, machine)
    }

    /// Runs the unfinished input again if `last` is part of it. What the failed run wrote is set aside.
    fn retry_of(&self, last: &Message) -> Option<Turn> {
        let repeats = |stored: &Message| match last.role {
            Role::Tool => stored.tool_call_id == last.tool_call_id,
            _ => stored.id == last.id && stored.says_the_same(last),
        };
        self.unfinished_input().find(|stored| repeats(stored))?;
        let keep = self.machine.input.iter().filter_map(|id| self.positions.get(id.as_str())).max()? + 1;
        let mut machine = self.machine.clone();
        machine.offer_input_again();
        Some(self.turn(keep, Vec::new(), machine))
    }

    fn rewinding(&self, keep: usize, append: Vec<Message>, input: Vec<String>) -> Turn {
        let mut machine = StateMachine { rewound: true, undelivered: input.clone(), ..self.machine.clone() };
        machine.input = input;
        machine.offer_input_again();
        machine.pending_calls.clear();
        machine.waiting.clear();
        self.turn(keep, append, machine)
    }

    fn turn(&self, keep: usize, append: Vec<Message>, machine: StateMachine) -> Turn {
        let answered: HashSet<_> = append.iter().filter_map(|message| message.tool_call_id.as_ref()).collect();
        let is_answered = |call: &String| self.results.contains_key(call.as_str()) || answered.contains(call);
        let not_run = machine.pending_calls.iter().filter(|call| !is_answered(call)).map(|call| Message::not_run(call));
        Turn { keep, not_run: not_run.collect(), append, machine, answers: Vec::new() }
    }
}

/// A client may drop encrypted values, in which case the stored ones still serve.
fn is_copy(sent: &Message, stored: &Message) -> bool {
    let agrees = |sent: &Option<String>, stored: &Option<String>| sent.is_none() || sent == stored;
    sent.id == stored.id
        && sent.says_the_same(stored)
        && agrees(&sent.encrypted_value, &stored.encrypted_value)
        && sent.tool_calls.iter().zip(&stored.tool_calls).all(|(a, b)| agrees(&a.encrypted_value, &b.encrypted_value))
}
