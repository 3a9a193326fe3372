//! A copy of a released store, and stand-ins for the servers that its threads have met.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::company::Store;
use crate::support::postgres::psql;
use crate::support::*;
use crate::tools::shop::{result, serve, tool};

pub struct Sample {
    folder: PathBuf,
    /// The URL of the copy on PostgreSQL. A copy of the SQLite file is made for each launch.
    pub database: Option<String>,
    pub model: Upstream,
    /// The MCP server.
    orders: Upstream,
}

impl Sample {
    pub async fn copy(format: u8, store: Store) -> Self {
        let folder = PathBuf::from(format!("{}/tests/fixtures/released/format-{format}", env!("CARGO_MANIFEST_DIR")));
        let database = (store == Store::Postgres).then(postgres::new_database);
        if let Some(database) = &database {
            psql(database, "--file", folder.join("postgres.sql").to_str().unwrap());
            // The crashed run's lease must have run out, whatever this machine's clock says.
            let sql = "SET search_path = agui_gateway, public; UPDATE leases SET expires_at = least(expires_at, now())";
            psql(database, "--command", sql);
        }
        Self { folder, database, model: chat::echo().await.0, orders: Upstream::start(serve_orders).await }
    }

    /// What the release answered about this store, by path.
    pub fn answers(&self) -> Value {
        let mut answers: Value = serde_json::from_slice(&fs::read(self.folder.join("answers.json")).unwrap()).unwrap();
        answers[if self.database.is_some() { "postgres" } else { "sqlite" }].take()
    }

    /// What the MCP server wants back with the answer to its open question. No route shows it.
    pub fn request_state(&self) -> String {
        let file = if self.database.is_some() { "postgres.sql" } else { "sqlite.db" };
        let store = String::from_utf8_lossy(&fs::read(self.folder.join(file)).unwrap()).into_owned();
        let (_, rest) = store.split_once(r#""request_state":""#).unwrap();
        rest.split('"').next().unwrap().to_owned()
    }

    /// With the agents, the server and the rule that the release had.
    pub fn launch(&self) -> Launch {
        let tools = format!(
            "mcp = ['orders']\n[[agents.tools.tool_rules]]\ntools = ['lookup']\naction = 'allow'\nhide = true\n\
             [[agents.tools.tool_rules]]\ntools = ['wipe']\naction = 'allow'\n[mcp.orders]\nurl = '{}/mcp'",
            self.orders.url
        );
        let launch = Launch::new(&self.config(&tools)).env("JWT_SECRET", tokens::SECRET);
        if self.database.is_none() {
            fs::write(launch.path("released.db"), fs::read(self.folder.join("sqlite.db")).unwrap()).unwrap();
        }
        launch
    }

    /// `keys` belong to the agent `tools`.
    pub fn config(&self, keys: &str) -> String {
        let store = self.database.as_deref().unwrap_or("sqlite://released.db");
        let model = format!("url = '{}/v1'\nmodel = 'm'", self.model.url);
        format!(
            "[auth]\noperator_permission = 'operate'\n[auth.jwt]\nsecret_env = 'JWT_SECRET'\n[store]\nurl = '{store}'\n\
             [agents.default]\n{model}\n[agents.demo]\nkind = 'demo'\n[agents.tools]\n{model}\n{keys}"
        )
    }

    /// The parameters of each call that the MCP server has had.
    pub fn calls(&self) -> Vec<Value> {
        let calls = self.orders.seen().into_iter().filter(|seen| seen.body["method"] == "tools/call");
        calls.map(|mut seen| seen.body["params"].take()).collect()
    }
}

fn serve_orders(seen: &Seen) -> Reply {
    if seen.body["method"] == "tools/list" {
        return result(seen, json!({"tools": [tool("lookup", true), tool("refund", false), tool("wipe", false)]}));
    }
    serve(seen, &Gate::closed())
}
