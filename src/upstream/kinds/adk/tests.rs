use serde_json::{Value, json};

use super::decoder::EventDecoder;
use super::pause::{Waiting, answer_part};
use super::rewind::{Plan, Stored};
use super::session::path_safe;
use crate::agui::Answer;
use crate::agui::Role;
use crate::upstream::Framing;
use crate::upstream::kinds::graph::testing::{call, said};
use crate::upstream::testing::{Stream, decode, fixtures};

fn read(body: &[u8]) -> Stream {
    decode(Framing::Sse, body, || EventDecoder::new(Vec::new(), false))
}

fn recording(name: &str) -> Vec<u8> {
    fixtures("adk", ".response.sse").into_iter().find(|fixture| fixture.0 == name).unwrap().1
}

/// Each message as its text followed by the names of its calls.
fn transcript(stream: &Stream) -> Vec<String> {
    let line = |message: &Value| {
        let calls = message["toolCalls"].as_array().into_iter().flatten();
        let names: String = calls.map(|call| format!("<{}>", call["function"]["name"].as_str().unwrap())).collect();
        message["content"].as_str().unwrap_or_default().to_owned() + &names
    };
    stream.messages(Vec::new()).iter().map(line).collect()
}

#[test]
fn every_recorded_stream_has_its_messages_and_ending() {
    const WEATHER: &str = r#"{"city":"Paris","temp_c":21}"#;
    const WEATHER_TOLD: &str = "Tool said: [{'city': 'Paris', 'temp_c': 21}]";
    const BOTH_TOLD: &str = "Tool said: [{'city': 'Paris', 'temp_c': 21}, {'city': 'Oslo', 'temp_c': 21}]";
    for (name, body) in fixtures("adk", ".response.sse") {
        let (messages, ending): (&[&str], _) = match name.trim_start_matches("v1.18-") {
            "text" | "text-not-streaming" => (&["Hello, wörld!"], "success"),
            "thinking" => (&["Let me think.", "Forty-two"], "success"),
            "tool-state" | "non-progressive-tool" => (&["Checking.<get_weather>", WEATHER, WEATHER_TOLD], "success"),
            "tool-streamed-args" => (&["<get_weather>", WEATHER, WEATHER_TOLD], "success"),
            "tool-parallel" => {
                (&["<get_weather><get_weather>", WEATHER, &WEATHER.replace("Paris", "Oslo"), BOTH_TOLD], "success")
            }
            "state-delta-in" => (&["user:text | model:Hello, wörld! | user:history"], "success"),
            "artifact" => (&["<save_report>", r#"{"result":"saved"}"#, "Tool said: [{'result': 'saved'}]"], "success"),
            "transfer" => (&["<transfer_to_agent>", r#"{"result":null}"#, "Helper here."], "success"),
            "parallel-agents" => (&["0 1 2 3 4 5 6 7 "; 2], "success"),
            "max-tokens" => (&["Cut sho"], "success"),
            "confirm" => (&["<refund>"], "interrupt"),
            "confirm-accept" => (&["Tool said: [{'refunded': 40}]"], "success"),
            "confirm-reject" => (&["Tool said: [{'error': 'This tool call is rejected.'}]"], "success"),
            "long-running" => (&["<ask_manager>"], "interrupt"),
            "long-running-resume" => (&["Tool said: [{'approved': True}]"], "success"),
            "long-running-pending" => {
                (&["<open_ticket>", r#"{"status":"pending"}"#, "Tool said: [{'status': 'pending'}]"], "success")
            }
            "request-input" => (&[], "interrupt"),
            "request-input-resume" => (&["Tool said: [{'result': 'Paris'}]"], "success"),
            "error-model" => (&["Hello"], "upstream_error"),
            "error-tool" | "error-unknown-call-id" => (&[], "upstream_error"),
            "error-safety" => (&[], "content_filter"),
            _ => panic!("nothing is expected of {name}"),
        };
        let stream = read(&body);
        assert_eq!(transcript(&stream), messages, "{name}");
        assert_eq!(stream.ending(), ending, "{name}");
    }
}

#[test]
fn each_model_call_is_counted_once_and_shared_state_is_hidden() {
    for name in ["tool-state", "non-progressive-tool", "v1.18-tool-state"] {
        let stream = read(&recording(name));
        let usage = json!([{"model": "scripted", "inputTokens": 20, "outputTokens": 6, "totalTokens": 26}]);
        assert_eq!(stream.last()["usage"], usage, "{name}");
        assert_eq!(stream.state(json!({})), json!({"last_city": "Paris", "user:units": "C", "a/b": null}), "{name}");
    }
}

#[test]
fn steps_overlap_only_for_parallel_agents() {
    let steps = |name| {
        let stream = read(&recording(name));
        let steps = stream.events.iter().filter(|event| event["stepName"].is_string());
        steps.map(|event| event["type"] == "STEP_STARTED").collect::<Vec<_>>()
    };
    assert_eq!(steps("transfer"), [true, false, true, false]);
    assert_eq!(steps("parallel-agents"), [true, true, false, false]);
}

#[test]
fn agents_that_interleave_without_branches_are_not_repeated() {
    let body = String::from_utf8(recording("parallel-agents")).unwrap().replace("\"branch\"", "\"unknown\"");
    assert_eq!(transcript(&read(body.as_bytes())), ["0 1 2 3 4 5 6 7 "; 2]);
}

#[test]
fn a_body_that_ends_inside_an_answer_or_a_tool_call_is_truncated() {
    let body = String::from_utf8(recording("tool-state")).unwrap();
    let frames: Vec<&str> = body.split_inclusive("\n\n").collect();
    for kept in [0, 1, 2, 3, 5, 6] {
        assert_eq!(read(frames[..kept].concat().as_bytes()).ending(), "truncated", "after {kept} frames");
    }
}

#[test]
fn a_credential_request_keeps_its_secret_from_the_client() {
    let oauth = json!({"clientSecret": "s3cret", "authUri": "https://id.example.com/go"});
    let arguments = json!({"functionCallId": "c", "authConfig": {"exchangedAuthCredential": {"oauth2": oauth}}});
    let interrupt = Waiting { id: "i".into(), name: "adk_request_credential".into(), arguments }.into_interrupt();
    assert_eq!(interrupt.value, Some(json!({"authUri": "https://id.example.com/go"})));

    let payload = json!({"authResponseUri": "https://app.example.com/back?code=1", "clientSecret": "mine"});
    let part = answer_part(&Answer { interrupt, cancelled: false, payload, ..Answer::cancelling(&Default::default()) });
    let sent = &part["functionResponse"]["response"]["exchangedAuthCredential"]["oauth2"];
    assert_eq!([&sent["clientSecret"], &sent["authResponseUri"]], ["s3cret", "https://app.example.com/back?code=1"]);
}

#[test]
fn ids_that_adk_would_confuse_stay_apart() {
    let ids = ["ana", " ana", "ana/x", "..", &path_safe("ana/x")].map(|id| path_safe(id).into_owned());
    assert_eq!(ids[0], "ana");
    assert!(ids[1..].iter().all(|id| id.starts_with('~') && ids.iter().filter(|other| *other == id).count() == 1));
}

fn scripted(events: &[Value]) -> Stream {
    read(events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>().as_bytes())
}

#[test]
fn a_finish_reason_counts_without_an_error_code() {
    let ending_with =
        |reason| scripted(&[json!({"author": "a", "content": {"parts": [{"text": "Cut"}]}, "finishReason": reason})]);
    assert_eq!(ending_with("MAX_TOKENS").last()["metadata"]["finishReason"], "length");
    assert_eq!(ending_with("SAFETY").ending(), "content_filter");
    assert_eq!(ending_with("STOP").ending(), "success");
}

#[test]
fn inline_bytes_are_base64_that_a_browser_reads() {
    let stream = scripted(&[json!({"author": "a", "content": {"parts": [{"inlineData": {"data": "-_-_-w"}}]}})]);
    assert_eq!(stream.all("CUSTOM")[0]["value"]["inlineData"]["data"], "+/+/+w==");
}

#[test]
fn a_rewind_finds_its_turn_by_mark_or_by_the_words_that_stay() {
    let turn = |invocation: &str, text: &str, mark: Option<&str>| json!({"author": "user", "invocationId": invocation, "content": {"parts": [{"text": text}]}, "customMetadata": {"agui_turn": mark}});
    let rewound = json!({"author": "user", "invocationId": "r", "actions": {"rewindBeforeInvocationId": "e2"}});
    let history = [said("u1", Role::User, "yes"), said("a1", Role::Assistant, "ok"), said("u2", Role::User, "edited")];
    let before = |invocation: &str| Plan::RewindBefore(invocation.into());
    for (events, plan) in [
        (json!([turn("e1", "rewritten by a plugin", None), turn("e2", "yes", Some("u2"))]), before("e2")),
        (
            json!([turn("e0", "older than the thread", None), turn("e1", "yes", None), turn("e2", "yes", None)]),
            before("e2"),
        ),
        (
            json!([turn("e1", "yes", None), turn("e2", "two", Some("u2")), rewound, turn("e3", "two", Some("u2"))]),
            before("e3"),
        ),
        (json!([turn("e1", "yes", None), turn("e2", "two", Some("u2")), rewound]), Plan::Keep),
        (json!([turn("e1", "another conversation", None)]), Plan::StartOver),
    ] {
        let stored: Stored = serde_json::from_value(json!({"events": events})).unwrap();
        assert_eq!(stored.plan(&call(&history, 1)), plan, "{events}");
    }
}
