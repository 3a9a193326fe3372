//! What a provider objects to is found, left out and remembered, and nothing else is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::*;
use crate::support::{Launch, contents, say, user, with};
use crate::upstream::kinds::agent_at;

#[tokio::test]
async fn a_refused_message_costs_only_its_own_turn_however_it_is_refused() {
    let refusals: [fn() -> Reply; 7] = [
        || refusal(400, "content_filter"),
        || refusal(422, "no"),
        || refusal(403, "flagged"),
        || refusal(413, "no"),
        || refusal(500, "no"),
        || refusal_in_stream("context_length_exceeded"),
        || refusal_in_stream("no"),
    ];
    for (case, refuse) in refusals.into_iter().enumerate() {
        let kind = MODEL_KINDS[case % 3];
        let (mut gateway, upstream) = provider(kind, "retries = 0", move |seen| has(seen, "poison").then(refuse)).await;
        let poison = "poison ".repeat(100);
        gateway.run(&say("t", "one")).await;
        assert_eq!(gateway.run(&input("t", &[user("u2", &poison)])).await.last()["type"], "RUN_ERROR");
        let left_out = json!([{"code": "message_refused", "messageId": "u2"}]);
        assert_eq!(warnings(&gateway.run(&say("t", "three")).await), left_out, "case {case}");

        gateway.crash_and_restart().await;
        let (stream, requests) = counted(&gateway, &upstream, &say("t", "four")).await;
        assert_eq!((stream.text().as_str(), warnings(&stream), requests), ("ok", left_out, 1), "case {case}");
        assert!(["one", "three", "four"].iter().all(|text| has(&upstream.last(), text)));
        assert_eq!(contents(&gateway.messages("t").await), ["one", "ok", &poison, "three", "ok", "four", "ok"]);
    }
}

#[tokio::test]
async fn a_refusal_before_or_in_the_middle_of_an_answer_does_not_come_back() {
    for said in [vec![], vec![json!({"type": "text", "text": "Well"})]] {
        let objection = move |seen: &Seen| has(seen, "poison").then(|| blocks(&said, "refusal"));
        let (gateway, _upstream) = provider("anthropic", "", objection).await;
        assert_eq!(gateway.run(&input("t", &[user("u1", "poison")])).await.ending(), "content_filter");
        for _ in 0..2 {
            assert_eq!(gateway.run(&say("t", "harmless")).await.text(), "ok");
        }
        let edited = gateway.run(&input("t", &[user("u1", "edited")])).await;
        assert_eq!((edited.text().as_str(), warnings(&edited)), ("ok", Value::Null));
    }
}

#[tokio::test]
async fn of_several_links_only_the_expired_one_is_left_out() {
    for kind in MODEL_KINDS {
        let expired = Arc::new(AtomicBool::new(false));
        let has_expired = expired.clone();
        let objection = move |seen: &Seen| {
            (has_expired.load(SeqCst) && has(seen, "/b.png")).then(|| refusal(400, "Unable to download"))
        };
        let (gateway, upstream) = provider(kind, "", objection).await;
        let links = ["a", "b", "c"].map(|name| linked_image(&format!("https://example.com/{name}.png")));
        gateway.run(&showing("u1", &links)).await;
        expired.store(true, SeqCst);
        let stream = gateway.run(&say("t", "and now?")).await;
        assert_eq!(warnings(&stream), json!([{"code": "media_refused", "messageId": "u1", "part": 2}]), "{kind}");
        assert_eq!(counted(&gateway, &upstream, &say("t", "and now?")).await.1, 1);
        assert!(has(&upstream.last(), "/a.png") && has(&upstream.last(), "/c.png"));
    }
}

