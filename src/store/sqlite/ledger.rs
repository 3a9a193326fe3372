use async_trait::async_trait;
use rusqlite::{Row, params};

use super::Sqlite;
use super::database::{Database, optional_text, text};
use crate::clock::Millis;
use crate::store::ledger::*;
use crate::store::visitors::FOR_GOOD;
use crate::store::{Result, STEP_ROWS};
use crate::thread::Totals;

#[async_trait]
impl Ledger for Sqlite {
    async fn charge(&self, charge: Charge, asked_at: Millis) -> Result<()> {
        let booking = self.add("save", 0, move |db| {
            let charge = if is_erased(db, &charge.caller, asked_at)? { charge.without_name() } else { charge.clone() };
            add_charge(db, &charge).map(|()| charge)
        });
        booking.await.map(|charge| self.note_spent(charge))
    }

    async fn tokens_spent(&self, counters: &[&Counter]) -> Result<Vec<u64>> {
        let spent = self.spent.lock();
        Ok(counters
            .iter()
            .map(|counter| spent.get(*counter).map_or(0, |&tokens| tokens.max(0).unsigned_abs()))
            .collect())
    }

    async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageRow>> {
        self.read("usage", move |db| usage(db, &query)).await
    }

    async fn record(&self, events: Vec<AuditEvent>, asked_at: Millis) -> Result<()> {
        self.add("audit", 0, move |db| {
            let mut stored = events.clone();
            for (event, stored) in events.iter().zip(&mut stored) {
                for caller in event.callers() {
                    if is_erased(db, caller, asked_at)? {
                        stored.drop_name(caller);
                    }
                }
            }
            record(db, &stored)
        })
        .await
    }

    async fn fence(&self, caller: &str, until: Millis) -> Result<()> {
        let digest = digest_of(caller);
        let sql = "INSERT INTO erasures VALUES (?1, ?2) ON CONFLICT DO UPDATE SET until = ?2 WHERE until != ?3";
        self.delete("delete", move |db| db.execute(sql, params![digest, until, FOR_GOOD]).map(drop)).await
    }

    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditEvent>> {
        self.read("audit", move |db| audit(db, &query)).await
    }

    async fn sweep_audit(&self, before: Millis, limit: u32) -> Result<usize> {
        let sql = "DELETE FROM audit_events WHERE (at, id) <= (
                       SELECT at, id FROM (SELECT at, id FROM audit_events WHERE at < ? ORDER BY at, id LIMIT ?)
                       ORDER BY at DESC, id DESC LIMIT 1
                   )";
        self.delete("sweep", move |db| db.execute(sql, params![before, limit])).await
    }

    async fn pseudonymize(&self, caller: &str, pseudonym: &str) -> Result<()> {
        let counters: Vec<_> = self.spent.lock().extract_if(|counter, _| counter.is_of(caller)).collect();
        // For `(...) IN (SELECT ...)`, SQLite would read the whole table in each step.
        for sql in [
            "UPDATE usage AS u SET caller = ?2 FROM (
                 SELECT day, agent, tier, model FROM usage INDEXED BY usage_by_caller WHERE caller = ?1 LIMIT ?3
             ) AS step WHERE (u.day, u.caller, u.agent, u.tier, u.model) = (step.day, ?1, step.agent, step.tier, step.model)",
            "UPDATE audit_events AS e SET caller = ?2, thread = NULL, run = NULL,
             details = iif(action = 'visitor_claim', json_remove(details, '$.visitor'), details) FROM (
                 SELECT at, id FROM audit_events INDEXED BY audit_by_caller WHERE caller = ?1 LIMIT ?3
             ) AS step WHERE (e.at, e.id) = (step.at, step.id)",
            "UPDATE audit_events AS e SET owner = ?2, thread = NULL, run = NULL FROM (
                 SELECT at, id FROM audit_events INDEXED BY audit_by_owner WHERE owner = ?1 LIMIT ?3
             ) AS step WHERE (e.at, e.id) = (step.at, step.id)",
        ] {
            loop {
                let (caller, pseudonym) = (caller.to_owned(), pseudonym.to_owned());
                if self.delete("delete", move |db| db.execute(sql, params![caller, pseudonym, STEP_ROWS])).await? == 0 {
                    break;
                }
            }
        }
        self.erase("delete", move |db| {
            for (Counter { account, day }, _) in &counters {
                db.execute("DELETE FROM spending WHERE account = ? AND day = ?", params![account, day])?;
            }
            Ok(())
        })
        .await
    }
}

pub(super) fn is_erased(db: &Database, caller: &str, asked_at: Millis) -> Result<bool> {
    let sql = "SELECT 1 FROM erasures WHERE digest = ? AND until >= ?";
    Ok(db.integer(sql, params![digest_of(caller), asked_at])?.is_some())
}

/// A transaction's charges to the same rows are written as one, by [`write_charges`].
pub(super) fn add_charge(db: &Database, charge: &Charge) -> Result<()> {
    const MOST_UNWRITTEN: usize = 16;
    if db.unwritten.borrow().len() == MOST_UNWRITTEN {
        write_charges(db)?;
    }
    charge.add_to(&mut db.unwritten.borrow_mut());
    Ok(())
}

