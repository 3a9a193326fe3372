use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{CARD, Guarded, Method, assert_no_card, columns};
use crate::support::*;
use crate::upstream::kinds::scripts::Script;

with_each_method!(
    no_split_into_tokens_gets_masked_text_out_of_any_kind,
    an_answer_still_streams,
    nothing_that_an_upstream_can_send_goes_round_a_guard,
    a_last_word_under_other_ids_doubles_nothing,
    reasoning_does_not_get_out_with_its_signature,
    a_blocked_answer_is_taken_back_and_the_thread_goes_on,
    an_answer_that_breaks_off_keeps_back_the_start_of_a_match,
);

fn ag_ui(upstream: &Upstream) -> String {
    format!("[agents.a]\nkind = 'ag-ui'\nurl = '{}'", upstream.url)
}

/// The keys with which an answer is shown as it comes.
fn streaming(method: Method) -> &'static str {
    match method {
        Method::Patterns => "",
        Method::Hook => "holdback = 100",
    }
}

fn events(list: Value) -> Reply {
    list.as_array().unwrap().iter().fold(Reply::sse().data(json!({"type": "RUN_STARTED"})), Reply::data)
}

async fn no_split_into_tokens_gets_masked_text_out_of_any_kind(method: Method) {
    let padding = "Wörds, and 12 more. ".repeat(8);
    let text = format!("{padding}{CARD}, not 41111, {padding}\n{}", CARD.replace(' ', ""));
    let masked = format!("{padding}[redacted], not 41111, {padding}\n[redacted]");
    let mut random = fastrand::Rng::with_seed(17);
    for kind in ["openai-chat", "openai-responses", "anthropic", "langgraph", "10xgraph", "ag-ui", "a2a", "adk"] {
        let next = Arc::new(Mutex::new(None));
        let answer = Arc::clone(&next);
        let upstream =
            Upstream::start(move |seen| Script(kind).aside(seen).or_else(|| answer.lock().unwrap().take()).unwrap())
                .await;
        let gateway = Guarded::start(method, &crate::upstream::kinds::agent(kind, &upstream), "").await;
        for longest in [1, 2, 3, 5, 9, 20, 200, 999] {
            let (mut tokens, mut rest) = (Vec::new(), text.as_str());
            while !rest.is_empty() {
                let token;
                (token, rest) = rest.split_at(rest.ceil_char_boundary(random.usize(1..=longest)));
                tokens.push(token);
            }
            *next.lock().unwrap() = Some(Script(kind).answer("a1", &tokens));
            let thread = longest.to_string();
            let stream = gateway.run(&say(&thread, "hi")).await;
            assert_eq!((stream.text(), stream.ending()), (masked.clone(), "success"), "{kind} {tokens:?}");
            assert!(stream.all("MESSAGES_SNAPSHOT").is_empty(), "{kind} {stream:?}");
            assert_eq!(contents(&gateway.messages(&thread).await), ["hi", &masked], "{kind} {tokens:?}");
        }
        assert_no_card(&gateway.written());
    }
}

async fn an_answer_still_streams(method: Method) {
    let gate = Gate::closed();
    let beginning = format!("First. {} Pay 4111 11", "word ".repeat(30));
    let upstream = Upstream::replying([Reply::sse().token(&beginning).wait(&gate).token("11 1111 1111.").done()]).await;
    let gateway = Guarded::start(method, &chat::agent(&upstream), streaming(method)).await;
    let mut run = gateway.open("/v1/ag-ui", &say("t", "hi")).await;
    let early = run.until("First.").await.text();
    let held = match method {
        Method::Patterns => "4111 11".len(),
        Method::Hook => 100,
    };
    assert_eq!(early, beginning[..beginning.len() - held]);
    gate.open();
    assert!(run.finish().await.text().ends_with("Pay [redacted]."));
}