#[tokio::test]
async fn sound_images_are_seen_after_a_damaged_one() {
    for status in [400, 500] {
        let objection = move |seen: &Seen| has(seen, "DAMAGED0").then(|| refusal(status, "cannot process"));
        let (gateway, upstream) = provider("anthropic", "retries = 0", objection).await;
        let stream = gateway.run(&showing("u1", &[image("SOUND111"), image("DAMAGED0")])).await;
        assert_eq!(warnings(&stream), json!([{"code": "media_refused", "messageId": "u1", "part": 2}]));
        assert_eq!(counted(&gateway, &upstream, &showing("u2", &[image("SOUND222")])).await.1, 1);
        assert!(has(&upstream.last(), "SOUND111") && has(&upstream.last(), "SOUND222"));
    }
}

#[tokio::test]
async fn a_fault_that_passes_during_the_search_costs_nothing() {
    let (gateway, upstream) = answering("openai-chat", "retries = 0", [refusal(500, "oops")]).await;
    let stream = gateway.run(&showing("u1", &[image("SOUND111")])).await;
    assert_eq!((stream.text().as_str(), warnings(&stream)), ("ok", Value::Null));
    assert!(has(&upstream.last(), "SOUND111"));
}

#[tokio::test]
async fn an_operators_mistake_costs_no_message() {
    for (words, reason) in [("API key not valid.", "upstream_auth"), ("unknown parameter", "rejected")] {
        let mended = Arc::new(AtomicBool::new(false));
        let is_mended = mended.clone();
        let (gateway, upstream) =
            provider("openai-chat", "", move |_| (!is_mended.load(SeqCst)).then(|| refusal(400, words))).await;
        for request in [showing("u1", &[image("SOUND111")]), say("t", "two"), say("t", "three"), say("t", "four")] {
            let (stream, requests) = counted(&gateway, &upstream, &request).await;
            assert!(stream.ending() == reason && requests <= 3, "{}, {requests}", stream.ending());
        }
        mended.store(true, SeqCst);
        assert_eq!(warnings(&gateway.run(&say("t", "five")).await), Value::Null);
        assert!(["SOUND111", "two", "three", "four"].iter().all(|text| has(&upstream.last(), text)));
    }
}

#[tokio::test]
async fn the_probe_knows_a_wrong_key_that_is_a_400() {
    let wrong_key = || refusal(400, "API key not valid. Please pass a valid API key.");
    let at_once = Upstream::start(move |_| wrong_key()).await;
    let on_listing =
        Upstream::start(move |seen| if seen.method == "GET" { wrong_key() } else { refusal(400, "no model") });
    for upstream in [at_once, on_listing.await] {
        let (passed, output) = Launch::new(&agent_at("openai-chat", &upstream.url)).output(&["check", "--probe"]).await;
        assert!(!passed && output.contains("api_key_env"), "{output}");
    }
}

#[tokio::test]
async fn a_refused_tool_or_context_is_left_out_until_the_page_changes_it() {
    let (gateway, upstream) = provider("openai-chat", "", |seen| has(seen, "poison").then(|| refusal(400, "no"))).await;
    let request = |tool: &str, context: &str| {
        let tools = json!([{"name": "first"}, {"name": "second", "description": tool}, {"name": "third"}]);
        with(say("t", "hi"), json!({"tools": tools, "context": [{"description": "page", "value": context}]}))
    };
    let stream = gateway.run(&request("poison", "poison")).await;
    assert_eq!(warnings(&stream), json!([{"code": "tools_ignored"}, {"code": "context_refused"}]));
    assert_eq!(counted(&gateway, &upstream, &request("poison", "poison")).await.1, 1);
    assert_eq!(upstream.last().body["tools"].as_array().unwrap().len(), 2);
    assert_eq!(warnings(&gateway.run(&request("mended", "mended")).await), Value::Null);
}

