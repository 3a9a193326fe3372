//! One run's dealings with one server.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::connection::OpenRequest;
use super::fault::Fault;
use super::oauth::Account;
use super::places::Place;
use super::session::Session;
use super::{List, ListedTool, Server, Sessions, Transport};
use crate::auth::Principal;
use crate::memory::Reservation;
use crate::store::Store;
use crate::toml_reader::{Secret, without_secrets};

/// On whose behalf a request is made, from which its credentials are made anew each time.
pub struct Behalf {
    pub server: Arc<Server>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) principal: Principal,
    /// Those of the caller's headers that the operator lists.
    forwarded: HeaderMap,
    /// It holds nothing, and names whom memory is charged to.
    pub(super) memory: Reservation,
    pub(super) account: Account,
}

impl Behalf {
    pub fn new(
        server: &Arc<Server>,
        sessions: &Arc<Sessions>,
        principal: &Principal,
        sent: &HeaderMap,
        memory: &Reservation,
    ) -> Self {
        Self {
            server: Arc::clone(server),
            sessions: Arc::clone(sessions),
            principal: principal.clone(),
            forwarded: server.per_caller().map(|per_caller| per_caller.forwarded_of(sent)).unwrap_or_default(),
            memory: memory.split_off(0),
            account: Account::default(),
        }
    }

    /// The same, under the name that `principal` has now.
    pub fn renamed(&self, principal: &Principal) -> Self {
        Self::new(&self.server, &self.sessions, principal, &self.forwarded, &self.memory)
    }

    /// `None` for a caller with no credential, who cannot have an account.
    pub(super) fn store_for_grants(&self) -> Option<&Arc<dyn Store>> {
        self.sessions.store.as_ref().filter(|_| !self.principal.caller.is_anonymous())
    }

    /// Each has sessions of their own.
    pub(super) fn person(&self) -> &str {
        self.principal.caller.user_id()
    }

    /// The name that limits go by.
    pub(super) fn caller(&self) -> &str {
        self.memory.caller().unwrap_or_default()
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let mut headers = self.forwarded.clone();
        self.server.per_caller().inspect(|per_caller| per_caller.identify(&mut headers, &self.principal));
        headers
    }

    /// Stands for all but the person that the server is told, any of which may decide what tools it lists.
    pub(super) async fn standing(&self) -> Result<u64, Fault> {
        let mut hasher = DefaultHasher::new();
        self.account.access(self, None).await?.map(|access| access.connected_at).hash(&mut hasher);
        if let Some(per_caller) = self.server.per_caller() {
            self.forwarded.iter().for_each(|header| header.hash(&mut hasher));
            per_caller.has_identity().then_some(&self.principal.permissions).hash(&mut hasher);
            self.principal
                .token
                .as_ref()
                .filter(|_| per_caller.relays_anything())
                .map(Secret::expose)
                .hash(&mut hasher);
        }
        Ok(hasher.finish())
    }

    pub(super) async fn descriptors(&self, count: usize) -> Result<Place, Fault> {
        self.sessions.descriptors(self.caller(), count, self.server.connect_timeout / 2).await
    }

    /// For the operator.
    pub(super) fn describe(&self, fault: &Fault) -> String {
        const KEPT: usize = 1 << 10;
        let mut text = match &self.server.transport {
            Transport::Remote(remote) => {
                remote.without_secrets(self.account.without_token(fault.to_string()), &self.headers())
            }
            Transport::Child(program) => {
                without_secrets(fault.to_string(), program.secrets.iter().map(Secret::expose), &HeaderMap::new())
            }
        };
        text.truncate(text.floor_char_boundary(KEPT));
        text
    }
}

pub struct Visit {
    pub behalf: Arc<Behalf>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// It counts as busy for as long as the run lasts.
    session: Option<Arc<Session>>,
    /// [`Session::list_changes`] when the run's list was read.
    changes: u64,
    /// The caller has connected an account since.
    has_connected: bool,
}

/// A `tools/call` that has been sent. Dropping it before its answer cancels it.
pub(super) struct OpenCall {
    pub(super) request: OpenRequest,
    pub(super) session: Arc<Session>,
}

impl Visit {
    pub fn new(behalf: Behalf) -> Self {
        Self { behalf: Arc::new(behalf), held: Mutex::default() }
    }

    /// The error is for the operator.
    pub async fn list(&self) -> Result<Arc<List>, String> {
        self.held.lock().has_connected = false;
        match self.try_to_list().await {
            Err(Fault::NeedsAccount(_)) if self.behalf.store_for_grants().is_some() => Ok(List::without_account()),
            listed => listed.map_err(|fault| self.behalf.describe(&fault)),
        }
    }

    /// Succeeds if the caller has connected an account by now. The run then lists the server's tools anew.
    pub(super) async fn find_account(&self) -> Result<(), Fault> {
        self.behalf.account.forget().await;
        self.try_to_list().await?;
        self.held.lock().has_connected = true;
        Ok(())
    }

