//! Where a thread stands, and every transition. `docs/architecture.md` has the diagram.
//!
//! It is stored as JSON, so fields may be added but never renamed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Figures, LastRun, Recovery};
use crate::agui::{Answer, Ending, Extra, Interrupt, Message, Outcome, Reason, RunIds};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateMachine {
    last_run: Option<LastRun>,
    /// The thread is paused while there are any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    interrupts: Vec<Interrupt>,
    /// The client's id for the run that raised them.
    #[serde(skip_serializing_if = "Option::is_none")]
    paused_by: Option<String>,
    /// Calls that the page runs, and whose results the upstream still awaits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pending_calls: Vec<String>,
    /// The ids of the last turn's input, for as long as no turn has completed on it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    input: Vec<String>,
    /// The part of `input` that the upstream has not accepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    undelivered: Vec<String>,
    /// The calls that the gateway has started or answered since a run last completed. They never run again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    own_calls: BTreeSet<String>,
    /// User messages that came with a resume, kept for a later turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<Message>,
    /// Messages whose media the upstream refused. Later turns leave that media out, or none could ever run.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    refused_media: BTreeSet<String>,
    /// Input that the upstream kept refusing. It stays in the thread, and what it says no longer goes upstream.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    given_up: BTreeSet<String>,
    /// The upstream's copy holds turns that have been set aside.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    rewound: bool,
    /// The upstream has accepted a turn.
    known_upstream: bool,
    /// The thread's ids for calls that the upstream knows by another.
    #[serde(skip_serializing_if = "HashMap::is_empty")]
    renamed_calls: HashMap<String, String>,
    /// A run has had rules that hide tools, so the thread may hold calls that no page is to see.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    hides_tools: bool,
    /// The model has been asked for a name. It is asked only once, so a user can take the name away.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    titled: bool,
    /// The adapter's own note.
    #[serde(skip_serializing_if = "Option::is_none")]
    memo: Option<Value>,
    /// Written by a later release that shares the store.
    #[serde(flatten)]
    unknown: Extra,
}

/// What a turn carries upstream besides the thread's messages. It lasts only as long as the turn.
#[derive(Default)]
pub struct Turn {
    pub kind: TurnKind,
    pub answers: Vec<Answer>,
    /// Results for pending calls that the client has passed over.
    pub not_run: Vec<Message>,
    /// The run that raised the answered interrupts.
    paused_by: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TurnKind {
    #[default]
    Ordinary,
    /// The request had no new message, and runs all the same.
    Empty,
    /// The upstream answers without its agent, so the turn delivers nothing and leaves a pause as it is.
    Aside,
}

/// Whether the upstream got a turn's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// It certainly did not, and might on another try.
    Missed,
    /// It certainly did not, and the same request would fare no better.
    Refused,
    /// It may have acted on it.
    Unknown,
    Accepted,
}

pub struct TurnEnd<'a> {
    pub ending: &'a Ending,
    pub receipt: Receipt,
    /// The calls that the run leaves for the page to answer.
    pub page_calls: Vec<String>,
    /// The ids of the input that holds media.
    pub media_input: Vec<String>,
    pub renamed_calls: &'a HashMap<String, String>,
}

/// Transitions, in the order in which a run meets them.
impl StateMachine {
    /// A thread that the upstream had first.
    pub fn adopted(interrupts: Vec<Interrupt>, pending_calls: Vec<String>, memo: Option<Value>) -> Self {
        Self { interrupts, pending_calls, memo, known_upstream: true, ..Self::default() }
    }

    /// A new thread whose only input is `message`.
    pub fn asking(message: &Message) -> Self {
        let mut machine = Self::default();
        machine.add_input(std::slice::from_ref(message));
        machine
    }

    /// New messages join any earlier input that the upstream never accepted.
    pub(super) fn add_input(&mut self, input: &[Message]) {
        self.undelivered.extend(input.iter().map(|message| message.id.clone()));
        self.input.clone_from(&self.undelivered);
    }

    /// What the upstream objects to would spoil every turn that it went with, so it gets one more try, with the next
    /// user message. After that a result goes once more as a stand-in, because its call still wants an answer.
    pub(super) fn give_up_refused_input(&mut self, is_users: impl Fn(&str) -> bool) {
        let last_ending = self.last_run.as_ref().map(LastRun::ending);
        if !matches!(last_ending, Some(Ending::Failed(Reason::Rejected | Reason::ContextTooLong))) {
            return;
        }
        let Some(newest) = self.undelivered.iter().rfind(|id| is_users(id)).cloned() else { return };
        self.undelivered.retain(|id| {
            if *id == newest {
                return true;
            }
            let has_not_gone_as_stand_in = self.given_up.insert(id.clone());
            has_not_gone_as_stand_in && !is_users(id)
        });
    }

    /// Input that is run again gets another chance, whole.
    pub(super) fn retry_input(&mut self) {
        for id in &self.input {
            self.refused_media.remove(id);
            self.given_up.remove(id);
        }
    }

