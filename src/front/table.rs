//! Reports as CSV, for a client that asks for that.

use http::header::ACCEPT;
use serde::Serialize;
use serde_json::Value;

use super::context::Context;
use super::reply::{self, Response};
use crate::refusal::{Cause, Refusal};

pub fn is_wanted(context: &Context) -> bool {
    context.header(ACCEPT).is_some_and(|types| types.to_ascii_lowercase().contains("text/csv"))
}

/// The columns are the members of `example`.
pub fn reply<T: Serialize>(example: &T, rows: &[T]) -> Result<Response, Refusal> {
    let table = write(example, rows).map_err(|_| Cause::Internal.because("the report could not be written"))?;
    Ok(reply::whole("text/csv; charset=utf-8", table))
}

fn write<T: Serialize>(example: &T, rows: &[T]) -> anyhow::Result<Vec<u8>> {
    let members = |row| serde_json::to_value(row).and_then(serde_json::from_value::<serde_json::Map<String, Value>>);
    let mut table = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    table.write_record(members(example)?.keys())?;
    for row in rows {
        table.write_record(members(row)?.values().map(cell))?;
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
