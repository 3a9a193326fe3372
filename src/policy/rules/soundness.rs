//! A rule that cannot be enforced, or can never match, stops the start.

use super::{Action, Rule};
use crate::agui::{MCP_PREFIX, SUGGEST_TOOL, Tool, ToolNames, a2ui, plain_tool_name};
use crate::toml_reader::Section;

/// What else the agent's table says, as far as it limits its tools and rules.
pub struct AgentFacts<'a> {
    pub is_model: bool,
    pub keeps_client_history: bool,
    /// The upstream may run tools, and the operator has not said which.
    pub has_unlisted_tools: bool,
    pub server_tools: &'a [String],
    pub remote_tools: &'a [Tool],
}

/// The tools that the gateway runs for the agent.
pub struct OwnTools<'a> {
    pub are_any: bool,
    /// The names of its MCP servers.
    pub servers: &'a [String],
}

impl AgentFacts<'_> {
    /// Those that are known to be the page's.
    pub(super) fn pages_tools(&self) -> ToolNames {
        let names = self.remote_tools.iter().map(|tool| tool.name.clone());
        ToolNames::new(&names.chain([SUGGEST_TOOL.to_owned()]).collect::<Vec<_>>())
    }
}

/// `earlier` are the rules before it.
pub(super) fn check(rule: &Rule, earlier: &[Rule], section: &Section<'_>, facts: &AgentFacts<'_>, own: &OwnTools<'_>) {
    check_that_it_can_match(rule, earlier, section, own);
    if rule.hides {
        check_hide(rule, section, facts);
    }
    match rule.action {
        // It decides who answers if the upstream pauses, and `note` says so.
        Some(Action::Ask) if rule.approver.is_some() => return check_ask(rule, earlier, section, facts, own),
        Some(Action::Ask) => check_ask(rule, earlier, section, facts, own),
        Some(Action::Deny) => check_deny(rule, section, facts),
        Some(Action::Allow) | None => return,
    }
    let is_undecided = |name: &str| !earlier.iter().any(|earlier| earlier.comes_first(rule, name));
    if let Some(name) = facts.server_tools.iter().find(|name| rule.names.contains(name) && is_undecided(name)) {
        let problem = format!("cannot be enforced on {name}, which the upstream runs itself");
        section.problem("action", format_args!("{problem}; leave it out of the rule, or allow it in an earlier one"));
    }
}

/// What is sound about the rule with this `number`, and may yet surprise.
pub(super) fn note(number: usize, rule: &Rule, facts: &AgentFacts<'_>) -> Option<String> {
    let is_open_ended = |pattern: &&String| pattern.contains(['*', '?']) && !pattern.starts_with(MCP_PREFIX);
    if rule.approver.is_some() && (!facts.is_model || facts.server_tools.iter().any(|name| rule.names.contains(name))) {
        return Some(format!(
            "rule {number} decides who answers when the upstream pauses for {}. It cannot make the upstream pause",
            rule.patterns.join(", ")
        ));
    }
    let pattern = rule
        .patterns
        .iter()
        .find(is_open_ended)
        .filter(|_| rule.action == Some(Action::Ask) && !rule.asks_user_about_all())?;
    Some(format!(
        "rule {number} denies a page's own tools that match {pattern}, since the gateway cannot hold them for approval. \
         Allow them in an earlier rule, or write {MCP_PREFIX}*"
    ))
}

fn check_that_it_can_match(rule: &Rule, earlier: &[Rule], section: &Section<'_>, own: &OwnTools<'_>) {
    let first_for = |pattern: &String| earlier.iter().position(|earlier| earlier.comes_first(rule, pattern));
    let is_all_taken = rule.patterns.iter().all(|pattern| first_for(pattern).is_some());
    for pattern in &rule.patterns {
        let does_otherwise = |at: &usize| {
            (earlier[*at].action, &earlier[*at].approver) != (rule.action, &rule.approver)
                || (rule.hides && !earlier[*at].hides)
        };
        if let Some(at) = first_for(pattern).filter(|at| is_all_taken || does_otherwise(at)) {
            let problem = format!("{pattern} can never match, since rule {} of this agent decides it first", at + 1);
            section.problem("tools", format_args!("{problem}; put this rule before that one, or join the two"));
        } else if pattern.trim().is_empty() {
            section.problem("tools", "has an empty name, which can never match");
        } else if pattern.contains(',') {
            section.problem("tools", format_args!("{pattern:?} can never match; give each name a string of its own"));
        } else if rule.restricts() && names_an_absent_server(pattern, own.servers) {
            let servers = own.servers.join(", ");
            section.problem("tools", format_args!("{pattern} can never match: this agent's servers are {servers}"));
        }
    }
}

