//! One statement made of several. They share a round trip, and what the server spends on any statement.

use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::client::{GenericClient, query};
use crate::store::Result;

pub(super) type Value<'a> = Box<dyn ToSql + Send + Sync + 'a>;

macro_rules! values {
    ($($value:expr),*) => {
        [$(Box::new($value) as $crate::store::postgres::statement::Value<'_>),*]
    };
}
pub(super) use values;

/// An early part is named `allowed`. It has one row, with the thread's `number`, if the later parts are to take effect.
/// No part sees what another has written.
#[derive(Default)]
pub(super) struct Statement<'a> {
    sql: String,
    values: Vec<Value<'a>>,
}

impl<'a> Statement<'a> {
    /// For parts that always take effect. Some need no thread.
    pub(super) fn allowed(number: Option<i64>) -> Self {
        Self::default().with("allowed AS (SELECT $1::bigint AS number)", values![number])
    }

    /// Adds a part of the form `name AS (...)`, which counts its own values from `$1`.
    pub(super) fn with(mut self, part: &str, values: impl IntoIterator<Item = Value<'a>>) -> Self {
        self.sql.push_str(if self.sql.is_empty() { "WITH " } else { ", " });
        self.then(part, values)
    }

    /// Goes on with `sql`, which counts its own values from `$1`.
    pub(super) fn then(mut self, sql: &str, values: impl IntoIterator<Item = Value<'a>>) -> Self {
        let mut pieces = sql.split('$');
        self.sql.push_str(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (place, rest) = piece.split_at(piece.bytes().take_while(u8::is_ascii_digit).count());
            let place = self.values.len() + place.parse::<usize>().unwrap_or_default();
            self.sql.extend(["$", itoa::Buffer::new().format(place), rest]);
        }
        self.values.extend(values);
        self
    }

    /// Returns the row of `allowed`.
    pub(super) async fn run(self, db: &impl GenericClient) -> Result<Option<Row>> {
        self.then(" SELECT number FROM allowed", []).row(db).await
    }

    /// For a statement that has its `SELECT`.
    pub(super) async fn row(self, db: &impl GenericClient) -> Result<Option<Row>> {
        let values = Vec::from_iter(self.values.iter().map(|value| &**value as &(dyn ToSql + Sync)));
        Ok(query(db, &self.sql, &values).await?.pop())
    }
}
