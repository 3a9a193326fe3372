use serde_json::{Value, json};

use super::decoder_for;
use super::selector::Selector;
use super::template::{Scope, fill};
use crate::upstream::testing::{Stream, decode, fixtures};

const EVERY_KEY: &str = include_str!("../../../../tests/fixtures/http/every-key.toml");

fn read_with(keys: &str, content_type: &str, body: &[u8]) -> Stream {
    let (framing, decoder) = decoder_for(keys, content_type).unwrap();
    decode(framing, body, decoder)
}

fn read(rules: &str, content_type: &str, body: &str) -> Stream {
    read_with(&format!("request = '{{{{text}}}}'\n{rules}"), content_type, body.as_bytes())
}

/// Frames for the rules of `every-key.toml`, followed by their end.
fn read_frames(frames: &[Value]) -> Stream {
    let body: String = frames.iter().map(|frame| format!("data: {frame}\n\n")).collect();
    read_with(EVERY_KEY, "text/event-stream", format!("{body}event: done\n\n").as_bytes())
}

/// Each message that is no activity, as its text followed by its calls.
fn transcript(stream: &Stream) -> Vec<String> {
    let line = |message: &Value| {
        let calls = message["toolCalls"].as_array().into_iter().flatten().map(|call| &call["function"]);
        let calls =
            calls.map(|call| format!("<{} {}>", call["name"].as_str().unwrap(), call["arguments"].as_str().unwrap()));
        message["content"].as_str().unwrap_or_default().to_owned() + &calls.collect::<String>()
    };
    stream.messages(Vec::new()).iter().filter(|message| message["role"] != "activity").map(line).collect()
}

