//! How to connect: the URL and the variables that libpq reads, and timeouts.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{ConfigConnectImpl, Connect, Manager, ManagerConfig, Pool, PoolBuilder};
use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::client::{Client, Session};
use super::migrate::{SCHEMA, migrate};
use super::password::WithPassword;
use super::tls::{self, Tls};
use crate::store::HidesTool;
use crate::store::{Result, StoreError};

/// The parameters that the driver does not take, and the variable that stands in for each.
const OWN_PARAMETERS: [(&str, &str); 8] = [
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("passfile", "PGPASSFILE"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("gssencmode", "PGGSSENCMODE"),
    // Prisma's, which has no variable.
    ("schema", ""),
];

/// Hints to other drivers, in URLs that managed services hand out.
const IGNORED_PARAMETERS: [&str; 6] =
    ["pgbouncer", "supa", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"];

#[derive(Clone, Debug, PartialEq)]
pub struct PostgresSettings {
    config: tokio_postgres::Config,
    tls: Tls,
    password_file: Option<PathBuf>,
    /// The store's schema, if the URL names one.
    schema: Option<String>,
    /// PEM certificates to trust besides the system's.
    pub extra_roots: Option<String>,
    pub pool_size: usize,
    pub timeout: Duration,
}

impl PostgresSettings {
    /// `rest` is a URL without its scheme.
    pub(in crate::store) fn parse(rest: &str) -> std::result::Result<Self, String> {
        let (url, mut own) = split_parameters(rest);
        let mut config: tokio_postgres::Config =
            url.parse().map_err(|error: tokio_postgres::Error| StoreError::from(error).0)?;
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback()),
            Host::Unix(_) => true,
        };
        let mode = own.remove("sslmode").map(|mode| mode.to_ascii_lowercase());
        let tls = Tls::new(mode.as_deref(), own.remove("sslrootcert"), own.remove("sslcert"), own.remove("sslkey"))?;
        config.ssl_mode(match mode.as_deref() {
            Some("disable") => SslMode::Disable,
            Some("allow" | "prefer") => SslMode::Prefer,
            Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => {
                return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".to_owned());
            }
            None if tls.names_files() => SslMode::Require,
            None if config.get_hosts().iter().all(is_local) => SslMode::Disable,
            None => SslMode::Require,
        });
        if let Some(value) = own.remove("target_session_attrs") {
            config.target_session_attrs(session_attributes(&value)?);
        }
        if own.remove("gssencmode").is_some_and(|mode| !["disable", "prefer"].contains(&&*mode.to_ascii_lowercase())) {
            return Err("gssencmode must be disable or prefer, since the gateway encrypts only with TLS".to_owned());
        }
        // Prisma writes `public` into every URL, and that is no choice.
        let schema = own.remove("schema").filter(|name| name != "public");
        let password_file = own.remove("passfile").map(PathBuf::from);
        Ok(Self {
            config,
            tls,
            password_file,
            schema,
            extra_roots: None,
            pool_size: 16,
            timeout: Duration::from_secs(5),
        })
    }

    pub fn has_password(&self) -> bool {
        self.config.get_password().is_some()
    }

    /// One connection, to a database whose schema it has brought up to date.
    pub(in crate::store) async fn open(&self, hides: &HidesTool<'_>) -> Result<Client> {
        let connection = self.pool()?.build().map_err(StoreError::from_cause)?.get().await.map_err(with_advice)?;
        let (is_pooled, schema) = self.survey(&connection).await?;
        // A replica that is paused inside a transaction must not keep its locks.
        let millis = self.timeout.as_millis();
        let settings = [
            format!("search_path = {schema}"),
            "default_transaction_isolation = 'read committed'".to_owned(),
            format!("statement_timeout = {millis}"),
            format!("idle_in_transaction_session_timeout = {millis}"),
        ];
        let session = Arc::new(Session::new(is_pooled, &settings));
        session.start(&connection).await?;
        let mut client = Client { connection, session };
        migrate(&mut client, &schema, hides).await?;
        Ok(client)
    }

    /// Whether a pooler is in between, and the store's schema. A pooler opens the server's sessions itself, so they
    /// did not get our name in their first packet.
    async fn survey(&self, connection: &tokio_postgres::Client) -> Result<(bool, String)> {
        // As an escape string, which reads alike whatever `standard_conforming_strings` is.
        let named = self
            .schema
            .as_ref()
            .map(|name| format!("quote_ident(E'{}')", name.replace('\\', "\\\\").replace('\'', "''")));
        let schema = named.as_deref().unwrap_or(SCHEMA);
        let sql = format!("SELECT source, setting, {schema} FROM pg_settings WHERE name = 'application_name'");
        for message in connection.simple_query(&sql).await? {
            if let SimpleQueryMessage::Row(row) = message
                && let (Some(source), Some(name), Some(schema)) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?)
            {
                return Ok((source != "client" || name != self.application_name(), schema.to_owned()));
            }
        }
        Err(StoreError("the server does not answer as PostgreSQL does".to_owned()))
    }

    fn application_name(&self) -> &str {
        self.config.get_application_name().unwrap_or("agui-gateway")
    }

    pub(super) fn pool(&self) -> Result<PoolBuilder> {
        let mut config = self.config.clone();
        config.connect_timeout(self.timeout).tcp_user_timeout(self.timeout * 2).keepalives_idle(self.timeout * 2);
        config.application_name(self.application_name());
        let inner: Box<dyn Connect> = match config.get_ssl_mode() {
            SslMode::Disable => Box::new(ConfigConnectImpl { tls: NoTls }),
            _ => Box::new(ConfigConnectImpl {
                tls: self.tls.connector(self.extra_roots.as_deref()).map_err(StoreError)?,
            }),
        };
        let connect = WithPassword { file: self.password_file.clone(), inner };
        Ok(Pool::builder(Manager::from_connect(config, connect, ManagerConfig::default())))
    }
}

