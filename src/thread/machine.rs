//! Where a thread stands between its runs, and the transitions that change that. `docs/architecture.md` has the diagram.
//!
//! It is stored as JSON, so a field that is renamed needs a migration.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::referral::notice;
use super::{Backend, CallOutcome, CallStatus, Calls, Receipt, Referrals, StateHistory, Wait};
use crate::agui::{Answer, Ending, Interrupt, Message, Reason};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateMachine {
    /// These are stored by themselves.
    #[serde(skip)]
    pub calls: Calls,
    /// The thread is paused while there are any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    interrupts: Vec<Interrupt>,
    /// It is also paused while these hold answers.
    #[serde(skip_serializing_if = "Referrals::is_empty")]
    pub referrals: Referrals,
    /// The client's id for the run that raised the interrupts.
    #[serde(skip_serializing_if = "Option::is_none")]
    paused_by: Option<String>,
    /// The ids of the last turn's input, for as long as no turn has completed on it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    input: Vec<String>,
    /// The part of `input` that the upstream has not accepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    undelivered: Vec<String>,
    /// The calls that the gateway has started or answered since a run last completed. A retry keeps them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    own_calls: BTreeSet<String>,
    /// User messages that came with a resume, kept for a later turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<Message>,
    /// Undelivered messages with media, whose turn the upstream has objected to.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    doubted_media: BTreeSet<String>,
    /// Messages whose media the upstream refused again. Later turns leave that media out, or none could ever run.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    refused_media: BTreeSet<String>,
    /// Input that the upstream kept refusing. It stays in the thread, and what it says no longer goes upstream.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    given_up: BTreeSet<String>,
    /// The upstream's copy holds turns that have been set aside.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    rewound: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    backend: Option<Backend>,
    /// That backend has come in place of another, and every turn on it has failed so far.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    moved: bool,
    /// The upstream has accepted a turn.
    known_upstream: bool,
    /// The thread's ids for calls that the upstream knows by another.
    #[serde(skip_serializing_if = "HashMap::is_empty")]
    renamed_calls: HashMap<String, String>,
    /// The model has been asked for a name. It is asked only once, so a user can take the name away.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    titled: bool,
    /// The name under which the upstream knows the owner, unless it follows from the owner's.
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    /// Stands for the guards that all of the thread's input has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    guarded_by: Option<String>,
    /// It has to be stored together with each change of the state.
    #[serde(skip_serializing_if = "StateHistory::is_empty")]
    pub states: StateHistory,
    /// The adapter's own note.
    #[serde(skip_serializing_if = "Option::is_none")]
    memo: Option<Value>,
}

/// What a turn carries upstream besides the thread's messages. It lasts only as long as the turn.
#[derive(Default)]
pub struct TurnInput {
    /// The request had no new message, and runs all the same.
    pub is_empty: bool,
    /// The upstream is asked for something besides the conversation, so the turn delivers nothing.
    is_aside: bool,
    pub answers: Vec<Answer>,
    /// Results for pending calls that the client has passed over.
    pub not_run: Vec<Message>,
    /// The ids of the results that the gateway gives, in this turn, to calls of an upstream with a memory.
    pub owed_results: Vec<String>,
    /// The run that raised the answered interrupts.
    paused_by: Option<String>,
}

pub struct TurnEnd<'a> {
    pub ending: &'a Ending,
    pub receipt: Receipt,
    /// The client's id for the run.
    pub run: &'a str,
    /// The ids of the input that holds media.
    pub media_input: Vec<String>,
    pub renamed_calls: &'a HashMap<String, String>,
}

/// Transitions, in the order in which a run meets them.
impl StateMachine {
    /// A thread that the upstream had first.
    pub fn adopted(interrupts: Vec<Interrupt>, calls: Calls, memo: Option<Value>) -> Self {
        Self { interrupts, calls, memo, known_upstream: true, ..Self::default() }
    }

    /// Stands in for one that cannot be read. The upstream may have a copy of its thread.
    pub fn damaged() -> Self {
        Self { known_upstream: true, ..Self::default() }
    }

    /// A new thread whose only input is `message`.
    pub fn asking(message: &Message) -> Self {
        let mut machine = Self::default();
        machine.add_input(std::slice::from_ref(message));
        machine
    }

