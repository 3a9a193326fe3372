//! A server's connections. Each caller has its own, so that none sees another's session or list of tools.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Connection;

const MAX_KEPT: usize = 256;

/// How long a run waits for a server that failed the last time. The attempt itself goes on.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(2);

type Opening = Shared<BoxFuture<'static, Result<Arc<Connection>, String>>>;

#[derive(Default)]
pub(super) struct Pool(Mutex<HashMap<String, Slot>>);

struct Slot {
    opening: Opening,
    headers: HeaderMap,
    follows_failure: bool,
    used_at: Instant,
}

impl Pool {
    pub(super) async fn get<F>(
        &self,
        user: &str,
        headers: &HeaderMap,
        connect: impl FnOnce() -> F,
    ) -> Result<Arc<Connection>, String>
    where
        F: Future<Output = Result<Arc<Connection>, String>> + Send + 'static,
    {
        let (opening, follows_failure) = self.kept_or_new(user, headers, connect);
        if !follows_failure {
            return opening.await;
        }
        timeout(WAIT_AFTER_FAILURE, opening).await.unwrap_or_else(|_| Err("it is still not answering".to_owned()))
    }

    fn kept_or_new<F>(&self, user: &str, headers: &HeaderMap, connect: impl FnOnce() -> F) -> (Opening, bool)
    where
        F: Future<Output = Result<Arc<Connection>, String>> + Send + 'static,
    {
        let mut slots = self.0.lock();
        let mut follows_failure = false;
        if let Some(slot) = slots.get_mut(user) {
            match slot.opening.clone().now_or_never() {
                Some(Err(_)) => follows_failure = true,
                Some(Ok(connection)) if connection.is_closed() => {}
                _ if slot.headers != *headers => {}
                _ => {
                    slot.used_at = Instant::now();
                    return (slot.opening.clone(), slot.follows_failure);
                }
            }
        } else if slots.len() >= MAX_KEPT
            && let Some(oldest) = slots.iter().min_by_key(|(_, slot)| slot.used_at).map(|(user, _)| user.clone())
        {
            slots.remove(&oldest);
        }
        // On a task of its own, so that a run which is stopped does not take the attempt from the others.
        let opening = tokio::spawn(connect()).map(|ended| ended.map_err(|error| error.to_string())?).boxed().shared();
        let slot =
            Slot { opening: opening.clone(), headers: headers.clone(), follows_failure, used_at: Instant::now() };
        slots.insert(user.to_owned(), slot);
        (opening, follows_failure)
    }

    /// The connection closes once the runs that use it have ended.
    pub(super) fn forget(&self, user: &str, broken: &Arc<Connection>) {
        let mut slots = self.0.lock();
        let kept = slots.get(user).and_then(|slot| slot.opening.peek()?.as_ref().ok());
        if kept.is_some_and(|kept| Arc::ptr_eq(kept, broken)) {
            slots.remove(user);
        }
    }
}
