//! The ledger has what the provider bills.

use serde_json::{Value, json};

use crate::support::company::{Company, Store, columns, on_each_store};
use crate::support::*;
use crate::upstream::kinds::scripts::Script;
use crate::upstream::kinds::{MODEL_KINDS, agent};

on_each_store!(
    a_run_that_is_hung_up_on_is_charged_for_all_that_it_sent,
    a_picture_is_not_charged_as_text,
    thinking_that_shows_only_in_the_total_is_charged_on_every_kind,
    cache_writes_and_compaction_are_charged_as_anthropic_bills_them,
    each_request_that_a_model_answers_is_charged,
    a_run_that_dies_before_its_first_save_is_charged_for_its_input,
    a_request_that_gets_an_error_status_or_an_unreadable_head_is_free_on_every_kind,
);

async fn input_tokens(company: &Company, caller: &str) -> u64 {
    let rows = company.usage(&format!("caller=jwt:{caller}")).await;
    rows.first().map_or(0, |row| row["inputTokens"].as_u64().unwrap())
}

async fn runs_have_ended(company: &Company) {
    for replica in &company.replicas {
        eventually("no run is active", async || replica.metric("agui_active_runs").await == 0.0).await;
    }
}

fn attaching(kind: &str, mime_type: &str, base64: &str) -> Value {
    let part = json!({"type": kind, "source": {"type": "data", "value": base64, "mimeType": mime_type}});
    json!({"messages": [{"id": "m", "role": "user", "content": [{"type": "text", "text": "See"}, part]}]})
}

async fn a_run_that_is_hung_up_on_is_charged_for_all_that_it_sent(store: Store) {
    let text = "ab ".repeat(33_333);
    let tool = |n: u8| json!({"name": format!("look{n}"), "description": &text[..4000]});
    let loads = [
        ("tools", json!({"tools": (0..25).map(tool).collect::<Value>()})),
        ("state", json!({"state": {"notes": text}})),
        ("context", json!({"context": [{"description": "notes", "value": text}]})),
        ("attachment", attaching("document", "text/plain", &"YWIg".repeat(33_333))),
    ];
    let kinds = MODEL_KINDS.into_iter().chain(["ag-ui"]);
    let (mut config, mut upstreams) = ("[limits]\ntokens_per_day = 20_000\n".to_owned(), Vec::new());
    for kind in kinds.clone() {
        let upstream = Upstream::start(move |_| Script(kind).begin("a", &["Half"]).hang()).await;
        config += &agent(kind, &upstream);
        upstreams.push(upstream);
    }
    let company = Company::start(store, &config).await;
    for kind in kinds {
        for (name, load) in &loads {
            let (caller, path) = (format!("{kind}-{name}"), format!("/v1/ag-ui/{kind}"));
            company.user(&caller).open(&path, &with(say(&caller, "See"), load.clone())).await.until("Half").await;
            runs_have_ended(&company).await;
            let charged = input_tokens(&company, &caller).await;
            assert!((25_000..26_000).contains(&charged), "{caller}: {charged}");
            let next = company.user(&caller).post(&path, &say(&caller, "More")).await;
            assert_eq!(next.refusal(), (429, "TOKEN_BUDGET_SPENT"), "{caller}");
        }
    }
}

async fn a_picture_is_not_charged_as_text(store: Store) {
    let upstream = Upstream::start(|_| Reply::sse().token("Half").hang()).await;
    let company = Company::start(store, &chat::agent(&upstream)).await;
    let base64 = "iVBO".repeat(100_000);
    let picture = with(say("a", ""), attaching("image", "image/png", &base64));
    let lookalike = say("b", &format!("data:image/png;base64,{base64}"));
    for (caller, request, tokens) in [("picture", picture, 1000), ("lookalike", lookalike, 100_000)] {
        company.user(caller).open("/v1/ag-ui", &request).await.until("Half").await;
        runs_have_ended(&company).await;
        let charged = input_tokens(&company, caller).await;
        assert!((tokens..tokens + 100).contains(&charged), "{caller}: {charged}");
    }
}

