//! Long threads go on, and their requests keep a common start for the provider's prompt cache.

use super::*;
use crate::support::{say, tool_result, user, with};

/// Fifty turns of 200 bytes. Returns the requests that were answered, and how many were not.
async fn long_chat(kind: &'static str, keys: &str, refuse: fn() -> Reply) -> (Vec<Seen>, usize) {
    let fits = |seen: &Seen| seen.bytes.len() < 6000;
    let keys = format!("instructions = 'Be brief.'\n{keys}");
    let (gateway, upstream) = provider(kind, &keys, move |seen| (!fits(seen)).then(refuse)).await;
    let mut answered = Vec::new();
    for turn in 0..50 {
        let text = format!("turn {turn:02} {}", "x".repeat(192));
        let stream = gateway.run(&say("t", &text)).await;
        let seen = upstream.last();
        assert!(stream.text() == "ok" && has(&seen, "Be brief.") && has(&seen, &text), "turn {turn}");
        assert_eq!(warnings(&stream)[0]["code"] == "history_shortened", !has(&seen, "turn 00"), "turn {turn}");
        assert_eq!(has(&seen, "earlier part of this conversation is left out"), !has(&seen, "turn 00"), "turn {turn}");
        answered.push(seen);
    }
    assert_eq!(gateway.messages("t").await.len(), 100);
    (answered, upstream.seen().iter().filter(|seen| !fits(seen)).count())
}

fn common_start(first: &Seen, second: &Seen) -> usize {
    first.bytes.iter().zip(&second.bytes).take_while(|(a, b)| a == b).count()
}

fn cache_misses(requests: &[Seen]) -> usize {
    requests.windows(2).filter(|pair| common_start(&pair[0], &pair[1]) + 10 < pair[0].bytes.len()).count()
}

#[tokio::test]
async fn a_full_context_is_halved_whatever_the_provider_calls_it() {
    // Each with how many refusals show that a request is too long.
    let refusals: [(fn() -> Reply, usize); 3] = [
        (|| refusal(400, "context_length_exceeded"), 2),
        (|| refusal_in_stream("prompt is too long"), 2),
        (|| refusal(400, "no"), 10),
    ];
    for (kind, (refuse, proof)) in MODEL_KINDS.into_iter().zip(refusals) {
        let (answered, refused) = long_chat(kind, "", refuse).await;
        let cuts = cache_misses(&answered);
        assert!((2..=5).contains(&cuts) && refused == cuts * proof, "{kind}: {cuts} cuts, {refused} refusals");
        assert!(answered[20..].iter().all(|seen| seen.bytes.len() > 2500), "{kind}");
    }
}

#[tokio::test]
async fn a_size_keeps_the_history_short_ahead_of_time() {
    let (answered, refused) = long_chat("openai-chat", "history_size = '4000B'", || refusal(400, "no")).await;
    assert_eq!((refused, cache_misses(&answered)), (0, 4));
}

#[tokio::test]
async fn a_history_many_times_too_long_is_cut_at_once_and_between_exchanges() {
    let objection = |seen: &Seen| (seen.bytes.len() > 3000).then(|| refusal(400, "maximum context length"));
    let (gateway, upstream) = provider("openai-chat", "history = 'client'", objection).await;
    let mut held = Vec::new();
    for turn in 0..200 {
        let call = format!("call{turn:05}");
        let result = tool_result(&format!("r{turn}"), &call, "found");
        held.extend([user(&format!("u{turn}"), &"x".repeat(100)), calling(&format!("a{turn}"), &call), result]);
    }
    let (stream, requests) = counted(&gateway, &upstream, &input("t", &held)).await;
    assert!(stream.text() == "ok" && requests <= 10, "{requests}");
    let said = upstream.last().said();
    assert!(said[1].starts_with("user: x") && said.len() > 6 && has(&upstream.last(), "call00199"), "{said:?}");
}

#[tokio::test]
async fn context_and_state_that_change_leave_the_start_of_the_prompt_alone() {
    for kind in MODEL_KINDS {
        let (gateway, upstream) = provider(kind, "instructions = 'Be brief.'", |_| None).await;
        for (text, value) in [("x".repeat(12_000), 1), ("more".to_owned(), 2)] {
            let page = json!({
                "context": [{"description": "clock", "value": value.to_string()}], "state": {"n": value}, "tools": [{"name": "f"}],
            });
            gateway.run(&with(say("t", &text), page)).await;
        }
        let seen = upstream.seen();
        assert!(common_start(&seen[0], &seen[1]) > 12_000, "{kind}");
        assert_eq!(seen[1].body.to_string().matches("# Caller data").count(), 1);
    }
}

