//! Holds a source's grant. One task fetches and renews it, however many requests wait.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::{CredentialError, Grant, Issuers, Source};

/// The least time between two fetches, so that failing runs cannot flood the issuer.
const PAUSE: Duration = Duration::from_secs(1);
/// A grant is not sent when it has less than this left, or less than a tenth of its life.
const MARGIN: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_hours(12);

pub(super) struct Keeper {
    renewer: Arc<Renewer>,
    /// Set by the first request, which starts the task. The task ends when this is dropped.
    latest: OnceLock<watch::Receiver<Latest>>,
}

struct Renewer {
    source: Box<dyn Source>,
    issuers: Issuers,
    wanted: Notify,
}

#[derive(Default)]
struct Latest {
    /// The last good grant, and until when it is sent. A failure to renew leaves it in place.
    held: Option<(Arc<Grant>, SystemTime)>,
    failure: Option<CredentialError>,
}

impl Keeper {
    pub(super) fn new(source: Box<dyn Source>, issuers: Issuers) -> Self {
        Self { renewer: Arc::new(Renewer { source, issuers, wanted: Notify::new() }), latest: OnceLock::new() }
    }

    pub(super) async fn current(&self) -> Result<Arc<Grant>, CredentialError> {
        let mut latest = self.subscribe();
        let usable = latest.borrow_and_update().usable();
        match usable {
            Some(grant) => Ok(grant),
            None => self.next(latest).await,
        }
    }

    /// The last grant, valid or not.
    pub(super) fn held(&self) -> Option<Arc<Grant>> {
        self.latest.get()?.borrow().held.as_ref().map(|(grant, _)| Arc::clone(grant))
    }

    pub(super) async fn renew(&self) -> Result<Arc<Grant>, CredentialError> {
        let mut latest = self.subscribe();
        latest.mark_unchanged();
        self.next(latest).await
    }

    async fn next(&self, mut latest: watch::Receiver<Latest>) -> Result<Arc<Grant>, CredentialError> {
        self.renewer.wanted.notify_one();
        latest.changed().await.map_err(|_| CredentialError("the gateway is stopping".to_owned()))?;
        let latest = latest.borrow();
        let expired = || CredentialError("the source's credential has expired already; check the clock".to_owned());
        latest.usable().ok_or_else(|| latest.failure.clone().unwrap_or_else(expired))
    }

    fn subscribe(&self) -> watch::Receiver<Latest> {
        let start = || {
            let (sender, receiver) = watch::channel(Latest::default());
            let renewer = Arc::clone(&self.renewer);
            tokio::spawn(async move {
                tokio::select! {
                    () = sender.closed() => {}
                    () = renewer.keep_fresh(&sender) => {}
                }
            });
            receiver
        };
        self.latest.get_or_init(start).clone()
    }
}

impl Renewer {
    /// Renews when half of the time that is left has passed, so a failure is tried again sooner each time.
    async fn keep_fresh(&self, latest: &watch::Sender<Latest>) {
        loop {
            let fetched = self.source.fetch(&self.issuers).await;
            // Whoever has asked until now is answered by this fetch.
            self.wanted.notified().now_or_never();
            latest.send_modify(|latest| latest.record(fetched));
            let left = latest.borrow().usable().map(|grant| time_until(grant.expires_at));
            let renew_in = left.map_or(LONGEST_WAIT, |left| (left / 2).min(LONGEST_WAIT));
            tokio::join!(sleep(PAUSE), timeout(renew_in, self.wanted.notified()).map(drop));
        }
    }
}

impl Latest {
    fn record(&mut self, fetched: anyhow::Result<Grant>) {
        self.failure = fetched.as_ref().err().map(|error| CredentialError(format!("{error:#}")));
        if let Ok(grant) = fetched {
            let until = grant.expires_at - MARGIN.min(time_until(grant.expires_at) / 10);
            self.held = Some((Arc::new(grant), until));
        } else if let (Some(error), Some(_)) = (&self.failure, self.usable()) {
            tracing::warn!(%error, "a credential could not be renewed; the present one is still valid");
        }
    }

    fn usable(&self) -> Option<Arc<Grant>> {
        self.held.as_ref().filter(|(_, until)| SystemTime::now() < *until).map(|(grant, _)| Arc::clone(grant))
    }
}

fn time_until(moment: SystemTime) -> Duration {
    moment.duration_since(SystemTime::now()).unwrap_or_default()
}
