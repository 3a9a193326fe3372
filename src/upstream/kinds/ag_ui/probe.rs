//! `check --probe`. The protocol has only the run request, so this sends one that no server can run and reads the refusal.

use http::header::{ACCEPT, CONTENT_TYPE};
use serde_json::{Value, json};

use crate::upstream::Link;

const NOT_AG_UI: &str = "set `url` to the AG-UI endpoint itself, or choose another `kind`";

pub async fn probe(link: &Link) -> Result<String, String> {
    let invalid_run = json!({"threadId": [], "runId": [], "messages": true});
    let error = match link.send(link.post(&[], &invalid_run).header(ACCEPT, "text/event-stream")).await {
        Ok(response) => {
            let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
            if content_type.is_some_and(|text| text.to_ascii_lowercase().contains("text/event-stream")) {
                return Ok("answers with a stream, and did not refuse an invalid run".to_owned());
            }
            return Err(format!("it accepts an invalid run and answers with no event stream; {NOT_AG_UI}"));
        }
        Err(error) => error,
    };
    match error.status.map(|status| status.as_u16()) {
        Some(400 | 422) if wants_other_fields(&error.detail) => {
            Err(format!("it wants a body that is not an AG-UI run; {NOT_AG_UI}"))
        }
        Some(400 | 422) => Ok("answers, and refuses an invalid run".to_owned()),
        Some(405) => Err(format!("that address takes no POST; {NOT_AG_UI}")),
        _ => Err(error.advice()),
    }
}

/// Whether a refusal lists the fields that it objects to, as pydantic and zod do, and the run's id is not among them.
fn wants_other_fields(refusal: &str) -> bool {
    let refusal: Value = serde_json::from_str(refusal).unwrap_or_default();
    let lists = [&refusal, &refusal["detail"], &refusal["issues"], &refusal["error"]["issues"]];
    let faults = lists.into_iter().filter_map(Value::as_array).flatten();
    let paths: Vec<&Vec<Value>> =
        faults.filter_map(|fault| fault.get("loc").or(fault.get("path"))?.as_array()).collect();
    !paths.is_empty() && !paths.into_iter().flatten().any(|name| name == "runId" || name == "run_id")
}
