//! Copies a SQLite store into an empty PostgreSQL one, in one transaction. The two have the same tables, leases apart.

use std::pin::pin;

use rusqlite::types::ValueRef;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{ToSql, Type};

use super::postgres::sql::escape;
use super::sqlite::database::Database;
use super::{HidesTool, Location, Result, StoreError};

/// Parents come before the tables that refer to them. A trigger fills `file_totals`.
const TABLES: [&str; 19] = [
    "threads",
    "states",
    "state_pieces",
    "messages",
    "runs",
    "calls",
    "feedback",
    "queued_runs",
    "approvals",
    "hook_events",
    "files",
    "thread_files",
    "spending",
    "usage",
    "audit_events",
    "erasures",
    "upstream_copies",
    "grants",
    "registrations",
];

/// Returns the number of threads copied.
pub async fn copy(from: &Location, to: &Location, hides: &HidesTool<'_>) -> Result<u64> {
    let (Location::Sqlite(path), Location::Postgres(settings)) = (from, to) else {
        return Err(StoreError("the source must be sqlite://PATH and the target postgres://...".to_owned()));
    };
    if !path.exists() {
        return Err(StoreError(format!("{} does not exist", path.display())));
    }
    let source = Database::open(Some(path), hides)?;
    let mut client = settings.open(hides).await?;
    let transaction = client.transaction().await?;
    let target = transaction.connection();
    target.batch_execute("SET LOCAL statement_timeout = 0; LOCK threads, files, spending").await?;
    if !target.query("SELECT FROM threads UNION SELECT FROM files LIMIT 1", &[]).await?.is_empty() {
        return Err(StoreError("the target already holds threads or files; copy into an empty database".to_owned()));
    }
    let mut copied = Vec::new();
    for table in TABLES {
        let sql = "SELECT group_concat(name, ', ') FROM pragma_table_info(?) WHERE name NOT LIKE 'lease%'";
        let columns: String = source.connection.query_row(sql, [table], |row| row.get(0))?;
        let select = format!("SELECT {columns} FROM {table}");
        let mut statement = source.connection.prepare(&select)?;
        let types: Vec<Type> = target.prepare(&select).await?.columns().iter().map(|c| c.type_().clone()).collect();
        let sink = target.copy_in(&format!("COPY {table} ({columns}) FROM STDIN BINARY")).await?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let values = types.iter().enumerate().map(|(at, kind)| Ok(convert(row.get_ref(at)?, kind)));
            writer.as_mut().write_raw(values.collect::<Result<Vec<_>>>()?).await?;
        }
        copied.push(writer.finish().await?);
    }
    target
        .batch_execute(
            "SELECT setval(pg_get_serial_sequence('threads', 'number'), max(number)) FROM threads;
             SELECT setval(pg_get_serial_sequence('messages', 'place'), max(place)) FROM messages",
        )
        .await?;
    transaction.commit().await?;
    Ok(copied.first().copied().unwrap_or(0))
}

fn convert(value: ValueRef<'_>, kind: &Type) -> Box<dyn ToSql + Sync> {
    match value {
        ValueRef::Integer(number) if *kind == Type::BOOL => Box::new(number != 0),
        ValueRef::Integer(number) => Box::new(number),
        ValueRef::Real(number) => Box::new(number),
        ValueRef::Text(text) => Box::new(escape(&String::from_utf8_lossy(text)).into_owned()),
        ValueRef::Blob(bytes) => Box::new(bytes.to_vec()),
        ValueRef::Null if *kind == Type::INT8 => Box::new(None::<i64>),
        ValueRef::Null => Box::new(None::<String>),
    }
}
