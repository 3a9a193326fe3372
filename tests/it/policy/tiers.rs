//! Every run of the scripted model costs ten tokens.

use serde_json::json;

use crate::support::company::{Company, Store, columns, list, on_each_store};
use crate::support::*;

on_each_store!(
    the_first_tier_that_matches_sets_the_limits,
    a_monthly_budget_holds_for_each_caller,
    a_shared_budget_holds_for_the_whole_tier,
    a_tier_for_an_agent_counts_apart_from_the_others,
);

async fn company(store: Store, tiers: &str) -> (Company, Upstream) {
    let (upstream, _) = chat::echo().await;
    let agents = chat::agent(&upstream).replace("chat", "default") + &chat::agent(&upstream).replace("chat", "costly");
    (Company::start(store, &format!("{agents}{tiers}")).await, upstream)
}

/// How many runs go through, up to nine, and the code of the refusal after them.
async fn runs_until_refused(company: &Company, name: &str, group: &str, agent: &str) -> (usize, String) {
    for count in 0..9 {
        let input = say(&format!("{name} {agent}"), "hi");
        let answer = company.member(name, group).post(&format!("/v1/ag-ui/{agent}"), &input).await;
        if answer.status != 200 {
            return (count, answer.refusal().1.to_owned());
        }
    }
    (9, String::new())
}

async fn the_first_tier_that_matches_sets_the_limits(store: Store) {
    let tiers = "[limits]\nruns_per_minute = 1\ntokens_per_day = 50\n\
                 [[tiers]]\nname = 'slow'\npermission = ['interns', 'finance']\nruns_per_minute = 1\nburst = 3\n\
                 [[tiers]]\nname = 'fast'\npermission = ['finance', 'sales']\nruns_per_minute = 600";
    let (company, _upstream) = company(store, tiers).await;
    for (group, count, code) in
        [("staff", 1, "RATE_LIMITED"), ("finance", 3, "RATE_LIMITED"), ("sales", 5, "TOKEN_BUDGET_SPENT")]
    {
        assert_eq!(runs_until_refused(&company, group, group, "default").await, (count, code.to_owned()), "{group}");
    }
    assert_eq!(
        columns(&company.usage("by=tier").await, &["tier", "runs"]),
        json!([[null, 1], ["fast", 5], ["slow", 3]])
    );
}

async fn a_monthly_budget_holds_for_each_caller(store: Store) {
    let (mut company, _upstream) = company(store, "[[tiers]]\nname = 'all'\ntokens_per_month = 25").await;
    company.user("alice").run(&say("t", "hi")).await;
    let own = company.user("alice").get("/v1/usage").await;
    assert_eq!((&own.json["tier"], &own.json["runs"], &own.json["inputTokens"]), (&json!("all"), &json!(1), &json!(7)));
    let budgets = list(own, "budgets");
    assert_eq!(columns(&budgets, &["name", "limit", "remaining"]), json!([["tokens_per_month", 25, 15]]));
    assert!(budgets[0]["resetsAt"].as_str().unwrap().ends_with("-01T00:00:00.000Z"));

    company.user("alice").send("DELETE", "/v1/threads/t", &json!(null)).await;
    company.replicas[0].crash_and_restart().await;
    assert_eq!(runs_until_refused(&company, "alice", "staff", "default").await, (2, "TOKEN_BUDGET_SPENT".into()));
    let refused = company.user("alice").post("/v1/ag-ui", &say("t", "hi")).await;
    assert!((1..=31 * 86_400).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
    assert_eq!(runs_until_refused(&company, "bob", "staff", "default").await.0, 3);
}

async fn a_shared_budget_holds_for_the_whole_tier(store: Store) {
    let tiers =
        "[[tiers]]\nname = 'finance'\npermission = 'finance'\ntokens_per_month = 40\nshared_tokens_per_month = 60";
    let (company, _upstream) = company(store, tiers).await;
    for (name, group, count) in [("a", "finance", 4), ("b", "finance", 2), ("c", "finance", 0), ("d", "staff", 9)] {
        assert_eq!(runs_until_refused(&company, name, group, "default").await.0, count, "{name}");
    }
    let budgets = list(company.member("c", "finance").get("/v1/usage").await, "budgets");
    assert_eq!(columns(&budgets, &["spent", "remaining"]), json!([[0, 40], [60, 0]]));
}

async fn a_tier_for_an_agent_counts_apart_from_the_others(store: Store) {
    let tiers =
        "[limits]\ntokens_per_month = 40\n[[tiers]]\nname = 'costly'\nagents = ['costly']\ntokens_per_month = 20";
    let (company, _upstream) = company(store, tiers).await;
    assert_eq!(runs_until_refused(&company, "alice", "staff", "default").await.0, 4);
    assert_eq!(runs_until_refused(&company, "alice", "staff", "costly").await.0, 2);
    assert_eq!(company.user("alice").get("/v1/usage?agentId=costly").await.json["budgets"][0]["spent"], 20);
}

#[tokio::test]
async fn mistakes_in_tiers_and_providers_are_all_named() {
    let config = "[agents.a]\nkind = 'demo'\nprice = { input = -1 }\n\
                  [[tiers]]\nagents = ['b']\npermission = []\n[[tiers]]\nname = 'x'\nbody_size = 1\n[[tiers]]\nname = 'x'\n\
                  [[auth.jwt]]\nsecret_env = 'S'\nissuer = 'a'\n[[auth.jwt]]\nsecret_env = 'S'\naudience_claim = 'azp'";
    let (is_valid, printed) = Launch::new(config).env("S", tokens::SECRET).output(&["check"]).await;
    assert!(!is_valid);
    let tiers = ["[0].name", "[0].agents", "[0].permission", "[1].body_size", "[2].name"];
    for key in tiers.into_iter().chain(["price.input", "jwt[1].name", "jwt[1].issuer", "jwt[1].audience_claim"]) {
        assert!(printed.contains(&format!("{key}: ")), "{key} in {printed}");
    }
}
