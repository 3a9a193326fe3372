//! The pool, TLS, timeouts and migrations.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{GenericClient, Hook, HookError, Manager, Pool};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_platform_verifier::Verifier;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::ToSql;
use tokio_postgres::{NoTls, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::{Result, SCHEMA_VERSION, StoreError};

/// Each brings the schema from its index to the next version.
const MIGRATIONS: [&str; SCHEMA_VERSION as usize] = [include_str!("schema.sql")];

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

    pub(in crate::store) async fn open(&self) -> Result<Pool> {
        let pool = self.pool()?;
        migrate(&pool).await?;
        Ok(pool)
    }

    fn pool(&self) -> Result<Pool> {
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
        Pool::builder(manager).max_size(self.pool_size).post_create(set_limits).build().map_err(StoreError::from_cause)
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

/// The lock makes replicas that start together take turns.
async fn migrate(pool: &Pool) -> Result<()> {
    let mut client = pool.get().await?;
    let transaction = client.transaction().await?;
    transaction
        .batch_execute(
            "SET LOCAL statement_timeout = 0; SET LOCAL client_min_messages = warning;
             SELECT pg_advisory_xact_lock(hashtextextended('agui-gateway schema', 0));
             CREATE TABLE IF NOT EXISTS schema_version (version bigint NOT NULL)",
        )
        .await?;
    let found: i64 =
        transaction.query_one("SELECT coalesce(max(version), 0) FROM schema_version", &[]).await?.try_get(0)?;
    let pending = usize::try_from(found).ok().and_then(|found| MIGRATIONS.get(found..));
    for (migration, version) in pending.ok_or_else(|| StoreError::newer_schema(found))?.iter().zip(found + 1..) {
        transaction.batch_execute(&format!("{migration} INSERT INTO schema_version VALUES ({version})")).await?;
    }
    Ok(transaction.commit().await?)
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // A server error's detail can quote the row, so only its message is kept.
        error.as_db_error().map(|cause| Self(cause.message().to_owned())).unwrap_or_else(|| Self::from_cause(error))
    }
}

impl From<deadpool_postgres::PoolError> for StoreError {
    fn from(error: deadpool_postgres::PoolError) -> Self {
        match error {
            deadpool_postgres::PoolError::Backend(error) => error.into(),
            other => Self::from_cause(other),
        }
    }
}

pub(in crate::store) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Runs `sql` as a statement that the connection keeps prepared.
pub(in crate::store) async fn query(client: &impl GenericClient, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
    Ok(client.query(&client.prepare_cached(sql).await?, params).await?)
}

/// PostgreSQL's text cannot hold U+0000, which a client's id or name may.
pub(in crate::store) fn escape(text: &str) -> Cow<'_, str> {
    if text.contains(['\0', '\u{1}']) {
        text.replace('\u{1}', "\u{1}1").replace('\0', "\u{1}0").into()
    } else {
        text.into()
    }
}

pub(super) fn unescape(text: &str) -> String {
    text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}")
}
