//! `[[agents.<id>.tool_rules]]`: the first rule that matches a call and has an action decides what becomes of it.

mod soundness;

use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::soundness::{AgentFacts, OwnTools};
use super::condition::{Condition, NotEvaluated};
use crate::agui::{HiddenTools, ToolNames};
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

/// The caller, as a condition reads it.
#[derive(Clone)]
pub struct RuleCaller {
    pub id: String,
    pub permissions: Vec<String>,
}

pub struct Rules {
    list: Vec<Rule>,
    pub hidden: HiddenTools,
}

struct Rule {
    /// As the operator wrote them.
    patterns: Vec<String>,
    names: ToolNames,
    condition: Option<Condition>,
    /// Absent in a rule that only hides, which leaves the decision to the rules after it.
    action: Option<Action>,
    hides: bool,
}

impl Rules {
    pub fn read(agent: &mut Section<'_>, facts: &AgentFacts<'_>, own: &OwnTools<'_>) -> Self {
        let mut list: Vec<Rule> = Vec::new();
        for mut section in agent.tables("tool_rules") {
            let rule = Rule::read(&mut section);
            soundness::check(&rule, &list, &section, facts, own);
            list.push(rule);
        }

        // A page has to see the calls that it is to run.
        let mut lists = vec![(facts.pages_tools(), false)];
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
        for (rule, action) in self.naming(names) {
            match rule.condition.as_ref().map_or(Ok(true), |condition| condition.holds(arguments, user)) {
                Ok(true) => return action,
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
        for (rule, action) in self.naming(names) {
            let denies = action == Action::Deny;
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
        for (rule, action) in self.naming(names) {
            let Some(condition) = &rule.condition else {
                otherwise = action;
                break;
            };
            steps.push(format!("{action} when {}", condition.text));
        }
        steps.push(otherwise.to_string());
        steps.join(", else ")
    }

    /// The rules that have an action for a tool with these names.
    fn naming(&self, names: &[String]) -> impl Iterator<Item = (&Rule, Action)> {
        let naming = self.list.iter().filter(|rule| names.iter().any(|name| rule.names.contains(name)));
        naming.filter_map(|rule| Some((rule, rule.action?)))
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
        let patterns: Vec<String> = section.texts("tools").unwrap_or_default();
        Self {
            names: ToolNames::new(&patterns),
            patterns,
            condition: section.parsed("when", Condition::parse),
            action: section.choice("action"),
            hides,
        }
    }
}
