//! Tools, history and fields take the form that the provider accepts.

use super::*;
use crate::support::chat::{self, chunk};
use crate::support::{say, tool_result, user, with};

/// A thread with a call in its history gets an answer, with nothing left out, and its next turn takes one request.
/// Returns that request.
async fn mended(kind: &'static str, keys: &str, more: Value, words: &'static str, objects: fn(&Seen) -> bool) -> Seen {
    let keys = format!("history = 'client'\n{keys}");
    let (gateway, upstream) = provider(kind, &keys, move |seen| objects(seen).then(|| refusal(400, words))).await;
    let call = "chatcmpl-tool-0123456789abcdef0123456789abcdef";
    let mut held = vec![user("u0", "zero"), user("u1", "go"), calling("a1", call), tool_result("r1", call, "found")];
    for (id, is_first) in [("u2", true), ("u3", false)] {
        held.push(user(id, "next"));
        let (stream, requests) = counted(&gateway, &upstream, &with(input("t", &held), more.clone())).await;
        assert_eq!((stream.text().as_str(), warnings(&stream), requests > 1), ("ok", Value::Null, is_first), "{kind}");
        held = stream.messages(held);
    }
    assert!(has(&upstream.last(), "zero") && has(&upstream.last(), "found"));
    upstream.last()
}

fn has_calls(seen: &Seen) -> bool {
    ["tool_calls", "function_call", "tool_use"].iter().any(|mark| has(seen, mark))
}

#[tokio::test]
async fn calls_are_told_as_text_where_a_provider_wants_tools_or_signatures_with_them() {
    for kind in MODEL_KINDS {
        mended(kind, "", json!({}), "toolConfig must be defined", |seen| has_calls(seen) && !has(seen, "\"tools\""))
            .await;
    }
    mended("openai-chat", "", json!({"tools": [{"name": "find"}]}), "missing a thought_signature", has_calls).await;
}

#[tokio::test]
async fn call_ids_and_roles_take_the_strictest_form() {
    let seen = mended("openai-chat", "", json!({}), "bad id", |seen| has(seen, "chatcmpl-tool")).await;
    let id = &seen.body["messages"][2]["tool_calls"][0]["id"];
    assert!(id.as_str().unwrap().len() == 9 && *id == seen.body["messages"][3]["tool_call_id"]);

    let has_two_users = |seen: &Seen| seen.said().windows(2).any(|pair| pair.iter().all(|m| m.starts_with("user")));
    assert!(has_calls(&mended("openai-chat", "", json!({}), "roles must alternate", has_two_users).await));

    let has_system = |seen: &Seen| has(seen, "\"system\"");
    let seen =
        mended("openai-chat", "instructions = 'Be brief.'", json!({}), "System role not supported", has_system).await;
    assert_eq!(seen.said()[0], "user: Be brief.\nzero");
}

#[tokio::test]
async fn fields_that_the_gateway_adds_give_way() {
    mended("openai-responses", "", json!({}), "Encrypted content is not supported", |seen| has(seen, "\"include\""))
        .await;
    mended("openai-chat", "", json!({}), "extra input: stream_options", |seen| has(seen, "stream_options")).await;
    let words = "Use 'max_completion_tokens' instead";
    let seen = mended("openai-chat", "max_tokens = 9", json!({}), words, |seen| has(seen, "\"max_tokens\"")).await;
    assert_eq!(seen.body["max_completion_tokens"], 9);
}

#[tokio::test]
async fn a_schema_is_simplified_for_a_provider_that_knows_few_keywords() {
    let schema =
        json!({"$schema": "draft", "type": "object", "properties": {"q": {"type": "string", "format": "uri"}}});
    let tools = json!({"tools": [{"name": "find", "parameters": schema}]});
    let seen = mended("openai-chat", "", tools, "Unknown name", |seen| has(seen, "$schema")).await;
    assert_eq!(seen.body["tools"][0]["function"]["parameters"]["properties"], json!({"q": {"type": "string"}}));
}

fn lacks_reasoning(seen: &Seen) -> bool {
    let mut messages = seen.body["messages"].as_array().unwrap().iter();
    messages.any(|message| message["role"] == "assistant" && message["reasoning_content"].is_null())
}

