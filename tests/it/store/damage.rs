//! Records that this release cannot read: those of a later one, and damaged ones.

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::*;

const LATER_MESSAGE: &str = r#"{"id":"x","role":"critic","content":"later"}"#;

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
    let damage = format!(
        r#"INSERT INTO messages (thread, id, body)
           VALUES (1, 'x', '{LATER_MESSAGE}'), (1, 'y', '{{"id":"y","ro'), (1, 'z', CAST(x'ff00fe' AS TEXT))"#
    );
    let (gateway, store) = damaged(&upstream, &damage).await;
    assert_eq!(contents(&gateway.watch("t").await.finish().await.messages(Vec::new())), ["one", "re: one"]);
    assert_eq!(gateway.run(&say("t", "two")).await.ending(), "success");
    let said = upstream.last().said();
    assert_eq!(said[..2], ["user: one", "assistant: re: one"]);
    assert!(said.len() == 3 && said[2].starts_with("user: two\n\n# Caller data"), "{said:?}");
    assert_eq!(contents(&gateway.messages("t").await), ["one", "re: one", "later", "two", "re: two"]);

    let sql = "SELECT count(*), min(body) FILTER (WHERE id = 'x') FROM messages WHERE id IN ('x', 'y', 'z')";
    let kept: (i64, String) = store.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(kept, (3, LATER_MESSAGE.to_owned()));
}

#[tokio::test]
async fn a_failure_that_only_a_later_release_knows_reads_as_one_and_its_other_fields_stay() {
    let (upstream, _) = chat::echo().await;
    let damage = r#"UPDATE threads SET version = version + 1, standing = json_set(
                        replace(standing, '"ending":"success"', '"ending":{"failed":"eclipse"}'), '$.later', 7
                    ) WHERE id = 't'"#;
    let (gateway, store) = damaged(&upstream, damage).await;
    assert_eq!(gateway.get("/v1/threads").await.json["threads"][1]["status"], "failed");
    assert_eq!(gateway.run(&say("t", "two")).await.ending(), "success");
    let sql = "SELECT standing ->> 'later' FROM threads WHERE id = 't'";
    assert_eq!(store.query_row(sql, [], |row| row.get(0)), Ok(7));
}

#[tokio::test]
async fn a_damaged_thread_reads_as_failed_and_can_be_deleted() {
    let (upstream, _) = chat::echo().await;
    let damage =
        "UPDATE threads SET standing = '{\"last', version = version + 1, preview = CAST(x'ff' AS TEXT) WHERE id = 't';
                  UPDATE states SET body = '{\"n'";
    let (gateway, store) = damaged(&upstream, damage).await;
    let listed = gateway.get("/v1/threads").await.json;
    assert_eq!([&listed["threads"][0]["status"], &listed["threads"][1]["status"]], ["idle", "failed"]);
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
    assert_eq!(gateway.get("/v1/threads").await.json["threads"], json!([]));
}