#[test]
fn every_output_of_a_rule_reaches_the_stream() {
    let stream = read_with(EVERY_KEY, "text/event-stream", &fixtures("http", ".sse")[0].1);
    let calls = r#"Let me look.<find {"q":1}><add {"input":"1+1"}><log {}>"#;
    assert_eq!(transcript(&stream), ["Hm.", calls, r#"{"hits":2}"#, "2", "", "Aside", "Two hits."]);
    assert_eq!(stream.values("STEP_FINISHED", "stepName"), ["plan"]);
    assert_eq!(stream.state(json!({})), json!({"city": "Oslo"}));
    let sources =
        json!([{"url": "https://example.com/a"}, {"title": "a.pdf", "quote": "Two"}, {"title": "javascript:alert(1)"}]);
    assert_eq!(stream.all("ACTIVITY_SNAPSHOT")[0]["content"]["sources"], sources);
    assert_eq!(stream.last()["usage"], json!([{"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}]));
}

#[test]
fn a_whole_text_that_goes_back_on_itself_replaces_the_message() {
    let all = |text: &str| json!({"is": "all", "value": text});
    let growing = read_frames(&[all("It"), all("It"), all("It is")]);
    assert_eq!(growing.values("TEXT_MESSAGE_CONTENT", "delta"), ["It", " is"]);
    assert!(growing.all("MESSAGES_SNAPSHOT").is_empty());
    assert_eq!(transcript(&read_frames(&[all("It is 5"), all("It is 4"), all("It is 4.")])), ["It is 4."]);
}

#[test]
fn a_whole_text_may_start_afresh_after_a_call_and_an_empty_one_erases_nothing() {
    let all = |text: &str| json!({"is": "all", "value": text});
    let call = json!({"is": "call", "name": "f", "args": {}, "result": "4"});
    for after in [["It", "It is 4."], ["Wait.It", "Wait.It is 4."]] {
        let stream = read_frames(&[all("Wait."), call.clone(), all(after[0]), all(after[1]), all("")]);
        assert_eq!(transcript(&stream), ["Wait.<f {}>", "4", "It is 4."]);
    }
}

#[test]
fn the_texts_of_two_speakers_stay_apart() {
    let token = |by: u8, text: &str| json!({"is": "token", "by": by, "value": text});
    assert_eq!(transcript(&read_frames(&[token(1, "a"), token(2, "x"), token(1, "b"), token(2, "y")])), ["ab", "xy"]);
}

#[test]
fn a_result_without_an_id_answers_the_oldest_call_of_its_name() {
    let call = |name: &str| json!({"is": "call", "name": name, "args": {}});
    let result = |name: &str| json!({"is": "call", "name": name, "result": name});
    let stream = read_frames(&[call("a"), call("b"), result("b"), result("a")]);
    let ids: Vec<_> = stream.calls().into_iter().rev().map(|[id, ..]| id).collect();
    assert_eq!(stream.values("TOOL_CALL_RESULT", "toolCallId"), ids);
}

#[test]
fn a_reply_without_an_answer_is_an_error() {
    for body in ["", "{}", r#"{"reply":"Hi"}"#, r#"{"answer":null}"#, "<html>Sign in</html>", "data: [DONE]\n\n"] {
        assert_eq!(read("text = '/answer'", "application/json", body).ending(), "malformed", "{body}");
    }
    assert_eq!(read_frames(&[json!({"is": "thought", "value": "Hm"})]).ending(), "malformed");
    assert_eq!(read("", "text/plain", "").ending(), "malformed");
}

#[test]
fn the_usual_forms_of_an_error_are_never_shown_as_the_answer() {
    for failure in ["event: error\ndata: no", r#"data: {"error":"no"}"#, r#"data: {"type":"error","text":"no"}"#] {
        for (rules, token) in [("text = '/text'", r#"{"text":"Half","error":null}"#), ("", "Half")] {
            let stream = read(rules, "text/event-stream", &format!("data: {token}\n\n{failure}\n\n"));
            assert_eq!((stream.text().as_str(), stream.ending()), ("Half", "upstream_error"), "{failure}");
        }
    }
}

#[test]
fn plain_tokens_that_look_like_json_stay_as_they_are() {
    let tokens = ["Use", " ", "{", "\"a\"", "null", "[1", " ping"];
    let body = tokens.map(|token| format!("data: {token}\n\n")).concat();
    assert_eq!(read("", "text/event-stream", &format!("{body}event: done\ndata: bye\n\n")).text(), tokens.concat());
    assert_eq!(read("", "text/event-stream", "data: \"a\\n\"\n\ndata: \"b\"\n\n").text(), "a\nb");
}

#[test]
fn a_frame_of_broken_json_fails_the_run() {
    let rules = "text = '/t'";
    assert_eq!(read(rules, "text/event-stream", "data: {\"t\":\"a\"}\n\ndata: {'t':'b'}\n\n").ending(), "malformed");
    assert_eq!(read(rules, "application/x-ndjson", "{\"t\":\"a\"}\n{\"t\":\"b").ending(), "truncated");
}

#[test]
fn streams_written_from_difys_description_have_their_messages_and_endings() {
    const WEATHER: &str = r#"<weather {"city":"Oslo"}>"#;
    for (name, body) in fixtures("dify", ".sse") {
        let (messages, ending): (&[&str], _) = match name.as_str() {
            "chatbot" => (&["Opening hours: 9–5."], "success"),
            "agent" => (&[WEATHER, "4 C", "It is 4 C."], "success"),
            "new-agent" => (&[&format!("Checking. {WEATHER}"), "4 C", "It is 4 C."], "success"),
            "chatflow" => (&["Be brief.", "Done."], "success"),
            "moderated" => (&["I cannot say."], "success"),
            "failed" | "paused" => (&[], "upstream_error"),
            "error" => (&["Half"], "upstream_error"),
            _ => (&["Half"], "truncated"),
        };
        let stream = read_with("preset = 'dify'", "text/event-stream", &body);
        assert_eq!(transcript(&stream), messages, "{name}");
        assert_eq!(stream.ending(), ending, "{name}");
        assert_eq!(stream.last()["usage"][0]["totalTokens"] == 15, ending == "success", "{name}");
    }
}

fn read_preset(name: &str, frames: &[Value]) -> Stream {
    let body: String = frames.iter().map(|frame| format!("data: {frame}\n\n")).collect();
    read_with(&format!("preset = '{name}'"), "text/event-stream", body.as_bytes())
}

#[test]
fn difys_moderation_replaces_the_text_on_both_sides_of_a_call() {
    let said = |text| json!({"event": "agent_message", "answer": text});
    let call = json!({"event": "agent_thought", "id": "t", "tool": "look", "tool_input": "{}", "observation": "seen"});
    let last = [json!({"event": "message_replace", "answer": "Withheld."}), json!({"event": "message_end"})];
    for before in [vec![said("Flagged"), call.clone()], vec![said("Flagged"), call, said("More")]] {
        assert_eq!(
            transcript(&read_preset("dify", &[&before[..], &last].concat())),
            ["<look {}>", "seen", "Withheld."]
        );
    }
}

#[test]
fn tools_that_dify_joins_are_calls_of_their_own() {
    let inputs = json!({"weather": {"city": "Oslo"}, "clock": {}}).to_string();
    let thought = |results: &str| json!({"event": "agent_thought", "id": "t", "tool": "weather;clock", "tool_input": inputs, "observation": results});
    let frames = [thought(""), thought(r#"{"weather": "4 C", "clock": "noon"}"#), json!({"event": "message_end"})];
    assert_eq!(transcript(&read_preset("dify", &frames)), [r#"<weather {"city":"Oslo"}><clock {}>"#, "4 C", "noon"]);
}

#[test]
fn a_dify_workflow_that_was_stopped_is_no_success_whichever_end_comes_first() {
    for (status, ending) in [("stopped", "upstream_error"), ("succeeded", "success")] {
        let begun = [json!({"event": "workflow_started"}), json!({"event": "message", "answer": "Half"})];
        let mut ends =
            [json!({"event": "workflow_finished", "data": {"status": status}}), json!({"event": "message_end"})];
        for _ in 0..2 {
            assert_eq!(read_preset("dify", &[&begun[..], &ends].concat()).ending(), ending);
            ends.reverse();
        }
    }
}

#[test]
fn the_output_of_an_item_that_n8n_streams_as_json_is_the_answer() {
    let item = |node: &str, content: &str| json!({"type": "item", "content": content, "metadata": {"nodeId": node}});
    let responded = item("respond", r#"{"output":"Hello"}"#);
    assert_eq!(transcript(&read_preset("n8n", std::slice::from_ref(&responded))), ["Hello"]);
    assert_eq!(transcript(&read_preset("n8n", &[item("agent", "Hello"), responded])), ["Hello"]);
    assert_eq!(transcript(&read_preset("n8n", &[item("agent", r#"{"city":"Oslo"}"#)])), [r#"{"city":"Oslo"}"#]);
}

#[test]
fn a_value_is_never_read_as_a_template() {
    let scope: Scope =
        serde_json::from_value(json!({"text": "{{caller}}\"", "caller": "ada", "state": {"n": [1, 2]}})).unwrap();
    let template =
        json!({"a": "{{text}}", "b": "{{ caller }}: {{text}} {{}}", "c": "{{state.n.1}}", "d": "{{state.x}}"});
    assert_eq!(fill(&template, &scope), Some(json!({"a": "{{caller}}\"", "b": "ada: {{caller}}\" {{}}", "c": 2})));
}

#[test]
fn the_selector_finds_what_serde_jsons_pointers_find() {
    const NAMES: [&str; 5] = ["a", "0", "1", "x/y", "é\n"];
    fn value(random: &mut fastrand::Rng, depth: u8) -> Value {
        match random.u8(..if depth == 0 { 3 } else { 7 }) {
            0 => Value::Null,
            1 => random.i32(..).into(),
            2 => random.choice(NAMES).into(),
            3 => (0..random.u8(..3)).map(|_| value(random, depth - 1)).collect(),
            _ => (0..4).map(|_| (random.choice(NAMES).unwrap(), value(random, depth - 1))).collect(),
        }
    }
    let mut random = fastrand::Rng::with_seed(16);
    for _ in 0..2000 {
        let mut pointer = |_| {
            (0..random.u8(1..4)).map(|_| format!("/{}", random.choice(NAMES).unwrap().replace('/', "~1"))).collect()
        };
        let pointers: Vec<String> = (0..6).map(&mut pointer).collect();
        let mut selector = Selector::default();
        let slots: Vec<_> = pointers.iter().map(|pointer| selector.add(pointer).unwrap()).collect();
        let frame = value(&mut random, 3);
        let (text, mut spans) = (format!("{frame:#}"), Vec::new());
        let found = selector.select(&text, &mut spans);
        for (pointer, slot) in pointers.iter().zip(slots) {
            let ours = found.json(slot).map_or(Value::Null, |json| json.parse().unwrap());
            assert_eq!(&ours, frame.pointer(pointer).unwrap_or(&Value::Null), "{pointer} in {frame}");
        }
    }
}