#[tokio::test]
async fn reasoning_goes_back_on_every_message_where_there_are_tools() {
    let words = "The `reasoning_content` in the thinking mode must be passed back";
    let tools = json!({"tools": [{"name": "find"}]});
    mended("openai-chat", "", tools.clone(), words, lacks_reasoning).await;

    let thinking = || Reply::sse().data(chunk(json!({"reasoning_content": "hm"}))).token("ok").done();
    let upstream =
        Upstream::start(move |seen| if lacks_reasoning(seen) { refusal(400, words) } else { thinking() }).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    for text in ["hello", "next"] {
        assert_eq!(counted(&gateway, &upstream, &with(say("t", text), tools.clone())).await.1, 1);
    }
    assert_eq!(upstream.last().body["messages"][1]["reasoning_content"], "hm");
}

#[tokio::test]
async fn a_tool_has_an_object_at_its_root_and_no_empty_description() {
    let variant = |name: &str| json!({"type": "object", "properties": {name: {"type": "string"}}, "required": [name]});
    let tools =
        json!({"tools": [{"name": "find", "description": "", "parameters": {"anyOf": [variant("id"), variant("q")]}}]});
    let places = ["/tools/0/function/parameters", "/tools/0/parameters", "/tools/0/input_schema"];
    for (kind, place) in MODEL_KINDS.into_iter().zip(places) {
        let (gateway, upstream) = provider(kind, "", |_| None).await;
        gateway.run(&with(say("t", "hi"), tools.clone())).await;
        let properties = json!({"id": {"type": "string"}, "q": {"type": "string"}});
        let expected = json!({"type": "object", "properties": properties, "required": []});
        assert_eq!(upstream.last().body.pointer(place), Some(&expected));
        assert!(!has(&upstream.last(), "description"));
    }
}

#[tokio::test]
async fn a_media_type_follows_the_bytes_and_a_file_of_no_use_is_reported() {
    const JPEG: &str = "/9j/4AAQSkZJRgABAQAAAQABAAA=";
    let word = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
    let document = json!({"type": "document", "source": {"type": "data", "mimeType": word, "value": "UEsDBBQAAAA="}});
    for kind in MODEL_KINDS {
        let (gateway, upstream) = provider(kind, "", |_| None).await;
        let stream = gateway.run(&showing("u1", &[image(JPEG), document.clone()])).await;
        assert!(has(&upstream.last(), "image/jpeg") && !has(&upstream.last(), "image/png"), "{kind}");
        assert_eq!(warnings(&stream), json!([{"code": "media_unsupported", "messageId": "u1", "part": 2}]));
    }
}

#[tokio::test]
async fn the_callers_pseudonym_joins_the_operators_fields() {
    let keys = "identify_user = true\nextra_body = { metadata = { team = 'blue' }, safety_identifier = 'all' }";
    for (kind, place) in MODEL_KINDS.into_iter().zip(["/safety_identifier", "/safety_identifier", "/metadata/user_id"])
    {
        let (gateway, upstream) = provider(kind, keys, |_| None).await;
        gateway.run(&say("t", "hi")).await;
        let seen = upstream.last();
        assert_eq!(seen.body.pointer(place).unwrap().as_str().unwrap().len(), 32);
        assert_eq!(seen.body["metadata"]["team"], "blue");
        assert_eq!(seen.body.to_string().len(), seen.bytes.len(), "no key is written twice");
    }
}

#[tokio::test]
async fn the_tool_for_suggestions_is_forced_where_the_model_allows_that() {
    const NAME: &str = "copilotkitSuggest";
    let chats_choice = json!({"type": "function", "function": {"name": NAME}});
    let request =
        with(say("t", "hi"), json!({"tools": [{"name": NAME}], "forwardedProps": {"toolChoice": chats_choice}}));
    let cases = [
        ("openai-chat", "", chats_choice),
        ("openai-responses", "", json!({"type": "function", "name": NAME})),
        ("anthropic", "", json!({"type": "tool", "name": NAME})),
        ("anthropic", "extra_body = { thinking = { type = 'adaptive' } }", Value::Null),
        ("openai-chat", "instructions = 'unforced'", Value::Null),
    ];
    for (kind, keys, choice) in cases {
        let objection = |seen: &Seen| (has(seen, "unforced") && has(seen, "tool_choice")).then(|| refusal(400, "no"));
        let (gateway, upstream) = provider(kind, keys, objection).await;
        assert_eq!(gateway.run(&request).await.text(), "ok");
        assert_eq!(upstream.last().body["tool_choice"], choice, "{kind} {keys}");
    }
}
