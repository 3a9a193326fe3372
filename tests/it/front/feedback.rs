//! Ratings of messages.

use serde_json::{Value, json};

use crate::combinations::fixtures::{Site, Store, list};
use crate::support::receiver::Receiver;
use crate::support::*;

const GUARDS: &str = "guards = ['cards', 'oaths']\n[guards.cards]\npatterns = ['4[0-9]{15}']\naction = 'mask'\n\
                      [guards.oaths]\npatterns = ['darn']\naction = 'block'\n";

async fn rate(client: &Client, message: &Value, body: Value) -> Answer {
    client.send("PUT", &format!("/v1/threads/t/messages/{}/feedback", message.as_str().unwrap()), &body).await
}

async fn a_rating_has_its_run_and_outlives_a_regenerate(store: Store) {
    let ((upstream, _), receiver) = (chat::echo().await, Receiver::start().await);
    let site = Site::start_on(store, &(chat::agent(&upstream) + GUARDS + &receiver.config())).await;
    let (alice, operator) = (site.alice(), site.operator());
    let ask = |run: &str| with(input("t", &[user("u", "hi")]), json!({"runId": run}));
    alice.run(&ask("first")).await;
    let answer = alice.messages("t").await[1]["id"].clone();
    let ratings = async |query: &str| list(&operator.get(&format!("/v1/admin/feedback?{query}")).await, "feedback");

    rate(&alice, &answer, json!({"rating": " Up "})).await;
    let created_at = ratings("").await[0]["createdAt"].clone();
    for _twice in 0..2 {
        let stored = rate(&alice, &answer, json!({"rating": "down", "comment": "=1+1 4111111111111111\u{0}"})).await;
        assert!(stored.json["comment"].as_str().unwrap().starts_with("=1+1 ") && !stored.text.contains("4111"));
    }
    assert_eq!(rate(&alice, &answer, json!({"rating": "up", "comment": "darn"})).await.status, 422);
    assert_eq!(site.rows_with(&["4111111111111111", "darn"]).await, [""; 0]);
    assert_eq!(upstream.seen().len(), 1);

    alice.run(&ask("second")).await;
    let run = &operator.get("/v1/admin/runs?rating=down").await.json["runs"];
    let rated = ratings("rating=down&agentId=chat&caller=jwt:alice").await;
    assert_eq!((run.as_array().unwrap().len(), rated.len()), (1, 1));
    assert_eq!(
        [&rated[0]["runId"], &rated[0]["traceId"], &rated[0]["createdAt"]],
        [&json!("first"), &run[0]["traceId"], &created_at]
    );
    assert_eq!(&alice.get("/v1/threads/t/runs?rating=down").await.json["runs"], run);
    assert_eq!(operator.get("/v1/admin/runs?rating=up").await.json["runs"], json!([]));
    let details = list(&alice.get("/v1/threads/t/messages?include=superseded").await, "details");
    assert_eq!(
        json!(Vec::from_iter(details.iter().map(|message| &message["feedback"]["rating"]))),
        json!([null, "down", null])
    );

    rate(&alice, &details[2]["id"], json!({"rating": "up"})).await;
    let as_table = operator.with_header("accept", "text/csv");
    let first_page = as_table.get("/v1/admin/feedback?limit=1").await;
    let table = as_table.get(&format!("/v1/admin/feedback?cursor={}", first_page.header("x-next-cursor"))).await.text;
    assert!(
        table.starts_with("threadId,messageId,runId,traceId,caller,agentId,rating,comment,createdAt,updatedAt\r\n")
    );
    assert!(table.contains(",down,'=1+1 ") && table.lines().count() == 2, "{table}");
    let export = operator.get("/v1/admin/callers/jwt:alice/export").await.json;
    assert_eq!(export["threads"][0]["feedback"], json!(ratings("").await));

    rate(&alice, &details[2]["id"], json!({"rating": null})).await;
    assert_eq!(ratings("").await, rated);
    let events = receiver.gets("feedback.given", 4).await;
    let mut told = Vec::from_iter(events.iter().map(|event| event["rating"].to_string()));
    told.sort();
    assert_eq!(told, [r#""down""#, r#""up""#, r#""up""#, "null"]);
    assert!(!json!(events).to_string().contains("=1+1"));

    let set_aside = list(&alice.get("/v1/threads/t/messages?include=superseded").await, "messages");
    alice
        .run_at("/v1/ag-ui?branch=true", &input("t", &[user("u", "hi"), set_aside[1].clone(), user("v", "go on")]))
        .await;
    let restored = &alice.get("/v1/threads/t/messages").await.json["details"][1];
    assert_eq!(
        [&restored["id"], &restored["runId"], &restored["feedback"]["rating"]],
        [&answer, &json!("first"), &json!("down")]
    );

    site.erase_alice().await;
    assert_eq!((ratings("").await, site.rows_with(&["=1+1"]).await), (Vec::new(), Vec::new()));
}

#[tokio::test]
async fn a_rating_has_its_run_and_outlives_a_regenerate_on_sqlite() {
    a_rating_has_its_run_and_outlives_a_regenerate(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn a_rating_has_its_run_and_outlives_a_regenerate_on_postgres() {
    a_rating_has_its_run_and_outlives_a_regenerate(Store::Postgres).await;
}

#[tokio::test]
async fn a_rating_needs_no_idle_thread_and_a_bad_one_changes_nothing() {
    let (upstream, _gate) = chat::echo().await;
    let site = Site::start(&chat::agent(&upstream)).await;
    let alice = site.alice();
    alice.run(&say("t", "hi")).await;
    assert_eq!(rate(&alice, &json!("absent"), json!({"rating": "up"})).await.status, 404);
    let answer = alice.messages("t").await[1]["id"].clone();
    let _running = alice.open("/v1/ag-ui", &say("t", "wait")).await;
    assert_eq!(rate(&alice, &answer, json!({"rating": "up", "comment": "é".repeat(4000)})).await.status, 200);
    let bad = [
        json!({}),
        json!([]),
        json!({"rating": 1}),
        json!({"rating": "sideways"}),
        json!({"rating": null, "comment": "lost"}),
        json!({"rating": "down", "comment": "é".repeat(4001)}),
    ];
    for body in bad {
        assert_eq!(rate(&alice, &answer, body).await.status, 422);
    }
    assert_eq!(alice.get("/v1/threads/t/messages").await.json["details"][1]["feedback"]["rating"], "up");
}