    async fn try_to_list(&self) -> Result<Arc<List>, Fault> {
        let Behalf { server, sessions, .. } = &*self.behalf;
        if let Some(list) = server.lists.of_a_new_child().filter(|_| !sessions.has_one(&self.behalf)) {
            return Ok(list);
        }
        let mut is_first_try = true;
        loop {
            let session = self.session().await?;
            let Ok(listed) = timeout(server.connect_timeout, session.list(&self.behalf)).await else {
                if session.connection.is_duplex() && session.connection.inbox.is_empty() {
                    self.forget(&session);
                }
                return Err(Fault::NotSent("no list of tools within connect_timeout".to_owned()));
            };
            match listed {
                Ok((list, changes)) => {
                    if server.remote().is_none() && !session.has_been_called.load(Relaxed) {
                        server.lists.note_of_a_new_child(&list);
                    }
                    self.held.lock().changes = changes;
                    return Ok(list);
                }
                // A kept session shows only now that its server has been restarted, or replaced by another.
                Err(fault)
                    if is_first_try
                        && (!fault.is_passing() || fault.has_status(&[403]))
                        && self.is_gone(&session).await =>
                {
                    server.speech.lock().take_if(|_| session.connection.is_modern() && server.remote().is_some());
                }
                Err(fault) => return Err(fault),
            }
            is_first_try = false;
        }
    }

    /// Whether the server has said that its tools have changed.
    pub fn is_out_of_date(&self) -> bool {
        let held = self.held.lock();
        held.has_connected || held.session.as_ref().is_some_and(|session| session.list_changes() != held.changes)
    }

    /// The error is for the page.
    pub async fn read_resource(&self, uri: &str) -> Result<Value, &'static str> {
        let reading = async {
            for _ in 0..2 {
                let session = self.session().await.ok()?;
                match session.connection.request(&self.behalf, "resources/read", json!({"uri": uri})).await {
                    Ok(result) => return Some(result.tree().await.ok()?.0),
                    Err(fault) if fault.has_status(&[400, 404]) && self.is_gone(&session).await => {}
                    Err(_) => break,
                }
            }
            None
        };
        timeout(self.behalf.server.first_byte_timeout, reading)
            .await
            .ok()
            .flatten()
            .ok_or("The resource could not be read.")
    }

    pub(super) async fn begin_call(
        &self,
        tool: &ListedTool,
        arguments: &Map<String, Value>,
        params: Value,
    ) -> Result<OpenCall, Fault> {
        let mut session = self.session().await?;
        // A call that is sent to a child as it dies would have an unknown result.
        if session.connection.is_duplex() && session.connection.inbox.is_empty() && self.is_gone(&session).await {
            session = self.session().await?;
        }
        session.prepare_for_call().await;
        self.take_turn(&session, tool).await;
        let request = session.connection.begin(&self.behalf, "tools/call", params, tool.mirrored.headers(arguments));
        Ok(OpenCall { request, session })
    }

    /// A question from a shared child names no call. So one that may ask lets other people's calls get that far first.
    async fn take_turn(&self, session: &Session, tool: &ListedTool) {
        const PATIENCE: Duration = Duration::from_secs(5);
        let (connection, give_up) = (&session.connection, Instant::now() + PATIENCE);
        let may_ask = !connection.is_modern() && (!tool.is_read_only || connection.inbox.has_been_asked());
        while may_ask
            && connection.is_duplex()
            && connection.inbox.works_for_others(self.behalf.person())
            && Instant::now() < give_up
        {
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Asks the server whether it still has the session, and forgets one that it has not.
    pub(super) async fn is_gone(&self, session: &Arc<Session>) -> bool {
        const PATIENCE: Duration = Duration::from_secs(2);
        let connection = &session.connection;
        let method = if connection.is_modern() { "server/discover" } else { "ping" };
        let is_gone = !connection.has_state()
            || match timeout(PATIENCE, connection.request(&self.behalf, method, json!({}))).await {
                Ok(Err(fault)) if fault.has_status(&[400, 403, 404, 410]) => true,
                _ => session.is_closed(),
            };
        if is_gone {
            self.forget(session);
        }
        is_gone
    }

    async fn session(&self) -> Result<Arc<Session>, Fault> {
        let session = self.behalf.sessions.get(&self.behalf).await?;
        session.note_use(&self.behalf);
        self.held.lock().session = Some(Arc::clone(&session));
        Ok(session)
    }

    fn forget(&self, session: &Arc<Session>) {
        self.behalf.sessions.forget(&self.behalf, session);
        self.held.lock().session.take_if(|held| Arc::ptr_eq(held, session));
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.held.get_mut().session.iter().for_each(|session| session.note_use(&self.behalf));
    }
}
