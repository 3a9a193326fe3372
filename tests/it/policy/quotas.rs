use serde_json::json;

use crate::support::*;

async fn limited(limits: &str) -> (Gateway, Upstream, Gate) {
    let (upstream, gate) = chat::echo().await;
    (tokens::guarded(&format!("[limits]\n{limits}\n{}", chat::agent(&upstream))).await, upstream, gate)
}

#[tokio::test]
async fn runs_per_minute_count_per_caller_and_reads_are_free() {
    let (gateway, _upstream, _) = limited("runs_per_minute = 1\nburst = 2\nexclude_paths = ['/ag-ui/run/']").await;
    let alice = gateway.as_user("alice");
    for remaining in ["1", "0"] {
        let answer = alice.post("/v1/ag-ui", &say("t", "hi")).await;
        assert_eq!((answer.status, answer.header("ratelimit-remaining")), (200, remaining));
        alice.watch("t").await.finish().await;
    }
    let refused = alice.post("/v1/ag-ui", &say("t", "hi")).await;
    assert_eq!(refused.refusal(), (429, "RATE_LIMITED"));
    assert!((1..=60).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
    assert!(refused.header("ratelimit").starts_with("\"runs\";r=0;t="));
    assert_eq!(alice.messages("t").await.len(), 4);
    alice.run_at("/ag-ui/run", &say("t", "exempt")).await;
    gateway.as_user("bob").run(&say("u", "hi")).await;

    gateway.signal("HUP");
    gateway.logs("was reloaded").await;
    assert_eq!(alice.post("/v1/ag-ui", &say("t", "hi")).await.status, 429);
}

#[tokio::test]
async fn concurrent_runs_are_capped_per_caller_and_in_all() {
    let (gateway, _upstream, gate) = limited("concurrent_runs = 2\ntotal_runs = 3").await;
    let (alice, bob) = (gateway.as_user("alice"), gateway.as_user("bob"));
    let first = alice.open("/v1/ag-ui", &say("a1", "wait")).await;
    drop(alice.open("/v1/ag-ui?detach=true", &say("a2", "wait")).await);
    assert_eq!(alice.post("/v1/ag-ui", &say("a3", "hi")).await.refusal(), (429, "TOO_MANY_RUNS"));
    let _third = bob.open("/v1/ag-ui", &say("b1", "wait")).await;
    let shed = bob.post("/v1/ag-ui", &say("b2", "hi")).await;
    assert_eq!((shed.refusal(), shed.header("retry-after")), ((503, "OVERLOADED"), "1"));
    gate.open();
    first.finish().await;
    alice.run(&say("a3", "hi")).await;
}

#[tokio::test]
async fn the_token_budget_survives_a_restart_and_a_cancelled_run_is_not_free() {
    let (mut gateway, _upstream, _gate) = limited("tokens_per_day = 20").await;
    for _ten_tokens in 0..2 {
        gateway.as_user("alice").run(&say("t", "hi")).await;
    }
    gateway.crash_and_restart().await;
    let refused = gateway.as_user("alice").post("/v1/ag-ui", &say("t", "hi")).await;
    assert_eq!(refused.refusal(), (429, "TOKEN_BUDGET_SPENT"));
    assert!((1..=86_400).contains(&refused.header("retry-after").parse::<u32>().unwrap()));

    let bob = gateway.as_user("bob");
    let mut reader =
        bob.open("/v1/ag-ui", &with(say("u", "wait"), json!({"context": [{"value": "x".repeat(80)}]}))).await;
    reader.until("first").await;
    bob.cancel("u").await;
    assert_eq!(bob.post("/v1/ag-ui", &say("u", "hi")).await.status, 429);
}

#[tokio::test]
async fn anonymous_callers_are_told_apart_by_the_address_that_a_trusted_proxy_gives() {
    let hops =
        ["203.0.113.1", "198.51.100.9, 203.0.113.1", "203.0.113.2, 10.1.1.1", "2001:db8::1", "[2001:db8::2]:443"];
    for (proxies, expected) in
        [("['127.0.0.1', '10.0.0.0/8']", [200, 429, 200, 200, 429]), ("[]", [200, 429, 429, 429, 429])]
    {
        let gateway =
            Gateway::start(&format!("[server]\ntrusted_proxies = {proxies}\n[limits]\nruns_per_minute = 1")).await;
        for (hop, status) in hops.into_iter().zip(expected) {
            assert_eq!(
                gateway.with_header("x-forwarded-for", hop).post("/v1/ag-ui", &input("t", &[])).await.status,
                status,
                "{hop}"
            );
        }
    }
}
