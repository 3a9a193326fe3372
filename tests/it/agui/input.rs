use serde_json::{Value, json};

use crate::support::*;

fn tool(name: &str) -> Value {
    json!({"name": name, "description": "", "parameters": {"type": "object"}})
}

#[tokio::test]
async fn invalid_input_is_refused_with_its_field() {
    let gateway = Gateway::start("").await;
    let message = |message: Value| json!({"messages": [user("ok", "fine"), message]});
    let part = |part: Value| message(json!({"role": "user", "content": [part]}));
    let cases = [
        (json!({"threadId": 7}), "threadId"),
        (json!({"runId": " "}), "runId"),
        (json!({"protocolVersion": "2.0"}), "protocolVersion"),
        (json!({"messages": "hi"}), "messages"),
        (message(json!({"role": "robot", "content": "x"})), "messages[1].role"),
        (message(json!({"role": "user"})), "messages[1].content"),
        (message(json!({"role": "user", "content": 3})), "messages[1].content"),
        (message(json!({"role": "tool", "content": "x"})), "messages[1].toolCallId"),
        (
            message(json!({"role": "assistant", "toolCalls": [{"id": "c", "function": {}}]})),
            "messages[1].toolCalls[0].function.name",
        ),
        (
            part(json!({"type": "image", "source": {"type": "data", "value": "AA=="}})),
            "messages[1].content[0].source.mimeType",
        ),
        (json!({"tools": [tool("a"), tool("a")]}), "tools[1].name"),
        (json!({"tools": [tool("no spaces")]}), "tools[0].name"),
        (json!({"resume": [{"interruptId": "i", "status": "maybe"}]}), "resume[0].status"),
    ];
    for (change, field) in cases {
        let answer = gateway.post("/v1/ag-ui", &with(say("t", "hi"), change)).await;
        assert_eq!(answer.refusal(), (422, "INVALID_INPUT"), "{field}");
        assert!(answer.json["error"]["message"].as_str().unwrap().starts_with(&format!("{field} ")), "{}", answer.text);
    }
    for body in ["", "{", "[]", "null", "\u{0}", &"[".repeat(100_000)] {
        assert_eq!(gateway.post_bytes("/v1/ag-ui", body.to_owned()).await.status, 422);
    }
    let form =
        gateway.request("POST", "/v1/ag-ui").header("content-type", "text/plain").body(say("t", "hi").to_string());
    assert_eq!(Answer::to(form).await.status, 415);
    assert_eq!(gateway.get("/v1/threads/t").await.status, 404);
}

