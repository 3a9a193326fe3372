//! Patterns for the names of tools, and which of them are hidden.

use std::sync::Arc;

use wildmatch::WildMatch;

/// Starts the name under which an MCP tool is offered if it cannot keep its own: `mcp__{server}__{tool}`.
pub const MCP_PREFIX: &str = "mcp__";

/// Names with `*` and `?` as wildcards. Letter case does not count, nor does how a name was made fit for a provider.
#[derive(Clone, Debug)]
pub struct ToolNames(Vec<WildMatch>);

impl ToolNames {
    pub fn new(patterns: &[String]) -> Self {
        let pattern =
            |text: &String| WildMatch::new_case_insensitive(&text.chars().map(plain_in_pattern).collect::<String>());
        Self(patterns.iter().map(pattern).collect())
    }

    pub fn contains(&self, name: &str) -> bool {
        let name = plain_tool_name(name);
        self.0.iter().any(|pattern| pattern.matches(&name))
    }

    /// Whether every name that `pattern` matches is among them.
    pub fn covers(&self, pattern: &str) -> bool {
        // Only a wildcard matches this character, and only `*` matches any number of them.
        const ANY: &str = "\0";
        let plain: String = pattern.chars().map(plain_in_pattern).collect::<String>().replace('?', ANY);
        let (shortest, long) = (plain.replace('*', ""), plain.replace('*', &ANY.repeat(256)));
        self.0.iter().any(|own| own.matches(&shortest) && own.matches(&long))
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

fn plain_in_pattern(c: char) -> char {
    if c == '*' || c == '?' { c } else { plain_char(c) }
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

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn contains(&self, name: &str) -> bool {
        let first = self.0.iter().flat_map(|lists| lists.iter()).find(|(names, _)| names.contains_offered(name));
        first.is_some_and(|(_, hides)| *hides)
    }
}
