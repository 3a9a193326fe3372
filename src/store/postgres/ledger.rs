use async_trait::async_trait;
use tokio_postgres::Row;

use super::Postgres;
use super::client::{Client, GenericClient, Params, Transaction, query};
use super::pools::Lane;
use super::sql::{escape, unescape};
use super::statement::{Statement, values};
use crate::clock::Millis;
use crate::store::ledger::*;
use crate::store::visitors::FOR_GOOD;
use crate::store::{Result, STEP_ROWS};
use crate::thread::Totals;

/// Sets the fence of the digest `$1` to `$2`, and returns a row, unless it is at `$3`.
pub(super) const FENCE: &str = "INSERT INTO erasures SELECT $1, $2 FROM pg_advisory_xact_lock(hashtextextended($1, 3))
    ON CONFLICT (digest) DO UPDATE SET until = excluded.until WHERE erasures.until != $3 RETURNING 1";

#[async_trait]
impl Ledger for Postgres {
    async fn charge(&self, used: Charge, asked_at: Millis) -> Result<()> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            let used = if is_erased(&db, &used.caller, asked_at).await? { used.without_name() } else { used };
            charge(&db, &used).await?;
            db.commit().await
        };
        self.pools.run(Lane::Commits, "save", work).await
    }

    async fn tokens_spent(&self, counters: &[&Counter]) -> Result<Vec<u64>> {
        let sql = "SELECT (SELECT tokens FROM spending WHERE account = wanted.account AND day = wanted.day)
                   FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY AS wanted (account, day, n) ORDER BY n";
        let (accounts, days): (Vec<_>, Vec<_>) = counters.iter().map(|c| (escape(&c.account), c.day)).unzip();
        let rows = self.pools.query(Lane::Commits, "budget", sql, &[&accounts, &days]).await?;
        rows.iter().map(|row| Ok(row.try_get::<_, Option<i64>>(0)?.unwrap_or(0).max(0).unsigned_abs())).collect()
    }

    async fn usage(&self, UsageQuery { days, caller, by, limit }: UsageQuery) -> Result<Vec<UsageRow>> {
        let columns: String = by.iter().map(|dimension| format!(", {}::text", dimension.name())).collect();
        let groups: String = by.iter().map(|dimension| format!(", usage.{}", dimension.name())).collect();
        let wanted = if caller.is_some() { "caller = $3" } else { "$3::text IS NULL" };
        let sql = format!(
            "SELECT sum(runs)::bigint, sum(input_tokens)::bigint, sum(output_tokens)::bigint,
             sum(cached_input_tokens)::bigint, sum(estimated_runs)::bigint, sum(estimated_tokens)::bigint, sum(cost)
             {columns} FROM usage WHERE day BETWEEN $1 AND $2 AND {wanted}
             GROUP BY (){groups} HAVING sum(runs) != 0 OR sum(input_tokens + output_tokens) != 0 LIMIT $4"
        );
        let params: Params<'_> = &[&days.first, &days.last, &caller.as_deref().map(escape), &(limit as i64)];
        self.pools.query(Lane::Requests, "usage", &sql, params).await?.iter().map(read_usage).collect()
    }

    async fn record(&self, mut events: Vec<AuditEvent>, asked_at: Millis) -> Result<()> {
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            for event in &mut events {
                for caller in event.callers().cloned().collect::<Vec<_>>() {
                    if is_erased(&db, &caller, asked_at).await? {
                        event.drop_name(&caller);
                    }
                }
            }
            record(&db, &events).await?;
            db.commit().await
        };
        self.pools.run(Lane::Requests, "audit", work).await
    }

    async fn fence(&self, caller: &str, until: Millis) -> Result<()> {
        self.pools.query(Lane::Requests, "delete", FENCE, &[&digest_of(caller), &until, &FOR_GOOD]).await.map(drop)
    }

    async fn audit(&self, wanted: AuditQuery) -> Result<Vec<AuditEvent>> {
        let AuditQuery { caller, action, thread, from, before, limit } = &wanted;
        const SELECT: &str = "SELECT at, id, action, caller, owner, agent, thread, run, details FROM audit_events
                              WHERE ($2::text IS NULL OR action = $2) AND ($3::text IS NULL OR thread = $3) AND at >= $4";
        // Each half reads one page of its index. With `=` for the name, the planner might choose another, or sort.
        let half = |column: &str| {
            format!(
                "{SELECT} AND {column} >= $1 AND ({column}, at, id) < ($1, $5, $6)
                 ORDER BY {column} DESC, at DESC, id DESC LIMIT $7"
            )
        };
        let events = match caller {
            Some(_) => format!("({}) UNION ({})", half("caller"), half("owner")),
            None => format!("{SELECT} AND $1::text IS NULL AND (at, id) < ($5, $6)"),
        };
        let sql = format!("{events} ORDER BY at DESC, id DESC LIMIT $7");
        let [caller, action, thread] = [caller, action, thread].map(|text| text.as_deref().map(escape));
        let params: Params<'_> = &[&caller, &action, &thread, from, &before.0, &escape(&before.1), &i64::from(*limit)];
        self.pools.query(Lane::Requests, "audit", &sql, params).await?.iter().map(read_event).collect()
    }

    async fn sweep_audit(&self, before: Millis, limit: u32) -> Result<usize> {
        let sql = "DELETE FROM audit_events WHERE (at, id) IN (
                       SELECT at, id FROM audit_events WHERE at < $1 LIMIT $2 FOR UPDATE SKIP LOCKED
                   ) RETURNING 1";
        Ok(self.pools.query(Lane::Requests, "sweep", sql, &[&before, &i64::from(limit)]).await?.len())
    }

    async fn pseudonymize(&self, caller: &str, pseudonym: &str) -> Result<()> {
        let caller = escape(caller);
        for (table, column, time, also) in [
            ("usage", "caller", "day", ""),
            (
                "audit_events",
                "caller",
                "at",
                ", thread = NULL, run = NULL, details = CASE action
                 WHEN 'visitor_claim' THEN (details::jsonb - 'visitor')::text ELSE details END",
            ),
            ("audit_events", "owner", "at", ", thread = NULL, run = NULL"),
        ] {
            // Each step starts where the last one ended, since the index still has the rows that are done.
            let sql = format!(
                "WITH renamed AS (
                     UPDATE {table} SET {column} = $2{also} WHERE ctid = ANY(ARRAY (
                         SELECT ctid FROM {table} WHERE ({column}, {time}) >= ($1, $3) AND {column} <= $1
                         ORDER BY {column}, {time} LIMIT {STEP_ROWS}
                     )) RETURNING {time}
                 ) SELECT max({time}) FROM renamed"
            );
            let mut from = i64::MIN;
            loop {
                let rows = self.pools.query(Lane::Requests, "delete", &sql, &[&caller, &pseudonym, &from]).await?;
                from = match rows.first().map_or(Ok(None), |row| row.try_get(0))? {
                    Some(last) => last,
                    None if from == i64::MIN => break,
                    // A step passes over a row that another erasure is changing.
                    None => i64::MIN,
                };
            }
        }
        let sql = "DELETE FROM spending WHERE right('/' || account, length($1) + 1) = '/' || $1";
        self.pools.query(Lane::Requests, "delete", sql, &[&caller]).await.map(drop)
    }
}