#[tokio::test]
async fn anthropics_cache_is_marked_where_later_requests_agree_and_its_use_is_reported() {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 70, "output_tokens": 1});
    let call = json!({"type": "tool_use", "id": "c1", "name": "find", "input": {}});
    let whole = json!({"type": "message", "content": [call], "stop_reason": "tool_use", "usage": usage});
    let keys = "prompt_cache = true\ninstructions = 'Be brief.'";
    let (gateway, upstream) = answering("anthropic", keys, [Reply::json(200, &whole)]).await;
    let state = json!({"state": {"n": 1}});
    let stream = gateway.run(&with(say("t", "go"), state.clone())).await;
    assert_eq!(stream.last()["usage"][0]["cachedInputTokens"], 70);
    assert_eq!(gateway.metric("agui_cached_tokens_total").await, 70.0);
    gateway.logs("cached_tokens=70").await;

    gateway.run(&with(input("t", &[tool_result("r1", "c1", "found")]), state)).await;
    let body = upstream.last().body;
    for block in ["/system/0", "/messages/0/content/0", "/messages/2/content/0"] {
        assert_eq!(body.pointer(block).unwrap()["cache_control"], json!({"type": "ephemeral"}), "{block}");
    }
    assert_eq!(body.to_string().matches("cache_control").count(), 3);
}

#[tokio::test]
async fn what_is_large_in_the_current_exchange_is_shortened_wherever_it_came_from() {
    let large = |name: &str| format!("{name} begins. {} {name} ends.", "filler ".repeat(20_000));
    let file = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, large("file"));
    let file = json!({"type": "document", "source": {"type": "data", "value": file, "mimeType": "text/plain"}});
    let results = (0..3).flat_map(|n| {
        let call = format!("call0000{n}");
        [calling(&format!("a{n}"), &call), tool_result(&format!("r{n}"), &call, &large("result"))]
    });
    let with_results: Vec<_> = std::iter::once(user("u", "find them")).chain(results).collect();
    let cases = [
        ("words", json!({"messages": [user("u", &large("words"))]})),
        ("file", json!({"messages": showing("u", &[file])["messages"]})),
        ("result", json!({"messages": with_results})),
        ("state", json!({"messages": [user("u", "hello")], "state": {"doc": large("state")}})),
    ];
    for (at, (name, request)) in cases.into_iter().enumerate() {
        let objection = |seen: &Seen| (seen.bytes.len() > 30_000).then(|| refusal(400, "prompt is too long"));
        let (gateway, upstream) = provider(MODEL_KINDS[at % 3], "history = 'client'", objection).await;
        let mut held =
            vec![user("u0", "I am allergic to nuts"), json!({"id": "a", "role": "assistant", "content": "ok"})];
        held.extend_from_slice(request["messages"].as_array().unwrap());
        let stream = gateway.run(&with(input("t", &held), json!({"state": request["state"]}))).await;
        assert_eq!(
            (stream.text().as_str(), &warnings(&stream)[0]["code"]),
            ("ok", &json!("message_shortened")),
            "{name}"
        );
        let seen = upstream.last();
        let kept = [&format!("{name} begins."), &format!("{name} ends."), "are left out here", "allergic to nuts"];
        assert!(seen.bytes.len() > 14_000 && kept.iter().all(|text| has(&seen, text)), "{name}: {}", seen.bytes.len());

        held = stream.messages(held);
        held.push(user("next", "and now?"));
        let (stream, requests) = counted(&gateway, &upstream, &input("t", &held)).await;
        assert_eq!((stream.text().as_str(), requests), ("ok", 1), "{name}");
    }
}

#[tokio::test]
async fn a_new_message_that_fits_is_never_cut_for_the_sake_of_earlier_ones() {
    for earlier in [&[40_000][..], &[9000, 9000]] {
        let objection = |seen: &Seen| (seen.bytes.len() > 16_000).then(|| refusal(400, "prompt is too long"));
        let (gateway, upstream) = provider("openai-chat", "", objection).await;
        for size in earlier {
            assert_eq!(gateway.run(&say("t", &"x".repeat(*size))).await.text(), "ok");
        }
        let question = "y".repeat(12_000);
        assert_eq!(gateway.run(&say("t", &question)).await.text(), "ok");
        assert!(has(&upstream.last(), &question), "{earlier:?}");
    }
}
