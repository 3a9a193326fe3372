//! How a server is reached: Streamable HTTP, or the pipes of a child process.

use std::env;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use http::HeaderMap;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};
use url::Url;

use super::describe;
use super::http_client::HttpClient;
use super::listener::Listener;
use crate::auth::Principal;
use crate::toml_reader::without_secrets;
use crate::toml_reader::{Secret, Section};
use crate::upstream::{CallerHeaders, read_headers};

/// The largest message that a server may send.
pub(super) const MAX_MESSAGE: usize = 8 << 20;

pub(super) type Session = RunningService<RoleClient, Listener>;

pub(super) enum Transport {
    Http(Box<Http>),
    Child(Child),
}

pub(super) struct Http {
    url: Url,
    headers: HeaderMap,
    per_caller: CallerHeaders,
    secrets: Vec<Secret>,
    extra_roots: Vec<CertificateDer<'static>>,
    /// Made on first use, since that reads the system's certificates.
    client: OnceLock<Result<reqwest::Client, String>>,
}

pub(super) struct Child {
    program: String,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    secrets: Vec<Secret>,
}

impl Transport {
    pub(super) fn read(section: &mut Section<'_>) -> Option<Self> {
        match (section.is_blank("url"), section.is_blank("command")) {
            (false, true) => Some(Self::Http(Box::new(Http::read(section)?))),
            (true, false) => Some(Self::Child(Child::read(section)?)),
            _ => {
                section.problem("", "needs either url, or command as a list such as [\"uvx\", \"mcp-server-time\"]");
                None
            }
        }
    }

    /// A child process cannot tell callers apart, so one serves them all.
    pub(super) fn is_shared(&self) -> bool {
        matches!(self, Self::Child(_))
    }

    pub(super) fn headers_for(&self, principal: &Principal, sent: &HeaderMap) -> HeaderMap {
        match self {
            Self::Http(http) => http.per_caller.of(principal, sent),
            Self::Child(_) => HeaderMap::new(),
        }
    }

    pub(super) fn identify(&self, headers: &mut HeaderMap, principal: &Principal) {
        if let Self::Http(http) = self {
            http.per_caller.identify(headers, principal);
        }
    }

    pub(super) fn relays_anything(&self) -> bool {
        matches!(self, Self::Http(http) if http.per_caller.relays_anything())
    }

    pub(super) fn relays_any_of(&self, principal: &Principal, sent: &HeaderMap) -> bool {
        matches!(self, Self::Http(http) if http.per_caller.relays_any_of(principal, sent))
    }

    pub(super) async fn start(&self, listener: Listener, per_caller: HeaderMap) -> Result<Session, String> {
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::V_2025_11_25),
        };
        match self {
            Self::Http(http) => {
                listener.serve_with_lifecycle(http.open(per_caller)?, lifecycle).await.map_err(describe)
            }
            Self::Child(child) => {
                let (process, last_words) = child.spawn()?;
                let started = listener.serve_with_lifecycle(process, lifecycle).await;
                started.map_err(|error| format!("{}; it last wrote {:?}", describe(error), last_words.lock()))
            }
        }
    }

    /// An error may quote the address and the credentials.
    pub(super) fn without_secrets(&self, text: String, per_caller: &HeaderMap) -> String {
        const KEPT: usize = 1 << 10;
        let (secrets, query) = match self {
            Self::Http(http) => (&http.secrets, http.url.query()),
            Self::Child(child) => (&child.secrets, None),
        };
        let mut text = without_secrets(text, secrets.iter().map(Secret::expose).chain(query), per_caller);
        text.truncate(text.floor_char_boundary(KEPT));
        text
    }
}

impl Http {
    fn read(section: &mut Section<'_>) -> Option<Self> {
        let url = section.parsed("url", |text| match Url::parse(text) {
            Ok(url) if url.password().is_some() => Err("holds a password; use api_key_env or headers"),
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            _ => Err("must be an http:// or https:// URL, such as http://127.0.0.1:9000/mcp"),
        })?;
        let (headers, secrets) = read_headers(section, AUTHORIZATION);
        let per_caller = CallerHeaders::read(section, &headers);
        let extra_roots = section.certificates("ca_file");
        Some(Self { url, headers, per_caller, secrets, extra_roots, client: OnceLock::new() })
    }

