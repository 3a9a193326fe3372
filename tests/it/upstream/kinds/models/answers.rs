//! Sources, media and reasoning reach the page, and no failure passes for an empty answer.

use super::*;
use crate::support::chat::chunk;
use crate::support::{contents, say};

const PNG: &str = "iVBORw0KGgoAAAANSUhEUg==";
const URL: &str = "https://example.com/a";

fn deltas(deltas: &[Value]) -> Reply {
    deltas.iter().cloned().map(chunk).fold(Reply::sse(), Reply::data).done()
}

/// The thread after `reply`, which the page and the store must agree on. The model can be asked again afterwards.
async fn thread_after(kind: &'static str, keys: &str, reply: Reply) -> Vec<Value> {
    let (mut gateway, upstream) = answering(kind, keys, [reply]).await;
    let request = say("t", "hi");
    let stream = gateway.run(&request).await;
    assert_eq!(stream.ending(), "success");
    gateway.crash_and_restart().await;
    let stored = gateway.messages("t").await;
    let (activities, others): (Vec<_>, Vec<_>) = stored.iter().cloned().partition(|m| m["role"] == "activity");
    let shown = stream.messages(request["messages"].as_array().unwrap().clone());
    assert_eq!(contents(&shown), contents(&others));
    let content = |holder: &Value| holder["content"].clone();
    assert!(stream.all("ACTIVITY_SNAPSHOT").into_iter().map(content).eq(activities.iter().map(content)));
    assert_eq!(gateway.run(&say("t", "more")).await.text(), "ok");
    assert!(!has(&upstream.last(), PNG));
    stored
}

fn activities(thread: &[Value], activity_type: &str) -> Vec<Value> {
    thread.iter().filter(|m| m["activityType"] == activity_type).map(|m| m["content"].clone()).collect()
}

#[tokio::test]
async fn sources_take_one_form() {
    let annotation = json!({"type": "url_citation", "url": URL, "title": "A"});
    let perplexity = json!({"citations": [URL], "search_results": [{"url": URL, "title": "A"}], "choices": []});
    let citation = json!({"type": "web_search_result_location", "url": URL, "title": "A", "encrypted_index": "e"});
    let cited = json!({"type": "content_block_delta", "delta": {"type": "citations_delta", "citation": citation}});
    let streamed = json!({"type": "response.output_text.annotation.added", "annotation": annotation});
    let (responses, anthropic) = (Script("openai-responses"), Script("anthropic"));
    let replies = [
        ("openai-chat", Reply::sse().data(&perplexity).token("So").data(&perplexity).done()),
        (
            "openai-chat",
            deltas(&[json!({"content": "So", "annotations": [{"type": "url_citation", "url_citation": annotation}]})]),
        ),
        (
            "openai-responses",
            items(&[json!({"type": "message", "content": [{"text": "So", "annotations": [annotation]}]})]),
        ),
        ("openai-responses", responses.end(responses.begin("a", &["So"]).data(streamed), &[])),
        ("anthropic", anthropic.end(anthropic.begin("a", &["So"]).data(&cited).data(&cited), &[])),
    ];
    for (kind, reply) in replies {
        let thread = thread_after(kind, "", reply).await;
        let expected = json!({"messageId": thread[1]["id"], "sources": [{"url": URL, "title": "A"}]});
        assert_eq!((contents(&thread)[1], activities(&thread, "sources")), ("So", vec![expected]), "{kind}");
    }
}

#[tokio::test]
async fn numbered_sources_keep_their_places_and_only_web_addresses_are_links() {
    let reply = Reply::sse().token("[3]").data(json!({"citations": [URL, URL, "javascript:run()"]})).done();
    let sources = activities(&thread_after("openai-chat", "", reply).await, "sources");
    assert_eq!(sources[0]["sources"], json!([{"url": URL}, {"url": URL}, {"title": "javascript:run()"}]));
}

#[tokio::test]
async fn generated_images_take_one_form() {
    let url = json!({"url": format!("data:image/png;base64,{PNG}")});
    let replies = [
        ("openai-chat", deltas(&[json!({"images": [{"type": "image_url", "image_url": url}]})])),
        ("openai-chat", deltas(&[json!({"content": [{"type": "image_url", "image_url": url}]})])),
        (
            "openai-responses",
            items(&[json!({"type": "image_generation_call", "id": "g", "status": "completed", "result": PNG})]),
        ),
    ];
    for (kind, reply) in replies {
        let thread = thread_after(kind, "", reply).await;
        assert_eq!(activities(&thread, "media"), [image(PNG)], "{kind}");
        assert_eq!(json!(thread).to_string().matches(PNG).count(), 1);
    }
}

#[tokio::test]
async fn spoken_answers_have_their_words_and_their_sound() {
    let piece = |words: &str, data: &str| json!({"audio": {"transcript": words, "data": data}});
    let thread = thread_after("openai-chat", "", deltas(&[piece("Hel", "AAE="), piece("lo", "AgM=")])).await;
    let sound = json!({"type": "audio", "source": {"type": "data", "value": "AAECAw==", "mimeType": "audio/pcm"}});
    assert_eq!((contents(&thread)[1], activities(&thread, "media")), ("Hello", vec![sound]));
}

