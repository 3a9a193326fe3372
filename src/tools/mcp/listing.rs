//! A server's tools. All that it says of them is untrusted, and bounded here.

use serde_json::{Value, json};

use super::{Connection, describe};
use crate::agui::json;
use crate::tools::outcome::shortened;

const MAX_PAGES: usize = 100;
const MAX_TOOLS: usize = 512;
const MAX_NAME: usize = 256;
const MAX_DESCRIPTION: usize = 8 << 10;
const MAX_SCHEMA: usize = 64 << 10;

/// The descriptions and schemas of one server together.
const MAX_LIST: usize = 2 << 20;

#[derive(Clone)]
pub struct ListedTool {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    pub is_read_only: bool,
    /// Calling it again does no more than calling it once.
    pub is_repeatable: bool,
    /// The page of an MCP App that shows its result.
    pub app_resource: Option<String>,
    pub is_for_model: bool,
    pub is_for_app: bool,
}

pub(super) async fn list_tools(server: &str, connection: &Connection) -> Result<Vec<ListedTool>, String> {
    if connection.peer().peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
        return Ok(Vec::new());
    }
    let all = connection.peer().list_all_tools_with_max_pages(MAX_PAGES).await.map_err(describe)?.items;
    let mut room = MAX_LIST;
    let mut tools = Vec::new();
    for tool in &all {
        let Some(schema_size) = json::size_within(&tool.input_schema, MAX_SCHEMA) else { continue };
        let listed = ListedTool::new(tool);
        let size = schema_size + listed.description.len();
        if (1..=MAX_NAME).contains(&listed.name.len()) && size <= room && tools.len() < MAX_TOOLS {
            room -= size;
            tools.push(listed);
        }
    }
    if tools.len() < all.len() {
        tracing::warn!(server, count = all.len() - tools.len(), "left out MCP tools that are over the limits");
    }
    Ok(tools)
}

impl ListedTool {
    fn new(tool: &rmcp::model::Tool) -> Self {
        let (hints, meta) = (json!(tool.annotations), json!(tool.meta));
        let is_visible_to =
            |whom: &str| meta["ui"]["visibility"].as_array().is_none_or(|all| all.iter().any(|one| one == whom));
        let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default();
        Self {
            name: tool.name.to_string(),
            description: shortened(description.to_owned(), MAX_DESCRIPTION),
            parameters: Value::Object((*tool.input_schema).clone()),
            is_read_only: hints["readOnlyHint"] == true,
            is_repeatable: hints["readOnlyHint"] == true || hints["idempotentHint"] == true,
            app_resource: meta["ui"]["resourceUri"].as_str().or(meta["ui/resourceUri"].as_str()).map(str::to_owned),
            is_for_model: is_visible_to("model"),
            is_for_app: is_visible_to("app"),
        }
    }
}
