//! The requests that are open on a connection, and which of them a server's message belongs to.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::fault::Fault;
use super::message::{Weighed, number_in};
use crate::tools::outcome::shortened;

/// How long a question may wait for the other calls on its connection to end, and a cancelled call may still ask one.
const TIME_TO_FIND_ASKER: Duration = Duration::from_secs(30);

const MAX_UNPLACED: usize = 64;
const MAX_EVENTS: usize = 32;

pub(super) type Answer = Result<Weighed, Fault>;

pub(super) enum Event {
    Progress(Value),
    /// The call waits for the response to the request with this id.
    Question {
        id: Value,
        params: Value,
    },
    Answer(Answer),
}

#[derive(Default)]
pub(super) struct Inbox(Mutex<Open>);

#[derive(Default)]
struct Open {
    requests: BTreeMap<u64, Expected>,
    last_id: u64,
    /// Whose calls have been cancelled of late, and when.
    cancelled: HashMap<String, Instant>,
    /// Questions that do not say which call they are from.
    unplaced: usize,
    has_been_asked: bool,
}

struct Expected {
    /// Present for a call of a tool.
    person: Option<String>,
    answer: oneshot::Sender<Answer>,
    events: mpsc::Sender<Event>,
    is_asking: bool,
}

impl Inbox {
    /// Returns the id for a new request.
    pub(super) fn expect(&self, person: Option<&str>) -> (u64, oneshot::Receiver<Answer>, mpsc::Receiver<Event>) {
        let ((answer, answered), (events, heard)) = (oneshot::channel(), mpsc::channel(MAX_EVENTS));
        let open = &mut *self.0.lock();
        open.last_id += 1;
        let expected = Expected { person: person.map(str::to_owned), answer, events, is_asking: false };
        open.requests.insert(open.last_id, expected);
        (open.last_id, answered, heard)
    }

    /// Says whether the request was still open.
    pub(super) fn cancel(&self, id: u64) -> bool {
        let mut open = self.0.lock();
        let Some(expected) = open.requests.remove(&id) else { return false };
        open.cancelled.retain(|_, at| at.elapsed() < TIME_TO_FIND_ASKER);
        open.cancelled.extend(expected.person.map(|person| (person, Instant::now())));
        true
    }

    pub(super) fn awaits(&self, id: u64) -> bool {
        self.0.lock().requests.contains_key(&id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().requests.is_empty()
    }

    pub(super) fn answer(&self, id: u64, answer: Answer) {
        let expected = self.0.lock().requests.remove(&id);
        expected.and_then(|expected| expected.answer.send(answer).ok());
    }

    pub(super) fn fail_all(&self, fault: &Fault, also_those_that_ask: bool) {
        let mut open = self.0.lock();
        for (_, expected) in open.requests.extract_if(.., |_, it| also_those_that_ask || !it.is_asking) {
            expected.answer.send(Err(fault.clone())).ok();
        }
    }

    pub(super) fn progress(&self, news: &Value) {
        const LONGEST_MESSAGE: usize = 1 << 10;
        let open = self.0.lock();
        let call = number_in(&news["progressToken"]).and_then(|id| open.requests.get(&id));
        // If the run is behind, it loses nothing by missing one. The rest of the room is for questions.
        let Some(call) = call.filter(|call| call.events.capacity() > MAX_EVENTS / 2) else { return };
        let message = news["message"].as_str().map(|message| shortened(message.to_owned(), LONGEST_MESSAGE));
        let (progress, total) = (news["progress"].as_f64(), news["total"].as_f64());
        call.events.try_send(Event::Progress(json!({"progress": progress, "total": total, "message": message}))).ok();
    }

    /// Says whether the call has taken it.
    pub(super) fn ask(&self, call: u64, id: Value, params: Value) -> bool {
        let mut open = self.0.lock();
        open.has_been_asked = true;
        let Some(call) = open.requests.get_mut(&call).filter(|call| call.person.is_some()) else { return false };
        call.is_asking = true;
        call.events.try_send(Event::Question { id, params }).is_ok()
    }

    pub(super) fn note_reply(&self, call: u64) {
        self.0.lock().requests.entry(call).and_modify(|call| call.is_asking = false);
    }

    pub(super) fn has_been_asked(&self) -> bool {
        self.0.lock().has_been_asked
    }

    /// Whether a call of somebody else's is at work.
    pub(super) fn works_for_others(&self, person: &str) -> bool {
        let open = self.0.lock();
        open.requests.values().any(|call| !call.is_asking && call.person.as_ref().is_some_and(|own| own != person))
    }

    /// The calls that a question which names none may be from. Any that are returned go to [`Inbox::find_asker`].
    pub(super) fn candidates(&self) -> Option<Vec<u64>> {
        let mut open = self.0.lock();
        let calls = open.requests.iter().filter(|(_, call)| call.person.is_some()).map(|(id, _)| *id).collect();
        (open.unplaced < MAX_UNPLACED).then(|| {
            open.unplaced += 1;
            calls
        })
    }

    /// A question must never go to another person, so it waits until the calls that are still running are all asking,
    /// and all one person's.
    pub(super) async fn find_asker(&self, mut candidates: Vec<u64>) -> Option<u64> {
        let give_up = Instant::now() + TIME_TO_FIND_ASKER;
        loop {
            {
                let mut open = self.0.lock();
                open.has_been_asked = true;
                candidates.retain(|id| open.requests.get(id).is_some_and(|call| !call.is_asking));
                let asker = candidates.first().filter(|_| open.is_sure_of(&candidates));
                if asker.is_some() || candidates.is_empty() || Instant::now() > give_up {
                    open.unplaced -= 1;
                    open.requests.get_mut(asker?)?.is_asking = true;
                    return asker.copied();
                }
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Open {
    fn is_sure_of(&self, candidates: &[u64]) -> bool {
        let running = candidates.iter().filter_map(|id| self.requests.get(id)?.person.as_ref());
        let cancelled = self.cancelled.iter().filter(|(_, at)| at.elapsed() < TIME_TO_FIND_ASKER);
        let mut people = running.chain(cancelled.map(|(person, _)| person));
        let first = people.next();
        candidates.len() <= self.unplaced && people.all(|person| Some(person) == first)
    }
}
