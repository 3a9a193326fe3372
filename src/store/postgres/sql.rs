//! Text and errors on their way to and from the database.

use std::borrow::Cow;

use crate::store::StoreError;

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
