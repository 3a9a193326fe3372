use serde_json::json;

use crate::support::*;

fn unavailable() -> Reply {
    Reply::json(503, &json!({}))
}

#[tokio::test]
async fn a_failing_address_is_passed_over_but_the_last_one_never_is() {
    let (bad, good) = (Upstream::start(|_| unavailable()).await, Upstream::start(|_| chat::text("ok")).await);
    let gateway =
        Gateway::start(&format!("[agents.a]\nmodel = 'm'\nretries = 0\nurl = ['{}', '{}']", bad.url, good.url)).await;
    for _ in 0..5 {
        assert_eq!(gateway.run(&say("t", "hi")).await.text(), "ok");
    }
    assert_eq!(bad.seen().len(), 3);

    let url = good.stop().await;
    for _ in 0..4 {
        assert_eq!(gateway.run(&say("t", "hi")).await.types(), ["RUN_STARTED", "RUN_ERROR"]);
    }
    let _back = Upstream::start_at(&url, |_| chat::text("back")).await;
    assert_eq!(gateway.run(&say("t", "hi")).await.text(), "back");
}

#[tokio::test]
async fn a_model_is_retried_only_for_passing_faults_and_before_any_output() {
    let limited = |wait: &str| Reply::json(429, &json!({})).header("retry-after", wait);
    let cases = [
        (vec![unavailable(), limited("0"), chat::text("ok")], "success"),
        (vec![Reply::sse().bytes(": hello\n\n").reset(), chat::text("ok")], "success"),
        (vec![unavailable(), unavailable(), unavailable()], "overloaded"),
        (vec![Reply::json(504, &json!({})), Reply::json(408, &json!({})), chat::text("ok")], "success"),
        (vec![chat::text("unread").header("x-long", &"x".repeat(64 << 10)), chat::text("ok")], "success"),
        (vec![limited("3600")], "rate_limited"),
        (vec![Reply::json(400, &json!({})), Reply::json(400, &json!({}))], "rejected"),
        (vec![Reply::json(400, &json!({})), chat::text("ok")], "success"),
        (vec![Reply::sse().token("out").reset()], "truncated"),
    ];
    for (replies, ending) in cases {
        let attempts = replies.len();
        let upstream = Upstream::replying(replies).await;
        let gateway = Gateway::start(&chat::agent(&upstream)).await;
        assert_eq!((gateway.run(&say("t", "hi")).await.ending(), upstream.seen().len()), (ending, attempts));
    }
}

#[tokio::test]
async fn a_runtime_with_side_effects_is_retried_only_if_nothing_was_sent() {
    let closed = Upstream::replying([]).await.stop().await;
    let upstream =
        Upstream::replying([Reply::sse().data(json!({"type": "RUN_FINISHED"})), unavailable(), Reply::sse().reset()])
            .await;
    let gateway = Gateway::start(&format!("[agents.a]\nkind = 'ag-ui'\nurl = ['{closed}', '{}']", upstream.url)).await;
    for (sent, kind) in [(1, "RUN_FINISHED"), (2, "RUN_ERROR"), (3, "RUN_ERROR")] {
        assert_eq!((gateway.run(&say("t", "hi")).await.types()[1], upstream.seen().len()), (kind, sent));
    }
}
