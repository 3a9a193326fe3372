//! Takes what a server sends of its own accord, and passes it to the call that it belongs to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ProgressNotificationParam, ProgressToken, RequestId,
};
use rmcp::service::{InboundStreamOrigin, NotificationContext, RequestContext, RequestHandle, RoleClient};
use rmcp::{ClientHandler, ErrorData, ServiceError};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::tools::outcome::shortened;

/// How long a question may wait for the other calls on its connection to end, and a cancelled call may still ask one.
const TIME_TO_FIND_ASKER: Duration = Duration::from_secs(30);

pub(super) enum CallEvent {
    Progress(Value),
    /// The call waits for the response.
    Question(Value, oneshot::Sender<Value>),
    Answer(Result<Value, ServiceError>),
}

#[derive(Clone, Default)]
pub(super) struct Listener(Arc<Mutex<Heard>>);

#[derive(Default)]
struct Heard {
    calls: HashMap<RequestId, Expected>,
    /// Whose calls have been cancelled of late, and when.
    cancelled: HashMap<String, Instant>,
    /// Questions that do not say which call they are from.
    unplaced: usize,
    list_changes: u64,
}

struct Expected {
    caller: String,
    progress_token: ProgressToken,
    events: mpsc::Sender<CallEvent>,
    is_asking: bool,
}

impl Listener {
    pub(super) fn expect(&self, call: &RequestHandle<RoleClient>, caller: &str) -> mpsc::Receiver<CallEvent> {
        let (events, receiver) = mpsc::channel(16);
        let progress_token = call.progress_token.clone();
        let expected = Expected { caller: caller.to_owned(), progress_token, events, is_asking: false };
        self.0.lock().calls.insert(call.id.clone(), expected);
        receiver
    }

    pub(super) fn forget(&self, call: &RequestId, was_cancelled: bool) {
        let mut heard = self.0.lock();
        heard.cancelled.retain(|_, at| at.elapsed() < TIME_TO_FIND_ASKER);
        if let Some(expected) = heard.calls.remove(call).filter(|_| was_cancelled) {
            heard.cancelled.insert(expected.caller, Instant::now());
        }
    }

    pub(super) fn list_changes(&self) -> u64 {
        self.0.lock().list_changes
    }

    pub(super) fn note_list_change(&self) {
        self.0.lock().list_changes += 1;
    }

    /// On pipes a question names no call. It must never go to another caller, so it waits until the calls that are
    /// still running are all asking, and all one caller's.
    async fn find_asker(&self) -> Option<RequestId> {
        let give_up = Instant::now() + TIME_TO_FIND_ASKER;
        let mut candidates: Vec<RequestId> = self.0.lock().calls.keys().cloned().collect();
        self.0.lock().unplaced += 1;
        loop {
            {
                let mut heard = self.0.lock();
                candidates.retain(|id| heard.calls.get(id).is_some_and(|call| !call.is_asking));
                let asker = candidates.first().filter(|_| heard.is_sure_of(&candidates));
                if asker.is_some() || candidates.is_empty() || Instant::now() > give_up {
                    heard.unplaced -= 1;
                    heard.calls.get_mut(asker?)?.is_asking = true;
                    return asker.cloned();
                }
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn ask(&self, call: &RequestId, question: Value) -> Option<ElicitResult> {
        let (reply, replied) = oneshot::channel();
        let events = self.0.lock().calls.get(call)?.events.clone();
        events.send(CallEvent::Question(question, reply)).await.ok()?;
        let response = replied.await.ok()?;
        self.0.lock().calls.get_mut(call)?.is_asking = false;
        serde_json::from_value(response).ok()
    }
}

impl Heard {
    fn is_sure_of(&self, candidates: &[RequestId]) -> bool {
        let running = candidates.iter().filter_map(|id| self.calls.get(id)).map(|call| &call.caller);
        let cancelled = self.cancelled.iter().filter(|(_, at)| at.elapsed() < TIME_TO_FIND_ASKER);
        let mut callers = running.chain(cancelled.map(|(caller, _)| caller));
        let first = callers.next();
        candidates.len() <= self.unplaced && callers.all(|caller| Some(caller) == first)
    }
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let apps = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
        let info = json!({
            "protocolVersion": "2025-11-25",
            "clientInfo": {"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {"elicitation": {"form": {}, "url": {}}, "extensions": apps},
        });
        serde_json::from_value(info).unwrap_or_default()
    }

    async fn create_elicitation(
        &self,
        question: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let asker = match context.extensions.get::<InboundStreamOrigin>() {
            Some(InboundStreamOrigin::OutboundRequest(call)) => Some(call.clone()),
            _ => self.find_asker().await,
        };
        let nobody = || ErrorData::internal_error("the user could not be asked", None);
        self.ask(&asker.ok_or_else(nobody)?, json!(question)).await.ok_or_else(nobody)
    }

    async fn on_progress(&self, news: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        const LONGEST_MESSAGE: usize = 1 << 10;
        let heard = self.0.lock();
        let Some(call) = heard.calls.values().find(|call| call.progress_token == news.progress_token) else { return };
        let message = news.message.map(|message| shortened(message, LONGEST_MESSAGE));
        // If the run is behind, it loses nothing by missing one.
        let progress = json!({"progress": news.progress, "total": news.total, "message": message});
        call.events.try_send(CallEvent::Progress(progress)).ok();
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.note_list_change();
    }
}
