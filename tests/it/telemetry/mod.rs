//! Metrics, logs and traces.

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
#[should_panic(expected = "the gateway has no metric agui_runs")]
async fn a_test_cannot_read_a_metric_that_does_not_exist() {
    let gateway = Gateway::start("").await;
    assert_eq!(gateway.metric("agui_runs_total{agent=\"absent\"").await, 0.0);
    gateway.metric("agui_runs").await;
}

#[tokio::test]
async fn counters_start_at_zero_also_for_an_agent_that_a_reload_adds() {
    let gateway = Gateway::start("[agents.first]\nkind = 'demo'").await;
    gateway.launch.write("gateway.toml", "[agents.second]\nkind = 'demo'");
    gateway.signal("HUP");
    gateway.logs("was reloaded").await;
    let has = async |series: &str| gateway.metrics().await.contains(&format!("\n{series} 0\n"));
    eventually("the new agent has counters", async || has(r#"agui_upstream_retries_total{agent="second"}"#).await)
        .await;
    for series in [
        r#"agui_runs_total{agent="first",outcome="error",reason="timeout"}"#,
        r#"agui_runs_total{agent="second",outcome="success",reason=""}"#,
        r#"agui_run_duration_seconds_count{agent="first"}"#,
        r#"agui_refusals_total{cause="STORE_UNAVAILABLE"}"#,
        r#"agui_reloads_total{result="refused"}"#,
    ] {
        assert!(has(series).await, "{series}");
    }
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

/// What a collector gets of one failed and one good run, and the log. `{url}` in a value stands for its address.
async fn exported(config: &str, variables: &[(&str, &str)]) -> (Vec<Seen>, String) {
    let (upstream, _) = chat::echo().await;
    let collector = Upstream::start(|_| Reply::new(200, "application/x-protobuf")).await;
    let fill = |text: &str| text.replace("{url}", &collector.url);
    let launch = Launch::new(&format!("{}\n{}", fill(config), chat::agent(&upstream)));
    let mut gateway =
        variables.iter().fold(launch, |launch, (name, value)| launch.env(name, &fill(value))).start().await;
    gateway.run(&say("the-thread", "fail")).await;
    gateway.run(&say("the-thread", "private words")).await;
    gateway.signal("TERM");
    assert!(gateway.exit_status().await.success());
    (collector.seen(), gateway.log())
}

#[tokio::test]
async fn the_standard_variables_export_spans_in_the_genai_conventions() {
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "{url}/otlp/"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b"),
        ("OTEL_SERVICE_NAME", "front-door"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=beaten,team=blue"),
    ];
    let (exports, _) = exported("", &variables).await;
    assert_eq!((exports[0].path.as_str(), exports[0].header("x-key")), ("/otlp/v1/traces", Some("a b")));
    let text: String = exports.iter().map(|export| String::from_utf8_lossy(&export.bytes)).collect();
    let expected = [
        "front-door",
        "blue",
        "invoke_agent chat",
        "gen_ai.conversation.id\x12\x0c\n\nthe-thread",
        "gen_ai.usage.input_tokens\x12\x02\x18\x07",
        "gen_ai.request.model",
        "error.type",
    ];
    for part in expected {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
    assert!(!text.contains("beaten") && !text.contains("private words"));
}

#[tokio::test]
async fn the_key_beats_the_variables_unless_they_turn_tracing_off() {
    let key = "[tracing]\notlp_endpoint = '{url}/key'";
    let endpoint = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "{url}/variable");
    let grpc = ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    let cases = [
        ("", vec![endpoint], Some("/variable"), ""),
        (key, vec![endpoint, grpc], Some("/key"), ""),
        (key, vec![("OTEL_SDK_DISABLED", "TRUE")], None, ""),
        ("", vec![endpoint, ("OTEL_TRACES_EXPORTER", "none")], None, ""),
        ("", vec![endpoint, ("OTEL_TRACES_SAMPLER", "always_off")], None, ""),
        ("", vec![endpoint, grpc], None, "no gRPC exporter"),
    ];
    for (config, variables, path, logged) in cases {
        let (exports, log) = exported(config, &variables).await;
        assert_eq!(exports.first().map(|export| export.path.as_str()), path, "{variables:?}");
        assert!(log.contains(logged), "{log}");
    }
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