#[tokio::test]
async fn one_passing_refusal_or_an_outage_leaves_the_history_whole() {
    for (status, failures) in [(400, 1), (424, 1), (498, 1), (400, 2), (400, 5), (400, 40)] {
        let failures_left = Arc::new(AtomicUsize::new(0));
        let left = failures_left.clone();
        let objection = move |_: &Seen| {
            left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1))
                .ok()
                .map(|_| refusal(status, "Provider returned error"))
        };
        let (gateway, upstream) = provider("openai-chat", "", objection).await;
        for text in ["I am allergic to nuts", "two", "three", "four"] {
            gateway.run(&say("t", text)).await;
        }
        failures_left.store(failures, SeqCst);
        let stream = gateway.run(&say("t", "five")).await;
        assert!(warnings(&stream).is_null() && (failures > 2 || stream.text() == "ok"), "{status}, {failures}");
        failures_left.store(0, SeqCst);
        assert_eq!(gateway.run(&say("t", "six")).await.text(), "ok");
        assert!(has(&upstream.last(), "allergic to nuts") && has(&upstream.last(), "five"), "{status}, {failures}");
    }
}

#[tokio::test]
async fn a_limit_on_tools_is_learnt_once_for_the_agent() {
    let tools_in = |seen: &Seen| seen.body["tools"].as_array().map_or(0, Vec::len);
    let objection = move |seen: &Seen| (tools_in(seen) > 128).then(|| refusal(400, "array too long"));
    let operators: Vec<_> = (0..100).map(|n| format!("{{ name = 'remote_{n}', description = 'A tool' }}")).collect();
    let (gateway, upstream) =
        provider("openai-chat", &format!("remote_tools = [{}]", operators.join(", ")), objection).await;
    let tools: Vec<_> = (0..50).map(|n| json!({"name": format!("own_{n}")})).collect();
    for (thread, is_first) in [("t1", true), ("t2", false), ("t3", false)] {
        let (stream, requests) = counted(&gateway, &upstream, &with(say(thread, "hi"), json!({"tools": tools}))).await;
        assert_eq!((stream.text().as_str(), warnings(&stream)), ("ok", json!([{"code": "tools_ignored"}])));
        assert!(tools_in(&upstream.last()) == 128 && has(&upstream.last(), "could not be offered"));
        assert!(is_first || requests == 1, "{thread}: {requests}");
    }
}

#[tokio::test]
async fn one_callers_content_teaches_the_agent_nothing() {
    let has_system = |seen: &Seen| seen.body["messages"][0]["role"] == "system";
    let objection = move |seen: &Seen| {
        (has(seen, "unwelcome") || (has(seen, "trick") && has_system(seen))).then(|| refusal(400, "bad system message"))
    };
    let (gateway, upstream) = provider("openai-chat", "instructions = 'Be brief.'", objection).await;
    let offering = |names: [&str; 3]| json!({"tools": names.map(|name| json!({"name": name}))});
    assert_eq!(gateway.run(&with(say("t1", "trick"), offering(["a", "unwelcome", "c"]))).await.text(), "ok");
    assert!(!has_system(&upstream.last()));

    assert_eq!(warnings(&gateway.run(&with(say("t2", "hi"), offering(["a", "b", "c"]))).await), Value::Null);
    assert!(has_system(&upstream.last()) && upstream.last().body["tools"].as_array().unwrap().len() == 3);
}

#[tokio::test]
async fn what_an_earlier_release_left_out_comes_back() {
    let objection = |seen: &Seen| has(seen, "poison").then(|| refusal(400, "no"));
    let (mut gateway, upstream) = provider("openai-chat", "", objection).await;
    for (id, text) in [("u1", "I am allergic to nuts"), ("u2", "poison"), ("u3", "three")] {
        gateway.run(&input("t", &[user(id, text)])).await;
    }
    let store = rusqlite::Connection::open(gateway.launch.path("agui-gateway.db")).unwrap();
    let as_released = r#"UPDATE threads SET standing = replace(replace(standing, '"needed"', '"concessions"'),
                         '{"without_exchange":"u2"}', '{"start_at":"u3"}') WHERE standing LIKE '%without_exchange%'"#;
    assert_eq!(store.execute(as_released, []).unwrap(), 1);
    gateway.crash_and_restart().await;
    assert_eq!(gateway.run(&say("t", "four")).await.text(), "ok");
    assert!(has(&upstream.last(), "allergic to nuts") && !has(&upstream.last(), "poison"));
}
