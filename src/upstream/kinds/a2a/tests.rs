use serde_json::{Value, json};

use super::answer::StatusText;
use super::card::Card;
use super::decoder::TaskDecoder;
use super::protocol::{Dialect, Protocol};
use crate::upstream::Framing;
use crate::upstream::testing::{Stream, decode, fixtures};

fn read(framing: Framing, body: &[u8], status_text: StatusText) -> Stream {
    decode(framing, body, || TaskDecoder::new(Protocol::new(Dialect::Current, true), status_text, None))
}

fn texts(stream: &Stream) -> Vec<String> {
    let assistant = stream.messages(Vec::new()).into_iter().filter(|message| message["role"] == "assistant");
    assistant.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
}

fn status(state: &str, text: &str) -> Value {
    json!({"statusUpdate": {"taskId": "t", "status": {"state": state, "message": {"parts": [{"text": text}]}}}})
}

fn artifact(text: &str, append: bool) -> Value {
    json!({"artifactUpdate": {"taskId": "t", "append": append, "artifact": {"artifactId": "a", "parts": [{"text": text}]}}})
}

fn completed(events: &[Value], status_text: StatusText) -> Stream {
    let lines: String = events.iter().chain([&status("completed", "")]).map(|event| format!("{event}\n")).collect();
    read(Framing::Lines, lines.as_bytes(), status_text)
}

#[test]
fn every_recorded_answer_has_its_messages_and_ending() {
    let streams = fixtures("a2a", ".response.sse").into_iter().map(|fixture| (Framing::Sse, fixture));
    let documents = fixtures("a2a", ".response.json").into_iter().map(|fixture| (Framing::Whole, fixture));
    for (framing, (name, body)) in streams.chain(documents).filter(|(_, (name, _))| !name.ends_with("card")) {
        let (messages, ending): (&[&str], _) = match name.split_once('-').unwrap().1 {
            "text" | "rest-text" | "send" | "nostream-send" | "keepalive" => (&["Hello, wörld!"], "success"),
            "artifacts" => (&["Looking it up", "final text", "Done."], "success"),
            "status-text" => (&["Hello from status"], "success"),
            "message-only" | "nostream-message" => (&["A direct reply."], "success"),
            "input-continue" => (&["Booked for Paris"], "success"),
            "subscribe" => (&["Hello 0 1 2 2 3 4 5, wörld!"], "success"),
            "input-required" | "nostream-input-required" | "auth-required" => (&[], "interrupt"),
            "cancelled" if name.starts_with("sdk03") => (&["Hello 0"], "truncated"),
            "cancelled" => (&["Hello 0"], "cancelled"),
            "no-terminal" => (&["Hello"], "truncated"),
            "failed" | "error-mid-stream" | "rest-error-mid-stream" if !name.starts_with("sdk03") => {
                (&["Hello"], "upstream_error")
            }
            "error-mid-stream" => (&["Hello"], "truncated"),
            "error-before-stream" => (&[], "upstream_error"),
            "error-task-not-found" => (&[], "upstream_not_found"),
            "rejected" | "error-task-terminal" | "nostream-refused" => (&[], "rejected"),
            _ => panic!("nothing is expected of {name}"),
        };
        let stream = read(framing, &body, StatusText::Text);
        assert_eq!(texts(&stream), messages, "{name}");
        assert_eq!(stream.ending(), ending, "{name}");
    }
}

#[test]
fn data_and_files_read_the_same_in_both_versions() {
    let expected = [
        json!({"data": {"ok": true, "temp": 21.0}, "artifactId": "b", "artifactName": "data"}),
        json!({"bytes": "YSxiCg==", "mediaType": "text/csv", "filename": "t.csv", "artifactId": "c"}),
        json!({"url": "https://example.com/x.png", "mediaType": "image/png", "artifactId": "c"}),
    ];
    for (_, body) in fixtures("a2a", "-artifacts.response.sse") {
        let stream = read(Framing::Sse, &body, StatusText::Text);
        assert_eq!(stream.values("CUSTOM", "name"), ["a2a.data", "a2a.file", "a2a.file"]);
        assert!(stream.all("CUSTOM").iter().map(|event| &event["value"]).eq(&expected));
    }
}

#[test]
fn nothing_is_said_twice_and_nothing_is_lost() {
    let working = |text| status("working", text);
    let cases: [(&[Value], &[&str]); 7] = [
        (&[working("a"), working(" b"), working("a b"), artifact("a", false), artifact(" b", true)], &["a b"]),
        (&[working("Looking it up"), working("It is 4"), artifact("It is 4", false)], &["Looking it up", "It is 4"]),
        (&[working("Good day"), artifact("Good", false), artifact(" news", true)], &["Good day", "Good news"]),
        (&[working("Good day"), artifact("Good", false)], &["Good day", "Good"]),
        (&[working("ha"), working("ha")], &["haha"]),
        (&[artifact("a", false), artifact("a b", false), artifact("a b", false)], &["a b"]),
        (&[artifact("a", false), status("completed", "a")], &["a"]),
    ];
    for (events, expected) in cases {
        assert_eq!(texts(&completed(events, StatusText::Text)), expected);
    }
}

