//! `[[agents.<id>.tool_rules]]`: the first rule that matches a call decides what becomes of it.

use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::condition::{Condition, NotEvaluated};
use crate::agui::{HiddenTools, SUGGEST_TOOL, Tool, ToolNames};
use crate::toml_reader::Section;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Ask,
    Deny,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

/// What else the agent's table says, as far as it limits its tools and rules.
pub struct AgentFacts<'a> {
    pub is_model: bool,
    pub keeps_client_history: bool,
    pub server_tools: &'a [String],
    pub remote_tools: &'a [Tool],
}

/// The caller, as a condition reads it.
pub struct RuleCaller {
    pub id: String,
    pub permissions: Vec<String>,
}

pub struct Rules {
    list: Vec<Rule>,
    pub hidden: HiddenTools,
}

struct Rule {
    names: ToolNames,
    condition: Option<Condition>,
    /// Absent in a rule that only hides, which leaves the tool's default.
    action: Option<Action>,
    hides: bool,
}

impl Rules {
    pub fn read(agent: &mut Section<'_>, facts: &AgentFacts<'_>, runs_tools: bool) -> Self {
        let mut list: Vec<Rule> = Vec::new();
        for mut section in agent.tables("tool_rules") {
            let rule = Rule::read(&mut section);
            rule.refuse_what_cannot_be_enforced(&section, facts, runs_tools);
            let is_undecided = |name: &str| !list.iter().any(|earlier| earlier.always_matches(name));
            let upstreams_own = facts.server_tools.iter().find(|name| rule.names.contains(name) && is_undecided(name));
            if let Some(name) = upstreams_own.filter(|_| matches!(rule.action, Some(Action::Ask | Action::Deny))) {
                section.problem("action", format_args!("cannot be enforced on {name}, which the upstream runs itself"));
            }
            list.push(rule);
        }

        // A page has to see the calls that it is to run.
        let mut pages: Vec<String> = facts.remote_tools.iter().map(|tool| tool.name.clone()).collect();
        pages.push(SUGGEST_TOOL.to_owned());
        let mut lists = vec![(ToolNames::new(&pages), false)];
        lists.extend(list.iter().filter(|rule| rule.condition.is_none()).map(|rule| (rule.names.clone(), rule.hides)));
        Self { list, hidden: HiddenTools::new(lists) }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// `names` are all that the tool goes by, and `default` is what it gets with no rule.
    pub fn decide(
        &self,
        names: &[String],
        default: Action,
        arguments: &Map<String, Value>,
        user: &RuleCaller,
    ) -> Action {
        for rule in self.naming(names) {
            match rule.condition.as_ref().map_or(Ok(true), |condition| condition.holds(arguments, user)) {
                Ok(true) => return rule.action.unwrap_or(default),
                Ok(false) => {}
                Err(NotEvaluated) => {
                    let when = rule.condition.as_ref().map(|condition| condition.text.as_str());
                    tracing::warn!(when, "a tool rule's condition could not be evaluated, so the call is denied");
                    return Action::Deny;
                }
            }
        }
        default
    }

    /// Whether the user may not call the tool with any arguments, so that the model need not know of it.
    pub fn rules_out(&self, names: &[String], user: &RuleCaller) -> bool {
        for rule in self.naming(names) {
            let denies = rule.action == Some(Action::Deny);
            match &rule.condition {
                None => return denies,
                Some(condition) if condition.reads_arguments && denies => {}
                Some(condition) if condition.reads_arguments => return false,
                Some(condition) => match condition.holds(&Map::new(), user) {
                    Ok(true) => return denies,
                    Ok(false) => {}
                    Err(NotEvaluated) => return true,
                },
            }
        }
        false
    }

    /// What the rules do with a tool, in words for the operator.
    pub fn describe(&self, names: &[String], default: Action) -> String {
        let mut steps = Vec::new();
        let mut otherwise = default;
        for rule in self.naming(names) {
            let action = rule.action.unwrap_or(default);
            let Some(condition) = &rule.condition else {
                otherwise = action;
                break;
            };
            steps.push(format!("{action} when {}", condition.text));
        }
        steps.push(otherwise.to_string());
        steps.join(", else ")
    }

    fn naming(&self, names: &[String]) -> impl Iterator<Item = &Rule> {
        self.list.iter().filter(|rule| names.iter().any(|name| rule.names.contains(name)))
    }
}

impl Rule {
    fn read(section: &mut Section<'_>) -> Self {
        if section.is_blank("tools") {
            section.problem("tools", "is required: a list of names, in which * stands for any text");
        }
        let hides = section.get("hide").unwrap_or(false);
        if !hides && !section.has("action") {
            section.problem("action", "is required: allow, ask or deny");
        }
        Self {
            names: ToolNames::new(&section.texts("tools").unwrap_or_default()),
            condition: section.parsed("when", Condition::parse),
            action: section.choice("action"),
            hides,
        }
    }

    fn always_matches(&self, name: &str) -> bool {
        self.condition.is_none() && self.names.contains(name)
    }

    fn refuse_what_cannot_be_enforced(&self, section: &Section<'_>, facts: &AgentFacts<'_>, runs_tools: bool) {
        let asks = self.action == Some(Action::Ask);
        if asks && !runs_tools {
            let why = "the gateway can hold only a tool that it runs itself, from mcp or write_state";
            section.problem("action", format_args!("ask cannot be enforced for this agent: {why}"));
        }
        if !self.hides {
            return;
        }
        if asks {
            section.problem("hide", "cannot go with ask: nobody can approve a call that they cannot see");
        }
        if self.condition.is_some() {
            section
                .problem("hide", "cannot go with when: a call is shown as it streams, before its arguments are known");
        }
        if facts.keeps_client_history {
            section.problem("hide", "cannot go with history = \"client\": the page's history would lack the calls");
        }
    }
}
