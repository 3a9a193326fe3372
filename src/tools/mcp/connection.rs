//! One connection to a server, and the requests that are open on it.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use rmcp::model::{ClientRequest, ProtocolVersion, ReadResourceRequestParams, SubscriptionFilter};
use rmcp::service::{Peer, PeerRequestOptions, RequestHandle, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::listener::{CallEvent, Listener};
use super::transport::{Session, Transport};

pub struct Connection {
    session: Session,
}

impl Connection {
    pub(super) async fn open(
        transport: Arc<Transport>,
        per_caller: HeaderMap,
        limit: Duration,
    ) -> Result<Arc<Self>, String> {
        let started = timeout(limit, transport.start(Listener::default(), per_caller)).await;
        let session = started.map_err(|_| "no answer within connect_timeout")??;
        // Servers of the earlier era announce changes unasked.
        if let Some(server) = session.peer().peer_info()
            && server.protocol_version >= ProtocolVersion::V_2026_07_28
            && server.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true))
        {
            tokio::spawn(subscribe_to_changes(session.peer().clone(), session.service().clone()));
        }
        Ok(Arc::new(Self { session }))
    }

    pub(super) fn peer(&self) -> &Peer<RoleClient> {
        self.session.peer()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.peer().is_transport_closed()
    }

    /// How often the server has said that its tools have changed.
    pub fn list_changes(&self) -> u64 {
        self.session.service().list_changes()
    }

    /// The error is for the page.
    pub async fn read_resource(&self, uri: &str, limit: Duration) -> Result<Value, String> {
        match timeout(limit, self.peer().read_resource(ReadResourceRequestParams::new(uri))).await {
            Ok(Ok(result)) => Ok(json!(result)),
            _ => Err("The resource could not be read.".to_owned()),
        }
    }

    pub(super) async fn begin_call(self: &Arc<Self>, caller: &str, params: Value) -> Result<OpenCall, ServiceError> {
        let request = serde_json::from_value(json!({"method": "tools/call", "params": params}));
        let request = ClientRequest::CallToolRequest(request.map_err(|_| ServiceError::UnexpectedResponse)?);
        let handle = self.peer().send_request_with_option(request, PeerRequestOptions::no_options()).await?;
        let events = self.session.service().expect(&handle, caller);
        Ok(OpenCall { connection: Arc::clone(self), handle: Some(handle), events })
    }
}

/// It ends with the connection.
async fn subscribe_to_changes(peer: Peer<RoleClient>, listener: Listener) {
    let Ok(mut changes) = peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await else { return };
    while let Ok(Some(_)) = changes.next().await {
        listener.note_list_change();
    }
}

/// A `tools/call` that has been sent. Dropping it before its answer cancels it.
pub(super) struct OpenCall {
    connection: Arc<Connection>,
    handle: Option<RequestHandle<RoleClient>>,
    events: mpsc::Receiver<CallEvent>,
}

impl OpenCall {
    pub(super) async fn next(&mut self) -> CallEvent {
        let Some(handle) = &mut self.handle else { return CallEvent::Answer(Err(ServiceError::TransportClosed)) };
        tokio::select! {
            biased;
            Some(event) = self.events.recv() => event,
            answer = &mut handle.rx => {
                self.connection.session.service().forget(&handle.id, false);
                self.handle = None;
                CallEvent::Answer(answer.unwrap_or(Err(ServiceError::TransportClosed)).map(|result| json!(result)))
            }
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        let connection = Arc::clone(&self.connection);
        connection.session.service().forget(&handle.id, true);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            timeout(Duration::from_secs(5), handle.cancel(None)).await.ok();
            drop(connection);
        });
    }
}