/// An answer with 30 tokens of input, 70 of output, and 1,000 in all.
fn with_hidden_thinking(kind: &'static str) -> Reply {
    let chat = json!({"prompt_tokens": 30, "completion_tokens": 70, "total_tokens": 1000});
    let snake = json!({"input_tokens": 30, "output_tokens": 70, "total_tokens": 1000});
    let camel = json!({"inputTokens": 30, "outputTokens": 70, "totalTokens": 1000});
    let (script, begun) = (Script(kind), Script(kind).begin("a", &["ok"]));
    match kind {
        "openai-chat" => begun.data(json!({"choices": [{"finish_reason": "stop"}], "usage": chat})).data("[DONE]"),
        "openai-responses" => {
            begun.data(json!({"type": "response.completed", "response": {"status": "completed", "usage": snake}}))
        }
        "ag-ui" => begun.data(json!({"type": "RUN_FINISHED", "threadId": "t", "runId": "r", "usage": [camel]})),
        "ai-sdk" => begun.data(json!({"type": "finish", "messageMetadata": {"totalUsage": camel}})),
        "http" => begun.data(json!({"done": true, "usage": chat})),
        "adk" => {
            let counts = json!({"promptTokenCount": 30, "candidatesTokenCount": 70, "totalTokenCount": 1000});
            begun.data(json!({"author": "g", "content": {"parts": [{"text": "ok"}]}, "usageMetadata": counts}))
        }
        "10xgraph" => {
            let content = json!([{"type": "text", "text": "ok"}]);
            let message = json!({"message_id": "a", "role": "assistant", "content": content, "usages": chat});
            script.end(begun.bytes(format!("{}\n", json!({"event": "message", "message": message}))), &[])
        }
        _ => {
            let chunk = json!({"type": "AIMessageChunk", "id": "a", "content": "", "usage_metadata": snake});
            let frame = format!("event: messages\ndata: {}\n\n", json!([chunk, {"langgraph_node": "model"}]));
            script.end(begun.bytes(frame), &[])
        }
    }
}

async fn thinking_that_shows_only_in_the_total_is_charged_on_every_kind(store: Store) {
    const KINDS: [&str; 8] =
        ["10xgraph", "adk", "ag-ui", "ai-sdk", "http", "langgraph", "openai-chat", "openai-responses"];
    const MAPPING: &str = "end = true, usage = { input = '/usage/prompt_tokens', output = '/usage/completion_tokens', total = '/usage/total_tokens' }";
    let (mut config, mut upstreams) = (String::new(), Vec::new());
    for kind in KINDS {
        let reply = move |seen: &Seen| Script(kind).aside(seen).unwrap_or_else(|| with_hidden_thinking(kind));
        let upstream = Upstream::start(reply).await;
        config += &(agent(kind, &upstream).replace("end = true", MAPPING) + "price = { input = 0, output = 1000 }\n");
        upstreams.push(upstream);
    }
    let company = Company::start(store, &config).await;
    for kind in KINDS {
        let stream = company.user("alice").run_at(&format!("/v1/ag-ui/{kind}"), &say(kind, "hi")).await;
        assert_eq!(stream.last()["usage"][0]["totalTokens"], 1000, "{kind}");
    }
    assert_eq!(
        columns(&company.usage("by=agent").await, &["agent", "inputTokens", "outputTokens", "estimatedTokens", "cost"]),
        KINDS.map(|kind| json!([kind, 30, 970, 0, 0.97])).into_iter().collect::<Value>()
    );
}

