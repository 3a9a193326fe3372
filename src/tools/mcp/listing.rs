//! A server's tools. All that it says of them is untrusted, and bounded here. Equal lists are one list in memory.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::Behalf;
use super::fault::{Fault, RpcError};
use super::message::{MAX_MESSAGE, Weighed, aside, first_items, small_tree};
use super::mirrored::Mirrored;
use super::session::Session;
use crate::agui::Schema;
use crate::memory::Reservation;
use crate::tools::outcome::shortened;

const MAX_PAGES: usize = 100;
const MAX_TOOLS: usize = 512;
const MAX_NAME: usize = 256;
const MAX_DESCRIPTION: usize = 8 << 10;
const MAX_SCHEMA: usize = 64 << 10;

/// The descriptions and schemas of one server together.
const MAX_LIST: usize = 2 << 20;

/// What a tool takes besides its texts, here and in a catalog.
const TOOL_SIZE: usize = 512;

/// How long the list of a child that has just started stands for that of the next.
const FIRST_LIST_AGE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct List {
    pub tools: Vec<Arc<ListedTool>>,
    /// What the server wants a model to know.
    pub instructions: Option<Arc<str>>,
    /// The server lists nothing until the caller has connected an account.
    pub needs_account: bool,
    memory: Reservation,
}

pub struct ListedTool {
    pub name: String,
    pub description: String,
    pub parameters: Schema,
    pub is_read_only: bool,
    /// Calling it again does no more than calling it once.
    pub is_repeatable: bool,
    /// The page of an MCP App that shows its result.
    pub app_resource: Option<String>,
    pub is_for_model: bool,
    pub is_for_app: bool,
    pub(super) mirrored: Mirrored,
}

/// The lists of one server that are in use.
#[derive(Default)]
pub(super) struct Lists {
    by_digest: Mutex<HashMap<[u8; 32], Weak<List>>>,
    first: Mutex<Option<(Arc<List>, Instant)>>,
}

impl Lists {
    /// A child is told nothing of its person, so nobody needs one of their own to learn its tools.
    pub(super) fn of_a_new_child(&self) -> Option<Arc<List>> {
        self.first.lock().as_ref().filter(|(_, at)| at.elapsed() < FIRST_LIST_AGE).map(|(list, _)| Arc::clone(list))
    }

    pub(super) fn note_of_a_new_child(&self, list: &Arc<List>) {
        *self.first.lock() = Some((Arc::clone(list), Instant::now()));
    }

    fn find(&self, digest: &[u8; 32]) -> Option<Arc<List>> {
        self.by_digest.lock().get(digest)?.upgrade()
    }

    /// Returns the one that another run has put there meanwhile, if any.
    fn share(&self, digest: [u8; 32], list: List) -> Arc<List> {
        let mut lists = self.by_digest.lock();
        lists.retain(|_, list| list.strong_count() > 0);
        let list = lists.get(&digest).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(list));
        lists.insert(digest, Arc::downgrade(&list));
        list
    }
}

/// A page as it came.
struct Page {
    result: Weighed,
    tools: Range<usize>,
    digest: [u8; 32],
    next_cursor: Value,
    lifetime: Duration,
}

/// The list, and for how long the server says that it holds.
pub(super) async fn read(session: &Session, behalf: &Arc<Behalf>) -> Result<(Arc<List>, Duration), Fault> {
    let (connection, server) = (&session.connection, &behalf.server);
    let (mut pages, mut size, mut params) = (Vec::new(), 0, Some(json!({})));
    while pages.len() < MAX_PAGES
        && size < MAX_MESSAGE
        && let Some(these) = params.take()
    {
        let result = match connection.request(behalf, "tools/list", these).await {
            Err(Fault::Error(error) | Fault::Refused { error: Some(error), .. })
                if error.code == RpcError::NO_SUCH_METHOD && !session.about.declares_tools =>
            {
                return Ok((Arc::default(), Duration::MAX));
            }
            result => result?,
        };
        let page = aside(&result.memory.clone(), move || Page::of(result)).await;
        let page = page.ok_or_else(|| Fault::lost("the answer is no list of tools"))?;
        size += page.result.json.get().len();
        params = Some(&page.next_cursor).filter(|it| !it.is_null() && *it != "").map(|it| json!({"cursor": it}));
        pages.push(page);
    }
    let lifetime = pages.iter().map(|page| page.lifetime).min().unwrap_or_default();
    let (instructions, mirrors) =
        (session.about.instructions.clone(), connection.is_modern() && !connection.is_duplex());
    let digest = Sha256::new_with_prefix([u8::from(mirrors)]).chain_update(instructions.as_deref().unwrap_or_default());
    let digest = pages.iter().fold(digest, |digest, page| digest.chain_update(page.digest)).finalize().into();
    if let Some(list) = server.lists.find(&digest) {
        return Ok((list, lifetime));
    }

    // Room for the list, and for the tree of one schema at a time.
    let memory = connection.memory.split_off(0);
    let no_room = |_| Fault::Full("there is no memory for its list of tools");
    memory.grow(size.min(MAX_LIST) * 2 + size.min(MAX_SCHEMA) * 32).await.map_err(no_room)?;
    let list = List { tools: Vec::new(), instructions, needs_account: false, memory: memory.clone() };
    let (list, left_out) = aside(&memory, move || list.filled_from(&pages, mirrors)).await;
    if left_out > 0 || params.is_some() {
        let server = server.name.as_str();
        tracing::warn!(server, count = left_out, "left out MCP tools that are not valid or are over the limits");
    }
    Ok((server.lists.share(digest, list), lifetime))
}

