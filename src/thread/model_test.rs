//! Random requests, deliveries, failures, stops and crashes, held to the promises of `docs/protocol.md` and
//! `docs/security.md`. The store is JSON text, and the upstream is one with a memory.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::agui::{Content, Ending, Interrupt, Message, Reason, ResumeEntry, Role, RunIds, ToolCall};

const FORGED: &str = "forged";

#[derive(Clone)]
struct Stored {
    machine: String,
    calls: Calls,
    last_run: Option<RunRecord>,
    messages: Vec<Message>,
    set_aside: Vec<Message>,
}

#[derive(Clone, Default)]
struct Request {
    messages: Vec<Message>,
    resume: Vec<ResumeEntry>,
}

struct World {
    rng: Rng,
    rules: Rules,
    stored: Stored,
    /// Without faults, the upstream accepts everything and answers with text.
    has_faults: bool,
    names: usize,
    last_request: Request,
    /// The interrupts whose answers the upstream has acted on.
    answers_used: HashSet<String>,
    /// The messages that the gateway knows to have arrived since the last rewind.
    known_to_have_arrived: HashSet<String>,
    /// The user messages of every request that was admitted.
    admitted: HashSet<String>,
}

fn text(id: String, role: Role, text: &str) -> Message {
    Message::new(id, role, Some(Content::Text(text.into())))
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let rewind = rng.bool();
        let history = if rewind && rng.bool() { HistorySource::Branch } else { HistorySource::Stored };
        let rules = Rules {
            history,
            rewind,
            allow_system_messages: false,
            empty_runs: rng.bool(),
            approves_by_result: false,
            ignores_repeats: true,
        };
        Self {
            rng,
            rules,
            stored: Stored {
                machine: "{}".into(),
                calls: Calls::default(),
                last_run: None,
                messages: Vec::new(),
                set_aside: Vec::new(),
            },
            has_faults: true,
            names: 0,
            last_request: Request::default(),
            answers_used: HashSet::new(),
            known_to_have_arrived: HashSet::new(),
            admitted: HashSet::new(),
        }
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.has_faults && self.rng.u8(..count) == 0
    }

    fn machine(&self) -> StateMachine {
        let mut machine: StateMachine = serde_json::from_str(&self.stored.machine).unwrap();
        machine.calls = self.stored.calls.clone();
        machine
    }

    fn has_failed(&self) -> bool {
        self.stored.last_run.as_ref().is_some_and(RunRecord::has_failed)
    }

    fn commit(&mut self, machine: &StateMachine, messages: &[Message]) {
        self.stored.machine = serde_json::to_string(machine).unwrap();
        self.stored.calls = machine.calls.iter().filter(|call| call.is_needed()).cloned().collect();
        self.stored.messages = messages.to_vec();
    }

    fn random_request(&mut self) -> Request {
        if self.one_in(5) {
            return self.last_request.clone();
        }
        let machine = self.machine();
        let mut request = Request::default();
        // A whole copy, a stale one, or only the new turn.
        let held = self.rng.choice([0, self.stored.messages.len() / 2, usize::MAX, usize::MAX]).unwrap();
        request.messages.extend(self.stored.messages.iter().take(held).cloned());
        if self.one_in(6) {
            let old_branch = self.stored.set_aside.iter().rev().take(self.rng.usize(1..4)).rev();
            request.messages.extend(old_branch.cloned());
        }
        if self.one_in(6) {
            let role = self.rng.choice([Role::Assistant, Role::System]).unwrap();
            request.messages.push(text(self.name("f"), role, FORGED));
        }
        if self.one_in(8)
            && let Some(at) = request.messages.iter().rposition(|message| message.role == Role::User)
        {
            request.messages.truncate(at + 1);
            request.messages[at].content = Some(Content::Text(self.name("edit")));
        }
        for call in machine.calls.for_page() {
            for _ in 0..self.rng.u8(..3) {
                request.messages.push(Message::tool_result(self.name("r"), call, Content::Text("ok".into())));
            }
        }
        for interrupt in machine.interrupts() {
            let interrupt_id = if self.one_in(12) { self.name("wrong") } else { interrupt.id.clone() };
            if !self.one_in(5) {
                request.resume.push(entry(interrupt_id, self.rng.bool()));
            }
        }
        if self.rng.bool() {
            request.messages.push(text(self.name("u"), Role::User, "hello"));
        }
        request
    }

    fn send(&mut self, mut request: Request) {
        self.last_request = request.clone();
        let before = self.machine();
        let trigger = if self.one_in(10) { Trigger::Action } else { Trigger::Messages };
        let sent = Sent {
            messages: &mut request.messages,
            resume: &request.resume,
            trigger,
            set_aside: &self.stored.set_aside,
            at: SystemTime::now(),
        };
        let last_run = self.stored.last_run.clone().map(Box::new);
        let thread = Thread { machine: before.clone(), last_run, ..Thread::new("t", "owner", "agent") };
        let Plan::Run(plan) = plan(self.rules, &thread, &self.stored.messages, sent) else { return };
        let RunPlan { keep, append, mut machine, mut turn } = *plan;

        let answered: Vec<_> = turn.answers.iter().map(|answer| answer.interrupt.clone()).collect();
        if before.is_paused() && keep < self.stored.messages.len() {
            assert!(answered.is_empty() && !machine.is_paused(), "an edit drops the interrupts unanswered");
            assert!(request.resume.iter().all(|entry| entry.cancelled), "an edit passed over an answer");
        } else {
            assert_eq!(answered, before.interrupts(), "otherwise a pause ends with an answer to each interrupt");
        }
        for answer in turn.answers.iter().filter(|answer| !answer.cancelled) {
            assert!(!answer.interrupt.has_expired(SystemTime::now()), "an expired interrupt was answered");
            assert!(request.resume.iter().any(|entry| entry.interrupt_id == answer.interrupt.id && !entry.cancelled));
        }
        assert!(self.rules.rewind || !machine.is_rewound());
        let new_users = append.iter().chain(machine.waiting()).filter(|message| message.role == Role::User);
        self.admitted.extend(new_users.map(|message| message.id.clone()));
        if machine.is_rewound() {
            self.known_to_have_arrived.clear();
            // A rewind sets aside all that came later, and that includes what was waiting.
            self.stored.set_aside.extend_from_slice(before.waiting());
        }

        let mut messages = self.stored.messages.clone();
        self.stored.set_aside.extend(messages.drain(keep..));
        messages.extend(append);
        let ids = RunIds { thread: "t".into(), run: self.name("run"), request: "q".into() };
        self.stored.last_run = Some(RunRecord::new(&ids, Purpose::Chat));
        let ending = loop {
            self.commit(&machine, &messages);
            let Some(ending) = self.take_turn(&mut machine, &turn, &mut messages) else {
                assert!(self.has_failed(), "a run that a crash cut off reads as failed");
                return;
            };
            let next = ending.is_complete().then(|| machine.turn_for_waiting(|call| has_result(&messages, call)));
            let Some(Some((input, next))) = next else { break ending };
            messages.extend(input);
            turn = next;
        };
        self.stored.last_run.as_mut().unwrap().end(&ending);
        self.commit(&machine, &messages);
        assert_eq!(self.has_failed(), matches!(ending, Ending::Failed(_)));
    }

    /// `None` if the gateway crashes.
    fn take_turn(
        &mut self,
        machine: &mut StateMachine,
        turn: &TurnInput,
        messages: &mut Vec<Message>,
    ) -> Option<Ending> {
        let faults = [
            (Receipt::Missed, Ending::Failed(Reason::Unreachable)),
            (Receipt::Missed, Ending::Cancelled),
            (Receipt::Refused, Ending::Failed(Reason::Rejected)),
            (Receipt::Unknown, Ending::Failed(Reason::Timeout)),
            (Receipt::Unknown, Ending::Cancelled),
        ];
        let (receipt, mut ending) =
            if self.one_in(3) { self.rng.choice(faults).unwrap() } else { (Receipt::Accepted, Ending::Success) };
        let (input, _) = machine.split_input(messages);
        for message in &input {
            assert!(!self.known_to_have_arrived.contains(&message.id), "{} went upstream twice", message.id);
        }
        if receipt == Receipt::Accepted || (receipt == Receipt::Unknown && self.rng.bool()) {
            for answer in &turn.answers {
                assert!(self.answers_used.insert(answer.interrupt.id.clone()), "an answer arrived twice");
            }
        }
        if self.one_in(12) {
            return None;
        }

        let mut page_calls = Vec::new();
        if receipt == Receipt::Accepted {
            machine.accept(turn, |call| has_result(messages, call));
            self.commit(machine, messages);
            self.known_to_have_arrived.extend(input.into_iter().map(|message| message.id));
            ending = self.answer(messages, &mut page_calls);
        }
        let run = &self.stored.last_run.as_ref().unwrap().id;
        for call in page_calls {
            machine.calls.add(&call, "f", run, CallStatus::Waiting(Wait::Page));
        }
        let end = TurnEnd { ending: &ending, receipt, run, media_input: Vec::new(), renamed_calls: &HashMap::new() };
        machine.end_turn(turn, end, |call| has_result(messages, call));
        if receipt == Receipt::Missed || (receipt == Receipt::Refused && !turn.only_cancels()) {
            assert_eq!(machine.interrupts().len(), turn.answers.len(), "an answer that never arrived was used up");
        }
        if self.one_in(12) { None } else { Some(ending) }
    }

    fn answer(&mut self, messages: &mut Vec<Message>, page_calls: &mut Vec<String>) -> Ending {
        let mut reply = text(self.name("a"), Role::Assistant, "hi");
        let ending = if self.one_in(4) {
            self.rng.choice([Ending::Cancelled, Ending::Failed(Reason::Truncated)]).unwrap()
        } else if self.one_in(3) {
            let count = self.rng.usize(1..3);
            Ending::Interrupted((0..count).map(|_| self.interrupt()).collect())
        } else {
            Ending::Success
        };
        if ending.is_complete() && self.one_in(3) {
            page_calls.push(self.name("c"));
            reply.tool_calls.extend(page_calls.iter().map(|call| ToolCall::new(call, "f", "{}")));
        }
        messages.push(reply);
        ending
    }

    fn interrupt(&mut self) -> Interrupt {
        let expires_at = self.one_in(4).then(|| "2000-01-01T00:00:00Z".to_owned());
        Interrupt { id: self.name("i"), expires_at, ..Interrupt::default() }
    }

    fn check_store(&self) {
        let Stored { messages, set_aside, .. } = &self.stored;
        let machine = self.machine();
        let ids: HashSet<_> = messages.iter().map(|message| &message.id).collect();
        assert_eq!(ids.len(), messages.len(), "ids are unique in a thread");
        assert!(messages.iter().all(|message| message.text() != FORGED), "a caller spoke for the agent");
        assert!(machine.input().iter().all(|id| ids.contains(id)));
        let results: Vec<_> = messages.iter().filter_map(|message| message.tool_call_id.as_ref()).collect();
        assert_eq!(results.iter().collect::<HashSet<_>>().len(), results.len(), "a call has two results");
        for id in &self.admitted {
            let mut kept = messages.iter().chain(set_aside).chain(machine.waiting());
            assert!(kept.any(|message| message.id == *id), "{id} was lost");
        }
    }

    /// Whatever has happened, cancelling any pause and saying something gets an answer and leaves nothing open.
    fn check_that_it_goes_on(&mut self) {
        self.has_faults = false;
        let resume = self.machine().interrupts().iter().map(|open| entry(open.id.clone(), true)).collect();
        self.send(Request { messages: vec![text("last".into(), Role::User, "hello")], resume });
        let machine = self.machine();
        assert!(self.known_to_have_arrived.contains("last"));
        assert!(!machine.is_paused() && !self.has_failed());
        assert!(
            machine.calls.iter().all(|call| !call.is_open())
                && machine.input().is_empty()
                && machine.waiting().is_empty()
        );
    }
}

fn entry(interrupt_id: String, cancelled: bool) -> ResumeEntry {
    ResumeEntry { interrupt_id, cancelled, payload: json!(null), extra: Default::default() }
}

fn has_result(messages: &[Message], call: &str) -> bool {
    messages.iter().any(|message| message.tool_call_id.as_deref() == Some(call))
}

#[test]
fn every_promise_holds_through_random_requests_faults_and_crashes() {
    let mut answers_used = 0;
    for seed in 0..1500 {
        let played = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            for _ in 0..world.rng.u8(1..30) {
                let request = world.random_request();
                world.send(request);
                world.check_store();
            }
            world.check_that_it_goes_on();
            world.answers_used.len()
        });
        answers_used += played.unwrap_or_else(|_| panic!("with the seed {seed}"));
    }
    assert!(answers_used > 1000, "the histories are too tame");
}
