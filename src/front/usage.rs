//! Who has used what: a caller's own view, and the operator's report.

use http::header::ACCEPT;
use serde_json::{Map, Value, json};

use super::context::Context;
use super::period::{Period, date, timestamp};
use super::reply::{self, Response};
use super::threads::may_list;
use crate::agui::InvalidInput;
use crate::clock;
use crate::clock::DAY;
use crate::policy::quota::Scope;
use crate::refusal::{Cause, Refusal};
use crate::store::{Days, Dimension, UsageQuery, UsageRow};
use crate::thread::Totals;

const MAX_ROWS: usize = 200_000;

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
        let scope = match budget.scope {
            Scope::Day => "tokens_per_day",
            Scope::Month => "tokens_per_month",
            Scope::Shared => "shared_tokens_per_month",
        };
        let (limit, resets_at) = (budget.limit, timestamp(budget.days.end()));
        let left = limit.saturating_sub(spent);
        budgets.push(json!({"name": scope, "limit": limit, "spent": spent, "remaining": left, "resetsAt": resets_at}));
    }
    let (caller, days) = (&context.principal.caller.owner, Days::month_of(clock::now() / DAY));
    let mut body = Map::new();
    body.insert("caller".to_owned(), caller.as_str().into());
    body.insert("tier".to_owned(), account.tier.map(|tier| tier.name.clone()).into());
    body.insert("budgets".to_owned(), budgets.into());
    // All anonymous callers are one in the ledger, so what it has is not this one's.
    if may_list(context) {
        let query = UsageQuery { days, caller: Some(caller.clone()), by: Vec::new(), limit: 1 };
        let used = context.store().in_turn(store.usage(query)).await?.pop().map(|row| row.used);
        body.insert("from".to_owned(), date(days.first).into());
        body.extend(figures(&used.unwrap_or_default()).map(|(name, value)| (name.to_owned(), value)));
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
    if context.header(ACCEPT).is_some_and(|types| types.to_ascii_lowercase().contains("text/csv")) {
        let table = as_csv(&by, &rows).map_err(|_| Cause::Internal.because("the report could not be written"))?;
        return Ok(reply::whole("text/csv; charset=utf-8", table));
    }
    let mut body = json!({"from": date(days.first), "to": date(days.last)});
    body["rows"] = rows.into();
    Ok(reply::json(&body))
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
pub fn shown_rows(by: &[Dimension], mut rows: Vec<UsageRow>) -> Vec<Map<String, Value>> {
    rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let shown = |UsageRow { key, used }| {
        let key = by.iter().zip(key).map(|(dimension, value): (_, String)| match dimension {
            Dimension::Day => (dimension.name(), date(value.parse().unwrap_or(0)).into()),
            _ if value.is_empty() => (dimension.name(), Value::Null),
            _ => (dimension.name(), value.into()),
        });
        key.chain(figures(&used)).map(|(name, value)| (name.to_owned(), value)).collect()
    };
    rows.into_iter().map(shown).collect()
}

fn figures(used: &Totals) -> [(&'static str, Value); 7] {
    [
        ("runs", used.runs.into()),
        ("inputTokens", used.input_tokens.into()),
        ("outputTokens", used.output_tokens.into()),
        // Without the noise that adding up floats leaves.
        ("cost", ((used.cost * 1e9).round().abs() / 1e9).into()),
        ("cachedInputTokens", used.cached_input_tokens.into()),
        ("estimatedRuns", used.estimated_runs.into()),
        ("estimatedTokens", used.estimated_tokens.into()),
    ]
}

fn as_csv(by: &[Dimension], rows: &[Map<String, Value>]) -> anyhow::Result<Vec<u8>> {
    let mut table = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    let figure_names = figures(&Totals::default()).map(|(name, _)| name);
    table.write_record(by.iter().map(|dimension| dimension.name()).chain(figure_names))?;
    for row in rows {
        table.write_record(row.values().map(cell))?;
    }
    Ok(table.into_inner().map_err(|error| error.into_error())?)
}

/// A spreadsheet takes text that starts with `=`, `+`, `-` or `@` for a formula, unless an apostrophe comes first.
/// One that splits at semicolons or tabs starts a new cell there, whatever the quotes.
fn cell(value: &Value) -> String {
    let Value::String(text) = value else { return value.as_f64().map(|number| number.to_string()).unwrap_or_default() };
    let mut cell = String::new();
    let mut may_start_cell = true;
    for c in text.chars() {
        if may_start_cell && "=+-@＝＋－＠".contains(c) {
            cell.push('\'');
        }
        may_start_cell = ";,\t\r\n".contains(c) || (may_start_cell && (c.is_whitespace() || c == '"'));
        cell.push(c);
    }
    cell
}