    /// The thread goes back to `input`, and forgets what came after it.
    pub(super) fn rewind_to(&mut self, input: Vec<String>) {
        self.rewound = true;
        self.undelivered.clone_from(&input);
        self.input = input;
        self.retry_input();
        self.pending_calls.clear();
        self.own_calls.clear();
        self.waiting.clear();
    }

    /// The answers are used up from here on. They come back only if the upstream certainly did not get them.
    pub(super) fn use_answers(&mut self, answers: Vec<Answer>) -> Turn {
        self.interrupts.clear();
        Turn { answers, paused_by: self.paused_by.take(), ..Turn::default() }
    }

    /// Keeps user messages that cannot go upstream before the pause is over.
    pub(super) fn keep_waiting(&mut self, messages: Vec<Message>) {
        let sent_again: HashSet<&String> = messages.iter().map(|message| &message.id).collect();
        self.waiting.retain(|waiting| !sent_again.contains(&waiting.id));
        self.waiting.extend(messages);
    }

    pub(super) fn take_waiting(&mut self) -> Vec<Message> {
        take(&mut self.waiting)
    }

    /// A turn that answers no interrupt. Pending calls without a result are passed over.
    pub(super) fn plain_turn(&self, is_answered: impl Fn(&str) -> bool) -> Turn {
        let passed_over = self.pending_calls.iter().filter(|call| !is_answered(call));
        Turn { not_run: passed_over.map(|call| Message::not_run(call)).collect(), ..Turn::default() }
    }

    pub fn begin_run(&mut self, uuid: &str, ids: &RunIds) {
        self.last_run = Some(LastRun::beginning(uuid, ids));
    }

    /// Lets another process take over the run that has just begun.
    pub fn allow_takeover(&mut self, recovery: Recovery) {
        if let Some(run) = &mut self.last_run {
            run.recovery = Some(Box::new(recovery));
        }
    }

    pub fn recovery_mut(&mut self) -> Option<&mut Recovery> {
        self.last_run.as_mut()?.recovery.as_deref_mut()
    }

    /// The run goes on in another process, under `uuid`. Returns the turn that it goes on with.
    pub fn take_over(&mut self, uuid: &str, is_answered: impl Fn(&str) -> bool) -> Turn {
        if let Some(run) = &mut self.last_run {
            run.pass_to(uuid);
        }
        if let Some(recovery) = self.recovery_mut() {
            recovery.crashes += u32::from(!take(&mut recovery.is_handed_over));
        }
        self.plain_turn(is_answered)
    }

    /// The upstream has accepted the turn's input.
    pub fn accept(&mut self, turn: &Turn, is_answered: impl Fn(&str) -> bool) {
        if turn.kind == TurnKind::Aside {
            return;
        }
        let passed_over: HashSet<_> = turn.not_run.iter().filter_map(|result| result.tool_call_id.as_ref()).collect();
        self.pending_calls.retain(|call| !is_answered(call) && !passed_over.contains(call));
        self.undelivered.clear();
        self.rewound = false;
        self.known_upstream = true;
    }

    /// The gateway starts or answers a call. `question` is the last user message, which a retry will repeat.
    pub fn take_up_call(&mut self, call: &str, question: Option<&str>) {
        self.own_calls.insert(call.to_owned());
        if self.input.is_empty() {
            self.input.extend(question.map(str::to_owned));
        }
    }

    /// The gateway has answered calls of an upstream with a memory. These results go with its next turn.
    pub fn owe_results(&mut self, results: Vec<String>, is_next_turns_input: bool) {
        self.undelivered.extend(results);
        if is_next_turns_input {
            self.input.clone_from(&self.undelivered);
        }
    }

    pub fn note_hidden_tools(&mut self) {
        self.hides_tools = true;
    }

    /// True only the first time.
    pub fn claim_title(&mut self) -> bool {
        !std::mem::replace(&mut self.titled, true)
    }

    /// `None` keeps the last one.
    pub fn keep_memo(&mut self, memo: Option<Value>) {
        if memo.is_some() {
            self.memo = memo;
        }
    }

    pub fn end_turn(&mut self, turn: &Turn, end: TurnEnd<'_>, is_answered: impl Fn(&str) -> bool) {
        match end.receipt {
            Receipt::Accepted => self.accept(turn, is_answered),
            Receipt::Unknown => {}
            // Cancelling is a way out even if the upstream objects to it.
            Receipt::Refused if turn.only_cancels() => {}
            Receipt::Refused | Receipt::Missed => self.reopen_interrupts(turn),
        }
        let was_objected_to =
            matches!(end.ending, Ending::Failed(Reason::Rejected | Reason::UpstreamFailed | Reason::ContextTooLong));
        if was_objected_to && end.receipt != Receipt::Accepted {
            self.refused_media.extend(end.media_input);
        }
        if end.ending.is_complete() && turn.kind != TurnKind::Aside {
            self.input.clear();
            self.own_calls.clear();
        }
        if let Ending::Interrupted(interrupts) = end.ending {
            self.interrupts.clone_from(interrupts);
            self.paused_by = self.last_run.as_ref().map(|run| run.id.clone());
        }
        self.pending_calls.extend(end.page_calls);
        self.renamed_calls.clone_from(end.renamed_calls);
    }

