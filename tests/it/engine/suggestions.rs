use serde_json::{Value, json};

use crate::support::relay::assistant;
use crate::support::*;
use crate::upstream::kinds::agent;

fn suggest() -> Value {
    let held = [user("u1", "Where to?"), assistant("a1", "Oslo\"}\nis nice"), user("s", "Suggest something")];
    let choice = json!({"type": "function", "function": {"name": "copilotkitSuggest"}});
    with(input("s", &held), json!({"tools": [{"name": "copilotkitSuggest"}], "forwardedProps": {"toolChoice": choice}}))
}

#[tokio::test]
async fn suggestions_see_the_conversation_as_a_quote_and_leave_nothing_behind() {
    let upstream =
        Upstream::start(|_| Reply::sse().call("c", "copilotkitSuggest", "{\"suggestions\":[]}").done()).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    let single = |method| json!({"method": method, "params": {"agentId": "default"}, "body": suggest()});
    let requests = [
        ("/copilotkit/agent/default/suggest", suggest()),
        ("/copilotkit/agent/default/run", suggest()),
        ("/copilotkit", single("agent/run")),
        ("/copilotkit", single("agent/suggest")),
        ("/v1/ag-ui", suggest()),
    ];
    for (path, body) in requests {
        let stream = gateway.post(path, &body).await.stream(true);
        assert_eq!(
            (stream.calls()[0][1].as_str(), stream.last().get("metadata")),
            ("copilotkitSuggest", None),
            "{path}"
        );
        let [said] = &upstream.last().said()[..] else { panic!("more than one message went upstream") };
        assert!(said.starts_with("user: ") && said.ends_with("\n\nSuggest something"), "{said}");
        assert!(said.contains(r#"{"role":"assistant","text":"Oslo\"}\nis nice"}"#), "{said}");
    }
    assert_eq!(gateway.get("/copilotkit/info").await.json["suggestions"], true);
    assert_eq!(gateway.operator().get("/v1/threads").await.json["threads"], json!([]));
    assert_eq!(gateway.get("/v1/threads/s").await.status, 404);
}

#[tokio::test]
async fn suggestions_count_against_the_callers_limits() {
    for (limit, code) in [("runs_per_minute = 1", "RATE_LIMITED"), ("tokens_per_day = 10", "TOKEN_BUDGET_SPENT")] {
        let upstream = Upstream::start(|_| chat::text("none")).await;
        let gateway = Gateway::start(&format!("[limits]\n{limit}\n{}", chat::agent(&upstream))).await;
        gateway.run_at("/copilotkit/agent/chat/suggest", &suggest()).await;
        assert_eq!(gateway.post("/copilotkit/agent/chat/suggest", &suggest()).await.refusal(), (429, code));
    }
}

#[tokio::test]
async fn a_suggestion_stops_with_its_connection() {
    let upstream = Upstream::start(|_| Reply::sse().token("thinking").hang()).await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    gateway.open("/copilotkit/agent/chat/run", &suggest()).await.until("thinking").await;
    upstream.all_closed().await;
}

#[tokio::test]
async fn a_runtime_suggests_on_a_thread_of_its_own_which_is_then_deleted() {
    let upstream = Upstream::start(|seen| match seen.method.as_str() {
        "POST" => Reply::sse().bytes("event: error\ndata: {}\n\n"),
        _ => Reply::json(404, &json!({})),
    })
    .await;
    let config =
        format!("[agents.a]\nkind = 'langgraph'\ngraph = 'g'\npass_thread_ids = true\nurl = '{}'", upstream.url);
    let gateway = Gateway::start(&config).await;
    gateway.run_at("/copilotkit/agent/a/suggest", &suggest()).await;
    eventually("the thread is deleted", async || upstream.last().method == "DELETE").await;
    let thread = upstream.last().path;
    assert!(
        thread != "/threads/s"
            && upstream
                .seen()
                .iter()
                .all(|seen| seen.path.starts_with(&thread) || seen.path.starts_with("/assistants")),
        "{thread}"
    );
}

#[tokio::test]
async fn an_upstream_that_cannot_be_offered_the_tool_is_not_called() {
    let deny = "[[agents.openai-chat.tool_rules]]\ntools = ['*']\naction = 'deny'";
    let without_tools = ["http", "a2a", "adk", "10xgraph"].map(|kind| (kind, ""));
    for (kind, keys) in
        without_tools.into_iter().chain([("ag-ui", "allow_client_tools = false"), ("openai-chat", deny)])
    {
        let upstream = Upstream::replying([]).await;
        let gateway = Gateway::start(&(agent(kind, &upstream) + keys)).await;
        for path in ["/copilotkit/agent/default/suggest", "/v1/ag-ui"] {
            assert_eq!(gateway.run_at(path, &suggest()).await.types(), ["RUN_STARTED", "RUN_FINISHED"], "{kind}");
        }
        assert!(upstream.seen().is_empty(), "{kind}");
    }
}
