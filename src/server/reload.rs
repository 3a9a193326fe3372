//! Reloads the configuration on SIGHUP, or when one of its files changes.

use std::path::PathBuf;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::signal::unix::Signal;
use tokio::time::timeout;

use crate::config::{Config, Source};
use crate::gateway::Gateway;

const POLL: Duration = Duration::from_secs(1);

pub async fn watch(gateway: &Gateway, source: Source, mut hangup: Signal) {
    let first = gateway.config.load_full();
    // The listener stays as it is, so a new file has to be safe for that address, whatever address it names.
    let source = Source { listen: Some(first.server.listen), config: first.file.clone(), ..source };
    let mut files = first.files.clone();
    let (mut applied, mut seen) = (fingerprint(&files), None);
    loop {
        let signalled = timeout(POLL, hangup.recv()).await.is_ok();
        let now = fingerprint(&files);
        // A file that is still being written can be valid and lack its [auth], so a change has to settle first.
        let settled = seen.replace(now) == Some(now);
        if signalled || (settled && now != applied) {
            applied = now;
            if let Some(more) = reload(gateway, &source, &first).filter(|more| *more != files) {
                applied = fingerprint(&more);
                files = more;
            }
        }
    }
}

/// Returns the files that the new configuration was read from.
fn reload(gateway: &Gateway, source: &Source, first: &Config) -> Option<Vec<PathBuf>> {
    let old = gateway.config.load_full();
    let loaded =
        Config::load(source).map_err(|problems| problems.to_string()).and_then(|new| match (&old.auth, &new.auth) {
            (Some(_), None) => Err("[auth] is gone, which takes a restart".to_owned()),
            _ if new.has_only_demo && !old.has_only_demo => Err("there are no agents any more".to_owned()),
            _ if old.server.tls.is_some() != new.server.tls.is_some() => {
                Err("turning server.tls on or off takes a restart".to_owned())
            }
            _ => Ok(new),
        });
    let new = loaded
        .inspect_err(|problems| {
            gateway.metrics.record_reload(false);
            tracing::error!(problems, "the configuration was not reloaded; the old one stays in force");
        })
        .ok()?;
    if let Some((new, old)) = new.providers().zip(old.providers()) {
        new.inherit(old);
    }
    let fixed = |config: &Config| {
        (config.server.admin_listen, config.server.workers, config.store.clone(), config.telemetry.clone())
    };
    if fixed(&new) != fixed(first) {
        tracing::warn!("changes to the listeners, workers, store, log and tracing take a restart");
    }
    let (files, agents) = (new.files.clone(), new.agents.len());
    gateway.reconfigure(new);
    gateway.metrics.record_reload(true);
    tracing::info!(agents, "the configuration was reloaded");
    Some(files)
}

/// Goes by content, because Kubernetes swaps a symbolic link and editors replace the file.
fn fingerprint(files: &[PathBuf]) -> [u8; 32] {
    let digest = |path| Sha256::digest(std::fs::read(path).unwrap_or_default());
    files.iter().fold(Sha256::new(), |all, path| all.chain_update(digest(path))).finalize().into()
}