    fn reopen_interrupts(&mut self, turn: &Turn) {
        if turn.answers.is_empty() {
            return;
        }
        self.interrupts = turn.answers.iter().map(|answer| answer.interrupt.clone()).collect();
        self.paused_by.clone_from(&turn.paused_by);
    }

    /// Once a pause is over, the messages that waited for that become the input of another turn.
    pub fn turn_for_waiting(&mut self, is_answered: impl Fn(&str) -> bool) -> Option<(Vec<Message>, Turn)> {
        if self.waiting.is_empty() || self.is_paused() {
            return None;
        }
        let input = self.take_waiting();
        self.add_input(&input);
        Some((input, self.plain_turn(is_answered)))
    }

    pub fn note_figures(&mut self, figures: Figures) {
        if let Some(run) = &mut self.last_run {
            run.figures = Some(figures);
        }
    }

    pub fn end_run(&mut self, ending: &Ending) {
        if let Some(run) = &mut self.last_run {
            run.end(ending);
        }
    }
}

/// What others may read.
impl StateMachine {
    pub fn last_run(&self) -> Option<&LastRun> {
        self.last_run.as_ref()
    }

    pub fn recovery(&self) -> Option<&Recovery> {
        self.last_run.as_ref()?.recovery.as_deref()
    }

    pub fn has_failed(&self) -> bool {
        self.last_run().is_some_and(|run| matches!(run.ending(), Ending::Failed(_)))
    }

    pub fn is_paused(&self) -> bool {
        !self.interrupts.is_empty()
    }

    pub fn interrupts(&self) -> &[Interrupt] {
        &self.interrupts
    }

    pub fn paused_by(&self) -> Option<&str> {
        self.paused_by.as_deref()
    }

    pub fn pending_calls(&self) -> &[String] {
        &self.pending_calls
    }

    pub fn own_calls(&self) -> &BTreeSet<String> {
        &self.own_calls
    }

    pub fn hides_tools(&self) -> bool {
        self.hides_tools
    }

    pub fn input(&self) -> &[String] {
        &self.input
    }

    /// The input that the upstream lacks, and the input that it accepted in a run which then failed.
    pub fn split_input(&self, history: &[Message]) -> (Vec<Message>, Vec<Message>) {
        let input: HashSet<&String> = self.input.iter().collect();
        let undelivered: HashSet<&String> = self.undelivered.iter().collect();
        let messages = history.iter().filter(|message| input.contains(&message.id)).cloned();
        messages.partition(|message| undelivered.contains(&message.id))
    }

    pub fn waiting(&self) -> &[Message] {
        &self.waiting
    }

    pub fn refused_media(&self) -> &BTreeSet<String> {
        &self.refused_media
    }

    pub fn given_up(&self) -> &BTreeSet<String> {
        &self.given_up
    }

    pub fn is_rewound(&self) -> bool {
        self.rewound
    }

    pub fn is_known_upstream(&self) -> bool {
        self.known_upstream
    }

    /// The thread came from the upstream, and has had no run here. Its page may never have been shown it.
    pub fn is_newly_adopted(&self) -> bool {
        self.known_upstream && self.last_run.is_none()
    }

    pub fn renamed_calls(&self) -> &HashMap<String, String> {
        &self.renamed_calls
    }

    pub fn memo(&self) -> Option<&Value> {
        self.memo.as_ref()
    }

    /// What ends a stream that reports on an idle thread: its open interrupts, or else how the run `awaited` ended.
    pub fn outcome(&self, mut ids: RunIds, awaited: Option<&str>) -> Outcome {
        let ending = match self.last_run() {
            Some(run) if awaited.is_some_and(|uuid| run.is_named(uuid)) && !run.ending().is_complete() => {
                ids.request.clone_from(&run.request_id);
                run.ending()
            }
            _ if self.is_paused() => Ending::Interrupted(self.interrupts.clone()),
            _ => Ending::Success,
        };
        Outcome { paused_by: self.paused_by.clone(), ..Outcome::new(ids, ending) }
    }
}

impl Turn {
    pub(super) fn aside() -> Self {
        Self { kind: TurnKind::Aside, ..Self::default() }
    }

    /// These do not go upstream, so nothing that happens there can give them back.
    pub fn take_gateways_answers(&mut self) -> Vec<Answer> {
        self.answers.extract_if(.., |answer| answer.interrupt.by_gateway).collect()
    }

    /// Whether the turn ends a pause without approving or saying anything.
    pub(super) fn only_cancels(&self) -> bool {
        !self.answers.is_empty() && self.answers.iter().all(|answer| answer.cancelled)
    }
}
