//! The service's own tool calls, which it may report in one frame or several, and with or without ids.

use std::borrow::Cow;
use std::collections::HashSet;

use indexmap::IndexSet;
use serde_json::{Map, Value};

use super::rule::CallPointers;
use super::selector::Found;
use super::template::as_text;
use super::writer::Writer;
use crate::agui::{Content, Update, Violation, mint_id};
use crate::upstream::Sink;

const MAX_WAITING: usize = 1024;

#[derive(Default)]
pub struct Calls {
    /// Those without a result, oldest first.
    waiting: Vec<Call>,
    answered: HashSet<String>,
}

struct Call {
    key: String,
    name: String,
    has_args: bool,
}

/// What one frame says of one call.
struct Report<'f> {
    id: Option<Cow<'f, str>>,
    name: Option<Cow<'f, str>>,
    args: Option<Cow<'f, str>>,
    args_delta: Option<Cow<'f, str>>,
    result: Option<Cow<'f, str>>,
}

impl Calls {
    /// Says whether the frame told of a call.
    pub fn read(
        &mut self,
        pointers: &CallPointers,
        found: Found<'_>,
        writer: &mut Writer,
        out: &mut Sink<'_>,
    ) -> Result<bool, Violation> {
        let present = |slot| found.text(slot).filter(|text| !text.is_empty());
        let (id, name) = (present(pointers.id), present(pointers.name));
        // A service that repeats a call under its id sends an empty result until it has one.
        let result = if id.is_some() { present(pointers.result) } else { found.text(pointers.result) };
        let report =
            Report { id, name, args: present(pointers.args), args_delta: present(pointers.args_delta), result };
        let Some((separator, names)) = pointers.separator.as_deref().zip(report.name.as_deref()) else {
            return self.take(report, writer, out);
        };
        // The members cannot tell two calls of one tool apart.
        let names: IndexSet<&str> = names.split(separator).map(str::trim).filter(|name| !name.is_empty()).collect();
        let [args, results] = [&report.args, &report.result].map(|text| members_by_tool(text.as_deref(), &names));
        for (nth, &name) in names.iter().enumerate() {
            let share = |members: &Option<Map<String, Value>>, whole: &Option<Cow<'_, str>>| match members {
                Some(members) => members.get(name).map(|member| Cow::Owned(as_text(member).into_owned())),
                None => whole.as_deref().map(|whole| Cow::Owned(whole.to_owned())),
            };
            let id = report.id.as_deref().map(|id| if nth == 0 { id.into() } else { format!("{id}-{nth}").into() });
            let (args, result) = (share(&args, &report.args), share(&results, &report.result));
            self.take(Report { id, name: Some(name.into()), args, args_delta: None, result }, writer, out)?;
        }
        Ok(!names.is_empty())
    }

    fn take(&mut self, report: Report<'_>, writer: &mut Writer, out: &mut Sink<'_>) -> Result<bool, Violation> {
        let Report { id, name, args, args_delta, result } = report;
        let known = match (&id, &name, &result) {
            (Some(id), ..) if self.answered.contains(&**id) => return Ok(true),
            (Some(id), ..) => self.waiting.iter().position(|call| call.key == *id),
            (None, _, Some(_)) => {
                self.waiting.iter().position(|call| name.as_ref().is_none_or(|name| call.name == *name))
            }
            (None, None, None) => self.waiting.len().checked_sub(1),
            (None, Some(_), None) => None,
        };
        let at = match (known, name) {
            (Some(at), _) => at,
            (None, None) => return Ok(false),
            (None, Some(_)) if self.waiting.len() >= MAX_WAITING => return Err(Violation::TooManyOpen),
            (None, Some(name)) => {
                let key = id.map_or_else(mint_id, |id| id.into_owned());
                writer.call(&key, &name, out)?;
                self.waiting.push(Call { key, name: name.into_owned(), has_args: false });
                self.waiting.len() - 1
            }
        };

        let call = &mut self.waiting[at];
        if let Some(args) = args_delta {
            call.has_args = true;
            out.push(Update::ToolArgs { key: &call.key, delta: &args })?;
        } else if let Some(args) = args.filter(|_| !call.has_args) {
            call.has_args = true;
            out.push(Update::ToolArgs { key: &call.key, delta: &as_arguments(&args) })?;
        }
        if let Some(result) = result {
            let call = self.waiting.remove(at);
            out.push(Update::ToolResult { call: &call.key, key: None, content: Content::Text(result.into_owned()) })?;
            self.answered.insert(call.key);
        }
        Ok(true)
    }

    /// A page would take a call that is left without a result for its own.
    pub fn settle(&mut self, out: &mut Sink<'_>) -> Result<(), Violation> {
        for call in self.waiting.drain(..) {
            out.push(Update::ToolResult { call: &call.key, key: None, content: Content::Text(String::new()) })?;
        }
        Ok(())
    }
}

/// `None` unless `text` is an object whose members are all named after these tools.
fn members_by_tool(text: Option<&str>, names: &IndexSet<&str>) -> Option<Map<String, Value>> {
    let members: Map<String, Value> = serde_json::from_str(text?).ok()?;
    (!members.is_empty() && members.keys().all(|key| names.contains(key.as_str()))).then_some(members)
}

/// Clients parse arguments as an object, and a tool with one input may be given it bare.
fn as_arguments(text: &str) -> String {
    match serde_json::from_str::<Value>(text) {
        Ok(value) if value.is_object() => text.to_owned(),
        value => serde_json::json!({"input": value.unwrap_or_else(|_| text.into())}).to_string(),
    }
}
