//! What the model APIs are sent besides the conversation.

use serde_json::{Value, json};

use super::providers::strict;
use super::{MODEL_KINDS, agent};
use crate::support::chat;
use crate::support::files::attached;
use crate::support::{Gateway, Launch, Reply, Seen, Upstream, input, say, user, with};

async fn sent(kind: &'static str, keys: &str, request: &Value) -> Seen {
    let upstream = strict(kind, []).await;
    let gateway = Launch::new(&(agent(kind, &upstream) + keys)).env("KEY", "k-1").start().await;
    assert_eq!(gateway.run(request).await.text(), "ok");
    upstream.last()
}

fn with_parts(parts: Value) -> Value {
    input("t", &[json!({"id": "u", "role": "user", "content": parts})])
}

fn inline(kind: &str, mime_type: &str) -> Value {
    json!({"type": kind, "source": {"type": "data", "mimeType": mime_type, "value": "aGk="}})
}

#[tokio::test]
async fn each_api_gets_its_own_path_credential_and_fields() {
    let keys = "api_key_env = \"KEY\"\nmax_tokens = 99\nextra_body = { temperature = 0.5, tool_choice = \"auto\" }";
    let expected = [
        (
            "/v1/chat/completions",
            ("authorization", "Bearer k-1"),
            json!({
                "messages": [{"role": "user", "content": "hi"}], "max_tokens": 99, "stream_options": {"include_usage": true},
            }),
        ),
        (
            "/v1/responses",
            ("authorization", "Bearer k-1"),
            json!({
                "input": [{"type": "message", "role": "user", "content": "hi"}], "max_output_tokens": 99,
                "store": false, "include": ["reasoning.encrypted_content"],
            }),
        ),
        (
            "/v1/messages",
            ("x-api-key", "k-1"),
            json!({
                "messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}], "max_tokens": 99,
            }),
        ),
    ];
    for (kind, (path, (header, credential), body)) in MODEL_KINDS.into_iter().zip(expected) {
        let seen = sent(kind, keys, &say("t", "hi")).await;
        assert_eq!((seen.path.as_str(), seen.header(header)), (path, Some(credential)));
        assert_eq!(seen.body, with(body, json!({"model": "m", "stream": true, "temperature": 0.5})));
    }
}

#[tokio::test]
async fn context_and_state_follow_the_last_user_message_as_caller_data() {
    let data = json!({"context": [{"description": "open order", "value": "\"A-17\""}], "state": {"cart": 2}});
    let places = [
        ("/messages/0/content", "/messages/1/content", "hi"),
        ("/instructions", "/input/0/content", "hi"),
        ("/system", "/messages/0/content/1/text", ""),
    ];
    for (kind, (system, place, before)) in MODEL_KINDS.into_iter().zip(places) {
        let body = sent(kind, "instructions = \"Be brief.\"", &with(say("t", "hi"), data.clone())).await.body;
        let (said, data) = body.pointer(place).unwrap().as_str().unwrap().split_once("# Caller data").unwrap();
        assert_eq!((body.pointer(system).unwrap().as_str(), said.trim()), (Some("Be brief."), before));
        assert!(["open order", "\"A-17\"", "{\"cart\":2}"].iter().all(|text| data.contains(text)), "{data}");
    }
    let stateless =
        sent("openai-chat", "send_state = false", &with(say("t", "hi"), json!({"state": {"cart": 2}}))).await;
    assert_eq!(stateless.said(), ["user: hi"]);
}

#[tokio::test]
async fn the_providers_tools_come_first_and_keep_their_names() {
    let keys = "extra_body = { tools = [{ type = \"hosted\", name = \"search\" }] }";
    let tools = json!({"tools": [{"name": "search"}, {"name": "pick", "description": "d", "parameters": {}}]});
    let expected = [
        json!({"type": "function", "function": {"name": "pick", "description": "d", "parameters": {}}}),
        json!({"type": "function", "name": "pick", "description": "d", "parameters": {}, "strict": false}),
        json!({"name": "pick", "description": "d", "input_schema": {"type": "object"}}),
    ];
    for (kind, tool) in MODEL_KINDS.into_iter().zip(expected) {
        let mut request = say("t", "hi");
        request["tools"] = tools["tools"].clone();
        assert_eq!(sent(kind, keys, &request).await.body["tools"], json!([{"type": "hosted", "name": "search"}, tool]));
    }
}