#[test]
fn progress_can_be_reasoning_or_left_out() {
    let events = [status("working", "Sum"), artifact("Sum", false)];
    for (status_text, reasoning) in [(StatusText::Reasoning, "Sum"), (StatusText::Ignore, "")] {
        let stream = completed(&events, status_text);
        assert_eq!((stream.reasoning().as_str(), stream.text().as_str()), (reasoning, "Sum"));
    }
}

#[test]
fn the_card_decides_version_binding_and_streaming() {
    let cases = [
        ("v1-dual", "/", Dialect::Current, true),
        ("v1-dual", "/behind/a/proxy", Dialect::Current, true),
        ("v1-only", "/rest/", Dialect::Rest, true),
        ("v1-nostream", "", Dialect::Current, false),
        ("sdk03", "/", Dialect::Legacy, true),
    ];
    let cards = fixtures("a2a", "-card.response.json");
    for (name, path, dialect, streaming) in cases {
        let card: Card = serde_json::from_slice(&cards.iter().find(|card| card.0 == name).unwrap().1).unwrap();
        assert_eq!(card.choose(path).unwrap().0, Protocol::new(dialect, streaming), "{name} at {path}");
    }
    let grpc: Card = serde_json::from_value(json!({"preferredTransport": "GRPC"})).unwrap();
    assert!(grpc.choose("/").is_none());
}

#[test]
fn remarks_are_kept_apart_and_chunks_are_joined() {
    let parts = |texts: [&str; 2]| json!(texts.map(|text| json!({"text": text})));
    let task = |parts| json!({"task": {"id": "t", "status": {}, "artifacts": [{"artifactId": "a", "parts": parts}]}});
    let update = |parts| json!({"artifactUpdate": {"taskId": "t", "artifact": {"artifactId": "a", "parts": parts}}});
    let remarks = || parts(["Total: 12", "3 items are late."]);
    let cases: [(&[Value], &[&str]); 6] = [
        (&[json!({"message": {"parts": remarks()}})], &["Total: 12\n3 items are late."]),
        (&[task(remarks())], &["Total: 12\n3 items are late."]),
        (
            &[status("working", "Total: 12"), status("working", "3 items are late.")],
            &["Total: 12", "3 items are late."],
        ),
        (&[task(parts(["Total: 1", "2"]))], &["Total: 12"]),
        (&[update(parts(["one", "two"])), task(parts(["one", "two"]))], &["one\ntwo"]),
        (&[artifact("It is 1", false), artifact("2 now", true), task(parts(["It is 1", "2 now"]))], &["It is 12 now"]),
    ];
    for (events, expected) in cases {
        assert_eq!(texts(&completed(events, StatusText::Text)), expected);
    }
}

#[test]
fn a_thought_is_reasoning_and_comes_once() {
    let thought = |text: &str| json!({"text": text, "metadata": {"adk_thought": true}});
    let working = |part| json!({"statusUpdate": {"taskId": "t", "status": {"message": {"parts": [part]}}}});
    let parts = json!([thought("Six sevens."), {"text": "42"}]);
    let summed_up = json!({"artifactUpdate": {"taskId": "t", "artifact": {"artifactId": "a", "parts": parts}}});
    for events in [&[working(thought("Six ")), working(thought("sevens.")), summed_up.clone()][..], &[summed_up]] {
        let stream = completed(events, StatusText::Text);
        assert_eq!((stream.reasoning().as_str(), stream.text().as_str()), ("Six sevens.", "42"));
    }
}

#[test]
fn a_finished_task_has_the_last_word_on_its_artifacts() {
    let artifacts = json!([{"artifactId": "b", "parts": [{"text": "Final"}]}]);
    let task = json!({"task": {"id": "t", "status": {"state": "completed"}, "artifacts": artifacts}});
    assert_eq!(texts(&completed(&[artifact("Draft", false), task], StatusText::Text)), ["Final"]);
}

#[test]
fn an_artifact_that_repeats_the_last_statuses_with_other_white_space_is_not_shown_again() {
    let cases: [(&[&str], &[&str], &[&str]); 5] = [
        (&["Answer ", "to ", "hi"], &["Answer to hi\n"], &["Answer to hi"]),
        (&["Answer ", "to ", "hi"], &["\nAnswer", " to hi", "\n"], &["Answer to hi"]),
        (&["Looking. ", "It ", "is 4."], &["It is 4.\n"], &["Looking. It is 4."]),
        (&["One is here.", "Two is there."], &["One is here.\nTwo is there."], &["One is here.", "Two is there."]),
        (&["Adding 2 and 4"], &["4"], &["Adding 2 and 4", "4"]),
    ];
    for (statuses, chunks, expected) in cases {
        let statuses = statuses.iter().map(|text| status("working", text));
        let chunks = chunks.iter().enumerate().map(|(nth, text)| artifact(text, nth > 0));
        assert_eq!(texts(&completed(&Vec::from_iter(statuses.chain(chunks)), StatusText::Text)), expected);
    }
}
