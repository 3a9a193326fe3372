//! Where settings come from: flags, `AGUI_*` variables and the file, in that order of precedence.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::server::parse_address;
use crate::toml_reader::{Document, Problems, read_text};

const API_KEY_VARIABLE: &str = "AGUI_UPSTREAM_API_KEY";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Source {
    /// The configuration file [default: ./gateway.toml, if present]
    #[arg(long, global = true, env = "AGUI_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The address to serve on [default: 127.0.0.1:8080]
    #[arg(long, global = true, env = "AGUI_LISTEN", value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// The address for /metrics [default: off]
    #[arg(long, global = true, env = "AGUI_ADMIN_LISTEN", value_name = "ADDR", value_parser = parse_address)]
    pub admin_listen: Option<SocketAddr>,
    /// sqlite://PATH, postgres://... or memory [default: sqlite://agui-gateway.db]
    #[arg(long, global = true, env = "AGUI_STORE", value_name = "URL", hide_env_values = true)]
    pub store: Option<String>,
    /// Serve one agent at this base URL, with the key in AGUI_UPSTREAM_API_KEY
    #[arg(long, global = true, env = "AGUI_UPSTREAM", value_name = "URL", hide_env_values = true)]
    pub upstream: Option<String>,
    /// That agent's kind of upstream [default: openai-chat]
    #[arg(long, global = true, env = "AGUI_KIND")]
    pub kind: Option<String>,
    /// Its model, for the model APIs
    #[arg(long, global = true, env = "AGUI_MODEL", value_name = "NAME")]
    pub model: Option<String>,
    /// Its graph or app, for langgraph and adk
    #[arg(long, global = true, env = "AGUI_GRAPH", value_name = "NAME")]
    pub graph: Option<String>,
    /// An MCP server whose tools the model gets; may be repeated
    #[arg(long, global = true, env = "AGUI_MCP", value_name = "URL", hide_env_values = true)]
    pub mcp: Vec<String>,
    /// A level or filter, such as debug [default: info]
    #[arg(long, global = true, env = "AGUI_LOG", value_name = "FILTER")]
    pub log: Option<String>,
    /// text or json [default: text]
    #[arg(long, global = true, env = "AGUI_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<String>,
}

impl Source {
    /// Whether the flags describe an agent, which then replaces those of the file.
    pub(super) fn names_agent(&self) -> bool {
        self.upstream.is_some() || self.kind.is_some()
    }

    pub(super) fn file(&self) -> Result<(Option<PathBuf>, Document), Problems> {
        let default = Some(Path::new("gateway.toml")).filter(|path| !self.names_agent() && path.exists());
        let Some(path) = self.config.as_deref().or(default) else { return Ok((None, Document::new(None, ""))) };
        let text = read_text(path).map_err(|error| Problems::single(path.display(), error))?;
        Ok((Some(path.to_owned()), Document::new(Some(path), &text)))
    }

    /// The flags' agent, or else the demo agent, as TOML: it is then read and checked like any other.
    pub(super) fn agent_from_flags(&self) -> Result<String, Problems> {
        if !self.names_agent() {
            return match self.model.as_ref().or(self.graph.as_ref()) {
                Some(_) => Err(Problems::single("command line", "--model and --graph need --upstream")),
                None if self.mcp_urls().next().is_some() => {
                    Err(Problems::single("command line", "--mcp needs --upstream"))
                }
                None => Ok("agents.demo.kind = \"demo\"".to_owned()),
            };
        }
        let has_key = std::env::var(API_KEY_VARIABLE).is_ok_and(|key| !key.trim().is_empty());
        let key = has_key.then(|| API_KEY_VARIABLE.to_owned());
        let keys = [
            ("url", &self.upstream),
            ("kind", &self.kind),
            ("model", &self.model),
            ("graph", &self.graph),
            ("api_key_env", &key),
        ];
        let line = |(key, value): (&str, &Option<String>)| {
            Some(format!("agents.default.{key} = {}\n", toml::Value::from(value.clone()?)))
        };
        let mut text: String = keys.into_iter().filter_map(line).collect();
        let mut names = Vec::new();
        for (url, number) in self.mcp_urls().zip(1..) {
            text += &format!("mcp.server{number}.url = {}\n", toml::Value::from(url.as_str()));
            names.push(format!("server{number}"));
        }
        if !names.is_empty() {
            text += &format!("agents.default.mcp = {}\n", toml::Value::from(names));
        }
        Ok(text)
    }

    fn mcp_urls(&self) -> impl Iterator<Item = &String> {
        self.mcp.iter().filter(|url| !url.trim().is_empty())
    }
}