pub(super) fn write_charges(db: &Database) -> Result<()> {
    db.unwritten.take().iter().try_for_each(|charge| write_charge(db, charge))
}

fn write_charge(db: &Database, Charge { day, caller, agent, tier, model, used, counters }: &Charge) -> Result<()> {
    // The row is nearly always there, and an upsert takes twice as long as an update.
    let add = "UPDATE usage SET runs = runs + ?6, input_tokens = input_tokens + ?7,
               output_tokens = output_tokens + ?8, cached_input_tokens = cached_input_tokens + ?9,
               estimated_runs = estimated_runs + ?10, estimated_tokens = estimated_tokens + ?11, cost = cost + ?12
               WHERE day = ?1 AND caller = ?2 AND agent = ?3 AND tier = ?4 AND model = ?5";
    let values = params![
        day,
        caller,
        agent,
        tier,
        model,
        used.runs,
        used.input_tokens,
        used.output_tokens,
        used.cached_input_tokens,
        used.estimated_runs,
        used.estimated_tokens,
        used.cost
    ];
    if db.execute(add, values)? == 0 {
        db.execute("INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)?;
    }
    for Counter { account, day } in counters {
        let sql = "INSERT INTO spending VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET tokens = tokens + ?3";
        db.execute(sql, params![account, day, used.tokens()])?;
    }
    Ok(())
}

/// SQLite would sort the rows in order to group them, which takes several times as long as adding them up here.
fn usage(db: &Database, UsageQuery { days, caller, by, limit }: &UsageQuery) -> Result<Vec<UsageRow>> {
    let columns: String = by.iter().map(|dimension| format!(", CAST({} AS TEXT)", dimension.name())).collect();
    let (index, wanted) = match caller {
        Some(_) => ("INDEXED BY usage_by_caller", "caller = ?3"),
        None => ("", "?3 IS NULL"),
    };
    let mut statement = db.connection.prepare_cached(&format!(
        "SELECT runs, input_tokens, output_tokens, cached_input_tokens, estimated_runs, estimated_tokens, cost
         {columns} FROM usage {index} WHERE day BETWEEN ?1 AND ?2 AND {wanted}"
    ))?;
    let mut rows = statement.query(params![days.first, days.last, caller])?;
    let mut tally = Tally::default();
    let mut key = vec![String::new(); by.len()];
    while let Some(row) = rows.next()? {
        for (value, column) in key.iter_mut().zip(7..) {
            value.clear();
            value.push_str(&text(row, column)?);
        }
        tally.add(&key, &read_totals(row)?, *limit);
    }
    Ok(tally.into_rows())
}

pub(super) fn record(db: &Database, events: &[AuditEvent]) -> Result<()> {
    for AuditEvent { id, at, action, caller, owner, agent, thread, run, details } in events {
        let sql = "INSERT INTO audit_events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
        db.execute(sql, params![at, id, action, caller, owner, agent, thread, run, details])?;
    }
    Ok(())
}

fn audit(
    db: &Database,
    AuditQuery { caller, action, thread, from, before, limit }: &AuditQuery,
) -> Result<Vec<AuditEvent>> {
    const WANTED: &str = "(?2 IS NULL OR action = ?2) AND (?3 IS NULL OR thread = ?3)
                          AND at >= ?4 AND (at, id) < (?5, ?6)";
    const PAGE: &str = "ORDER BY at DESC, id DESC LIMIT ?7";
    // Each half reads one page of its index, where an `OR` would sort all of the caller's events.
    let half = |column: &str| {
        format!("SELECT * FROM audit_events INDEXED BY audit_by_{column} WHERE {column} = ?1 AND {WANTED} {PAGE}")
    };
    let sql = match caller {
        Some(_) => format!("SELECT * FROM ({}) UNION SELECT * FROM ({}) {PAGE}", half("caller"), half("owner")),
        None => format!("SELECT * FROM audit_events WHERE {WANTED} {PAGE}"),
    };
    db.all(&sql, params![caller, action, thread, from, before.0, before.1, limit], |row| {
        Ok(AuditEvent {
            at: row.get(0)?,
            id: text(row, 1)?.into(),
            action: text(row, 2)?.into(),
            caller: text(row, 3)?.into(),
            owner: optional_text(row, 4)?,
            agent: optional_text(row, 5)?,
            thread: optional_text(row, 6)?,
            run: optional_text(row, 7)?,
            details: text(row, 8)?.into(),
        })
    })
}

fn read_totals(row: &Row<'_>) -> Result<Totals> {
    Ok(Totals {
        runs: row.get(0)?,
        input_tokens: row.get(1)?,
        output_tokens: row.get(2)?,
        cached_input_tokens: row.get(3)?,
        estimated_runs: row.get(4)?,
        estimated_tokens: row.get(5)?,
        cost: row.get(6)?,
    })
}
