//! What holds for every kind of upstream.

use serde_json::json;

use super::agent;
use super::scripts::{SECRET, Script};
use crate::support::{Gateway, Reply, Seen, Upstream, contents, eventually, input, say, user};

/// A gateway whose upstream answers its runs with `runs`, in order.
async fn serve(script: &'static Script, runs: impl IntoIterator<Item = Reply>) -> (Gateway, Upstream) {
    let mut runs = Vec::from_iter(runs).into_iter();
    let upstream = Upstream::start(move |seen| script.aside(seen).or_else(|| runs.next()).unwrap()).await;
    (Gateway::start(&(agent(script.0, &upstream) + "retries = 0")).await, upstream)
}

async fn text(script: &'static Script) {
    let (gateway, _upstream) = serve(script, [script.answer("a1", &["Hello,", " ", "wörld\n€"])]).await;
    let stream = gateway.run(&say("t", "hi")).await;
    assert_eq!(stream.values("TEXT_MESSAGE_CONTENT", "delta"), ["Hello,", " ", "wörld\n€"]);
    assert_eq!(stream.ending(), "success");
    assert_eq!(contents(&gateway.messages("t").await), ["hi", "Hello, wörld\n€"]);
}

async fn tagged_reasoning(script: &'static Script) {
    let cases: [(&[&str], &[&str]); 8] = [
        (&["<think>", " is a tag", " of R1's."], &["<think> is a tag of R1's."]),
        (&["<thi", "nk>hm", "</th", "ink>\n\n", "Seven."], &["hm", "Seven."]),
        (&["Let me", " add.\n", "</think>", "\n\nSeven."], &["Let me add.\n", "Seven."]),
        (&["It ends with ", "</think>", " and goes on."], &["It ends with </think> and goes on."]),
        (&["It ends with ", "</think>"], &["It ends with </think>"]),
        (&["Yes. ", "</think>", " ", "closes it."], &["Yes. </think> closes it."]),
        (&["模型用</think>结束推理。"], &["模型用</think>结束推理。"]),
        (&["<"], &["<"]),
    ];
    let (gateway, _upstream) = serve(script, cases.map(|(tokens, _)| script.answer("a1", tokens))).await;
    for (thread, (_, expected)) in cases.iter().enumerate() {
        let question = user("u1", "hi");
        let stream = gateway.run(&input(&thread.to_string(), std::slice::from_ref(&question))).await;
        let stored = gateway.messages(&thread.to_string()).await;
        assert_eq!(&contents(&stored)[1..], *expected);
        assert_eq!(contents(&stream.messages(vec![question])), contents(&stored));
        assert_eq!(stored[1]["role"], if expected.len() == 2 { "reasoning" } else { "assistant" });
    }
}

async fn a_moved_thread(script: &'static Script) {
    let (model, _) = crate::support::chat::echo().await;
    let (_, upstream) = serve(script, [script.answer("a1", &["ok"]), script.answer("a2", &["ok"])]).await;
    let mut gateway = Gateway::start(&format!("[agents.{}]\nurl = '{}/v1'\nmodel = 'm'", script.0, model.url)).await;
    gateway.run(&say("t", "I am allergic to nuts")).await;
    gateway.launch.write("gateway.toml", &agent(script.0, &upstream));
    gateway.crash_and_restart().await;

    let told = || upstream.seen().iter().map(|seen| seen.body.to_string()).collect::<String>();
    assert_eq!(gateway.run(&say("t", "What can I eat?")).await.ending(), "success");
    assert!(told().contains("re: I am allergic to nuts") && told().contains("What can I eat?"), "{}", told());
    gateway.run(&say("t", "Thanks")).await;
    assert_eq!(told().matches("<earlier_conversation>").count(), usize::from(script.0 == "a2a"));
    assert_eq!(contents(&gateway.messages("t").await)[2..], ["What can I eat?", "ok", "Thanks", "ok"]);
}

async fn keep_alives(script: &'static Script) {
    let noise = match script.0 {
        "10xgraph" => "ping\n\nkeep-alive\n",
        _ => {
            "event: ping\ndata: ping\n\nevent: ping\ndata: 10:00\n\nevent: heartbeat\ndata: {}\n\ndata: keep-alive\n\n"
        }
    };
    let reply = script.end(script.begin("a1", &["ping"]).bytes(noise), &["ping"]);
    let (gateway, _upstream) = serve(script, [reply]).await;
    let stream = gateway.run(&say("t", "hi")).await;
    assert_eq!((stream.text().as_str(), stream.ending()), ("ping", "success"));
}

