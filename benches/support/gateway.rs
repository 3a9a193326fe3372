//! The gateway under test, with its default settings unless a workload says otherwise.

use std::net::SocketAddr;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::check::Wire;
use super::client::Endpoint;
use super::process::{self, Process};

pub const MEMORY: &str = "memory";
pub const SQLITE: &str = "sqlite://gateway.db";

/// Agents of the config: the mock's two protocols, and the first of them read by rules.
pub const CHAT: &str = "chat";
pub const GRAPH: &str = "graph";
pub const MAPPED: &str = "mapped";

/// Each token passes a rule that does not take it, and repeats a value that is kept, as with the presets.
const MAPPING: &str = r#"
    request = { messages = "{{messages}}" }
    keep = { completion = "/id" }
    on = [
        { match = { "/usage" = { type = "object" } }, usage = { total = "/usage/total_tokens" } },
        { match = { "/object" = "chat.completion.chunk" }, text = "/choices/0/delta/content" },
    ]
"#;

#[derive(clap::Args)]
pub struct Binary {
    /// The gateway to run, in place of the one built with this benchmark
    #[arg(long, env = "AGUI_GATEWAY_BIN", default_value = env!("CARGO_BIN_EXE_agui-gateway"))]
    gateway: PathBuf,
    /// The gateway's `server.workers`
    #[arg(long)]
    workers: Option<usize>,
    /// Passed by `cargo bench`
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Default)]
pub struct Settings<'a> {
    pub store: &'a str,
    /// Further keys of the chat agent, then any further tables.
    pub toml: &'a str,
    pub env: &'a [(&'a str, &'a str)],
}

pub struct Gateway {
    pub process: Process,
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
}

impl Binary {
    pub fn with_default_workers(self, count: usize) -> Self {
        Self { workers: self.workers.or(Some(count)), ..self }
    }

    /// With the same options.
    pub fn other_build(&self, gateway: PathBuf) -> Self {
        Self { gateway, ..*self }
    }

    pub fn name(&self) -> String {
        self.gateway.display().to_string()
    }

    pub async fn start(&self, upstream: SocketAddr, settings: Settings<'_>) -> Result<Gateway> {
        self.start_within(None, upstream, settings).await
    }

    /// `open_files` lowers the gateway's limit on descriptors.
    pub async fn start_within(
        &self,
        open_files: Option<u64>,
        upstream: SocketAddr,
        Settings { store, toml, env }: Settings<'_>,
    ) -> Result<Gateway> {
        let [address, admin_address] = process::free_addresses()?;
        let workers = self.workers.map(|count| format!("workers = {count}")).unwrap_or_default();
        let config = format!(
            r#"
            [server]
            listen = "{address}"
            admin_listen = "{admin_address}"
            {workers}

            [store]
            url = "{store}"

            [agents.{GRAPH}]
            kind = "langgraph"
            url = "http://{upstream}"
            graph = "chat"

            [agents.{MAPPED}]
            kind = "http"
            url = "http://{upstream}/v1/chat/completions"
            {MAPPING}

            [agents.{CHAT}]
            kind = "openai-chat"
            url = "http://{upstream}/v1"
            model = "mock"
            {toml}
            "#
        );
        let folder = process::folder()?;
        std::fs::write(folder.path().join("gateway.toml"), config)?;
        let program = path::absolute(&self.gateway)?;
        let mut command = Command::new(open_files.map_or(program.as_os_str(), |_| "sh".as_ref()));
        if let Some(most) = open_files {
            command.args(["-c", &format!("ulimit -n {most} && exec \"$0\" \"$@\"")]).arg(&program);
        }
        command.args(["--config", "gateway.toml"]).envs(env.iter().copied());
        Ok(Gateway { process: Process::start(&mut command, folder, address).await?, address, admin_address })
    }
}

impl Gateway {
    pub fn endpoint(&self, agent: &str) -> Endpoint {
        Endpoint::new(format!("http://{}/v1/ag-ui/{agent}", self.address), Wire::AgUi)
    }
}
