use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn a_full_disk_fails_the_probe_until_threads_are_deleted() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    // No file may grow beyond 2 MiB.
    let gateway = Launch::new(&chat::agent(&upstream)).ulimit("-f 4096").start().await;
    let run = async |thread: usize| gateway.post("/v1/ag-ui", &say(&thread.to_string(), &"x".repeat(100_000))).await;
    let mut stored = 0;
    while run(stored).await.status == 200 {
        stored += 1;
        assert!(stored < 100, "the disk never filled up");
    }
    assert_eq!(gateway.get("/readyz").await.refusal(), (503, "STORE_UNAVAILABLE"));
    assert_eq!(gateway.get("/healthz").await.status, 200);
    assert_eq!(gateway.messages("0").await.len(), 2);

    for thread in 0..3 {
        assert_eq!(gateway.send("DELETE", &format!("/v1/threads/{thread}"), &Value::Null).await.status, 204);
    }
    assert_eq!(gateway.get("/readyz").await.status, 200);
    assert_eq!(run(stored).await.stream(true).ending(), "success");
}
