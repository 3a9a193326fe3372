//! Two other ways to put a Chat Completions server behind AG-UI, installed from their registries.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::support::check::Wire;
use crate::support::client::Endpoint;
use crate::support::process::{self, Process, run};

const NO_TELEMETRY: [(&str, &str); 6] = [
    ("COPILOTKIT_TELEMETRY_DISABLED", "true"),
    ("DO_NOT_TRACK", "1"),
    ("NODE_ENV", "production"),
    ("npm_config_update_notifier", "false"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("PYDANTIC_AI_NO_VERSION_CHECK", "1"),
];

pub struct Peer {
    pub name: &'static str,
    interpreter: PathBuf,
    /// Takes its port and the upstream's base URL as arguments.
    script: PathBuf,
    route: &'static str,
}

pub fn install() -> Result<Vec<Peer>> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    eprintln!("Installing the peers in {}", folder.display());
    fs::create_dir_all(&folder)?;
    let in_folder = |program: &Path, arguments: &[&str]| {
        run(Command::new(program).args(arguments).current_dir(&folder).envs(NO_TELEMETRY))
    };
    let write = |name: &str, source: &str| fs::write(folder.join(name), source).map(|()| folder.join(name));

    let packages = ["@copilotkit/runtime@1.85.0", "@ai-sdk/openai@3.0.141"];
    in_folder("npm".as_ref(), &[&["install", "--prefix=.", "--ignore-scripts", "--no-audit"][..], &packages].concat())?;
    let python = folder.join("venv/bin/python");
    in_folder("python3".as_ref(), &["-m", "venv", "venv"])?;
    in_folder(&python, &["-m", "pip", "install", "pydantic-ai-slim[ag-ui,openai]==2.82.0", "uvicorn[standard]"])?;

    Ok(vec![
        Peer {
            name: "CopilotKit runtime 1.85",
            interpreter: "node".into(),
            script: write("copilotkit.mjs", include_str!("copilotkit.mjs"))?,
            route: "/agent/default/run",
        },
        Peer {
            name: "pydantic-ai 2.82",
            interpreter: python,
            script: write("pydantic_ai_server.py", include_str!("pydantic_ai_server.py"))?,
            route: "/",
        },
    ])
}

impl Peer {
    pub async fn start(&self, upstream: SocketAddr) -> Result<(Process, Endpoint)> {
        let address = process::free_address()?;
        let mut command = Command::new(&self.interpreter);
        command
            .arg(&self.script)
            .args([address.port().to_string(), format!("http://{upstream}/v1")])
            .envs(NO_TELEMETRY);
        let process = Process::start(&mut command, process::folder()?, address).await?;
        Ok((process, Endpoint::new(format!("http://{address}{}", self.route), Wire::AgUi)))
    }
}
