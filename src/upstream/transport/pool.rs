//! The connections that are kept to one address.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::time::{Instant, sleep};

use super::http2;
use super::socket::Socket;

/// Under the 5 s after which uvicorn and Node close an idle connection, so that a request seldom races that.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_IDLE: usize = 256;

/// Ready for one request.
pub(super) enum Connection {
    Http1(Socket),
    Http2(http2::Stream),
}

/// A socket belongs to the runtime that made it, so each worker has its own pool.
#[derive(Default)]
pub struct Pools(ThreadLocal<Arc<Pool>>);

impl Pools {
    pub(super) fn local(&self) -> Arc<Pool> {
        Arc::clone(self.0.get_or_default())
    }
}

#[derive(Default)]
pub(super) struct Pool(Mutex<Connections>);

#[derive(Default)]
struct Connections {
    /// Oldest first.
    idle: Vec<Kept<Socket>>,
    shared: Vec<Kept<http2::Connection>>,
    has_sweeper: bool,
}

struct Kept<C> {
    connection: C,
    last_used: Instant,
}

impl<C> Kept<C> {
    fn new(connection: C) -> Self {
        Self { connection, last_used: Instant::now() }
    }

    fn is_recent(&self) -> bool {
        self.last_used.elapsed() < IDLE_TIMEOUT
    }
}

impl Pool {
    pub(super) fn take(&self) -> Option<Connection> {
        let mut connections = self.0.lock();
        // The oldest fills up first, so that the spare ones from a burst fall idle.
        if let Some(kept) = connections.shared.iter_mut().find(|kept| kept.is_recent() && kept.connection.has_room()) {
            kept.last_used = Instant::now();
            return Some(Connection::Http2(kept.connection.stream()));
        }
        while let Some(mut kept) = connections.idle.pop() {
            if kept.is_recent() && kept.connection.is_idle() {
                return Some(Connection::Http1(kept.connection));
            }
        }
        None
    }

    /// Takes back a connection whose response has ended, if it can be used again.
    pub(super) fn keep(self: &Arc<Self>, mut connection: Socket) {
        let mut connections = self.0.lock();
        if connections.idle.len() < MAX_IDLE && connection.is_idle() {
            connections.idle.push(Kept::new(connection));
            self.start_sweeper(&mut connections);
        }
    }

    /// Offers a new connection to other requests, and returns its first stream.
    pub(super) fn share(self: &Arc<Self>, connection: http2::Connection) -> http2::Stream {
        let stream = connection.stream();
        let mut connections = self.0.lock();
        connections.shared.push(Kept::new(connection));
        self.start_sweeper(&mut connections);
        stream
    }

    fn start_sweeper(self: &Arc<Self>, connections: &mut Connections) {
        if !connections.has_sweeper {
            connections.has_sweeper = true;
            tokio::spawn(Arc::clone(self).sweep_until_empty());
        }
    }

    async fn sweep_until_empty(self: Arc<Self>) {
        loop {
            sleep(IDLE_TIMEOUT / 4).await;
            let mut connections = self.0.lock();
            for kept in connections.shared.iter_mut().filter(|kept| kept.connection.open_streams() > 0) {
                kept.last_used = Instant::now();
            }
            connections.shared.retain(Kept::is_recent);
            connections.idle.retain(Kept::is_recent);
            if connections.idle.is_empty() && connections.shared.is_empty() {
                connections.has_sweeper = false;
                return;
            }
        }
    }
}