fn names_an_absent_server(pattern: &str, servers: &[String]) -> bool {
    let plain = |text: &str| plain_tool_name(text).to_ascii_lowercase();
    let start = plain(pattern.split(['*', '?']).next().unwrap_or_default());
    let may_name = |server: &String| {
        let prefix = plain(&format!("{MCP_PREFIX}{server}__"));
        start.starts_with(&prefix) || prefix.starts_with(&start)
    };
    start.starts_with(MCP_PREFIX) && !servers.is_empty() && !servers.iter().any(may_name)
}

fn check_hide(rule: &Rule, section: &Section<'_>, facts: &AgentFacts<'_>) {
    if rule.action == Some(Action::Ask) {
        section.problem("hide", "cannot go with ask: nobody can approve a call that they cannot see");
    }
    if rule.condition.is_some() {
        section.problem("hide", "cannot go with when: a call is shown as it streams, before its arguments are known");
    }
    if facts.keeps_client_history {
        section.problem("hide", "cannot go with history = \"client\": the page's history would lack the calls");
    }
    if let Some(name) = rule.patterns.iter().find(|pattern| facts.pages_tools().covers(pattern)) {
        section.problem("hide", format_args!("cannot be enforced on {name}: a page sees the calls that it runs"));
    }
}

fn check_ask(rule: &Rule, earlier: &[Rule], section: &Section<'_>, facts: &AgentFacts<'_>, own: &OwnTools<'_>) {
    const WHY: &str = "the gateway can hold only a tool that it runs itself, from mcp or write_state";
    if !own.are_any && (rule.approver.is_none() || facts.is_model) {
        return section.problem("action", format_args!("ask cannot be enforced for this agent: {WHY}"));
    }
    for pattern in &rule.patterns {
        if is_shown_by_the_page(pattern, facts) {
            section.problem("action", format_args!("ask cannot be enforced on {pattern}: {WHY}"));
        } else if earlier.iter().find(|it| it.condition.is_none() && it.covers(pattern)).is_some_and(|it| it.hides) {
            let why = "an earlier rule hides it, and nobody can approve a call that they cannot see";
            section.problem("action", format_args!("ask cannot be enforced on {pattern}: {why}"));
        }
    }
}

fn check_deny(rule: &Rule, section: &Section<'_>, facts: &AgentFacts<'_>) {
    let mut unplaced = rule.patterns.iter().filter(|pattern| !is_shown_by_the_page(pattern, facts));
    if let Some(pattern) = unplaced.next().filter(|_| facts.has_unlisted_tools) {
        let advice = "list the upstream's own tools in server_tools, or set that to [] if it has none";
        section
            .problem("action", format_args!("deny cannot be enforced on {pattern} if the upstream runs it; {advice}"));
    }
}

fn is_shown_by_the_page(pattern: &str, facts: &AgentFacts<'_>) -> bool {
    facts.pages_tools().covers(pattern) || pattern.eq_ignore_ascii_case(a2ui::RENDER_TOOL)
}

impl Rule {
    /// Whether a misspelt name would let something run. A rule that hides also covers a removed server's old calls.
    fn restricts(&self) -> bool {
        !self.hides && self.action != Some(Action::Allow)
    }

    /// Whether this rule leaves `later` nothing to decide about the tools of `pattern`.
    fn comes_first(&self, later: &Self, pattern: &str) -> bool {
        let always_holds = match (&self.condition, &later.condition) {
            (None, _) => true,
            (Some(own), laters) => laters.as_ref().is_some_and(|laters| own.text.trim() == laters.text.trim()),
        };
        self.action.is_some() && always_holds && self.covers(pattern)
    }

    /// An MCP tool also goes by its own name.
    fn covers(&self, pattern: &str) -> bool {
        let own_name = pattern.strip_prefix(MCP_PREFIX).and_then(|rest| rest.split_once("__"));
        self.names.covers(pattern) || own_name.is_some_and(|(_, own_name)| self.names.covers(own_name))
    }
}
