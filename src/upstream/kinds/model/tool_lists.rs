//! An agent's last few lists of tools, encoded. Most turns offer the same tools, and their requests share the bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::Api;
use super::tools::ClientTool;
use crate::agui::Tool;
use crate::agui::json::{self, long_text};

/// Callers with different permissions are offered different tools.
const LISTS: usize = 4;
const LARGEST_KEPT: usize = 512 << 10;

#[derive(Default)]
pub struct ToolLists(Mutex<VecDeque<Arc<Encoded>>>);

struct Encoded {
    tools: Vec<Tool>,
    is_simplified: bool,
    ending: Bytes,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Entry<'a, T> {
    Provider(&'a Value),
    Client(T),
}

impl ToolLists {
    /// How a request's JSON ends, after its other members: with the provider's tools, then the client's.
    pub(super) fn ending<A: Api>(&self, provided: &[Value], tools: &[&Tool], is_simplified: bool) -> Bytes {
        if provided.is_empty() && tools.is_empty() {
            return Bytes::from_static(b"}");
        }
        let known = self.0.lock().clone();
        let is_same =
            |list: &&Arc<Encoded>| list.is_simplified == is_simplified && list.tools.iter().eq(tools.iter().copied());
        if let Some(list) = known.iter().find(is_same) {
            return list.ending.clone();
        }

        let clients = tools.iter().filter(|tool| provided.iter().all(|other| other["name"] != *tool.name));
        let clients = clients.map(|tool| Entry::Client(A::tool(ClientTool::new(tool, is_simplified))));
        let entries: Vec<_> = provided.iter().map(Entry::Provider).chain(clients).collect();
        let ending = Bytes::from([b",\"tools\":", &long_text::to_vec(&entries, 0)[..], b"}"].concat());
        if json::size_within(&tools, LARGEST_KEPT).is_some() {
            let tools = tools.iter().map(|&tool| tool.clone()).collect();
            let mut lists = self.0.lock();
            lists.truncate(LISTS - 1);
            lists.push_front(Arc::new(Encoded { tools, is_simplified, ending: ending.clone() }));
        }
        ending
    }
}