/// The answer holds until the transaction ends.
pub(super) async fn is_erased(db: &Transaction<'_>, caller: &str, asked_at: Millis) -> Result<bool> {
    Ok(!query(db, "SELECT WHERE is_erased($1, $2)", &[&digest_of(caller), &asked_at]).await?.is_empty())
}

pub(super) async fn charge(db: &impl GenericClient, charge: &Charge) -> Result<()> {
    with_charge(Statement::allowed(None), charge).run(db).await.map(drop)
}

/// A statement has room for one. Every charge lists its counters in the same order, which rules out a deadlock.
pub(super) fn with_charge<'a>(statement: Statement<'a>, charge: &'a Charge) -> Statement<'a> {
    let Charge { day, caller, agent, tier, model, used, counters } = charge;
    let usage = "added AS (
        UPDATE usage SET runs = runs + $6, input_tokens = input_tokens + $7,
        output_tokens = output_tokens + $8, cached_input_tokens = cached_input_tokens + $9,
        estimated_runs = estimated_runs + $10, estimated_tokens = estimated_tokens + $11, cost = cost + $12
        WHERE slot = (
            SELECT slot FROM usage WHERE day = $1 AND caller = $2 AND agent = $3 AND tier = $4 AND model = $5
            AND EXISTS (SELECT FROM allowed) LIMIT 1 FOR UPDATE SKIP LOCKED
        ) RETURNING 1
    ), started AS (
        INSERT INTO usage SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12 FROM allowed
        WHERE NOT EXISTS (SELECT FROM added)
    )";
    let Totals { runs, input_tokens, output_tokens, cached_input_tokens, estimated_runs, estimated_tokens, cost } =
        used;
    let row = values![day, escape(caller), agent, escape(tier), escape(model)];
    let amounts =
        values![runs, input_tokens, output_tokens, cached_input_tokens, estimated_runs, estimated_tokens, cost];
    let statement = statement.with(usage, row.into_iter().chain(amounts));
    if counters.is_empty() {
        return statement;
    }
    let spending = "counted AS (
        INSERT INTO spending SELECT *, $3 FROM unnest($1::text[], $2::bigint[]) WHERE EXISTS (SELECT FROM allowed)
        ON CONFLICT (account, day) DO UPDATE SET tokens = spending.tokens + excluded.tokens
    )";
    let (accounts, days): (Vec<_>, Vec<_>) = counters.iter().map(|c| (escape(&c.account), c.day)).unzip();
    statement.with(spending, values![accounts, days, used.tokens()])
}

pub(super) async fn record(db: &impl GenericClient, events: &[AuditEvent]) -> Result<()> {
    for AuditEvent { id, at, action, caller, owner, agent, thread, run, details } in events {
        let sql = "INSERT INTO audit_events VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING";
        let [owner, agent, thread, run] = [owner, agent, thread, run].map(|text| text.as_deref().map(escape));
        query(db, sql, &[at, id, action, &escape(caller), &owner, &agent, &thread, &run, details]).await?;
    }
    Ok(())
}

fn read_usage(row: &Row) -> Result<UsageRow> {
    let used = Totals {
        runs: row.try_get(0)?,
        input_tokens: row.try_get(1)?,
        output_tokens: row.try_get(2)?,
        cached_input_tokens: row.try_get(3)?,
        estimated_runs: row.try_get(4)?,
        estimated_tokens: row.try_get(5)?,
        cost: row.try_get(6)?,
    };
    let key: Result<_> = (7..row.len()).map(|column| Ok(unescape(row.try_get(column)?))).collect();
    Ok(UsageRow { key: key?, used })
}

fn read_event(row: &Row) -> Result<AuditEvent> {
    let optional = |column: usize| row.try_get::<_, Option<&str>>(column).map(|text| text.map(unescape));
    Ok(AuditEvent {
        at: row.try_get(0)?,
        id: row.try_get(1)?,
        action: row.try_get(2)?,
        caller: unescape(row.try_get(3)?),
        owner: optional(4)?,
        agent: optional(5)?,
        thread: optional(6)?,
        run: optional(7)?,
        details: row.try_get(8)?,
    })
}
