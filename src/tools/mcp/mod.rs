//! The MCP client: every transport, and both eras of the protocol.
//!
//! A run reaches a [`Server`] through a [`Visit`], which finds the person's session among the process's [`Sessions`].
//! It is written on the gateway's own HTTP client, so that each request has credentials of its own, no call is ever
//! sent twice behind our back, and each message is weighed before it is parsed.

mod call;
mod child;
mod connection;
mod fault;
mod handshake;
mod inbox;
mod listing;
mod message;
mod mirrored;
mod oauth;
mod parking;
mod places;
mod remote;
mod session;
mod sessions;
mod streams;
mod visit;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use url::Url;

pub use self::call::{CallEnd, ToolCalling};
use self::child::Program;
use self::handshake::Speech;
use self::listing::Lists;
pub use self::listing::{List, ListedTool};
pub use self::oauth::{NotConnected, OAuth, Pending, client_document};
pub use self::parking::PARKING_TIME;
use self::remote::Remote;
pub use self::sessions::{Sessions, descriptors_within};
pub use self::visit::{Behalf, Visit};
use crate::credentials::Seal;
use crate::toml_reader::Section;
use crate::upstream::CallerHeaders;

/// All of `[mcp]`. A server whose table has a mistake is `None`.
#[derive(Default)]
pub struct Servers(Vec<(String, Option<Arc<Server>>)>);

/// What servers need of the configuration's other tables.
pub struct Settings<'a> {
    pub most_processes: usize,
    pub public_url: Option<&'a Url>,
    pub seal: Option<&'a Seal>,
}

impl Servers {
    pub fn read(table: &mut Section<'_>, settings: &Settings<'_>) -> Self {
        let mut servers = Vec::new();
        for name in table.keys() {
            let server = table.table(&name).and_then(|mut section| Server::read(&name, &mut section, settings));
            servers.push((name, server.map(Arc::new)));
        }
        Self(servers)
    }

    pub(super) fn named(&self, name: &str) -> Result<Option<Arc<Server>>, String> {
        let found = self.0.iter().find(|(known, _)| known == name);
        found.map(|(_, server)| server.clone()).ok_or_else(|| format!("there is no [mcp.{name}] table"))
    }
}

/// One `[mcp.<name>]` table, and what has been learnt of that server.
pub struct Server {
    pub name: String,
    /// The most text of one result that the model gets.
    pub result_size: usize,
    transport: Transport,
    /// The same after a reload, unless the table now names another server.
    key: ServerKey,
    connect_timeout: Duration,
    first_byte_timeout: Duration,
    idle_timeout: Duration,
    keep_idle: Duration,
    speech: Mutex<Option<Speech>>,
    /// The last attempt to connect has failed.
    is_down: AtomicBool,
    lists: Lists,
}

type ServerKey = [u8; 32];

enum Transport {
    Remote(Box<Remote>),
    Child(Program),
}

impl Server {
    fn read(name: &str, section: &mut Section<'_>, settings: &Settings<'_>) -> Option<Self> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        if name.is_empty() || !is_plain || name.contains("__") || name.ends_with('_') {
            section.problem("", "a server's name is part of its tools' names: use letters, digits, - and a single _");
        }
        // A launcher such as uvx or npx may have to download the server first.
        let is_child = !section.is_blank("command");
        let connect_timeout =
            section.duration("connect_timeout").unwrap_or(Duration::from_secs(if is_child { 60 } else { 10 }));
        let transport = match (section.is_blank("url"), is_child) {
            (false, false) => {
                Remote::read(section, name, connect_timeout, settings).map(|remote| Transport::Remote(Box::new(remote)))
            }
            (true, true) => Program::read(section, settings.most_processes).map(Transport::Child),
            _ => {
                section.problem("", "needs either url, or command as a list such as [\"uvx\", \"mcp-server-time\"]");
                None
            }
        };
        let Some(transport) = transport else {
            section.abandon();
            return None;
        };
        let place = match &transport {
            Transport::Remote(remote) => remote.url.to_string(),
            Transport::Child(program) => program.identity(),
        };
        Some(Self {
            name: name.to_owned(),
            result_size: section.size("result_size").unwrap_or(256 << 10),
            key: Sha256::digest(format!("{name} {place}")).into(),
            transport,
            connect_timeout,
            first_byte_timeout: section.duration("first_byte_timeout").unwrap_or(Duration::from_mins(5)),
            idle_timeout: section.duration("idle_timeout").unwrap_or(Duration::from_mins(5)),
            keep_idle: section.duration("keep_idle").unwrap_or(Duration::from_mins(30)),
            speech: Mutex::default(),
            is_down: AtomicBool::new(false),
            lists: Lists::default(),
        })
    }

    fn remote(&self) -> Option<&Remote> {
        match &self.transport {
            Transport::Remote(remote) => Some(remote),
            Transport::Child(_) => None,
        }
    }

    pub fn oauth(&self) -> Option<&Arc<OAuth>> {
        self.remote()?.oauth.as_ref()
    }

    pub fn per_caller(&self) -> Option<&CallerHeaders> {
        self.remote().map(|remote| &remote.per_caller)
    }

    /// Whether one session serves everybody: the operator says so, or the server cannot tell callers apart.
    fn is_common(&self) -> bool {
        match &self.transport {
            Transport::Child(program) => program.is_shared,
            Transport::Remote(remote) => {
                !remote.names_callers() && self.speech.lock().is_some_and(|speech| !speech.has_sessions())
            }
        }
    }
}
