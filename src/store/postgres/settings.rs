//! How to connect: the URL, TLS and timeouts.

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Client, Hook, HookError, Manager, Pool, PoolBuilder};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_platform_verifier::Verifier;
use tokio_postgres::NoTls;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::migrate::migrate;
use crate::store::{Result, StoreError};

#[derive(Clone, Debug, PartialEq)]
pub struct PostgresSettings {
    config: tokio_postgres::Config,
    /// PEM certificates to trust besides the system's.
    pub extra_roots: Option<String>,
    pub pool_size: usize,
    pub timeout: Duration,
}

impl PostgresSettings {
    /// `rest` is a URL without its scheme.
    pub(in crate::store) fn parse(rest: &str) -> std::result::Result<Self, String> {
        // The certificate is always verified, so libpq's stricter modes are what `require` does here.
        let rest =
            rest.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
        let mut config: tokio_postgres::Config =
            format!("postgres://{rest}").parse().map_err(|error: tokio_postgres::Error| StoreError::from(error).0)?;
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback()),
            Host::Unix(_) => true,
        };
        if !rest.contains("sslmode=") && config.get_hosts().iter().all(is_local) {
            config.ssl_mode(SslMode::Disable);
        }
        Ok(Self { config, extra_roots: None, pool_size: 16, timeout: Duration::from_secs(5) })
    }

    pub fn has_password(&self) -> bool {
        self.config.get_password().is_some()
    }

    /// One connection, to a database whose schema it has brought up to date.
    pub(in crate::store) async fn open(&self) -> Result<Client> {
        let mut client = self.pool()?.build().map_err(StoreError::from_cause)?.get().await?;
        migrate(&mut client).await?;
        Ok(client)
    }

    pub(super) fn pool(&self) -> Result<PoolBuilder> {
        let mut config = self.config.clone();
        config.connect_timeout(self.timeout).tcp_user_timeout(self.timeout * 2).keepalives_idle(self.timeout * 2);
        if config.get_application_name().is_none() {
            config.application_name("agui-gateway");
        }
        let manager = match config.get_ssl_mode() {
            SslMode::Disable => Manager::new(config, NoTls),
            _ => Manager::new(config, self.tls()?),
        };
        // A replica that is paused inside a transaction must not keep its locks.
        let millis = self.timeout.as_millis();
        let limits = format!("SET statement_timeout = {millis}; SET idle_in_transaction_session_timeout = {millis}");
        let set_limits = Hook::async_fn(move |client, _| {
            let limits = limits.clone();
            Box::pin(async move { client.batch_execute(&limits).await.map_err(HookError::Backend) })
        });
        Ok(Pool::builder(manager).post_create(set_limits))
    }

    fn tls(&self) -> Result<MakeRustlsConnect> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let pem = self.extra_roots.as_deref().unwrap_or_default().as_bytes();
        let roots: std::result::Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
        let verifier = Verifier::new_with_extra_roots(roots.map_err(StoreError::from_cause)?, provider.clone());
        let config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(StoreError::from_cause)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier.map_err(StoreError::from_cause)?))
            .with_no_client_auth();
        Ok(MakeRustlsConnect::new(config))
    }
}
