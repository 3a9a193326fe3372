//! No history, however broken, is refused by a strict provider.

use serde_json::{Value, json};

use super::providers::strict;
use super::{MODEL_KINDS, agent};
use crate::support::{Client, Gateway, Reply, input, say, tool_result, user, with};

fn calling(id: &str, calls: &[(&str, &str, &str)]) -> Value {
    let call = |(id, name, arguments): &(&str, &str, &str)| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    json!({"id": id, "role": "assistant", "toolCalls": calls.iter().map(call).collect::<Value>()})
}

fn said(id: &str, role: &str, text: &str) -> Value {
    json!({"id": id, "role": role, "content": text})
}

/// The request that each model API gets for a client's `history`, which it must accept.
async fn sent(history: &[Value]) -> Vec<String> {
    let mut requests = Vec::new();
    for kind in MODEL_KINDS {
        let upstream = strict(kind, []).await;
        let gateway = Gateway::start(&(agent(kind, &upstream) + "history = \"client\"")).await;
        assert_eq!(gateway.run(&input("t", history)).await.text(), "ok", "{kind}");
        requests.push(upstream.last().body.to_string());
    }
    requests
}

#[tokio::test]
async fn the_strict_servers_do_refuse() {
    let orphans = [
        json!({"messages": [{"role": "tool", "tool_call_id": "c", "content": ""}]}),
        json!({"input": [{"type": "function_call_output", "call_id": "c"}]}),
        json!({"max_tokens": 1, "messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}]}]}),
    ];
    for (kind, body) in MODEL_KINDS.into_iter().zip(orphans) {
        let upstream = strict(kind, []).await;
        let client = Client::new(&upstream.url).with_header("anthropic-version", "2023-06-01");
        let answer: serde_json::Value =
            client.request("POST", "/").json(&body).send().await.unwrap().json().await.unwrap();
        assert_eq!(answer["error"]["message"], "a result has no call", "{kind}");
    }
}

#[tokio::test]
async fn a_call_without_a_result_goes_up_as_not_run() {
    for request in sent(&[user("u1", "go"), calling("a1", &[("c1", "find", "{}")]), user("u2", "well?")]).await {
        assert!(request.contains("The tool was not run."), "{request}");
    }
}

#[tokio::test]
async fn surplus_results_are_left_out() {
    let results =
        [tool_result("r1", "c1", "kept"), tool_result("r2", "c1", "surplus"), tool_result("r3", "c9", "surplus")];
    let history = [&[user("u1", "go"), calling("a1", &[("c1", "find", "{}")])], &results[..], &[user("u2", "well?")]];
    for request in sent(&history.concat()).await {
        assert!(request.contains("kept") && !request.contains("surplus"), "{request}");
    }
}

#[tokio::test]
async fn reasoning_from_a_client_is_never_shown_to_the_model() {
    let history =
        [user("u1", "go"), said("r1", "reasoning", "private"), said("a1", "assistant", "Yes"), user("u2", "why?")];
    for request in sent(&history).await {
        assert!(request.contains("Yes") && !request.contains("private"), "{request}");
    }
}

#[tokio::test]
async fn a_late_result_is_moved_up_and_a_failure_is_told() {
    let failed = with(tool_result("r2", "c2", "partial"), json!({"error": "timed out"}));
    let history = [
        user("u1", "go"),
        calling("a1", &[("c1", "find", "{\"q\":1}")]),
        calling("a2", &[("c2", "find", "{\"q\":2}")]),
        user("u2", "hurry"),
        failed,
        tool_result("r1", "c1", "found"),
        user("u3", "well?"),
    ];
    let requests = sent(&history).await;
    for request in &requests {
        let places = ["found", "Error: timed out\\npartial", "hurry"].map(|text| request.find(text).unwrap());
        assert!(places.is_sorted() && !request.contains("not run"), "{request}");
    }
    assert_eq!(requests[2].matches("\"is_error\":true").count(), 1);
}

#[tokio::test]
async fn random_histories_are_accepted() {
    let mut random = fastrand::Rng::with_seed(7);
    for kind in MODEL_KINDS {
        let upstream = strict(kind, []).await;
        let config = format!("[store]\nurl = \"memory\"\n{}history = \"client\"", agent(kind, &upstream));
        let gateway = Gateway::start(&config).await;
        for thread in 0..120 {
            let mut history = vec![user("u", "go")];
            for at in 0..random.usize(..10) {
                let mut pick = |choices: &[&'static str]| random.choice(choices).copied().unwrap();
                let (id, call, text) = (format!("m{at}"), pick(&["c1", "c2", "fn.find:0"]), pick(&["", " ", "text"]));
                let (name, arguments) = (pick(&["find", "multi.find"]), pick(&["{}", "", "{\"q\":", "[1]", "null"]));
                history.push(match pick(&["call", "calls", "result", "result", "user", "assistant", "reasoning"]) {
                    "call" => calling(&id, &[(call, name, arguments)]),
                    "calls" => {
                        with(calling(&id, &[(call, name, arguments), ("c3", name, "{}")]), json!({"content": text}))
                    }
                    "result" => tool_result(&id, call, text),
                    role => said(&id, role, text),
                });
            }
            let stream = gateway.run(&input(&thread.to_string(), &history)).await;
            assert_eq!((stream.ending(), stream.text().as_str()), ("success", "ok"), "{kind}: {}", json!(history));
        }
    }
}

#[tokio::test]
async fn a_call_cut_by_the_token_limit_is_withdrawn_and_the_thread_goes_on() {
    let length = json!({"choices": [{"delta": {}, "finish_reason": "length"}]});
    let cut = Reply::sse().call("whole", "find", "{}").call("half", "find", "{\"q\":").data(length).data("[DONE]");
    let upstream = strict("openai-chat", [cut]).await;
    let gateway = Gateway::start(&agent("openai-chat", &upstream)).await;
    assert_eq!(gateway.run(&say("t", "go")).await.last()["outcome"]["pendingToolCallIds"], json!(["whole"]));
    assert_eq!(gateway.run(&say("t", "never mind")).await.text(), "ok");
}