async fn nothing_that_an_upstream_can_send_goes_round_a_guard(method: Method) {
    let (head, tail) = CARD.split_at(12);
    let secret = json!({"card": CARD});
    let interrupt =
        json!({"id": "i", "reason": "input_required", "message": CARD, "metadata": secret, "responseSchema": secret});
    let upstream = Upstream::replying([events(json!([
        {"type": "REASONING_MESSAGE_START", "messageId": "r", "role": "reasoning"},
        {"type": "REASONING_MESSAGE_CONTENT", "messageId": "r", "delta": head},
        {"type": "REASONING_MESSAGE_CONTENT", "messageId": "r", "delta": tail},
        {"type": "REASONING_MESSAGE_END", "messageId": "r"},
        {"type": "TEXT_MESSAGE_START", "messageId": "m", "role": "assistant", "name": CARD},
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": head, "rawEvent": head, "metadata": secret},
        {"type": "RAW", "event": {"token": tail}},
        {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "pay", "parentMessageId": "m"},
        {"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": format!(r#"{{"card": "\u0034{}"#, &head[1..])},
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": tail},
        {"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": format!(r#"{tail}"}}"#)},
        {"type": "TOOL_CALL_END", "toolCallId": "c"},
        {"type": "TEXT_MESSAGE_END", "messageId": "m"},
        {"type": "TOOL_CALL_RESULT", "messageId": "x", "toolCallId": "c", "content": json!([format!("a\n{CARD}")]).to_string()},
        {"type": "STATE_SNAPSHOT", "snapshot": {"cards": [CARD], "hidden": CARD}},
        {"type": "STATE_DELTA", "delta": [{"op": "test", "path": "/cards/0", "value": CARD}, {"op": "add", "path": "/b", "value": secret}]},
        {"type": "ACTIVITY_SNAPSHOT", "messageId": "v", "activityType": "plan", "content": secret},
        {"type": "ACTIVITY_DELTA", "messageId": "v", "activityType": "plan", "patch": [{"op": "add", "path": "/b", "value": CARD}]},
        {"type": "CUSTOM", "name": "note", "value": secret},
        {"type": "SUBAGENT_STARTED", "subagentRunId": "s", "name": "helper", "description": CARD},
        {"type": "TEXT_MESSAGE_CHUNK", "subagentRunId": "s", "messageId": "n", "delta": CARD},
        {"type": "SUBAGENT_FINISHED", "subagentRunId": "s", "result": secret},
        {"type": "RUN_FINISHED", "result": secret, "metadata": secret, "outcome": {"type": "interrupt", "interrupts": [interrupt]}},
    ]))])
    .await;
    let agent = ag_ui(&upstream) + "\nhidden_state_keys = ['hidden']\nmessages_snapshot = true";
    let gateway = Guarded::start(method, &agent, "on = ['output']").await;
    let stream = gateway.run(&say("t", "hi")).await;

    let masked = json!({"card": "[redacted]"});
    assert_eq!((stream.reasoning().as_str(), stream.text().as_str()), ("[redacted]", "[redacted][redacted]"));
    assert_eq!(serde_json::from_str::<Value>(&stream.calls()[0][2]).unwrap(), masked);
    assert_eq!(stream.state(json!({})), json!({"cards": ["[redacted]"], "b": masked}));
    assert_eq!(
        (&stream.all("CUSTOM")[0]["value"], &stream.interrupts()[0]["message"]),
        (&masked, &json!("[redacted]"))
    );
    let roles = columns(&gateway.messages("t").await, &["role"]);
    // Behind a hook, an activity waits for the end of the answer.
    let [fifth, sixth] = if let Method::Hook = method { ["assistant", "activity"] } else { ["activity", "assistant"] };
    assert_eq!(roles, json!([["user"], ["reasoning"], ["assistant"], ["tool"], [fifth], [sixth]]));
    assert_no_card(&format!("{stream:?}{:?}{}", gateway.watch("t").await.rest().await, gateway.written()));
}

async fn a_last_word_under_other_ids_doubles_nothing(method: Method) {
    let record = json!([
        {"id": "u", "role": "user", "content": "hi"},
        {"id": "other", "role": "assistant", "content": CARD},
        {"id": "unstreamed", "role": "assistant", "content": format!("also {CARD}")},
    ]);
    let upstream = Upstream::replying([events(json!([
        // The id is no use, so the gateway has to make one up.
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": " ", "delta": "a draft"},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": CARD},
        {"type": "MESSAGES_SNAPSHOT", "messages": record},
        {"type": "RUN_FINISHED"},
    ]))])
    .await;
    let gateway = Guarded::start(method, &ag_ui(&upstream), "").await;
    let held = vec![user("u", "hi")];
    let stream = gateway.run(&input("t", &held)).await;
    assert_eq!(contents(&stream.messages(held)), ["hi", "[redacted]", "also [redacted]"]);
    assert_eq!(contents(&gateway.messages("t").await), ["hi", "[redacted]", "also [redacted]"]);
}

async fn reasoning_does_not_get_out_with_its_signature(method: Method) {
    let thinking = |text: &str| {
        let block = json!({"type": "reasoning.text", "text": text, "signature": "c2ln"});
        Reply::sse().data(chat::chunk(json!({"reasoning": text, "reasoning_details": [block]}))).token("ok").done()
    };
    let upstream = Upstream::replying([thinking(CARD), thinking("harmless")]).await;
    let gateway = Guarded::start(method, &chat::agent(&upstream), "").await;
    for (thread, signatures) in [("masked", 0), ("harmless", 1)] {
        let stream = gateway.run(&say(thread, "hi")).await;
        assert_eq!(stream.all("REASONING_ENCRYPTED_VALUE").len(), signatures, "{stream:?}");
        assert_no_card(&format!("{stream:?}{}", gateway.written()));
    }
}

async fn a_blocked_answer_is_taken_back_and_the_thread_goes_on(method: Method) {
    let gate = Gate::closed();
    let words = "word ".repeat(40);
    let leaking = Reply::sse().token(&words).wait(&gate).token(&format!("{CARD} {words}")).hang();
    let upstream = Upstream::replying([leaking, chat::text("fine")]).await;
    let spare = chat::agent(&upstream).replace("chat", "spare");
    let agents = format!("{spare}{}fallback = 'spare'", chat::agent(&upstream));
    let gateway = Guarded::start(method, &agents, &format!("action = 'block'\n{}", streaming(method))).await;
    let mut held = vec![user("u1", "hi")];
    let mut run = gateway.open("/v1/ag-ui/chat", &input("t", &held)).await;
    run.until("word").await;
    gate.open();
    let stream = run.finish().await;
    held = stream.messages(held);
    assert_eq!((stream.ending(), contents(&held)), ("blocked", vec!["hi"]));
    upstream.all_closed().await;

    held.push(user("u2", "again"));
    gateway.run_at("/v1/ag-ui/chat", &input("t", &held)).await;
    assert_eq!(contents(&gateway.messages("t").await), ["hi", "again", "fine"]);
    assert_eq!(gateway.verdicts().await, json!([["cards", "output", "blocked"]]));
    assert_no_card(&format!("{stream:?}{}", gateway.written()));
}

async fn an_answer_that_breaks_off_keeps_back_the_start_of_a_match(method: Method) {
    let begun = || Reply::sse().token(&"word ".repeat(40)).token(&CARD[..18]);
    let upstream = Upstream::replying([begun().data(json!({"error": {"message": "boom"}})), begun().hang()]).await;
    let gateway = Guarded::start(method, &chat::agent(&upstream), streaming(method)).await;
    let failed = gateway.run(&say("failed", "hi")).await;
    let mut run = gateway.open("/v1/ag-ui", &say("stopped", "hi")).await;
    run.until("word").await;
    gateway.cancel("stopped").await;
    let stopped = run.finish().await;
    assert_eq!((failed.ending(), stopped.ending()), ("upstream_error", "cancelled"));
    assert!(failed.text().starts_with("word "));
    assert_no_card(&format!("{failed:?}{stopped:?}{}", gateway.written()));
}

#[tokio::test]
async fn a_number_or_a_key_is_masked_and_arguments_stay_json() {
    let arguments = r#"{"n": 4111111111111111, "4111111111111111": [12]}"#;
    let upstream = Upstream::replying([Reply::sse().call("c", "pay", arguments).done()]).await;
    let gateway = Guarded::start(Method::Patterns, &chat::agent(&upstream), "").await;
    let calls = gateway.run(&say("t", "hi")).await.calls();
    assert_eq!(serde_json::from_str::<Value>(&calls[0][2]).unwrap(), json!({"n": "[redacted]", "[redacted]": [12]}));
}