/// The store writes, so it can honour only what lets it reach the primary.
fn session_attributes(value: &str) -> std::result::Result<TargetSessionAttrs, &'static str> {
    match value.to_ascii_lowercase().as_str() {
        "any" => Ok(TargetSessionAttrs::Any),
        "read-write" | "primary" => Ok(TargetSessionAttrs::ReadWrite),
        _ => Err("target_session_attrs must be any, read-write or primary, since the store writes"),
    }
}

/// The URL for the driver, and the values of [`OWN_PARAMETERS`].
fn split_parameters(rest: &str) -> (String, HashMap<&'static str, String>) {
    // As for the driver, a password may hold a question mark.
    let after_user = rest.find('@').map_or(0, |at| at + 1);
    let (address, parameters) = rest[after_user..].split_once('?').unwrap_or((&rest[after_user..], ""));
    let from_variable = |&(name, variable)| Some((name, std::env::var::<&str>(variable).ok()?));
    let mut own: HashMap<_, _> = OWN_PARAMETERS.iter().filter_map(from_variable).collect();
    let mut passed = Vec::new();
    for pair in parameters.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let Some(&(name, _)) = OWN_PARAMETERS.iter().find(|(name, _)| *name == key) {
            own.insert(name, percent_decode_str(value).decode_utf8_lossy().into_owned());
        } else if !IGNORED_PARAMETERS.contains(&key) {
            passed.push(pair);
        }
    }
    own.retain(|_, value| !value.is_empty());
    (format!("postgres://{}{address}?{}", &rest[..after_user], passed.join("&")), own)
}

fn with_advice(error: deadpool_postgres::PoolError) -> StoreError {
    let StoreError(message) = error.into();
    let advice = if message.contains(tls::VERSION_1) {
        "; the server's certificate is of X.509 version 1, which no setting accepts, so issue it again with a subjectAltName"
    } else if message.contains("certificate expired") || message.contains("not valid yet") {
        "; renew the server's certificate, or check the clock"
    } else if message.contains("invalid peer certificate") {
        "; name the server's CA with sslrootcert=FILE or store.ca_file, and use sslmode=verify-ca if its certificate is for another name"
    } else if message.contains("does not support TLS") {
        "; turn TLS on at the server, or put sslmode=disable in the URL if the network is private"
    } else if message.contains("password missing") {
        "; put it in the URL, in PGPASSWORD, or in the file that PGPASSFILE names"
    } else {
        ""
    };
    StoreError(message + advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_of_other_drivers_are_honoured_or_refused_with_the_cause() {
        let parse = |query: &str| PostgresSettings::parse(&format!("127.0.0.1/agui?{query}"));
        let taken = parse("target_session_attrs=primary&gssencmode=disable&schema=chats&connection_limit=5").unwrap();
        assert_eq!(taken.config.get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
        assert_eq!((taken.schema.as_deref(), parse("schema=public").unwrap().schema), (Some("chats"), None));
        assert!(parse("target_session_attrs=standby").unwrap_err().contains("the store writes"));
        assert!(parse("gssencmode=require").unwrap_err().contains("only with TLS"));
    }

    #[test]
    fn off_loopback_tls_is_required_unless_the_url_says_otherwise() {
        let cases = [
            ("db.example.com/agui", SslMode::Require),
            ("localhost,db.example.com/agui", SslMode::Require),
            ("db.example.com/agui?sslmode=disable", SslMode::Disable),
            ("127.0.0.1/agui", SslMode::Disable),
        ];
        for (url, mode) in cases {
            assert_eq!(PostgresSettings::parse(url).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }
}
