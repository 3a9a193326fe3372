//! Tools whose calls and results stay in the thread and go upstream, but never reach a page.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::Message;

/// Starts the name under which an MCP tool is offered if it cannot keep its own: `mcp__{server}__{tool}`.
pub const MCP_PREFIX: &str = "mcp__";

/// Names with `*` and `?` as wildcards. Letter case does not count, nor does how a name was made fit for a provider.
#[derive(Clone, Debug)]
pub struct ToolNames(Vec<WildMatch>);

impl ToolNames {
    pub fn new(patterns: &[String]) -> Self {
        let plain = |c: char| if c == '*' || c == '?' { c } else { plain_char(c) };
        let pattern = |text: &String| WildMatch::new_case_insensitive(&text.chars().map(plain).collect::<String>());
        Self(patterns.iter().map(pattern).collect())
    }

    pub fn contains(&self, name: &str) -> bool {
        let name = plain_tool_name(name);
        self.0.iter().any(|pattern| pattern.matches(&name))
    }

    /// Also true for `mcp__{server}__{tool}` if the tool's own name is among them.
    fn contains_offered(&self, name: &str) -> bool {
        let own_name = name.strip_prefix(MCP_PREFIX).and_then(|rest| rest.split_once("__"));
        self.contains(name) || own_name.is_some_and(|(_, own_name)| self.contains(own_name))
    }
}

/// The name in the characters that every provider takes.
pub fn plain_tool_name(name: &str) -> String {
    name.chars().map(plain_char).collect()
}

fn plain_char(c: char) -> char {
    if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }
}

/// Lists of names, each with whether it hides. The first that has a name decides.
#[derive(Clone, Debug, Default)]
pub struct HiddenTools(Option<Arc<[(ToolNames, bool)]>>);

impl HiddenTools {
    pub fn new(lists: Vec<(ToolNames, bool)>) -> Self {
        let hides_any = lists.iter().any(|(_, hides)| *hides);
        Self(hides_any.then(|| lists.into()))
    }

    pub fn all() -> Self {
        Self::new(vec![(ToolNames::new(&["*".to_owned()]), true)])
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn contains(&self, name: &str) -> bool {
        let first = self.0.iter().flat_map(|lists| lists.iter()).find(|(names, _)| names.contains_offered(name));
        first.is_some_and(|(_, hides)| *hides)
    }

    /// What a page may see of each of a thread's messages, which are in order.
    pub fn filter<'m>(&self, messages: impl IntoIterator<Item = &'m Message>) -> Vec<Option<Cow<'m, Message>>> {
        let mut hidden_calls = HashSet::new();
        messages.into_iter().map(|message| self.shown_part(message, &mut hidden_calls)).collect()
    }

    /// [`HiddenTools::filter`] without the gaps.
    pub fn shown<'m>(&self, messages: impl IntoIterator<Item = &'m Message>) -> Vec<Cow<'m, Message>> {
        self.filter(messages).into_iter().flatten().collect()
    }

    /// `hidden_calls` gathers the ids of hidden calls, by which their results are known.
    pub fn shown_part<'m>(&self, message: &'m Message, hidden_calls: &mut HashSet<String>) -> Option<Cow<'m, Message>> {
        if self.is_empty() {
            return Some(Cow::Borrowed(message));
        }
        if message.tool_call_id.as_ref().is_some_and(|call| hidden_calls.contains(call)) {
            return None;
        }
        if !message.tool_calls.iter().any(|call| self.contains(&call.function.name)) {
            return Some(Cow::Borrowed(message));
        }
        let mut shown = message.clone();
        hidden_calls.extend(shown.tool_calls.extract_if(.., |call| self.contains(&call.function.name)).map(|c| c.id));
        let is_empty = shown.tool_calls.is_empty() && shown.text().is_empty();
        if is_empty { None } else { Some(Cow::Owned(shown)) }
    }
}