#[tokio::test]
async fn text_before_a_lone_closing_tag_is_reasoning() {
    let pieces = |texts: &[&str]| deltas(&texts.iter().map(|text| json!({"content": text})).collect::<Vec<_>>());
    for texts in [&["thought</think>Seven."][..], &["thou", "ght</th", "ink>", "\n\n", "Seven."]] {
        let thread = thread_after("openai-chat", "", pieces(texts)).await;
        assert_eq!((contents(&thread), &thread[1]["role"]), (vec!["hi", "thought", "Seven."], &json!("reasoning")));

        let (gateway, _upstream) = answering("openai-chat", "starts_thinking = true", [pieces(texts)]).await;
        let stream = gateway.run(&say("t", "hi")).await;
        assert_eq!((stream.reasoning().as_str(), stream.text().as_str()), ("thought", "Seven."));
    }
    let thread = thread_after("openai-chat", "", pieces(&["End it with `", "</think>`."])).await;
    assert_eq!(contents(&thread), ["hi", "End it with `</think>`."]);
}

#[tokio::test]
async fn a_call_stays_one_call_when_its_ids_change_or_its_arguments_repeat() {
    let piece = |id: &str, name: &str, arguments: &str| json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let whole = r#"{"q":"}\""}"#;
    let (start, end) = whole.split_at(7);
    let dialects = [
        vec![piece("a", "f", start), piece("b", "", end)],
        vec![piece("a", "f", start), piece("b", "f", end)],
        vec![piece("a", "f", start), piece("", "", end), piece("a", "f", whole)],
        vec![piece("a", "f", whole), piece("", "", r#"{"q": "}\""}"#)],
        vec![piece("a", "f", whole), piece("", "", start), piece("", "", end)],
        vec![piece("a", "f", "{}"), piece("", "", start), piece("", "", end)],
    ];
    let (gateway, _upstream) = answering("openai-chat", "", dialects.iter().map(|pieces| deltas(pieces))).await;
    for dialect in 0..dialects.len() {
        assert_eq!(
            gateway.run(&say(&dialect.to_string(), "hi")).await.calls(),
            [["a", "f", whole]],
            "dialect {dialect}"
        );
    }
}

#[tokio::test]
async fn an_empty_answer_with_an_unusual_finish_is_a_failure() {
    let cases = [
        ("", json!({"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}), "malformed"),
        ("", json!({"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}), "malformed"),
        ("", json!({"finish_reason": "tool_calls"}), "malformed"),
        ("", json!({"finish_reason": "SAFETY"}), "content_filter"),
        ("", json!({"finish_reason": "stop"}), "success"),
        ("Hi", json!({"finish_reason": "all done"}), "success"),
    ];
    let replies =
        cases.iter().map(|(text, end, _)| Reply::sse().token(text).data(json!({"choices": [end]})).data("[DONE]"));
    let (gateway, _upstream) = answering("openai-chat", "", replies).await;
    for (thread, (_, end, ending)) in cases.iter().enumerate() {
        assert_eq!(gateway.run(&say(&thread.to_string(), "hi")).await.ending(), *ending, "{end}");
    }
}

#[tokio::test]
async fn an_answer_that_is_not_streamed_is_read_too() {
    let message = json!({"type": "message", "content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"});
    let response = json!({"object": "response", "status": "completed", "output": [message]});
    for (kind, whole) in [("anthropic", message), ("openai-responses", response)] {
        assert_eq!(contents(&thread_after(kind, "", Reply::json(200, &whole)).await), ["hi", "Hi"]);
    }
}

#[tokio::test]
async fn whatever_a_decoder_holds_back_counts_towards_the_output_limit() {
    let bulk = "A".repeat(8 << 10);
    let anthropic_delta = |delta: Value| json!({"type": "content_block_delta", "delta": delta});
    let floods = [
        ("openai-chat", chunk(json!({"tool_calls": [{"index": 0, "id": "c", "function": {"arguments": bulk}}]}))),
        ("openai-chat", chunk(json!({"reasoning_details": [{"type": "reasoning.encrypted", "data": bulk}]}))),
        ("openai-chat", chunk(json!({"thinking_blocks": [{"type": bulk, "signature": "s"}]}))),
        ("openai-chat", chunk(json!({"audio": {"data": bulk}}))),
        ("openai-chat", chunk(json!({"annotations": [{"title": bulk}]}))),
        ("openai-responses", json!({"type": "response.output_item.added", "item": {"type": "reasoning", "id": bulk}})),
        ("anthropic", anthropic_delta(json!({"type": "signature_delta", "signature": bulk}))),
        ("anthropic", anthropic_delta(json!({"type": "compaction_delta", "content": bulk}))),
    ];
    for (case, (kind, frame)) in floods.into_iter().enumerate() {
        let reply = Reply::sse().endless(format!("data: {frame}\n\n"));
        let (gateway, _upstream) = answering(kind, "[limits]\nrun_output_size = '256KiB'", [reply]).await;
        assert_eq!(gateway.run(&say("t", "hi")).await.ending(), "output_too_large", "case {case}");
    }
}