    /// The next run goes to `backend`. What only an earlier one could make sense of is dropped, its pause included.
    pub fn go_to(&mut self, backend: &Backend) {
        if let Some(earlier) = self.backend.as_ref().filter(|earlier| !earlier.is_the_same_as(backend)) {
            // It may be the same server at a new address, and then it still waits for its answer.
            if earlier.is_of_the_kind_of(backend) && self.is_paused() {
                return;
            }
            self.interrupts.retain(|interrupt| interrupt.by_gateway);
            self.referrals.held.clear();
            (self.moved, self.rewound, self.memo) = (self.known_upstream, self.known_upstream, None);
            self.renamed_calls.clear();
            self.doubted_media.clear();
            self.refused_media.clear();
        }
        self.backend = Some(backend.clone());
    }

    /// New messages join any earlier input that the upstream never accepted.
    pub(super) fn add_input(&mut self, input: &[Message]) {
        self.undelivered.extend(input.iter().map(|message| message.id.clone()));
        self.input.clone_from(&self.undelivered);
    }

    /// What the upstream objects to would spoil every turn that it went with, so it gets one more try, with the next
    /// user message. After that a result goes once more as a stand-in, because its call still wants an answer.
    pub(super) fn give_up_refused_input(&mut self, last_ending: Option<&Ending>, is_users: impl Fn(&str) -> bool) {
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
            self.doubted_media.remove(id);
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
        self.calls.close(|_| Some(CallOutcome::Withdrawn));
        self.own_calls.clear();
        self.waiting.clear();
        self.referrals.held.clear();
        self.interrupts.clear();
        self.paused_by = None;
    }

    /// The answers are used up from here on. They come back only if the upstream certainly did not get them.
    pub(super) fn use_answers(&mut self, answers: Vec<Answer>) -> TurnInput {
        self.interrupts.clear();
        TurnInput { answers, paused_by: self.paused_by.take(), ..TurnInput::default() }
    }

    /// The interrupt is an approver's to answer, and no longer the user's.
    pub fn hold(&mut self, answer: Answer) {
        self.interrupts.retain(|interrupt| interrupt.id != answer.interrupt.id);
        self.referrals.held.push(answer);
    }

