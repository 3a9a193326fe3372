//! All that the process keeps open to MCP servers. It outlives a reload, and is bounded as a whole.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::fault::Fault;
use super::handshake::Handshake;
use super::parking::Parking;
use super::places::{Place, Places};
use super::session::Session;
use super::{Behalf, Server, ServerKey};
use crate::store::Store;

/// Past this, an idle session is ended for each new one.
const MAX_SESSIONS: usize = 4096;

/// How long a run waits for a server that failed the last time. The attempt itself goes on.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// How long a child can take to end.
const TIME_TO_STOP: Duration = Duration::from_secs(4);

const PAUSE: Duration = Duration::from_millis(20);

/// Whom a session that serves everybody is charged to. No caller has this name.
const EVERYBODY: &str = "mcp";

/// How many of the process's descriptors MCP servers may take.
pub fn descriptors_within(open_files: u64) -> u64 {
    open_files / 4
}

type Opening = Shared<BoxFuture<'static, Result<Arc<Session>, Fault>>>;

/// The person is `None` for a session that serves everybody.
type Key = (ServerKey, Option<String>);

pub struct Sessions {
    /// Has callers' grants.
    pub(super) store: Option<Arc<dyn Store>>,
    slots: Mutex<HashMap<Key, Slot>>,
    pub(super) parking: Arc<Parking>,
    processes: Places,
    descriptors: Places,
    most_descriptors: usize,
    /// Children, and requests that end a session.
    pub(super) tasks: TaskTracker,
    pub(super) closing: CancellationToken,
}

struct Slot {
    opening: Opening,
    server: String,
    is_child: bool,
    /// The name that limits know its person by.
    caller: String,
    owner: Option<String>,
}

impl Slot {
    fn ended(&self) -> Option<&Result<Arc<Session>, Fault>> {
        self.opening.peek()
    }

    fn is_dead(&self) -> bool {
        self.ended().is_some_and(|ended| ended.as_ref().map_or(true, |session| session.is_closed()))
    }

    /// No run holds it, and no call that waits for its user.
    fn idle(&self) -> Option<&Arc<Session>> {
        self.ended()?.as_ref().ok().filter(|session| Arc::strong_count(session) == 1)
    }
}

