//! A damaged record fails nothing else.

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::*;

/// A gateway with the threads `whole` and `t`, whose store has then had `damage` done to `t`.
async fn damaged(upstream: &Upstream, damage: &str) -> (Gateway, Connection) {
    let gateway = Gateway::start(&chat::agent(upstream)).await;
    gateway.run(&with(say("t", "one"), json!({"state": {"n": 1}}))).await;
    gateway.run(&say("whole", "one")).await;
    let store = Connection::open(gateway.launch.path("agui-gateway.db")).unwrap();
    store.execute_batch(damage).unwrap();
    (gateway, store)
}

#[tokio::test]
async fn a_message_that_cannot_be_read_is_passed_over_and_stays_stored() {
    let (upstream, _) = chat::echo().await;
    let damage = r#"INSERT INTO messages (thread, id, body)
                    VALUES (1, 'y', '{"id":"y","ro'), (1, 'z', CAST(x'ff00fe' AS TEXT))"#;
    let (gateway, store) = damaged(&upstream, damage).await;
    assert_eq!(contents(&gateway.watch("t").await.finish().await.messages(Vec::new())), ["one", "re: one"]);
    assert_eq!(gateway.run(&say("t", "two")).await.ending(), "success");
    let said = upstream.last().said();
    assert_eq!(said[..2], ["user: one", "assistant: re: one"]);
    assert!(said.len() == 3 && said[2].starts_with("user: two\n\n# Caller data"), "{said:?}");
    assert_eq!(contents(&gateway.messages("t").await), ["one", "re: one", "two", "re: two"]);

    let sql = "SELECT count(*), min(body) FILTER (WHERE id = 'y') FROM messages WHERE id IN ('y', 'z')";
    let kept: (i64, String) = store.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(kept, (2, r#"{"id":"y","ro"#.to_owned()));
}

#[tokio::test]
async fn a_damaged_thread_reads_as_failed_and_can_be_deleted() {
    let (upstream, _) = chat::echo().await;
    let damage = "UPDATE threads SET standing = '{\"last', preview = CAST(x'ff' AS TEXT) WHERE id = 't';
                  UPDATE states SET body = '{\"n'";
    let (gateway, store) = damaged(&upstream, damage).await;
    let listed = gateway.operator().get("/v1/threads").await.json;
    assert_eq!((listed["threads"].as_array().unwrap().len(), &listed["threads"][1]["id"]), (2, &json!("t")));
    let thread = gateway.thread("t").await;
    assert_eq!((&thread["status"], &thread["state"]), (&json!("failed"), &json!({})));
    assert_eq!(contents(&gateway.watch("t").await.finish().await.messages(Vec::new())), ["one", "re: one"]);
    let stored: String = store.query_row("SELECT standing FROM threads WHERE id = 't'", [], |row| row.get(0)).unwrap();
    assert_eq!(stored, "{\"last");
    assert_eq!(gateway.send("DELETE", "/v1/threads/t", &Value::Null).await.status, 204);
}

#[tokio::test]
async fn a_damaged_thread_does_not_stop_the_sweep() {
    let (upstream, _) = chat::echo().await;
    let damage = "UPDATE threads SET standing = 'x' WHERE id = 't'; UPDATE threads SET updated_at = 1";
    let (mut gateway, _store) = damaged(&upstream, damage).await;
    gateway.launch.write("gateway.toml", &format!("[store]\nretention = '1h'\n{}", chat::agent(&upstream)));
    gateway.crash_and_restart().await;
    gateway.logs("past their retention").await;
    assert_eq!(gateway.operator().get("/v1/threads").await.json["threads"], json!([]));
}