    /// A pause is answered all at once. So the turn's answers are held for as long as anybody has one to give, and
    /// then the turn gets them all.
    pub fn hold_or_release(&mut self, turn: &mut TurnInput) {
        if self.referrals.hold_pause() || !self.interrupts.is_empty() {
            self.referrals.held.append(&mut turn.answers);
            self.paused_by = self.paused_by.take().or(turn.paused_by.take());
        } else {
            turn.answers.append(&mut self.referrals.held);
            turn.paused_by = turn.paused_by.take().or(self.paused_by.take());
        }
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
    pub fn plain_turn(&self, is_answered: impl Fn(&str) -> bool) -> TurnInput {
        let passed_over = self.calls.for_page().filter(|call| !is_answered(call));
        TurnInput { not_run: passed_over.map(Message::not_run).collect(), ..TurnInput::default() }
    }

    /// The upstream has accepted the turn's input.
    pub fn accept(&mut self, turn: &TurnInput, is_answered: impl Fn(&str) -> bool) {
        if turn.is_aside {
            return;
        }
        let passed_over: HashSet<_> = turn.not_run.iter().filter_map(|result| result.tool_call_id.as_ref()).collect();
        self.calls.close(|call| match call.awaits_page() {
            true if is_answered(&call.id) => Some(CallOutcome::Succeeded),
            true if passed_over.contains(&call.id) => Some(CallOutcome::NotRun),
            _ => None,
        });
        self.undelivered.clear();
        self.doubted_media.clear();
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

    /// The run goes on from a turn that the upstream has answered. Its input stays unfinished, so that a failure in a
    /// later turn can be retried.
    pub fn continue_after(&mut self, turn: &TurnInput, is_answered: impl Fn(&str) -> bool) {
        self.accept(turn, is_answered);
        self.moved = false;
        if !turn.owed_results.is_empty() {
            self.undelivered.clone_from(&turn.owed_results);
            self.input.clone_from(&self.undelivered);
        }
    }

    /// True only the first time.
    pub fn claim_title(&mut self) -> bool {
        !std::mem::replace(&mut self.titled, true)
    }

    /// `guards` are those that the input of this run has passed.
    pub fn note_guards(&mut self, guards: Option<String>, is_first_input: bool) {
        self.guarded_by = guards.filter(|guards| is_first_input || self.guarded_by.as_ref() == Some(guards));
    }

    pub fn is_all_guarded(&self) -> bool {
        self.guarded_by.is_some()
    }

    pub fn keep_user(&mut self, name: &str) {
        self.user = Some(name.to_owned());
    }

    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// `None` keeps the last one.
    pub fn keep_memo(&mut self, memo: Option<Value>) {
        if memo.is_some() {
            self.memo = memo;
        }
    }

    pub fn end_turn(&mut self, turn: &TurnInput, end: TurnEnd<'_>, is_answered: impl Fn(&str) -> bool) {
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
            end.media_input.into_iter().for_each(|id| self.suspect_media(id));
        }
        // A backend may keep nothing of a turn that fails, and the history that went with it would be lost.
        if end.receipt == Receipt::Accepted && !matches!(end.ending, Ending::Failed(_)) && !turn.is_aside {
            self.moved = false;
        }
        if end.ending.is_complete() && !turn.is_aside {
            self.input.clear();
            self.own_calls.clear();
        }
        if let Ending::Interrupted(interrupts) = end.ending {
            self.interrupts.clone_from(interrupts);
            self.paused_by = Some(end.run.to_owned());
        } else if end.ending.is_complete() && !turn.is_aside {
            let is_upstreams = |status: &CallStatus| *status == CallStatus::Waiting(Wait::Upstream);
            self.calls.close(|call| is_upstreams(&call.status).then_some(CallOutcome::Unknown));
        }
        self.undelivered.extend_from_slice(&turn.owed_results);
        self.renamed_calls.clone_from(end.renamed_calls);
    }

    /// The upstream has objected to a turn with this message. One objection may be a passing fault, and one that
    /// comes without the media was not about that.
    fn suspect_media(&mut self, id: String) {
        let went_without = self.refused_media.remove(&id);
        if !self.doubted_media.insert(id.clone()) && !went_without {
            self.refused_media.insert(id);
        }
    }

    /// The upstream has turned this turn down, as it did an earlier one with the same media. Returns whether there is
    /// any such media to leave out of another try.
    pub fn leave_out_doubted_media(&mut self) -> bool {
        let count = self.refused_media.len();
        self.refused_media.extend(self.doubted_media.iter().cloned());
        self.refused_media.len() > count
    }

    fn reopen_interrupts(&mut self, turn: &TurnInput) {
        if turn.answers.is_empty() {
            return;
        }
        self.interrupts = turn.answers.iter().map(|answer| answer.interrupt.clone()).collect();
        self.paused_by.clone_from(&turn.paused_by);
    }

    /// Once a pause is over, the messages that waited for that become the input of another turn.
    pub fn turn_for_waiting(&mut self, is_answered: impl Fn(&str) -> bool) -> Option<(Vec<Message>, TurnInput)> {
        if self.waiting.is_empty() || self.is_paused() {
            return None;
        }
        let input = self.take_waiting();
        self.add_input(&input);
        Some((input, self.plain_turn(is_answered)))
    }
}

/// What others may read.
impl StateMachine {
    pub fn is_paused(&self) -> bool {
        !self.interrupts.is_empty() || !self.referrals.held.is_empty()
    }

    /// Paused, with nothing for the user to answer.
    pub fn is_held(&self) -> bool {
        self.interrupts.is_empty() && !self.referrals.held.is_empty()
    }

    /// What a page shows after the thread's messages while that is so.
    pub fn shown_while_held(&self) -> Option<Vec<Message>> {
        self.is_held().then(|| self.waiting.iter().cloned().chain([notice(self.waiting.len())]).collect())
    }

    /// Those that the user has to answer.
    pub fn interrupts(&self) -> &[Interrupt] {
        &self.interrupts
    }

    pub fn paused_by(&self) -> Option<&str> {
        self.paused_by.as_deref()
    }

    pub fn own_calls(&self) -> &BTreeSet<String> {
        &self.own_calls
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

    pub fn has_moved(&self) -> bool {
        self.moved
    }

    pub fn is_known_upstream(&self) -> bool {
        self.known_upstream
    }

    pub fn renamed_calls(&self) -> &HashMap<String, String> {
        &self.renamed_calls
    }

    pub fn memo(&self) -> Option<&Value> {
        self.memo.as_ref()
    }
}

impl TurnInput {
    pub fn aside() -> Self {
        Self { is_aside: true, ..Self::default() }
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
