//! Starts a fresh server for each measurement, and warms it up.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;

use super::{Bench, Entry, NGINX};
use crate::nginx;
use crate::peers::Peer;
use crate::report::Requirement;
use crate::support::check::Wire;
use crate::support::client::{Client, Endpoint};
use crate::support::gateway::{Binary, CHAT, Gateway, MEMORY, SQLITE, Settings};
use crate::support::load::Load;
use crate::support::postgres::Postgres;
use crate::support::process::{Process, cpu_time};
use crate::support::script::Script;

const WARM_UP: Load = Load { streams: 8, rounds: 8, script: Script::unpaced(5) };

const CALLERS: usize = 32;
const HOOK_SECRET: &str = "whsec_b25seS10aGlzLWJlbmNobWFyay11c2VzLWl0";
pub(super) const JWT_SECRET: &str = "a secret that only this benchmark uses";
/// Every limit is counted, and none is reached.
pub(super) const LIMITS: &str = r#"
    [auth.jwt]
    secret_env = "JWT_SECRET"
    [limits]
    runs_per_minute = 10_000_000
    burst = 1_000_000
    concurrent_runs = 1_000
    tokens_per_day = 1_000_000_000
"#;
/// Callers get the second tier.
const TIERS: &str = r#"
    price = { input = 2.5, output = 10.0 }
    [auth]
    operator_permission = "operate"
    [[tiers]]
    name = "finance"
    permission = "finance"
    [[tiers]]
    name = "staff"
    permission = "staff"
    tokens_per_month = 1_000_000_000
    shared_tokens_per_month = 1_000_000_000_000
"#;
/// The mock's tokens are digits, so each could be the start of a card number or an address, and is held back.
const PATTERNS: &str = r#"
    guards = ["private"]
    [guards.private]
    patterns = ['\b\d{4}( ?\d{4}){3}\b', '[\w.+-]+@[\w-]+\.[\w.]+', 'sk-[A-Za-z0-9]{20,}']
"#;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setup {
    Limits,
    Tiers,
}

#[derive(Clone, Copy)]
pub(super) enum Server<'a> {
    Nginx(Wire),
    NginxToTls,
    GatewayToTls,
    Gateway {
        store: &'static str,
        agent: &'static str,
    },
    /// The gateway with JWT auth and rate limits.
    SignedIn {
        store: &'static str,
        setup: Setup,
    },
    WithPatterns,
    /// With so many tools, JWT auth and an upstream behind TLS.
    InProduction(u8),
    WithDeadHook,
    /// With 100 MCP tools, whose list may be kept or has to be read for each run.
    WithTools {
        is_kept: bool,
    },
    Replicas {
        count_database: bool,
    },
    Peer(&'a Peer),
    OtherBuild(&'a Binary),
}

impl Server<'_> {
    pub(super) fn gateway(store: &'static str) -> Self {
        Self::Gateway { store, agent: CHAT }
    }

    pub(super) fn requiring(self, requirement: Requirement) -> Entry<Self> {
        let name = match self {
            Self::Nginx(_) | Self::NginxToTls => NGINX.to_owned(),
            Self::GatewayToTls | Self::InProduction(_) => "gateway, SQLite".to_owned(),
            Self::Gateway { store, .. } => format!("gateway, {}", store_name(store)),
            Self::SignedIn { setup: Setup::Limits, .. } => "with JWT and limits".to_owned(),
            Self::SignedIn { setup: Setup::Tiers, .. } => "with ledger, audit and tiers".to_owned(),
            Self::WithPatterns => "with three patterns".to_owned(),
            Self::WithDeadHook => "with a dead receiver".to_owned(),
            Self::WithTools { is_kept: true } => "list kept".to_owned(),
            Self::WithTools { is_kept: false } => "list read for each run".to_owned(),
            Self::Replicas { count_database: false } => "two replicas".to_owned(),
            Self::Replicas { count_database: true } => "two replicas + PostgreSQL".to_owned(),
            Self::Peer(peer) => peer.name.to_owned(),
            Self::OtherBuild(binary) => binary.name(),
        };
        Entry(name, self, requirement)
    }

    pub(super) fn entry(self) -> Entry<Self> {
        self.requiring(Requirement::None)
    }

    pub(super) async fn start(self, bench: &Bench) -> Result<Running> {
        let mut running =
            Running { client: Client::new()?, endpoints: vec![], processes: vec![], counted: vec![], database: None };
        match self {
            Self::Nginx(wire) => {
                let (process, address) = nginx::start(bench.mock.address, None).await?;
                let path = if wire == Wire::Graph { "threads/{thread}/runs/stream" } else { "v1/chat/completions" };
                running.add(process, [Endpoint::new(format!("http://{address}/{path}"), wire)]);
            }
            Self::Gateway { store, agent } => {
                let gateway = bench.binary.start(bench.mock.address, Settings { store, ..Settings::default() }).await?;
                let endpoint = gateway.endpoint(agent);
                running.add(gateway.process, [endpoint]);
            }
            Self::OtherBuild(binary) => {
                let gateway =
                    binary.start(bench.mock.address, Settings { store: SQLITE, ..Settings::default() }).await?;
                let endpoint = gateway.endpoint(CHAT);
                running.add(gateway.process, [endpoint]);
            }
            Self::NginxToTls => {
                let (process, address) =
                    nginx::start(bench.mock.tls_address, Some(bench.mock.certificate_file.path())).await?;
                running.add(process, [Endpoint::new(format!("http://{address}/v1/chat/completions"), Wire::Chat)]);
            }
            Self::GatewayToTls => {
                let toml = &agent_behind_tls(bench);
                let gateway =
                    bench.binary.start(bench.mock.address, Settings { store: SQLITE, toml, env: &[] }).await?;
                let endpoint = gateway.endpoint("tls");
                running.add(gateway.process, [endpoint]);
            }
            Self::InProduction(tools) => {
                let toml = &[&agent_behind_tls(bench), &catalog(bench, tools), "[auth.jwt]\nsecret_env = 'JWT_SECRET'"]
                    .concat();
                let settings = Settings { store: SQLITE, toml, env: &[("JWT_SECRET", JWT_SECRET)] };
                let gateway = bench.binary.start(bench.mock.address, settings).await?;
                let endpoints = signed_in(&gateway, "tls")?;
                running.add(gateway.process, endpoints);
            }
            Self::WithPatterns => {
                let settings = Settings { store: SQLITE, toml: PATTERNS, env: &[] };
                let gateway = bench.binary.start(bench.mock.address, settings).await?;
                let endpoint = gateway.endpoint(CHAT);
                running.add(gateway.process, [endpoint]);
            }
            Self::WithDeadHook => {
                // The mock closes the connection of a request for a route that it lacks.
                let toml = &format!("[[hooks]]\nurl = 'http://{}/dead'\nsecret_env = 'SECRET'", bench.mock.address);
                let settings = Settings { store: SQLITE, toml, env: &[("SECRET", HOOK_SECRET)] };
                let gateway = bench.binary.start(bench.mock.address, settings).await?;
                let endpoint = gateway.endpoint(CHAT);
                running.add(gateway.process, [endpoint]);
            }
            Self::WithTools { is_kept } => {
                let url = format!("http://{}/mcp/many/{}", bench.mock.address, if is_kept { 60_000 } else { 0 });
                let settings =
                    Settings { store: SQLITE, toml: &format!("mcp = ['many']\n[mcp.many]\nurl = '{url}'"), env: &[] };
                let gateway = bench.binary.start(bench.mock.address, settings).await?;
                let endpoint = gateway.endpoint(CHAT);
                running.add(gateway.process, [endpoint]);
            }
            Self::SignedIn { store, setup } => {
                let toml = &if setup == Setup::Tiers { [TIERS, LIMITS].concat() } else { LIMITS.to_owned() };
                let settings = Settings { store, toml, env: &[("JWT_SECRET", JWT_SECRET)] };
                let gateway = bench.binary.start(bench.mock.address, settings).await?;
                let endpoints = signed_in(&gateway, CHAT)?;
                running.add(gateway.process, endpoints);
            }
            Self::Replicas { count_database } => {
                let database = Postgres::start()?;
                for _ in 0..2 {
                    let settings = Settings { store: &database.url, ..Settings::default() };
                    let gateway = bench.binary.start(bench.mock.address, settings).await?;
                    let endpoint = gateway.endpoint(CHAT);
                    running.add(gateway.process, [endpoint]);
                }
                running.counted.extend(count_database.then_some(database.id()?));
                running.database = Some(database);
            }
            Self::Peer(peer) => {
                let (process, endpoint) = peer.start(bench.mock.address).await?;
                running.add(process, [endpoint]);
                // Time for a just-in-time compiler to do its work.
                running.drive(Load { rounds: bench.sized(64), ..WARM_UP }).await?;
            }
        }
        running.drive(WARM_UP).await?;
        Ok(running)
    }
}

