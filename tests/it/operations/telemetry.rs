use serde_json::{Value, json};

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

fn traced(gateway: &Gateway) -> Client {
    gateway.with_header("traceparent", &format!("00-{TRACE}-b7ad6b7169203331-01")).with_header("tracestate", "vendor=1")
}

#[tokio::test]
async fn metrics_count_runs_and_refusals_under_our_own_labels() {
    let (upstream, _gate) = chat::echo().await;
    let gateway = Gateway::start(&chat::agent(&upstream)).await;
    gateway.run(&say("t", "hi")).await;
    gateway.run(&say("t", "fail")).await;
    gateway.post("/v1/ag-ui/callers-choice", &say("t", "hi")).await;
    let _open = gateway.open("/v1/ag-ui", &say("t", "wait")).await;
    let series = [
        ("agui_runs_total{agent=\"chat\",outcome=\"success\"", 1.0),
        ("agui_runs_total{agent=\"chat\",outcome=\"error\",reason=\"upstream_error\"}", 1.0),
        ("agui_runs_total", 2.0),
        ("agui_refusals_total{cause=\"NOT_FOUND\"}", 1.0),
        ("agui_tokens_total{agent=\"chat\",direction=\"input\"}", 7.0),
        ("agui_time_to_first_token_seconds_count{agent=\"chat\"}", 2.0),
        ("agui_overhead_seconds_count", 2.0),
        ("agui_store_latency_seconds_count{operation=\"save\"}", 2.0),
        ("agui_open_streams", 1.0),
        ("agui_active_runs", 1.0),
    ];
    for (name, value) in series {
        assert_eq!(gateway.metric(name).await, value, "{name}");
    }
    assert_eq!(gateway.get("/metrics").await.status, 404);
}

#[tokio::test]
async fn a_run_is_one_json_line_that_its_request_and_trace_ids_find() {
    let (upstream, _) = chat::echo().await;
    let gateway = Gateway::start(&format!("[log]\nformat = 'json'\n{}", chat::agent(&upstream))).await;
    let answer =
        traced(&gateway).with_header("x-request-id", "from-the-ingress").post("/v1/ag-ui", &say("t", "hi")).await;
    gateway.logs("outcome").await;
    let line: Value = serde_json::from_str(&gateway.log()).unwrap();
    assert_eq!(
        [&line["request_id"], &line["trace_id"], &line["outcome"]],
        [answer.header("x-request-id"), TRACE, "success"]
    );
    assert_eq!(
        (answer.header("x-request-id"), upstream.last().header("tracestate")),
        ("from-the-ingress", Some("vendor=1"))
    );
    assert!(upstream.last().header("traceparent").unwrap().contains(TRACE));

    gateway.with_header("traceparent", "00-not-valid").run(&say("t", "hi")).await;
    assert_eq!(upstream.last().header("traceparent").unwrap().len(), 55);
}

#[tokio::test]
async fn a_run_is_exported_as_a_span_that_the_upstream_continues() {
    let ((upstream, _), collector) =
        (chat::echo().await, Upstream::start(|_| Reply::new(200, "application/x-protobuf")).await);
    let mut gateway =
        Gateway::start(&format!("[tracing]\notlp_endpoint = '{}'\n{}", collector.url, chat::agent(&upstream))).await;
    traced(&gateway).run(&say("t", "hi")).await;
    gateway.signal("TERM");
    assert!(gateway.exit_status().await.success());

    let (export, sent) = (collector.last(), upstream.last());
    let own_span = sent.header("traceparent").unwrap().split('-').nth(2).unwrap();
    assert_eq!(export.path, "/v1/traces");
    assert_ne!(own_span, "b7ad6b7169203331");
    assert!([TRACE, own_span, "b7ad6b7169203331"].iter().all(|id| hex::encode(&export.bytes).contains(id)));
}

#[tokio::test]
async fn a_log_that_nobody_reads_stalls_nothing_and_its_losses_are_counted() {
    let wordy = json!({"error": {"message": "no ".repeat(1000)}});
    let upstream = Upstream::start(move |_| Reply::json(401, &wordy)).await;
    let launch = Launch::new(&format!("[store]\nurl = 'memory'\n{}", chat::agent(&upstream)));
    assert!(std::process::Command::new("mkfifo").arg(launch.path("log")).status().unwrap().success());
    let _unread = std::fs::File::options().read(true).write(true).open(launch.path("log")).unwrap();
    let mut gateway = launch.start().await;
    gateway.launch.write("log", "the log went into a pipe");

    let mut runs = 0;
    while gateway.metric("agui_log_lines_dropped_total").await == 0.0 {
        assert!(runs < 2000, "no line was dropped");
        for _ in 0..100 {
            runs += 1;
            assert_eq!(gateway.run(&say(&runs.to_string(), "hi")).await.ending(), "upstream_auth");
        }
    }
    assert_eq!(gateway.get("/healthz").await.status, 200);
    gateway.signal("TERM");
    assert!(gateway.exit_status().await.success());
}

#[tokio::test]
async fn the_last_lines_are_written_before_the_process_ends() {
    let (upstream, _) = chat::echo().await;
    let mut gateway = Gateway::start(&format!("[server]\ndrain = '1ms'\n{}", chat::agent(&upstream))).await;
    let mut run = gateway.open("/v1/ag-ui", &say("t", "wait")).await;
    run.until("first").await;
    gateway.signal("TERM");
    gateway.exit_status().await;
    assert!(gateway.log().contains("reason=\"shutdown\""), "{}", gateway.log());
}
