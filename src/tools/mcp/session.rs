//! One person's session with a server: its connection, its list of tools, and the stream that says when that changes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Wire};
use super::fault::Fault;
use super::listing::{self, List};
use super::{Behalf, streams};

/// The longest that a list is kept, whatever its server says.
pub(super) const LONGEST_LIST_AGE: Duration = Duration::from_mins(1);

/// How long the server's stream stays open after the session was last used.
const WATCH_TIME: Duration = Duration::from_secs(30);

/// Dropping it ends the session, or stops the child.
pub(super) struct Session {
    pub(super) connection: Arc<Connection>,
    pub(super) about: About,
    pub(super) has_been_called: AtomicBool,
    last_use: Arc<Mutex<Use>>,
    kept: tokio::sync::Mutex<Option<Kept>>,
    watch: Arc<Mutex<Watch>>,
}

/// What a server says of itself.
#[derive(Default)]
pub(super) struct About {
    pub(super) declares_tools: bool,
    pub(super) announces_changes: bool,
    pub(super) instructions: Option<Arc<str>>,
}

struct Use {
    /// For the requests that no run makes.
    behalf: Arc<Behalf>,
    at: Instant,
}

struct Kept {
    list: Arc<List>,
    /// When the request for it began.
    asked_at: Instant,
    /// For how long the server says that it holds.
    lifetime: Duration,
    changes: u64,
    /// [`Behalf::standing`]
    standing: u64,
}

#[derive(Default)]
enum Watch {
    #[default]
    Closed,
    /// The token is cancelled once the server has answered.
    Opening(CancellationToken),
    Open(Instant),
    /// It is not tried again before this.
    Refused(Instant),
}

impl Session {
    pub(super) fn new(connection: Arc<Connection>, behalf: &Arc<Behalf>) -> Self {
        Self {
            connection,
            about: About::default(),
            has_been_called: AtomicBool::new(false),
            last_use: Arc::new(Mutex::new(Use { behalf: Arc::clone(behalf), at: Instant::now() })),
            kept: tokio::sync::Mutex::default(),
            watch: Arc::default(),
        }
    }

    pub(super) fn note_use(&self, behalf: &Arc<Behalf>) {
        *self.last_use.lock() = Use { behalf: Arc::clone(behalf), at: Instant::now() };
    }

    pub(super) fn last_used(&self) -> Instant {
        self.last_use.lock().at
    }

    pub(super) fn is_closed(&self) -> bool {
        self.connection.closed.is_cancelled()
    }

    pub(super) fn list_changes(&self) -> u64 {
        self.connection.list_changes.load(Relaxed)
    }

    /// The list, and [`Session::list_changes`] from before it was read. Runs that want it at once share one request.
    pub(super) async fn list(&self, behalf: &Arc<Behalf>) -> Result<(Arc<List>, u64), Fault> {
        let (wanted_at, standing) = (Instant::now(), behalf.standing().await?);
        let mut kept = self.kept.lock().await;
        if let Some(kept) = kept.as_ref().filter(|kept| kept.standing == standing && self.holds(kept, wanted_at)) {
            return Ok((Arc::clone(&kept.list), kept.changes));
        }
        // Many sessions are used only once, and those are not worth a stream.
        if kept.is_some() && self.about.announces_changes {
            self.watch();
        }
        let (asked_at, changes) = (Instant::now(), self.list_changes());
        let (list, lifetime) = Box::pin(listing::read(self, behalf)).await?;
        *kept = Some(Kept { list: Arc::clone(&list), asked_at, lifetime, changes, standing });
        Ok((list, changes))
    }

    fn holds(&self, kept: &Kept, wanted_at: Instant) -> bool {
        let is_watched = self.about.announces_changes
            && match *self.watch.lock() {
                Watch::Open(since) => since <= kept.asked_at,
                _ => self.connection.is_duplex() && !self.connection.is_modern(),
            };
        let lifetime = if is_watched { LONGEST_LIST_AGE } else { kept.lifetime.min(LONGEST_LIST_AGE) };
        kept.changes == self.list_changes() && wanted_at < kept.asked_at + lifetime
    }

    /// A call may change the tools. And a server of the earlier era may put its question on the session's stream.
    pub(super) async fn prepare_for_call(&self) {
        const PATIENCE: Duration = Duration::from_millis(500);
        self.has_been_called.store(true, Relaxed);
        if (self.about.announces_changes || !self.connection.is_modern())
            && let Some(answered) = self.watch()
        {
            timeout(PATIENCE, answered.cancelled()).await.ok();
        }
    }

    /// Opens the server's stream if it has one and there is a descriptor to spare. Returns what to wait for meanwhile.
    fn watch(&self) -> Option<CancellationToken> {
        let connection = Arc::clone(&self.connection);
        let mut watch = self.watch.lock();
        match &*watch {
            Watch::Opening(answered) => return Some(answered.clone()),
            Watch::Open(_) => return None,
            Watch::Refused(until) if Instant::now() < *until => return None,
            Watch::Closed | Watch::Refused(_) => {}
        }
        match (&connection.wire, connection.is_modern()) {
            (Wire::Pipes(input), true) => {
                let line = [streams::subscription(&connection).body, b"\n".into()].concat();
                *watch = input.try_send(line).map_or(Watch::Closed, |()| Watch::Open(Instant::now()));
                return None;
            }
            (Wire::Posts, is_modern) if is_modern || connection.has_state() => {}
            _ => return None,
        }
        let behalf = Arc::clone(&self.last_use.lock().behalf);
        let place = behalf.sessions.spare_descriptor(connection.memory.caller().unwrap_or_default())?;
        let answered = CancellationToken::new();
        *watch = Watch::Opening(answered.clone());
        let (state, last_use, tell) =
            (Arc::clone(&self.watch), Arc::clone(&self.last_use), answered.clone().drop_guard());
        tokio::spawn(async move {
            let reading = async {
                let Ok(mut events) = streams::listen(&connection, &behalf).await else { return false };
                *state.lock() = Watch::Open(Instant::now());
                drop(tell);
                events.pass_on(&connection, &behalf).await;
                true
            };
            let unused = async {
                while last_use.lock().at.elapsed() < WATCH_TIME || !connection.inbox.is_empty() {
                    sleep(WATCH_TIME / 4).await;
                }
            };
            let has_one = tokio::select! {
                has_one = reading => has_one,
                () = unused => true,
                () = connection.closed.cancelled() => true,
            };
            *state.lock() = if has_one { Watch::Closed } else { Watch::Refused(Instant::now() + WATCH_TIME) };
            drop(place);
        });
        Some(answered)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.closed.cancel();
        let has_id = self.connection.terms.lock().session_id.is_some();
        let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| has_id) else { return };
        let (connection, behalf) = (Arc::clone(&self.connection), Arc::clone(&self.last_use.lock().behalf));
        let tasks = behalf.sessions.tasks.clone();
        tasks.spawn_on(async move { streams::end_session(&connection, &behalf).await }, &runtime);
    }
}
