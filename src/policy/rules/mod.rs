//! `[[agents.<id>.tool_rules]]`: the first rule that matches a call and has an action decides what becomes of it.

mod soundness;

use std::fmt;
use std::time::Duration;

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

/// Who answers an `ask` in the user's place.
#[derive(Clone, Debug, PartialEq)]
pub struct Approver {
    pub permission: String,
    pub expires_after: Duration,
}

pub struct Rules {
    list: Vec<Rule>,
    notes: Vec<String>,
    pub hidden: HiddenTools,
}

struct Rule {
    /// As the operator wrote them.
    patterns: Vec<String>,
    names: ToolNames,
    condition: Option<Condition>,
    /// Absent in a rule that only hides, which leaves the decision to the rules after it.
    action: Option<Action>,
    approver: Option<Approver>,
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
        let notes = list.iter().enumerate().filter_map(|(at, rule)| soundness::note(at + 1, rule, facts)).collect();
        Self { list, notes, hidden: HiddenTools::new(lists) }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn has_approvers(&self) -> bool {
        self.list.iter().any(|rule| rule.approver.is_some())
    }

    pub fn approver_permissions(&self) -> impl Iterator<Item = &str> {
        self.list.iter().filter_map(|rule| Some(rule.approver.as_ref()?.permission.as_str()))
    }

    /// What the operator may not expect of them.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// `names` are all that the tool goes by, and `default` is what it gets with no rule.
    pub fn decide(
        &self,
        names: &[String],
        default: Action,
        arguments: &Map<String, Value>,
        user: &RuleCaller,
    ) -> Action {
        self.deciding(names, arguments, user).map_or(default, |(action, _)| action)
    }

    /// Present if the call needs the approval of somebody other than the user.
    pub fn approver(&self, names: &[String], arguments: &Map<String, Value>, user: &RuleCaller) -> Option<&Approver> {
        self.deciding(names, arguments, user).filter(|(action, _)| *action == Action::Ask)?.1.approver.as_ref()
    }

    /// For a tool that the gateway does not run. To ask the user about `*` is to ask about the gateway's own tools.
    pub fn decide_for_others(&self, name: &String, arguments: &Map<String, Value>, user: &RuleCaller) -> Action {
        match self.deciding(std::slice::from_ref(name), arguments, user) {
            Some((Action::Ask, rule)) if rule.asks_user_about_all() => Action::Allow,
            decided => decided.map_or(Action::Allow, |(action, _)| action),
        }
    }

    fn deciding(&self, names: &[String], arguments: &Map<String, Value>, user: &RuleCaller) -> Option<(Action, &Rule)> {
        for (rule, action) in self.naming(names) {
            match rule.condition.as_ref().map_or(Ok(true), |condition| condition.holds(arguments, user)) {
                Ok(true) => return Some((action, rule)),
                Ok(false) => {}
                Err(NotEvaluated) => {
                    let when = rule.condition.as_ref().map(|condition| condition.text.as_str());
                    tracing::warn!(when, "a tool rule's condition could not be evaluated, so the call is denied");
                    return Some((Action::Deny, rule));
                }
            }
        }
        None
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
        let mut otherwise = default.to_string();
        for (rule, action) in self.naming(names) {
            let action = rule.approver.as_ref().map_or(action.to_string(), |it| format!("{action} {}", it.permission));
            let Some(condition) = &rule.condition else {
                otherwise = action;
                break;
            };
            steps.push(format!("{action} when {}", condition.text));
        }
        steps.push(otherwise);
        steps.join(", else ")
    }

    /// Each pattern that matches none of `names`, with the number of its rule.
    pub fn matching_none_of(&self, names: &[&str]) -> Vec<(usize, &str)> {
        let patterns = self.list.iter().zip(1..).flat_map(|(rule, at)| rule.patterns.iter().map(move |it| (at, it)));
        let is_idle = |pattern: &String| {
            let matcher = ToolNames::new(std::slice::from_ref(pattern));
            !names.iter().any(|name| matcher.contains(name))
        };
        patterns.filter(|(_, pattern)| is_idle(pattern)).map(|(at, pattern)| (at, pattern.as_str())).collect()
    }

    /// The rules that have an action for a tool with these names.
    fn naming(&self, names: &[String]) -> impl Iterator<Item = (&Rule, Action)> {
        let naming = self.list.iter().filter(|rule| names.iter().any(|name| rule.names.contains(name)));
        naming.filter_map(|rule| Some((rule, rule.action?)))
    }
}

impl Rule {
    fn asks_user_about_all(&self) -> bool {
        self.approver.is_none() && self.patterns.iter().any(|pattern| pattern == "*")
    }

    fn read(section: &mut Section<'_>) -> Self {
        if section.is_blank("tools") {
            section.problem("tools", "is required: a list of names, in which * stands for any text");
        }
        let hides = section.get("hide").unwrap_or(false);
        if !hides && !section.has("action") {
            section.problem("action", "is required: allow, ask or deny");
        }
        let patterns: Vec<String> = section.texts("tools").unwrap_or_default();
        let action = section.choice("action");
        Self {
            names: ToolNames::new(&patterns),
            patterns,
            condition: section.parsed("when", Condition::parse),
            approver: Approver::read(section, action),
            action,
            hides,
        }
    }
}

impl Approver {
    fn read(rule: &mut Section<'_>, action: Option<Action>) -> Option<Self> {
        let (permission, expires_after) = (rule.text("approver"), rule.duration("expires_after"));
        if rule.has("approver") && rule.is_blank("approver") {
            rule.problem("approver", "is empty; it names the permission that approvers have");
        } else if permission.is_some() && action != Some(Action::Ask) {
            rule.problem("approver", "needs action = \"ask\"");
        } else if permission.is_none() && expires_after.is_some() {
            rule.problem("expires_after", "needs approver");
        }
        Some(Self { permission: permission?, expires_after: expires_after.unwrap_or(Duration::from_hours(24)) })
    }
}
