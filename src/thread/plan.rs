//! Decides what a request does to its thread. `docs/protocol.md` has the same rules as a table.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::Standing;
use crate::agui::{Message, Reason, ResumeEntry, Role, mint_id};
use crate::upstream::Answer;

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
    /// The standing once the run has begun. Its `input` and `undelivered` say what goes upstream.
    pub standing: Standing,
    pub answers: Vec<Answer>,
    /// Results for pending calls that the client has passed over.
    pub not_run: Vec<Message>,
}

/// `sent` comes back with the ids that its messages were given, and without repeats.
pub fn plan(
    rules: Rules,
    stored: &[Message],
    standing: &Standing,
    sent: &mut Vec<Message>,
    resume: &[ResumeEntry],
) -> Plan {
    let thread = Thread::new(stored, standing);
    thread.settle_ids(sent, rules.history);
    if !resume.is_empty() {
        return thread.resume(sent, resume, rules.history);
    }
    if standing.is_paused() {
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

struct Thread<'a> {
    messages: &'a [Message],
    standing: &'a Standing,
    positions: HashMap<&'a str, usize>,
    /// The stored result of each call.
    results: HashMap<&'a str, &'a Message>,
}

impl<'a> Thread<'a> {
    fn new(messages: &'a [Message], standing: &'a Standing) -> Self {
        let positions = messages.iter().enumerate().map(|(at, message)| (message.id.as_str(), at)).collect();
        let results = messages.iter().filter_map(|message| Some((message.tool_call_id.as_deref()?, message))).collect();
        Self { messages, standing, positions, results }
    }

    fn message(&self, id: &str) -> Option<&'a Message> {
        self.positions.get(id).map(|&at| &self.messages[at])
    }

    /// The input of a run that failed or was stopped.
    fn unfinished_input(&self) -> impl Iterator<Item = &'a Message> {
        self.standing.input.iter().filter_map(|id| self.message(id))
    }

    /// Drops repeats, and gives a usable id to each message that may be stored and lacks one.
    fn settle_ids(&self, sent: &mut Vec<Message>, source: HistorySource) {
        let mut first_with_id: HashMap<String, usize> = HashMap::new();
        let mut settled: Vec<Message> = Vec::with_capacity(sent.len());
        for mut message in sent.drain(..) {
            let earlier = first_with_id.get(&message.id).map(|&at| &settled[at]);
            if earlier.is_some_and(|earlier| earlier.says_the_same(&message)) {
                continue;
            }
            let names_another =
                |stored: &Message| stored.role != message.role || stored.tool_call_id != message.tool_call_id;
            if earlier.is_some() || self.message(&message.id).is_some_and(names_another) {
                message.id.clear();
            } else if !message.id.is_empty() {
                first_with_id.insert(message.id.clone(), settled.len());
            }
            settled.push(message);
        }
        *sent = settled;

        // A message without an id that says what a stored one says, where that would be, is that message.
        let (start, known): (_, Vec<_>) = match source {
            HistorySource::Stored => (turn_start(sent), self.unfinished_input().collect()),
            HistorySource::Client => (0, self.messages.iter().collect()),
        };
        let mut known = known.into_iter().filter(|stored| !first_with_id.contains_key(&stored.id));
        let storable = |m: &Message| source == HistorySource::Client || matches!(m.role, Role::User | Role::Tool);
        for message in sent[start..].iter_mut().filter(|message| message.id.is_empty() && storable(message)) {
            message.id =
                known.find(|stored| stored.says_the_same(message)).map_or_else(mint_id, |stored| stored.id.clone());
        }
    }

    /// Unknown user messages of the turn, and the first result for each pending call, in the request's order.
    /// A result may stand before the turn, because clients put it right behind its call.
    fn new_input(&self, sent: &[Message]) -> Vec<Message> {
        let paused_calls: Vec<_> = self.standing.interrupts.iter().filter_map(|i| i.tool_call_id.as_deref()).collect();
        let pending = self.standing.pending_calls.iter().map(String::as_str);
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
        let open = &self.standing.interrupts;
        if open.is_empty() {
            return Plan::Refuse(Reason::NotPaused);
        }
        let run_id = self.standing.paused_by.as_ref().filter(|_| open.len() == 1);
        let names = |entry: &ResumeEntry, id: &String| entry.interrupt_id == *id || Some(&entry.interrupt_id) == run_id;
        if entries.len() > open.len() || !entries.iter().all(|entry| open.iter().any(|i| names(entry, &i.id))) {
            return Plan::Refuse(Reason::UnknownInterrupt);
        }
        let answers = open.iter().map(|interrupt| {
            let entry = entries.iter().find(|entry| names(entry, &interrupt.id))?;
            Some(Answer { interrupt: interrupt.clone(), cancelled: entry.cancelled, payload: entry.payload.clone() })
        });
        let Some(answers) = answers.collect() else { return Plan::RepeatInterrupts };

        let (results, users): (Vec<_>, Vec<_>) = self.new_input(sent).into_iter().partition(|m| m.role == Role::Tool);
        let mut turn = self.appending(results);
        if source == HistorySource::Stored {
            turn.standing.waiting.retain(|waiting| users.iter().all(|user| user.id != waiting.id));
            turn.standing.waiting.extend(users);
        }
        // The answers are used up from here on. They come back only if the upstream certainly did not get them.
        turn.standing.interrupts.clear();
        turn.standing.paused_by = None;
        Plan::Run(Box::new(Turn { answers, not_run: Vec::new(), ..turn }))
    }

    fn continue_stored(&self, sent: &[Message], may_rewind: bool) -> Plan {
        let mut input = self.new_input(sent);
        let waiting = &self.standing.waiting;
        if !input.is_empty() || waiting.iter().any(|waiting| sent.iter().any(|message| message.id == waiting.id)) {
            let held_back: Vec<_> = waiting.iter().filter(|w| input.iter().all(|m| m.id != w.id)).cloned().collect();
            let first_user = input.iter().position(|message| message.role == Role::User).unwrap_or(input.len());
            input.splice(first_user..first_user, held_back);
            let mut turn = self.appending(input);
            turn.standing.waiting.clear();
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
        let sent_ids: HashSet<&str> = sent.iter().map(|message| message.id.as_str()).collect();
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
        let mut standing = self.standing.clone();
        standing.undelivered.extend(ids(&input));
        standing.input.clone_from(&standing.undelivered);
        self.turn(self.messages.len(), input, standing)
    }

    /// Runs the unfinished input again if `last` is part of it. What the failed run wrote is set aside.
    fn retry_of(&self, last: &Message) -> Option<Turn> {
        let repeats = |stored: &Message| match last.role {
            Role::Tool => stored.tool_call_id == last.tool_call_id,
            _ => stored.id == last.id && stored.says_the_same(last),
        };
        self.unfinished_input().find(|stored| repeats(stored))?;
        let keep = self.standing.input.iter().filter_map(|id| self.positions.get(id.as_str())).max()? + 1;
        let mut standing = self.standing.clone();
        standing.refused_media.retain(|id| !self.standing.input.contains(id));
        Some(self.turn(keep, Vec::new(), standing))
    }

    fn rewinding(&self, keep: usize, append: Vec<Message>, input: Vec<String>) -> Turn {
        let mut standing = Standing { rewound: true, undelivered: input.clone(), ..self.standing.clone() };
        standing.refused_media.retain(|id| !input.contains(id));
        standing.input = input;
        standing.pending_calls.clear();
        standing.waiting.clear();
        self.turn(keep, append, standing)
    }

    fn turn(&self, keep: usize, append: Vec<Message>, standing: Standing) -> Turn {
        let is_answered = |call: &String| {
            self.results.contains_key(call.as_str()) || append.iter().any(|m| m.tool_call_id.as_ref() == Some(call))
        };
        let not_run =
            standing.pending_calls.iter().filter(|call| !is_answered(call)).map(|call| Message::not_run(call));
        Turn { keep, not_run: not_run.collect(), append, standing, answers: Vec::new() }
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
