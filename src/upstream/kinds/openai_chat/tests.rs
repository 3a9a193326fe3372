use serde_json::{Value, json};

use super::ChatDecoder;
use crate::upstream::Framing;
use crate::upstream::kinds::model::testing::{check_captures, check_llama_cpp, reply, sse};
use crate::upstream::testing::{Stream, decode};

fn decoder() -> ChatDecoder {
    ChatDecoder::new(reply(), false)
}

fn chunks(chunks: &[Value]) -> Stream {
    decode(Framing::Sse, (sse(chunks) + "data: [DONE]\n\n").as_bytes(), decoder)
}

fn deltas(deltas: impl IntoIterator<Item = Value>) -> Stream {
    chunks(&deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect::<Vec<_>>())
}

#[test]
fn llama_cpps_streams_add_up() {
    check_llama_cpp("openai-chat", decoder);
}

#[test]
#[cfg_attr(not(shared_captures), ignore = "needs ../shared/captures")]
fn every_capture_adds_up() {
    check_captures("openai-chat", decoder);
}

#[test]
fn calls_are_told_apart_in_every_dialect() {
    let piece = |index: Option<u32>, id: &str, name: &str, arguments: Value| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let (one, two) = (|| json!("{\"q\":1}"), || json!("{\"q\":2}"));
    let dialects = [
        ("no ids or indexes", vec![piece(None, "", "f", one()), piece(None, "", "f", two())]),
        ("one id for both", vec![piece(Some(0), "c", "f", one()), piece(Some(1), "c", "f", two())]),
        ("objects", vec![piece(Some(0), "a", "f", json!({"q": 1})), piece(Some(1), "b", "f", json!({"q": 2}))]),
        (
            "interleaved from index 1",
            vec![
                piece(Some(1), "a", "f", json!("{\"q\"")),
                piece(Some(2), "b", "f", json!("{\"q\"")),
                piece(Some(1), "", "", json!(":1}")),
                piece(Some(2), "", "", json!(":2}")),
            ],
        ),
        (
            "id and name repeated, or late",
            vec![
                piece(Some(0), "a", "f", json!("{\"q\"")),
                piece(Some(0), "a", "f", json!(":1}")),
                piece(Some(1), "b", "", json!("{\"q\"")),
                piece(Some(1), "", "f", json!(":2}")),
            ],
        ),
    ];
    for (dialect, pieces) in dialects {
        let calls: Vec<_> = deltas(pieces).calls().into_iter().map(|[_, name, arguments]| name + &arguments).collect();
        assert_eq!(calls, ["f{\"q\":1}", "f{\"q\":2}"], "{dialect}");
    }
    assert_eq!(deltas([piece(Some(0), "a", "f", json!("null"))]).calls(), [["a", "f", "{}"]]);
    assert_eq!(deltas([piece(Some(0), "a", "", one())]).ending(), "malformed");
}

#[test]
fn leading_think_tags_are_reasoning_however_they_are_cut() {
    let cases = [
        ("\n<think>a<b </ é</think>\n\nSo <think>", "a<b </ é", "So <think>"),
        ("<think>cut </thi", "cut </thi", ""),
        (" <thing>", "", " <thing>"),
        ("<thi", "", "<thi"),
    ];
    for (content, reasoning, text) in cases {
        let characters: Vec<char> = content.chars().collect();
        for size in [1, 3, 99] {
            let stream = deltas(characters.chunks(size).map(|piece| json!({"content": String::from_iter(piece)})));
            assert_eq!((stream.reasoning().as_str(), stream.text().as_str()), (reasoning, text));
        }
    }
}

#[test]
fn usage_is_the_last_count_with_reasoning_inside_the_output() {
    let usage = |completion: u32, total: u32| {
        json!({"usage": {
            "prompt_tokens": 307, "completion_tokens": completion, "total_tokens": total,
            "prompt_cache_hit_tokens": 7, "completion_tokens_details": {"reasoning_tokens": 227},
        }})
    };
    let expected = json!([{
        "model": "m", "inputTokens": 307, "outputTokens": 253, "totalTokens": 560,
        "reasoningTokens": 227, "cachedInputTokens": 7,
    }]);
    assert_eq!(chunks(&[usage(230, 537), usage(253, 560)]).last()["usage"], expected);
    assert_eq!(chunks(&[usage(26, 560)]).last()["usage"], expected);
    assert_eq!(chunks(&[json!({"usage": {"prompt_tokens": "many"}})]).last()["usage"], Value::Null);
}

#[test]
fn only_the_first_choice_is_read() {
    let choice = |index: u32, text: &str| json!({"choices": [{"index": index, "delta": {"content": text}}]});
    assert_eq!(chunks(&[choice(0, "a"), choice(1, "x"), choice(0, "b")]).text(), "ab");
}

#[test]
fn an_answer_that_is_not_streamed_is_read_too() {
    let whole = json!({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]});
    let stream = decode(Framing::Whole, whole.to_string().as_bytes(), decoder);
    assert_eq!((stream.text().as_str(), stream.ending()), ("Hi", "success"));
}
