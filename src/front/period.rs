//! Times in queries and answers. All are in UTC.

use std::time::UNIX_EPOCH;

use schemars::JsonSchema;
use serde::Serialize;

use super::context::Query;
use crate::agui::{InvalidInput, parse_time};
use crate::clock::{DAY, Millis, timestamp};

#[derive(Serialize, JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Time(String);

impl From<Millis> for Time {
    fn from(at: Millis) -> Self {
        Self(timestamp(at))
    }
}

/// `from` and `to`, both included.
pub struct Period {
    pub first: Option<Millis>,
    pub last: Option<Millis>,
}

impl Period {
    /// A date stands for all of its day.
    pub fn of(query: Query<'_>) -> Result<Self, InvalidInput> {
        let read = |name: &str, time_of_day: &str| {
            let Some(text) = query.get(name) else { return Ok(None) };
            // The plus of an offset arrives as a space unless it is escaped.
            let spellings = [format!("{text}T{time_of_day}Z"), text.replace(' ', "+"), text];
            let time = spellings.iter().find_map(|text| parse_time(text));
            let time = time.ok_or_else(|| InvalidInput::new(name, "must be a date such as 2030-01-31, or a time"))?;
            Ok::<_, InvalidInput>(Some(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Millis))
        };
        let (first, last) = (read("from", "00:00:00")?, read("to", "23:59:59.999")?);
        if first.zip(last).is_some_and(|(first, last)| first > last) {
            return Err(InvalidInput::new("to", "is before from"));
        }
        Ok(Self { first, last })
    }

    /// The first moment after it.
    pub fn end(&self) -> Millis {
        self.last.unwrap_or(Millis::MAX).saturating_add(1)
    }
}

pub fn date(day: i64) -> String {
    let mut text = timestamp(day.saturating_mul(DAY));
    text.truncate("2030-01-31".len());
    text
}
