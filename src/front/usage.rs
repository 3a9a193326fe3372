//! Who has used what: a caller's own view, and the operator's report.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::context::Context;
use super::period::{Period, Time, date};
use super::reply::{self, Response};
use super::table;
use super::threads::may_list;
use crate::agui::InvalidInput;
use crate::clock::{self, DAY};
use crate::policy::quota::Scope;
use crate::refusal::Refusal;
use crate::store::{Days, Dimension, UsageQuery, UsageRow};
use crate::thread::Totals;

const MAX_ROWS: usize = 200_000;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    runs: i64,
    input_tokens: i64,
    output_tokens: i64,
    cost: f64,
    /// Part of `inputTokens`.
    cached_input_tokens: i64,
    estimated_runs: i64,
    estimated_tokens: i64,
}

impl From<Totals> for Usage {
    fn from(used: Totals) -> Self {
        let Totals { runs, input_tokens, output_tokens, cached_input_tokens, estimated_runs, estimated_tokens, cost } =
            used;
        // Without the noise that adding up floats leaves.
        let cost = (cost * 1e9).round().abs() / 1e9;
        Self { runs, input_tokens, output_tokens, cost, cached_input_tokens, estimated_runs, estimated_tokens }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct OwnUsage {
    caller: String,
    tier: Option<String>,
    budgets: Vec<Budget>,
    /// The first day that the figures count. A caller with no credential gets neither.
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    #[serde(flatten)]
    used: Option<Usage>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Budget {
    name: &'static str,
    limit: u64,
    spent: u64,
    remaining: u64,
    resets_at: Time,
}

#[derive(Serialize, JsonSchema)]
pub struct UsageReport {
    from: String,
    to: String,
    rows: Vec<ReportRow>,
}

/// It also has a member for each name in `by`.
#[derive(Serialize, JsonSchema)]
pub struct ReportRow {
    #[serde(flatten)]
    key: Map<String, Value>,
    #[serde(flatten)]
    used: Usage,
}

/// This month's use, and what is left of each budget that applies to the agent `agentId`, or to the default one.
pub async fn own(context: &Context) -> Result<Response, Refusal> {
    let agent = match context.query().get("agentId") {
        Some(id) => Some(context.agent(Some(&id))?),
        None => context.agent(None).ok(),
    };
    let account = context.account_for(agent.as_deref());
    let store = &*context.gateway.store;
    let mut budgets = Vec::new();
    let spending = context.store().in_turn(account.spending(store)).await?;
    // A visitor has each budget twice, and is held to the one that has less left.
    let alike = spending.chunk_by(|(one, _), (other, _)| one.scope == other.scope);
    for &(ref budget, spent) in alike.filter_map(|alike| alike.iter().max_by_key(|(_, spent)| *spent)) {
        let name = match budget.scope {
            Scope::Day => "tokens_per_day",
            Scope::Month => "tokens_per_month",
            Scope::Shared => "shared_tokens_per_month",
        };
        let (limit, resets_at) = (budget.limit, budget.days.end().into());
        budgets.push(Budget { name, limit, spent, remaining: limit.saturating_sub(spent), resets_at });
    }
    let (caller, days) = (&context.principal.caller.owner, Days::month_of(clock::now() / DAY));
    let tier = account.tier.map(|tier| tier.name.clone());
    let mut body = OwnUsage { caller: caller.clone(), tier, budgets, from: None, used: None };
    // All anonymous callers are one in the ledger, so what it has is not this one's.
    if may_list(context) {
        let query = UsageQuery { days, caller: Some(caller.clone()), by: Vec::new(), limit: 1 };
        let used = context.store().in_turn(store.usage(query)).await?.pop().map(|row| row.used);
        body.from = Some(date(days.first));
        body.used = Some(used.unwrap_or_default().into());
    }
    Ok(reply::json(&body))
}

pub async fn report(context: &Context, caller: Option<String>) -> Result<Response, Refusal> {
    let by = dimensions(context.query().get("by").as_deref().unwrap_or("caller"))?;
    let period = Period::of(context.query())?;
    let last = period.last.unwrap_or(clock::now()) / DAY;
    let days = Days { first: period.first.map_or(Days::month_of(last).first, |first| first / DAY), last };
    let query = UsageQuery { days, caller, by: by.clone(), limit: MAX_ROWS + 1 };
    let rows = context.store().in_turn(context.gateway.store.usage(query)).await?;
    if rows.len() > MAX_ROWS {
        return Err(InvalidInput::new("by", format!("gives over {MAX_ROWS} rows; ask for fewer days")).into());
    }
    const BYTES_PER_ROW: usize = 1500;
    context.memory.grow(rows.len() * BYTES_PER_ROW).await?;
    let rows = shown_rows(&by, rows);
    if table::is_wanted(context) {
        let key = by.iter().map(|dimension| (dimension.name().to_owned(), Value::Null)).collect();
        return table::reply(&ReportRow { key, used: Totals::default().into() }, &rows);
    }
    Ok(reply::json(&UsageReport { from: date(days.first), to: date(days.last), rows }))
}

fn dimensions(list: &str) -> Result<Vec<Dimension>, InvalidInput> {
    let mut by = Vec::new();
    for name in list.split(',').map(str::trim) {
        match Dimension::ALL.into_iter().find(|dimension| dimension.name().eq_ignore_ascii_case(name)) {
            Some(dimension) if by.contains(&dimension) => {}
            Some(dimension) => by.push(dimension),
            None => {
                return Err(InvalidInput::new("by", "must be caller, agent, tier, model or day, or a list of them"));
            }
        }
    }
    Ok(by)
}

/// Sorted by their keys.
pub fn shown_rows(by: &[Dimension], mut rows: Vec<UsageRow>) -> Vec<ReportRow> {
    rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let shown = |UsageRow { key, used }| {
        let key = by.iter().zip(key).map(|(dimension, value): (_, String)| match dimension {
            Dimension::Day => (dimension.name(), date(value.parse().unwrap_or(0)).into()),
            _ if value.is_empty() => (dimension.name(), Value::Null),
            _ => (dimension.name(), value.into()),
        });
        ReportRow { key: key.map(|(name, value)| (name.to_owned(), value)).collect(), used: used.into() }
    };
    rows.into_iter().map(shown).collect()
}