#[tokio::test]
async fn a_client_sets_only_the_fields_that_the_operator_lists() {
    let request = with(say("t", "hi"), json!({"forwardedProps": {"temperature": 1, "top_p": 1, "model": "big"}}));
    let fields = async |keys| {
        let body = sent("openai-chat", keys, &request).await.body;
        json!([body["temperature"], body["top_p"], body["model"]])
    };
    assert_eq!(fields("").await, json!([null, null, "m"]));
    assert_eq!(fields("forwarded_props = [\"temperature\", \"model\"]").await, json!([1, null, "m"]));
}

#[tokio::test]
async fn options_for_strict_chat_servers() {
    let keys = "include_usage = false\nalternate_roles = true\nidentify_user = true";
    let request = input("t", &[user("u1", "a"), user("u2", "b")]);
    let seen = sent("openai-chat", keys, &request).await;
    assert_eq!(seen.said(), ["user: a", "assistant: (no answer)", "user: b"]);
    assert_eq!(seen.body["stream_options"], Value::Null);
    assert_eq!(seen.body["safety_identifier"].as_str().unwrap().len(), 32);
}

#[tokio::test]
async fn media_takes_each_apis_form_and_the_rest_is_named() {
    const URL: &str = "https://example.com/a";
    let request = with_parts(json!([
        inline("image", "IMAGE/JPG"),
        {"type": "image", "source": {"type": "url", "value": URL}},
        with(inline("document", "application/pdf"), json!({"metadata": {"filename": "a.pdf"}})),
        inline("document", "text/csv; charset=utf-8"),
        json!({"type": "audio", "source": {"type": "data", "mimeType": "audio/mpeg", "value": "AAAA"}}),
        attached("a.tif", "image/tiff", b"II*\0"),
        attached("a.mp4", "video/mp4", b"\0\0\0\x18ftypmp42"),
    ]));
    let [sound, tiff, film] = ["audio/mpeg", "a.tif", "a.mp4"]
        .map(|name| format!("[The attached file ({name}) could not be read: its format is not supported.]"));
    let (jpeg, pdf, csv) =
        ("data:image/jpeg;base64,aGk=", "data:application/pdf;base64,aGk=", "Attached file (text/csv):\nhi");
    let expected = [
        (
            "/messages/0/content",
            json!([
                {"type": "image_url", "image_url": {"url": jpeg}},
                {"type": "image_url", "image_url": {"url": URL}},
                {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}},
                {"type": "text", "text": csv},
                {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "mp3"}},
                {"type": "text", "text": tiff},
                {"type": "text", "text": film},
            ]),
        ),
        (
            "/input/0/content",
            json!([
                {"type": "input_image", "detail": "auto", "image_url": jpeg},
                {"type": "input_image", "detail": "auto", "image_url": URL},
                {"type": "input_file", "filename": "a.pdf", "file_data": pdf},
                {"type": "input_text", "text": csv},
                {"type": "input_text", "text": sound},
                {"type": "input_text", "text": tiff},
                {"type": "input_text", "text": film},
            ]),
        ),
        (
            "/messages/0/content",
            json!([
                {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": "aGk="}},
                {"type": "image", "source": {"type": "url", "url": URL}},
                {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "aGk="}},
                {"type": "text", "text": csv},
                {"type": "text", "text": sound},
                {"type": "text", "text": tiff},
                {"type": "text", "text": film},
            ]),
        ),
    ];
    for (kind, (place, parts)) in MODEL_KINDS.into_iter().zip(expected) {
        assert_eq!(sent(kind, "", &request).await.body.pointer(place), Some(&parts), "{kind}");
    }
}

#[tokio::test]
async fn an_image_that_the_model_refuses_does_not_end_the_thread() {
    let upstream = Upstream::start(|seen| match seen.body.to_string().contains("image_url") {
        true => Reply::json(500, &json!({"error": {"message": "image input is not supported"}})),
        false => chat::text("ok"),
    });
    let upstream = upstream.await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let request = with_parts(json!([{"type": "text", "text": "look"}, inline("image", "image/png")]));
    assert_eq!(gateway.run(&request).await.text(), "ok");
    assert_eq!(
        upstream.last().said(),
        ["user: look\n[The attached file (image/png) could not be read: it was refused.]"]
    );
    assert_eq!(gateway.run(&say("t", "again")).await.text(), "ok");
}

#[tokio::test]
async fn extra_body_cannot_replace_the_conversation() {
    let config = "[agents.a]\nurl = \"http://127.0.0.1:1\"\nmodel = \"m\"\nextra_body = { messages = [] }";
    let (passed, output) = Launch::new(config).output(&["check"]).await;
    assert!(!passed && output.contains("gateway.toml:4: agents.a.extra_body: cannot set `messages`"), "{output}");
}
