use crate::support::*;

#[tokio::test]
async fn a_post_that_is_repeated_with_its_last_event_id_gets_what_followed() {
    for path in ["/v1/ag-ui?detach=true", "/ag-ui/run?detach=true", "/copilotkit/agent/chat/run"] {
        let (upstream, gate) = chat::echo().await;
        let limits = "[limits]\nconcurrent_runs = 1\nruns_per_minute = 1\nburst = 2\n";
        let gateway = Gateway::start(&format!("{limits}{}", chat::agent(&upstream))).await;
        let request = say("t", "wait");
        let begun = gateway.open(path, &request).await.until("first").await;
        let returning = gateway.with_header("last-event-id", begun.ids.last().unwrap());

        let while_running = returning.open(path, &request).await;
        gate.open();
        let while_running = while_running.rest().await;
        let afterwards = returning.open(path, &request).await.rest().await;
        for rest in [while_running, afterwards] {
            assert_eq!((rest.events[0]["delta"].as_str(), rest.ending()), (Some("second"), "success"), "{path}");
            assert_eq!(rest.last().get("timestamp").is_some(), path.starts_with("/ag-ui"));
        }
        assert_eq!(upstream.seen().len(), 1);
        assert_eq!(returning.run_at(path, &say("t", "next")).await.text(), "re: next");
        let with_foreign_id = gateway.with_header("last-event-id", "other:1").post(path, &request).await;
        assert!(!with_foreign_id.text.contains("RUN_FINISHED"), "{path}: {}", with_foreign_id.text);
    }
}