pub(super) fn store_name(store: &str) -> &'static str {
    if store == MEMORY { "memory" } else { "SQLite" }
}

/// Keys that follow it belong to its table.
fn agent_behind_tls(bench: &Bench) -> String {
    let (address, file) = (bench.mock.tls_address, bench.mock.certificate_file.path().display());
    format!("[agents.tls]\nurl = 'https://{address}/v1'\nmodel = 'mock'\nca_file = '{file}'\n")
}

fn catalog(bench: &Bench, tools: u8) -> String {
    format!("mcp = ['catalog']\n[mcp.catalog]\nurl = 'http://{}/mcp/some/{tools}'\n", bench.mock.address)
}

fn signed_in(gateway: &Gateway, agent: &str) -> Result<Vec<Endpoint>> {
    (0..CALLERS)
        .map(|caller| Ok(Endpoint { token: Some(token(caller, "staff")?), ..gateway.endpoint(agent) }))
        .collect()
}

pub(super) fn token(caller: usize, scope: &str) -> Result<String> {
    let expiry = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 3600;
    let claims = json!({ "sub": format!("user-{caller}"), "scope": scope, "exp": expiry });
    Ok(jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(JWT_SECRET.as_bytes())?)?)
}

pub(super) struct Running {
    pub(super) client: Client,
    pub(super) endpoints: Vec<Endpoint>,
    processes: Vec<Process>,
    /// The processes whose CPU time is measured.
    counted: Vec<u32>,
    database: Option<Postgres>,
}

impl Running {
    fn add(&mut self, process: Process, endpoints: impl IntoIterator<Item = Endpoint>) {
        self.counted.push(process.id());
        self.processes.push(process);
        self.endpoints.extend(endpoints);
    }

    /// Returns each run's time to its first token.
    pub(super) async fn drive(&self, load: Load) -> Result<Vec<Duration>> {
        load.drive(&self.client, &self.endpoints).await
    }

    pub(super) async fn cpu_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Duration> {
        cpu_time(&self.counted, work).await
    }

    pub(super) fn resident_kib(&self) -> Result<f64> {
        self.processes.iter().map(Process::resident_kib).sum()
    }
}