async fn failure(script: &'static Script) {
    let refusal = Reply::json(429, &json!({"error": {"message": SECRET}}));
    let (gateway, _upstream) = serve(script, [script.fail(script.begin("a1", &["Half"])), refusal]).await;
    for (thread, text, reason) in [("inside", "Half", "upstream_error"), ("before", "", "rate_limited")] {
        let stream = gateway.run(&say(thread, "hi")).await;
        assert_eq!((stream.text().as_str(), stream.ending()), (text, reason));
        assert_eq!(stream.last()["code"], "GRAPH_ERROR");
        assert!(!format!("{stream:?}").contains(SECRET));
        assert_eq!(gateway.thread(thread).await["status"], "failed");
    }
}

async fn cut_stream(script: &'static Script) {
    let begun = || script.begin("a1", &["Pay 4"]);
    let mut cuts = vec![begun().reset()];
    // LangGraph has no end marker: after a clean end, its run's status is asked for instead.
    if script.0 != "langgraph" {
        cuts.extend([begun(), begun().bytes("data: {\"te")]);
    }
    let count = cuts.len();
    let (gateway, _upstream) = serve(script, cuts).await;
    for thread in 0..count {
        let stream = gateway.run(&say(&thread.to_string(), "hi")).await;
        assert_eq!((stream.text().as_str(), stream.ending()), ("Pay 4", "truncated"), "cut {thread}");
    }
}

async fn cancel(script: &'static Script) {
    let endless = || script.begin("a1", &["Working"]).hang();
    let (gateway, upstream) = serve(script, [endless(), endless(), script.answer("a2", &["Again"])]).await;
    let told_to_stop = async |times| {
        let cancels = || upstream.seen().iter().filter_map(|seen| script.is_cancel(seen)).collect::<Vec<_>>();
        eventually("the upstream is told to stop", async || {
            cancels().is_empty() || cancels().iter().filter(|is_cancel| **is_cancel).count() == times
        })
        .await;
        upstream.all_closed().await;
    };

    let mut run = gateway.open("/v1/ag-ui", &say("stopped", "hi")).await;
    run.until("Working").await;
    assert_eq!(gateway.cancel("stopped").await.json, json!({"cancelled": true}));
    assert_eq!(run.finish().await.ending(), "cancelled");
    told_to_stop(1).await;

    gateway.open("/v1/ag-ui", &say("left", "hi")).await.until("Working").await;
    told_to_stop(2).await;

    assert_eq!(gateway.run(&say("stopped", "more")).await.text(), "Again");
}

async fn second_turn(script: &'static Script) {
    let answers = [script.answer("a1", &["Answer one"]), script.answer("a2", &["Answer two"])];
    let (gateway, upstream) = serve(script, answers).await;
    let mut held = vec![user("u1", "Question one")];
    held = gateway.run(&input("t", &held)).await.messages(held);
    held.push(user("u2", "Question two"));
    held = gateway.run(&input("t", &held)).await.messages(held);

    assert_eq!(contents(&held), ["Question one", "Answer one", "Question two", "Answer two"]);
    assert_eq!(contents(&gateway.messages("t").await), contents(&held));
    let runs: Vec<Seen> = upstream.seen().into_iter().filter(|seen| script.is_run(seen)).collect();
    assert_eq!(script.thread(&runs[0]), script.thread(&runs[1]));
    let times = |text| runs[1].body.to_string().matches(text).count();
    assert_eq!(times("Question two"), 1);
    // The scripted graph servers keep no thread, so the gateway gives them its own copy again.
    let earlier = usize::from(!matches!(script.0, "a2a" | "adk"));
    assert_eq!([times("Question one"), times("Answer one")], [earlier; 2]);
}

macro_rules! suites {
    ($($module:ident $kind:literal,)*) => {
        $(mod $module {
            suites!(@tests $kind: text tagged_reasoning keep_alives failure cut_stream cancel second_turn a_moved_thread);
        })*
    };
    (@tests $kind:literal: $($test:ident)*) => {
        $(#[tokio::test]
        async fn $test() {
            super::$test(&super::Script($kind)).await;
        })*
    };
}

suites! {
    openai_chat "openai-chat",
    openai_responses "openai-responses",
    anthropic "anthropic",
    langgraph "langgraph",
    tenxgraph "10xgraph",
    ag_ui "ag-ui",
    a2a "a2a",
    adk "adk",
    ai_sdk "ai-sdk",
    http "http",
}
