//! What each caller may use up, and the tiers that set that for some callers or agents.

use std::num::NonZeroU32;
use std::sync::Arc;

use crate::auth::Principal;
use crate::toml_reader::Section;

const MAX_TOKENS: u64 = u64::MAX >> 1;

/// The per-caller limits. `None` is unlimited.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    pub rate: Option<Rate>,
    pub concurrent_runs: Option<u32>,
    pub tokens_per_day: Option<u64>,
    pub tokens_per_month: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub per_minute: NonZeroU32,
    pub burst: NonZeroU32,
}

impl Allowance {
    /// A key that is absent keeps its value in `inherited`.
    pub fn read(section: &mut Section<'_>, inherited: Self) -> Self {
        let mut count = |key| section.number(key, 1..=1_000_000_000).and_then(NonZeroU32::new);
        let (per_minute, burst) = (count("runs_per_minute"), count("burst"));
        if burst.is_some() && !section.has("runs_per_minute") {
            section.problem("burst", "needs runs_per_minute");
        }
        let rate = per_minute.map(|per_minute| Rate { per_minute, burst: burst.unwrap_or(per_minute) });
        Self {
            rate: rate.or(inherited.rate),
            concurrent_runs: section.number("concurrent_runs", 1..=u32::MAX).or(inherited.concurrent_runs),
            tokens_per_day: section.number("tokens_per_day", 1..=MAX_TOKENS).or(inherited.tokens_per_day),
            tokens_per_month: section.number("tokens_per_month", 1..=MAX_TOKENS).or(inherited.tokens_per_month),
        }
    }
}

/// One `[[tiers]]` table.
pub struct Tier {
    pub name: String,
    /// A caller needs any one of these. Empty for everybody.
    permissions: Vec<String>,
    /// Empty for every agent.
    pub agents: Vec<String>,
    pub allowance: Allowance,
    pub shared_tokens_per_month: Option<u64>,
}

impl Tier {
    pub fn read_all(root: &mut Section<'_>, inherited: Allowance, agent_ids: &[String]) -> Vec<Arc<Self>> {
        let mut tiers: Vec<Arc<Self>> = Vec::new();
        for mut section in root.tables("tiers") {
            let name = section.required_text("name", "what reports call the tier");
            if name.contains('/') || name.chars().count() > 64 {
                section.problem("name", "takes at most 64 characters, and no /");
            }
            if tiers.iter().any(|earlier| earlier.name == name) {
                section.problem("name", "is the name of an earlier tier");
            }
            // An empty list would match everything, which is not what it says.
            for key in ["permission", "agents"].into_iter().filter(|key| section.has(key) && section.is_blank(key)) {
                section.problem(key, "is empty; leave it out to match all");
            }
            let known_agent = |id: &str| {
                let found = agent_ids.iter().find(|known| *known == id).cloned();
                found.ok_or_else(|| format!("{id:?} is not one of {}", agent_ids.join(", ")))
            };
            let tier = Self {
                name,
                permissions: section.texts("permission").unwrap_or_default(),
                agents: section.list("agents", known_agent).unwrap_or_default(),
                allowance: Allowance::read(&mut section, inherited),
                shared_tokens_per_month: section.number("shared_tokens_per_month", 1..=MAX_TOKENS),
            };
            tiers.push(Arc::new(tier));
        }
        tiers
    }

    /// With no agent, only a tier that is for every agent matches.
    pub fn matches(&self, principal: &Principal, agent: Option<&str>) -> bool {
        let has_permission = self.permissions.iter().any(|permission| principal.has(Some(permission)));
        let has_agent = self.agents.iter().any(|id| Some(id.as_str()) == agent);
        (self.permissions.is_empty() || has_permission) && (self.agents.is_empty() || has_agent)
    }
}
