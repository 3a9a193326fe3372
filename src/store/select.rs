//! Searches whose conditions depend on the request. Their SQL is the same for both stores, and is written once.

use async_trait::async_trait;

use super::Result;

#[derive(Clone, Debug)]
pub enum Cell {
    Null,
    Number(i64),
    Text(String),
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

#[derive(Clone)]
pub struct Select {
    /// With the places `$1`, `$2` and so on.
    pub(super) sql: String,
    pub(super) values: Vec<Cell>,
}

impl Select {
    pub(super) fn new(sql: &str) -> Self {
        Self { sql: sql.to_owned(), values: Vec::new() }
    }

    /// Goes on with `sql`, in which each `?` stands for the next of `values`.
    pub(super) fn then(mut self, sql: &str, values: impl IntoIterator<Item = Cell>) -> Self {
        let (mut pieces, mut values) = (sql.split('?'), values.into_iter());
        self.sql.extend([" ", pieces.next().unwrap_or_default()]);
        for piece in pieces {
            self.values.push(values.next().unwrap_or(Cell::Null));
            self.sql.extend([&format!("${}", self.values.len()), piece]);
        }
        self
    }

    /// Adds a condition if there is a value for it.
    pub(super) fn and(self, condition: &str, value: Option<impl Into<Cell>>) -> Self {
        match value {
            Some(value) => self.then(&format!("AND {condition}"), [value.into()]),
            None => self,
        }
    }

    pub(super) fn and_among(self, column: &str, values: Option<&[String]>) -> Self {
        let Some(values) = values else { return self };
        let places = vec!["?"; values.len()].join(", ");
        self.then(&format!("AND {column} IN ({places})"), values.iter().map(|value| value.as_str().into()))
    }
}

pub struct Row(pub(super) Vec<Cell>);

impl Row {
    pub(super) fn number(&self, column: usize) -> Option<i64> {
        if let Cell::Number(number) = self.0.get(column)? { Some(*number) } else { None }
    }

    pub(super) fn text(&mut self, column: usize) -> Option<String> {
        if let Cell::Text(text) = self.0.get_mut(column)? { Some(std::mem::take(text)) } else { None }
    }
}

#[async_trait]
pub trait Searches: Send + Sync {
    /// The rows of all of them. Columns are text, or numbers of 64 bits.
    async fn select(&self, name: &'static str, selects: Vec<Select>) -> Result<Vec<Row>>;

    /// The condition that the thread `t` has a lease which still holds.
    fn is_leased(&self) -> String;
}
