//! Running statements.

use std::borrow::Cow;

use deadpool_postgres::GenericClient;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::store::{Result, StoreError};

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // A server error's detail can quote the row, so only its message is kept.
        error.as_db_error().map(|cause| Self(cause.message().to_owned())).unwrap_or_else(|| Self::from_cause(error))
    }
}

impl From<deadpool_postgres::PoolError> for StoreError {
    fn from(error: deadpool_postgres::PoolError) -> Self {
        match error {
            deadpool_postgres::PoolError::Backend(error) => error.into(),
            other => Self::from_cause(other),
        }
    }
}

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Runs `sql` as a statement that the connection keeps prepared.
pub(super) async fn query(client: &impl GenericClient, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
    Ok(client.query(&client.prepare_cached(sql).await?, params).await?)
}

/// PostgreSQL's text cannot hold U+0000, which a client's id or name may.
pub(in crate::store) fn escape(text: &str) -> Cow<'_, str> {
    if text.contains(['\0', '\u{1}']) {
        text.replace('\u{1}', "\u{1}1").replace('\0', "\u{1}0").into()
    } else {
        text.into()
    }
}

pub(super) fn unescape(text: &str) -> String {
    text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}")
}