    /// The operator's own headers beat those of the caller.
    fn open(&self, mut headers: HeaderMap) -> Result<StreamableHttpClientTransport<HttpClient>, String> {
        headers.extend(self.headers.clone());
        let config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str())
            .custom_headers(headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect())
            .max_concurrent_requests(256);
        let client = self.client.get_or_init(|| self.new_client().map_err(describe)).clone()?;
        Ok(StreamableHttpClientTransport::with_client(HttpClient(client), config))
    }

    fn new_client(&self) -> reqwest::Result<reqwest::Client> {
        // Servers redirect to add or take away a trailing slash. Any other address must not get the credentials.
        let own = self.url.clone();
        let redirects = Policy::custom(move |attempt| {
            let to = attempt.url();
            let is_same =
                to.origin() == own.origin() && to.path().trim_end_matches('/') == own.path().trim_end_matches('/');
            if is_same && attempt.previous().len() == 1 { attempt.follow() } else { attempt.stop() }
        });
        let builder = reqwest::Client::builder().no_proxy().redirect(redirects).retry(reqwest::retry::never());
        let roots: Result<Vec<_>, _> =
            self.extra_roots.iter().map(|root| reqwest::Certificate::from_der(root)).collect();
        // Plain HTTP has to work on a system that has no certificates.
        if self.url.scheme() == "http" { builder.tls_certs_only([]) } else { builder.tls_certs_merge(roots?) }.build()
    }
}

impl Child {
    fn read(section: &mut Section<'_>) -> Option<Self> {
        let mut words = section.texts("command")?.into_iter();
        let program = words.next()?;
        let (mut environment, mut secrets) = (Vec::new(), Vec::new());
        let mut table = section.table_or_empty("env");
        for name in table.keys() {
            let value = if table.is_table(&name) {
                let secret = table.table(&name).and_then(|mut entry| entry.required_secret("value"));
                secrets.extend(secret.clone());
                secret.map(|secret| secret.expose().to_owned())
            } else {
                table.get::<String>(&name)
            };
            environment.extend(value.map(|value| (name, value)));
        }
        Some(Self { program, arguments: words.collect(), environment, secrets })
    }

    /// Also returns the last line of its log, which says why if it does not start.
    fn spawn(&self) -> Result<(TokioChildProcess, Arc<Mutex<String>>), String> {
        let mut command = Command::new(self.find_program());
        command.args(&self.arguments).env_clear().envs(self.environment.clone());
        let spawned = TokioChildProcess::builder(command).stderr(Stdio::piped()).max_line_length(MAX_MESSAGE).spawn();
        let (process, log) = spawned.map_err(|error| format!("{} could not be started: {error}", self.program))?;
        let last_line = Arc::default();
        if let Some(log) = log {
            tokio::spawn(read_log(log, Arc::clone(&last_line)));
        }
        Ok((process, last_line))
    }

    /// On the gateway's own `PATH`, since the child need not have one.
    fn find_program(&self) -> PathBuf {
        let folders = env::var_os("PATH").filter(|_| !self.program.contains('/')).unwrap_or_default();
        let found = env::split_paths(&folders).map(|folder| folder.join(&self.program)).find(|path| path.is_file());
        found.unwrap_or_else(|| self.program.clone().into())
    }
}

/// At the debug level, since a server may log what it is called with.
async fn read_log(log: ChildStderr, last_line: Arc<Mutex<String>>) {
    const LONGEST_LINE: u64 = 2 << 10;
    let mut log = BufReader::new(log);
    let mut bytes = Vec::new();
    while let Ok(1..) = (&mut log).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await {
        let line = String::from_utf8_lossy(&bytes).trim().to_owned();
        bytes.clear();
        if !line.is_empty() {
            tracing::debug!(line, "an MCP server's log");
            *last_line.lock() = line;
        }
    }
}
