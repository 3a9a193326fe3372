//! `check --probe`. The protocol has only the run request, so this sends one that no server can run and reads the refusal.

use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde_json::{Value, json};

use super::envelope::{self, Runtime};
use crate::upstream::{Link, Response};

const NOT_AG_UI: &str = "set `url` to the AG-UI endpoint itself, or choose another `kind`";

pub async fn probe(link: &Link, runtime: &Runtime) -> Result<String, String> {
    let invalid_run = json!({"threadId": [], "runId": [], "messages": true});
    let error = match link.send(link.post(&[], &invalid_run).header(ACCEPT, "text/event-stream")).await {
        Ok(response) => return judge_stream(response).await,
        Err(error) => error,
    };
    if envelope::is_asked_for(&error) {
        let agent = runtime.find_agent(link).await.map_err(|error| error.advice())?;
        return Ok(format!("it is a CopilotKit runtime, and has the agent {agent}"));
    }
    match error.status.map(|status| status.as_u16()) {
        Some(400 | 422) if wants_other_fields(&error.detail) => {
            Err(format!("it wants a body that is not an AG-UI run; {NOT_AG_UI}"))
        }
        Some(400 | 422) => Ok("answers, and refuses an invalid run".to_owned()),
        // AgentCore reports its container's refusal under a status of its own.
        Some(424) if ["(400)", "(422)"].iter().any(|status| error.detail.contains(status)) => {
            Ok("its container answers, and refuses an invalid run".to_owned())
        }
        Some(405) => Err(format!("that address takes no POST; {NOT_AG_UI}")),
        _ => Err(error.advice()),
    }
}

/// A server that checks nothing shows in its first event which protocol it speaks.
async fn judge_stream(mut response: Response) -> Result<String, String> {
    const ENOUGH: usize = 16 << 10;
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    if !content_type.is_some_and(|text| text.to_ascii_lowercase().contains("text/event-stream")) {
        return Err(format!("it accepts an invalid run and answers with no event stream; {NOT_AG_UI}"));
    }
    let mut text = String::new();
    let has_an_event = |text: &str| text.split_once("data:").is_some_and(|(_, data)| data.contains('\n'));
    while !has_an_event(&text)
        && text.len() < ENOUGH
        && let Some(Ok(chunk)) = response.body_mut().next().await
    {
        text.push_str(&String::from_utf8_lossy(&chunk));
    }
    if has_an_event(&text) && !["RUN_STARTED", "RUN_ERROR", "error"].iter().any(|sign| text.contains(sign)) {
        return Err(format!("it answers with a stream of events that are not AG-UI's; {NOT_AG_UI}"));
    }
    Ok("answers with a stream, and did not refuse an invalid run".to_owned())
}

/// Whether a refusal names what it objects to, and that is not the run's id. Pydantic and zod list the fields. Other
/// servers say in words that one is missing, which none of a run's own is.
fn wants_other_fields(refusal: &str) -> bool {
    let json: Value = serde_json::from_str(refusal).unwrap_or_default();
    let lists = [&json, &json["detail"], &json["issues"], &json["error"]["issues"]];
    let faults = lists.into_iter().filter_map(Value::as_array).flatten();
    let paths: Vec<&Vec<Value>> =
        faults.filter_map(|fault| fault.get("loc").or(fault.get("path"))?.as_array()).collect();
    if !paths.is_empty() {
        return !paths.into_iter().flatten().any(|name| name == "runId" || name == "run_id");
    }
    let words = refusal.replace(['_', ' '], "").to_ascii_lowercase();
    let says = |any: &[&str]| any.iter().any(|word| words.contains(word));
    says(&["missing", "required", "mustprovide"]) && !says(&["runid", "threadid", "messages", "runagentinput"])
}