impl Page {
    fn of(result: Weighed) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Members<'a> {
            #[serde(borrow)]
            tools: &'a RawValue,
            next_cursor: Option<&'a RawValue>,
            ttl_ms: Option<&'a RawValue>,
        }
        let text = result.json.get();
        let Members { tools, next_cursor, ttl_ms } = serde_json::from_str(text).ok()?;
        let start = tools.get().as_ptr().addr() - text.as_ptr().addr();
        let lifetime = small_tree(ttl_ms).as_f64().and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok());
        result.memory.shrink_to(text.len());
        Some(Self {
            tools: start..start + tools.get().len(),
            digest: Sha256::digest(tools.get()).into(),
            next_cursor: small_tree(next_cursor),
            lifetime: lifetime.unwrap_or_default(),
            result,
        })
    }
}

impl List {
    pub(super) fn without_account() -> Arc<Self> {
        static ONLY: LazyLock<Arc<List>> = LazyLock::new(|| Arc::new(List { needs_account: true, ..List::default() }));
        Arc::clone(&ONLY)
    }

    /// Also returns how many tools are left out.
    fn filled_from(mut self, pages: &[Page], mirrors: bool) -> (Self, usize) {
        let (mut room, mut in_all) = (MAX_LIST, 0);
        for page in pages {
            let (entries, count) = first_items(&page.result.json.get()[page.tools.clone()], 2 * MAX_TOOLS);
            in_all += count;
            for tool in entries.into_iter().filter_map(|entry| ListedTool::parse(entry, mirrors)) {
                if tool.size() <= room && self.tools.len() < MAX_TOOLS {
                    room -= tool.size();
                    self.tools.push(Arc::new(tool));
                }
            }
        }
        self.memory.shrink_to(MAX_LIST - room + self.tools.len() * TOOL_SIZE);
        let left_out = in_all - self.tools.len();
        (self, left_out)
    }
}

impl ListedTool {
    /// Stands in for the tools of a server that lists none without an account. No real tool has its empty name.
    pub fn for_connecting(server: &str) -> Self {
        Self {
            name: String::new(),
            description: format!(
                "Asks the user to connect their {server} account. Call it when you need {server}: its tools are \
                 offered to you only afterwards."
            ),
            parameters: json!({"type": "object", "properties": {}}).into(),
            is_read_only: true,
            is_repeatable: true,
            app_resource: None,
            is_for_model: true,
            is_for_app: false,
            mirrored: Mirrored::default(),
        }
    }

    pub(super) fn is_for_connecting(&self) -> bool {
        self.name.is_empty()
    }

    fn parse(entry: &RawValue, mirrors: bool) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Members<'a> {
            name: String,
            title: Option<String>,
            description: Option<String>,
            #[serde(borrow)]
            input_schema: &'a RawValue,
            annotations: Option<&'a RawValue>,
            #[serde(rename = "_meta")]
            meta: Option<&'a RawValue>,
        }
        let tool: Members<'_> = serde_json::from_str(entry.get()).ok()?;
        let schema = Some(small_tree(Some(tool.input_schema))).filter(Value::is_object)?;
        let parameters = Some(Schema::from(&schema)).filter(|schema| schema.size() <= MAX_SCHEMA)?;
        let (hints, meta) = (small_tree(tool.annotations), small_tree(tool.meta));
        let is_visible_to =
            |whom: &str| meta["ui"]["visibility"].as_array().is_none_or(|all| all.iter().any(|one| one == whom));
        Some(Self {
            name: Some(tool.name).filter(|name| (1..=MAX_NAME).contains(&name.len()))?,
            description: shortened(tool.description.or(tool.title).unwrap_or_default(), MAX_DESCRIPTION),
            parameters,
            is_read_only: hints["readOnlyHint"] == true,
            is_repeatable: hints["readOnlyHint"] == true || hints["idempotentHint"] == true,
            app_resource: meta["ui"]["resourceUri"].as_str().or(meta["ui/resourceUri"].as_str()).map(str::to_owned),
            is_for_model: is_visible_to("model"),
            is_for_app: is_visible_to("app"),
            mirrored: if mirrors { Mirrored::of(&schema)? } else { Mirrored::default() },
        })
    }

    pub fn size(&self) -> usize {
        self.description.len() + self.parameters.size() + self.app_resource.as_ref().map_or(0, String::len)
    }
}
