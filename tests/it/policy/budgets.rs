//! Runs under way count against a budget, on every replica.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::company::{Company, Store, on_each_store};
use crate::support::*;

on_each_store!(
    runs_at_once_overshoot_a_budget_by_at_most_a_few,
    what_a_run_reserves_follows_what_its_agent_uses,
    a_large_budget_holds_no_run_back_and_gets_back_what_was_reserved,
    a_message_may_wait_for_the_run_that_holds_the_last_tokens,
);

/// Each answer waits for the gate, and costs 10 tokens of input and `output` more. To `now` it answers at once.
async fn company(store: Store, limits: &str, output: u64) -> (Company, Upstream, Gate) {
    let gate = Gate::closed();
    let held = gate.clone();
    let upstream = Upstream::start(move |seen| {
        let usage = json!({"prompt_tokens": 10, "completion_tokens": output});
        let reply = if seen.said() == ["user: now"] { Reply::sse() } else { Reply::sse().wait(&held) };
        reply.token("ok").data(json!({"choices": [{"finish_reason": "stop"}], "usage": usage})).data("[DONE]")
    })
    .await;
    (Company::start(store, &format!("{}{limits}", chat::agent(&upstream))).await, upstream, gate)
}

/// Asks for 60 runs at once, lets those end that have begun, and returns their number.
async fn burst(company: &Company, gate: &Gate, path: &str, caller: impl Fn(usize) -> String) -> usize {
    let ask = |n: usize| company.user(&caller(n)).request("POST", path).json(&say(&format!("t{n}"), "hi")).send();
    let responses = join_all((0..60).map(ask)).await;
    gate.open();
    let mut begun = 0;
    for response in responses.into_iter().map(Result::unwrap) {
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status == 200 || (status == 429 && text.contains("TOKEN_BUDGET_SPENT")), "{status} {text}");
        begun += usize::from(status == 200);
    }
    begun
}

async fn runs_at_once_overshoot_a_budget_by_at_most_a_few(store: Store) {
    for (limits, path, callers) in [
        ("[limits]\ntokens_per_day = 1000", "/v1/ag-ui", 1),
        ("[limits]\ntokens_per_month = 1000", "/copilotkit/agent/chat/suggest", 1),
        ("[[tiers]]\nname = 'all'\nshared_tokens_per_month = 1000", "/v1/ag-ui?detach=true", 60),
    ] {
        let (company, upstream, gate) = company(store, limits, 1000).await;
        assert_eq!(burst(&company, &gate, path, |n| format!("c{}", n % callers)).await, 1, "{limits}");
        assert_eq!(upstream.seen().len(), 1);
    }
}

async fn what_a_run_reserves_follows_what_its_agent_uses(store: Store) {
    let (company, _upstream, gate) = company(store, "[limits]\ntokens_per_day = 200_000", 20_000).await;
    for n in 0..company.replicas.len() {
        company.user("bob").run(&say(&format!("b{n}"), "now")).await;
    }
    assert_eq!(burst(&company, &gate, "/v1/ag-ui", |_| "alice".to_owned()).await, 10);
}

async fn a_large_budget_holds_no_run_back_and_gets_back_what_was_reserved(store: Store) {
    let (company, _upstream, gate) = company(store, "[limits]\ntokens_per_day = 250_000", 4000).await;
    assert_eq!(burst(&company, &gate, "/v1/ag-ui", |_| "alice".to_owned()).await, 60);
    assert_eq!(company.user("alice").get("/v1/usage").await.json["budgets"][0]["spent"], 240_600);
    company.user("alice").run(&say("more", "now")).await;
}

async fn a_message_may_wait_for_the_run_that_holds_the_last_tokens(store: Store) {
    for (busy, ending_of_first) in [("interrupt", "cancelled"), ("queue", "success")] {
        let (company, upstream, gate) = company(store, "[limits]\ntokens_per_day = 1000", 10).await;
        let path = format!("/v1/ag-ui?busy={busy}");
        let first = company.user("alice").open(&path, &say("t", "one")).await;
        upstream.has_seen(1).await;
        let beside = company.user("alice").post(&path, &say("other", "one")).await;
        assert_eq!(beside.refusal(), (429, "TOKEN_BUDGET_SPENT"));

        let second = company.user("alice").open(&path, &say("t", "two")).await;
        if busy == "interrupt" {
            upstream.has_seen(2).await;
        }
        gate.open();
        assert_eq!((first.finish().await.ending(), second.finish().await.ending()), (ending_of_first, "success"));
    }
}
