use serde_json::{Value, json};

use crate::support::company::{Company, Store, columns, on_each_store};
use crate::support::*;

on_each_store!(
    the_ledger_says_who_spent_what_after_their_threads_are_gone,
    what_an_upstream_does_not_report_is_marked_as_an_estimate,
    a_report_opens_in_a_spreadsheet_as_text,
);

async fn the_ledger_says_who_spent_what_after_their_threads_are_gone(store: Store) {
    let (upstream, _) = chat::echo().await;
    let agents = chat::agent(&upstream) + "price = { input = 2.5, output = 10 }\n";
    let company = Company::start(store, &(agents + &chat::agent(&upstream).replace("chat", "free"))).await;
    let runs = (0..12).map(async |n| company.user("alice").run_at("/v1/ag-ui/chat", &say(&n.to_string(), "hi")).await);
    futures_util::future::join_all(runs).await;
    company.user("bob").run_at("/v1/ag-ui/free", &say("b", "hi")).await;
    company.user("bob").run_at("/copilotkit/agent/free/suggest", &say("unstored", "hi")).await;
    assert_eq!(company.user("alice").send("DELETE", "/v1/threads/0", &Value::Null).await.status, 204);

    assert_eq!(
        columns(&company.usage("").await, &["caller", "runs", "inputTokens", "outputTokens", "cost", "estimatedRuns"]),
        json!([["jwt:alice", 12, 84, 36, 0.00057, 0], ["jwt:bob", 2, 14, 6, 0.0, 0]])
    );
    let by_two = company.usage("by=Agent,%20model&caller=jwt:bob").await;
    assert_eq!(columns(&by_two, &["agent", "model", "runs"]), json!([["free", "m", 2]]));
    let day = company.usage("by=day").await[0]["day"].as_str().unwrap().to_owned();
    assert!(!company.usage(&format!("from={day}&to={day}")).await.is_empty());
    assert!(company.usage("from=2020-01-01&to=2020-01-31T10:00:00+02:00").await.is_empty());
    for bad in ["by=colour", "from=yesterday", "from=2020-02-01&to=2020-01-01"] {
        assert_eq!(company.operator().get(&format!("/v1/admin/usage?{bad}")).await.status, 422, "{bad}");
    }
}

async fn what_an_upstream_does_not_report_is_marked_as_an_estimate(store: Store) {
    let silent = Reply::sse().token(&"word".repeat(10)).data(json!({"choices": [{"finish_reason": "stop"}]}));
    let cached = json!({"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 80}});
    let reported = Reply::sse().token("a").data(json!({"choices": [{"finish_reason": "stop"}], "usage": cached}));
    let upstream = Upstream::replying([silent.data("[DONE]"), reported.data("[DONE]")]).await;
    let company = Company::start(store, &(chat::agent(&upstream) + "price = { input = 10, cached_input = 1 }")).await;
    for name in ["guessed", "told"] {
        company.user(name).run(&say(name, "12345678")).await;
    }
    let sent = upstream.seen()[0].bytes.len().div_ceil(4);
    let names = ["inputTokens", "outputTokens", "cachedInputTokens", "estimatedRuns", "estimatedTokens", "cost"];
    assert_eq!(
        columns(&company.usage("").await, &names),
        json!([[sent, 10, 0, 1, sent + 10, sent as f64 / 1e5], [100, 1, 80, 0, 0, 0.00028]])
    );
}

async fn a_report_opens_in_a_spreadsheet_as_text(store: Store) {
    let (upstream, _) = chat::echo().await;
    let company = Company::start(store, &(chat::agent(&upstream) + "[[tiers]]\nname = '=1+1'")).await;
    company.user("a,\"b\"\n@c;=d-e").run(&say("t", "hi")).await;
    let report = company.operator().with_header("accept", "Text/CSV").get("/v1/admin/usage?by=tier,caller").await;
    assert_eq!(report.header("content-type"), "text/csv; charset=utf-8");
    assert_eq!(
        report.text,
        "tier,caller,runs,inputTokens,outputTokens,cost,cachedInputTokens,estimatedRuns,estimatedTokens\r\n\
         '=1+1,\"jwt:a,\"\"b\"\"\n'@c;'=d-e\",1,7,3,0,0,0,0\r\n"
    );
}