impl Sessions {
    pub fn new(store: Option<Arc<dyn Store>>) -> Self {
        let open_files = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
        let most_descriptors = usize::try_from(descriptors_within(open_files)).unwrap_or(usize::MAX);
        Self {
            store,
            slots: Mutex::default(),
            parking: Arc::new(Parking::within(most_descriptors / 4)),
            processes: Places::default(),
            descriptors: Places::default(),
            most_descriptors,
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }

    /// The person's session, which is opened if need be.
    pub(super) async fn get(&self, behalf: &Arc<Behalf>) -> Result<Arc<Session>, Fault> {
        loop {
            let key = key_of(behalf);
            let opening = self.kept_or_new(&key, behalf);
            let session = match behalf.server.is_down.load(Relaxed) {
                false => opening.await?,
                true => timeout(WAIT_AFTER_FAILURE, opening)
                    .await
                    .map_err(|_| Fault::NotSent("it is still not answering".to_owned()))??,
            };
            // A server that has had no sessions may have begun to keep them.
            if key.1.is_some() || behalf.server.remote().is_none() || !session.connection.has_state() {
                return Ok(session);
            }
            self.slots.lock().remove(&key);
        }
    }

    pub(super) fn has_one(&self, behalf: &Behalf) -> bool {
        self.slots.lock().get(&key_of(behalf)).is_some_and(|slot| !slot.is_dead())
    }

    fn kept_or_new(&self, key: &Key, behalf: &Arc<Behalf>) -> Opening {
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.get(key).filter(|slot| !slot.is_dead()) {
            return slot.opening.clone();
        }
        if slots.len() >= MAX_SESSIONS {
            slots.retain(|_, slot| !slot.is_dead());
            end_one(&mut slots, false);
        }
        let memory = if key.1.is_some() { behalf.memory.clone() } else { behalf.memory.for_another(EVERYBODY) };
        let slot = |opening| Slot {
            opening,
            server: behalf.server.name.clone(),
            is_child: behalf.server.remote().is_none(),
            caller: memory.caller().unwrap_or_default().to_owned(),
            owner: key.1.as_ref().map(|_| behalf.principal.caller.owner.clone()),
        };
        let (behalf, memory) = (Arc::clone(behalf), memory.clone());
        let opening = async move {
            let handshake = Handshake { behalf: &behalf, memory: &memory };
            let opened = timeout(behalf.server.connect_timeout, handshake.open()).await;
            let opened = opened.unwrap_or_else(|_| Err(Fault::NotSent("no answer within connect_timeout".to_owned())));
            behalf.server.is_down.store(matches!(opened, Err(Fault::NotSent(_) | Fault::Lost(_))), Relaxed);
            opened.map(Arc::new)
        };
        // On a task of its own, so that a run which is stopped does not take the attempt from the others.
        let opening = tokio::spawn(opening).map(|ended| ended.map_err(|error| Fault::NotSent(error.to_string()))?);
        let opening = opening.boxed().shared();
        tokio::spawn(opening.clone().map(drop));
        slots.insert(key.clone(), slot(opening.clone()));
        opening
    }

    /// The session ends once the runs that use it have.
    pub(super) fn forget(&self, behalf: &Behalf, broken: &Arc<Session>) {
        let mut slots = self.slots.lock();
        for key in [(behalf.server.key, None), (behalf.server.key, Some(behalf.person().to_owned()))] {
            let kept = slots.get(&key).and_then(|slot| slot.ended()?.as_ref().ok());
            if kept.is_some_and(|kept| Arc::ptr_eq(kept, broken)) {
                slots.remove(&key);
            }
        }
    }

    /// Stops an idle child to make room, and never a busy one.
    pub(super) async fn place_for_process(&self, caller: &str, limit: usize) -> Result<Place, Fault> {
        let mut give_up = None;
        loop {
            if let Some(place) = self.processes.take(caller, 1, limit) {
                return Ok(place);
            }
            {
                let mut slots = self.slots.lock();
                let is_alive = |slot: &&Slot| slot.is_child && slot.ended().is_some() && !slot.is_dead();
                let may_be_stopping = self.processes.taken() > slots.values().filter(is_alive).count();
                if give_up.is_some_and(|at| may_be_stopping && Instant::now() < at) {
                } else if end_one(&mut slots, true) || (give_up.is_none() && may_be_stopping) {
                    give_up = Some(Instant::now() + TIME_TO_STOP);
                } else {
                    return Err(Fault::Full("as many processes are busy as limits.mcp_processes allows"));
                }
            }
            sleep(PAUSE).await;
        }
    }

    pub(super) async fn descriptors(&self, caller: &str, count: usize, wait: Duration) -> Result<Place, Fault> {
        let give_up = Instant::now() + wait;
        loop {
            match self.descriptors.take(caller, count, self.most_descriptors) {
                Some(place) => return Ok(place),
                None if Instant::now() < give_up => sleep(PAUSE).await,
                None => return Err(Fault::Full("MCP servers hold their whole share of the file descriptors")),
            }
        }
    }

    /// For a stream that can be done without.
    pub(super) fn spare_descriptor(&self, caller: &str) -> Option<Place> {
        self.descriptors.take(caller, 1, self.most_descriptors / 2)
    }

    /// Ends the sessions that have been idle for too long, or whose server is no longer among `servers`.
    pub fn sweep<'a>(&self, servers: impl Iterator<Item = &'a Arc<Server>>) {
        let keep_idle: HashMap<_, _> = servers.map(|server| (server.key, server.keep_idle)).collect();
        self.slots.lock().retain(|(server, _), slot| {
            let is_wanted =
                |idle: &Arc<Session>| keep_idle.get(server).is_some_and(|it| idle.last_used().elapsed() < *it);
            !slot.is_dead() && slot.idle().is_none_or(is_wanted)
        });
    }

    /// For a caller who is erased.
    pub fn end_those_of(&self, owner: &str) {
        self.parking.cancel_those_of(owner);
        self.slots.lock().retain(|_, slot| slot.owner.as_deref() != Some(owner));
    }

    /// For someone with no credential, who is known only in one thread, when that is deleted.
    pub fn end_those_known_as(&self, person: &str) {
        self.slots.lock().retain(|(_, known_as), _| known_as.as_deref() != Some(person));
    }

    /// For a caller who has disconnected their account.
    pub fn end_those_with(&self, server: &str, owner: &str) {
        self.slots.lock().retain(|_, slot| slot.server != server || slot.owner.as_deref() != Some(owner));
    }

    /// Returns once every child has ended.
    pub async fn close(&self) {
        self.closing.cancel();
        self.parking.cancel_all();
        self.slots.lock().clear();
        self.tasks.close();
        timeout(TIME_TO_STOP, self.tasks.wait()).await.ok();
    }
}

fn key_of(behalf: &Behalf) -> Key {
    (behalf.server.key, (!behalf.server.is_common()).then(|| behalf.person().to_owned()))
}

/// Ends the idle session that is missed least: one that has had no call, or else the oldest of whoever has most.
fn end_one(slots: &mut HashMap<Key, Slot>, of_a_child: bool) -> bool {
    let of_that_kind = || slots.iter().filter(|(_, slot)| slot.is_child == of_a_child && !slot.is_dead());
    let mut counts: HashMap<&str, usize> = HashMap::new();
    of_that_kind().for_each(|(_, slot)| *counts.entry(&slot.caller).or_default() += 1);
    let ranked = of_that_kind().filter_map(|(key, slot)| {
        let session = slot.idle()?;
        Some(((session.has_been_called.load(Relaxed), Reverse(counts.get(&*slot.caller)), session.last_used()), key))
    });
    let least = ranked.min_by_key(|(rank, _)| *rank).map(|(_, key)| key.clone());
    least.is_some_and(|key| slots.remove(&key).is_some())
}
