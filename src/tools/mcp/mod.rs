//! The MCP client, on the `rmcp` crate: both transports, and both eras of the protocol.

mod call;
mod connection;
mod http_client;
mod listener;
mod listing;
mod parking;
mod pool;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::timeout;

pub use self::call::{CallEnd, ToolCalling};
pub use self::connection::Connection;
pub use self::listing::ListedTool;
pub use self::parking::PARKING_TIME;
use self::parking::Parking;
use self::pool::Pool;
use self::transport::Transport;
use crate::auth::Principal;
use crate::toml_reader::Section;

/// All of `[mcp]`. A server whose table has a mistake is `None`.
#[derive(Default)]
pub struct Servers(Vec<(String, Option<Arc<Server>>)>);

impl Servers {
    pub fn read(table: &mut Section<'_>) -> Self {
        let mut servers = Vec::new();
        for name in table.keys() {
            let server = table.table(&name).and_then(|mut section| Server::read(&name, &mut section));
            servers.push((name, server.map(Arc::new)));
        }
        Self(servers)
    }

    pub(super) fn named(&self, name: &str) -> Result<Option<Arc<Server>>, String> {
        let found = self.0.iter().find(|(known, _)| known == name);
        found.map(|(_, server)| server.clone()).ok_or_else(|| format!("there is no [mcp.{name}] table"))
    }
}

/// One `[mcp.<name>]` table, and the connections to that server.
pub struct Server {
    pub name: String,
    /// The most text of one result that the model gets.
    pub result_size: usize,
    transport: Arc<Transport>,
    connect_timeout: Duration,
    pub(super) first_byte_timeout: Duration,
    idle_timeout: Duration,
    pool: Pool,
    parking: Arc<Parking>,
}

pub struct List {
    pub connection: Arc<Connection>,
    /// [`Connection::list_changes`] before the list was read.
    pub changes: u64,
    pub tools: Vec<ListedTool>,
}

impl Server {
    fn read(name: &str, section: &mut Section<'_>) -> Option<Self> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        if name.is_empty() || !is_plain || name.contains("__") || name.ends_with('_') {
            section.problem("", "a server's name is part of its tools' names: use letters, digits, - and a single _");
        }
        let Some(transport) = Transport::read(section) else {
            section.abandon();
            return None;
        };
        // A launcher such as uvx or npx may have to download the server first.
        let default_connect_timeout = Duration::from_secs(if transport.is_shared() { 60 } else { 10 });
        Some(Self {
            name: name.to_owned(),
            result_size: section.size("result_size").unwrap_or(256 << 10),
            transport: Arc::new(transport),
            connect_timeout: section.duration("connect_timeout").unwrap_or(default_connect_timeout),
            first_byte_timeout: section.duration("first_byte_timeout").unwrap_or(Duration::from_mins(5)),
            idle_timeout: section.duration("idle_timeout").unwrap_or(Duration::from_mins(5)),
            pool: Pool::default(),
            parking: Arc::default(),
        })
    }

    pub(super) fn headers_for(&self, principal: &Principal, sent: &HeaderMap) -> HeaderMap {
        self.transport.headers_for(principal, sent)
    }

    pub(super) fn identify(&self, headers: &mut HeaderMap, principal: &Principal) {
        self.transport.identify(headers, principal);
    }

    pub fn relays_anything(&self) -> bool {
        self.transport.relays_anything()
    }

    pub(super) fn relays_any_of(&self, principal: &Principal, sent: &HeaderMap) -> bool {
        self.transport.relays_any_of(principal, sent)
    }

    /// The error is for the operator.
    pub(super) async fn list(&self, caller: &str, headers: &HeaderMap) -> Result<List, String> {
        let listed = match self.try_to_list(caller, headers).await {
            // A kept connection shows only now that its server has been restarted.
            Err(ListError::Stale(_)) => self.try_to_list(caller, headers).await,
            listed => listed,
        };
        listed.map_err(|(ListError::Stale(cause) | ListError::Down(cause))| {
            self.transport.without_secrets(cause, headers)
        })
    }

    async fn try_to_list(&self, caller: &str, headers: &HeaderMap) -> Result<List, ListError> {
        let user = if self.transport.is_shared() { "" } else { caller };
        let connect = || Connection::open(Arc::clone(&self.transport), headers.clone(), self.connect_timeout);
        let connection = self.pool.get(user, headers, connect).await.map_err(ListError::Down)?;
        let changes = connection.list_changes();
        match timeout(self.connect_timeout, listing::list_tools(&self.name, &connection)).await {
            Ok(Ok(tools)) => Ok(List { connection, changes, tools }),
            Ok(Err(cause)) => {
                self.pool.forget(user, &connection);
                Err(ListError::Stale(cause))
            }
            Err(_) => {
                self.pool.forget(user, &connection);
                Err(ListError::Down("no list of tools within connect_timeout".to_owned()))
            }
        }
    }
}

enum ListError {
    Stale(String),
    Down(String),
}

/// An error with its causes.
fn describe(error: impl std::error::Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::new(error))
}