async fn cache_writes_and_compaction_are_charged_as_anthropic_bills_them(store: Store) {
    let by_lifetime = json!({"ephemeral_5m_input_tokens": 500_000, "ephemeral_1h_input_tokens": 500_000});
    let iterations = json!([
        {"type": "compaction", "input_tokens": 80_000, "cache_read_input_tokens": 100_000, "output_tokens": 3500},
        {"type": "message", "input_tokens": 20_000, "output_tokens": 500},
    ]);
    let usages = [
        json!({"input_tokens": 0, "cache_creation_input_tokens": 1_000_000, "output_tokens": 0}),
        json!({"input_tokens": 0, "cache_creation_input_tokens": 1_000_000, "cache_creation": by_lifetime}),
        json!({"input_tokens": 20_000, "output_tokens": 500, "iterations": iterations}),
    ];
    let script = Script("anthropic");
    let replies = usages.map(|usage| {
        let last = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage});
        script.end(script.begin("a", &["ok"]).data(last), &[])
    });
    let upstream = Upstream::replying(replies).await;
    let price = "price = { input = 4, cached_input = 0.4, output = 20 }";
    let company = Company::start(store, &(agent("anthropic", &upstream) + price)).await;
    for caller in ["a", "b", "c"] {
        company.user(caller).run(&say(caller, "hi")).await;
    }
    assert_eq!(
        columns(&company.usage("").await, &["inputTokens", "outputTokens", "cost"]),
        json!([[1_000_000, 0, 5.0], [1_000_000, 0, 6.5], [200_000, 4000, 0.52]])
    );
}

async fn each_request_that_a_model_answers_is_charged(store: Store) {
    let is_refused = |seen: &Seen| seen.said().iter().any(|said| said.contains("poison"));
    let upstream = Upstream::start(move |seen| match is_refused(seen) {
        true => Reply::json(400, &json!({"error": {"message": "invalid message"}})),
        false => Reply::sse().token("ok").data(json!({"choices": [{"finish_reason": "stop"}]})).data("[DONE]"),
    })
    .await;
    let company = Company::start(store, &(chat::agent(&upstream) + "history = 'client'")).await;
    let turn = |n: usize| {
        let text = if n == 4 { "poison".to_owned() } else { "word ".repeat(2000) };
        [user(&format!("u{n}"), &text), json!({"id": format!("a{n}"), "role": "assistant", "content": "ok"})]
    };
    let messages: Vec<_> = (0..6).flat_map(turn).chain([user("last", "And now?")]).collect();
    assert_eq!(company.user("alice").run(&input("t", &messages)).await.ending(), "success");

    let answered: Vec<_> = upstream.seen().into_iter().filter(|seen| !is_refused(seen)).collect();
    assert!(answered.len() > 1, "the search made no trial");
    let sent: usize = answered.iter().map(|seen| seen.bytes.len().div_ceil(4)).sum();
    assert_eq!(input_tokens(&company, "alice").await, sent as u64);
}

async fn a_run_that_dies_before_its_first_save_is_charged_for_its_input(store: Store) {
    let upstream = Upstream::start(|_| Reply::sse().hang()).await;
    let mut company = Company::start(store, &chat::agent(&upstream)).await;
    let _run = company.user("alice").open("/v1/ag-ui", &say("t", &"word".repeat(5000))).await;
    upstream.has_seen(1).await;
    company.replicas[0].crash_and_restart().await;
    assert!((5000..5100).contains(&input_tokens(&company, "alice").await));
    assert_eq!(columns(&company.usage("").await, &["runs", "estimatedRuns"]), json!([[1, 1]]));
}

async fn a_request_that_gets_an_error_status_or_an_unreadable_head_is_free_on_every_kind(store: Store) {
    let kinds = MODEL_KINDS.into_iter().chain(["ag-ui", "ai-sdk"]);
    for (status, head_size) in [(500, 1), (502, 1), (504, 1), (200, 64 << 10)] {
        let reply = move |_: &Seen| Reply::json(status, &json!({})).header("x-long", &"x".repeat(head_size));
        let upstream = Upstream::start(reply).await;
        let config: String = kinds.clone().map(|kind| agent(kind, &upstream) + "retries = 0\n").collect();
        let company = Company::start(store, &config).await;
        for kind in kinds.clone() {
            let failed = company.user(kind).run_at(&format!("/v1/ag-ui/{kind}"), &say(kind, "Hello")).await;
            assert_eq!(failed.last()["type"], "RUN_ERROR");
            assert_eq!(input_tokens(&company, kind).await, 0, "{kind} {status}");
        }
    }
}