#[tokio::test]
async fn client_tools_may_reach_each_limit_but_not_pass_it() {
    let gateway = Gateway::start("").await;
    let schema = |size: usize| json!({"description": "x".repeat(size - r#"{"description":""}"#.len())});
    let cases: [(usize, &dyn Fn(usize) -> Value); 4] = [
        (64, &|count| (0..count).map(|n| tool(&format!("t{n}"))).collect()),
        (64, &|length| json!([tool(&"n".repeat(length))])),
        (4096, &|length| json!([{"name": "t", "description": "é".repeat(length)}])),
        (16 * 1024, &|size| json!([{"name": "t", "parameters": schema(size)}])),
    ];
    for (limit, tools) in cases {
        for (size, status) in [(limit, 200), (limit + 1, 422)] {
            assert_eq!(
                gateway.post("/v1/ag-ui", &with(input("t", &[]), json!({"tools": tools(size)}))).await.status,
                status
            );
        }
    }
}

#[tokio::test]
async fn whatever_a_browser_stringifies_is_ordinary_input() {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let body = r#"{"threadId": "a/b \n?#%\u0000", "runId": "r\r\ndata: x", "protocolVersion": "1.7", "parentRunId": null,
        "state": null, "tools": null, "context": null, "resume": null, "future": [1e308], "forwardedProps": {"n": -0.0},
        "messages": [{"id": null, "role": "User", "name": null, "content": "cut \ud83d, nul \u0000, \u2028"}]}"#;
    let request = gateway.request("POST", "/v1/ag-ui").header("content-type", "Application/JSON; charset=utf-8");
    let stream = Answer::to(request.body(format!("\u{feff}{}\r\n", body.replace('\n', "\r\n")))).await.stream(true);
    assert_eq!(stream.text(), "re: cut \u{fffd}, nul \0, \u{2028}");
    assert_eq!(stream.last()["runId"], "r\r\ndata: x");
    assert_eq!(gateway.thread("a%2Fb%20%0A%3F%23%25%00").await["id"], "a/b \n?#%\0");
    gateway.logs("outcome").await;
    assert_eq!(gateway.log().lines().count(), 1, "ids stay on their line of the log");
}

#[tokio::test]
async fn a_client_tool_never_replaces_the_operators() {
    let (upstream, _) = chat::echo().await;
    let own = "server_tools = ['refund']\n[[agents.chat.remote_tools]]\nname = 'pick'\ndescription = 'ours'\n";
    for (allowed, offered) in [(true, json!([["pick", "ours"], ["theirs", ""]])), (false, json!([["pick", "ours"]]))] {
        let gateway = Gateway::start(&format!("{}allow_client_tools = {allowed}\n{own}", chat::agent(&upstream))).await;
        gateway.run(&with(say("t", "hi"), json!({"tools": [tool("refund"), tool("pick"), tool("theirs")]}))).await;
        let sent = upstream.last().body["tools"].as_array().unwrap().clone();
        let summary = |tool: &Value| {
            json!([tool["function"]["name"], tool["function"]["description"].as_str().unwrap_or_default()])
        };
        assert_eq!(sent.iter().map(summary).collect::<Value>(), offered);
        gateway.logs("outcome").await;
        assert_eq!(gateway.log().contains("tool=\"refund\""), allowed);
    }
}

#[tokio::test]
async fn media_passes_as_far_as_the_operator_and_the_model_allow() {
    let upstream = Upstream::start(|_| chat::text("seen")).await;
    let image = |kind: &str, value: &str| json!({"type": "image", "source": {"type": kind, "value": value, "mimeType": "image/png"}});
    let content = json!([
        {"type": "text", "text": "look"},
        image("data", "AAAA"),
        {"type": "binary", "mimeType": "image/gif", "data": "BBBB"},
        image("url", "https://example.com/a.png"),
        image("url", "http://example.com/plain.png"),
        image("file", "file-of-the-provider"),
        {"type": "video", "source": {"type": "data", "value": "CCCC", "mimeType": "video/mp4"}},
        {"type": "hologram"},
    ]);
    let inline = ["data:image/png;base64,AAAA", "data:image/gif;base64,BBBB"];
    let cases = [
        ("", [&inline[..], &["https://example.com/a.png"]].concat()),
        ("allow_url_parts = false", inline.to_vec()),
        ("media = []", vec![]),
    ];
    for (setting, passed) in cases {
        let gateway = Gateway::start(&(chat::agent(&upstream) + setting)).await;
        assert_eq!(
            gateway.run(&input("t", &[json!({"id": "u", "role": "user", "content": content})])).await.text(),
            "seen"
        );
        let sent = upstream.last().body["messages"][0]["content"].clone();
        let urls: Vec<_> =
            sent.as_array().into_iter().flatten().filter_map(|part| part["image_url"]["url"].as_str()).collect();
        assert_eq!(urls, passed);
        gateway.logs("outcome").await;
        assert!(!sent.to_string().contains("provider") && gateway.log().contains("skipped a content part"));
    }
}

#[tokio::test]
async fn media_that_the_model_refuses_does_not_break_the_thread() {
    let blind = |seen: &Seen| match seen.body.to_string().contains("image_url") {
        true => Reply::json(400, &json!({"error": {"message": "no vision"}})),
        false => chat::text("fine"),
    };
    let upstream = Upstream::start(blind).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let content =
        json!([{"type": "text", "text": "look"}, {"type": "binary", "mimeType": "image/png", "data": "AAAA"}]);
    let stream = gateway.run(&input("t", &[json!({"id": "u", "role": "user", "content": content})])).await;
    let warnings = json!([{"code": "media_refused", "messageId": "u", "part": 1}]);
    assert_eq!((stream.text().as_str(), &stream.last()["metadata"]["warnings"]), ("fine", &warnings));
    assert_eq!(gateway.run(&say("t", "never mind")).await.text(), "fine");
}

#[tokio::test]
async fn skipped_parts_take_one_log_line_for_each_cause() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let insecure = json!({"type": "image", "source": {"type": "url", "value": "http://example.com/a.png"}});
    let parts = [json!({"type": "text", "text": "hi"}), json!({"type": "hologram"}), insecure];
    let content: Vec<_> = parts.iter().cycle().take(300).collect();
    gateway.run(&input("t", &[json!({"role": "user", "content": content})])).await;
    gateway.logs("outcome").await;
    let log = gateway.log();
    assert_eq!((log.matches("skipped a content part").count(), log.matches("count=100").count()), (2, 2));
}

#[tokio::test]
async fn a_legacy_part_with_a_stray_source_survives_the_store() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let part = json!({"type": "binary", "mimeType": "image/png", "data": "AQID", "source": "camera"});
    gateway.run(&input("t", &[json!({"role": "user", "content": [part]})])).await;
    gateway.run(&say("t", "and again")).await;
    assert_eq!(upstream.last().body["messages"][0]["content"][0]["image_url"]["url"], "data:image/png;base64,AQID");
}
