//! Calls that the gateway runs.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{decide, edit, inbox, over, path, sam};
use crate::combinations::fixtures::{Site, Store, list};
use crate::support::company::columns;
use crate::support::receiver::Receiver;
use crate::support::*;
use crate::tools::shop::{Shop, answering, rule, yes};

const REFUND: &str = r#"pay {"amount":500}"#;

async fn open(store: Store, keys: &str) -> (Site, Shop) {
    let shop = Shop::start().await;
    (Site::start_on(store, &shop.config(keys)).await, shop)
}

fn last(messages: &[Value]) -> &str {
    contents(messages).pop().unwrap()
}

#[tokio::test]
async fn a_supervisor_approves_a_smaller_sum_once_while_the_chat_goes_on() {
    smaller_sum(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn a_supervisor_approves_a_smaller_sum_once_while_the_chat_goes_on_on_postgres() {
    smaller_sum(Store::Postgres).await;
}

async fn smaller_sum(store: Store) {
    let receiver = Receiver::start().await;
    let (site, shop) = open(store, &(over(100, "pay", "supervisor") + &receiver.config())).await;
    let asked = site.alice().run(&say("t", REFUND)).await;
    assert!(asked.ending() == "success" && asked.text().contains("waiting_for_approval"), "{}", asked.text());
    assert_eq!(site.alice().run(&say("t", "and my parcel?")).await.text(), "re: and my parcel?");
    site.alice().run(&say("t", REFUND)).await;

    let listed = inbox(&sam(&site)).await;
    let expected = json!([["chat", "t", "jwt:alice", "pay", {"amount": 500}]]);
    assert_eq!(columns(&listed, &["agentId", "threadId", "caller", "tool", "args"]), expected);
    assert_eq!(site.alice().thread("t").await["approvals"][0]["id"], listed[0]["id"]);
    assert_eq!(receiver.gets("approval.requested", 1).await[0]["approvalId"], listed[0]["id"]);
    assert_eq!(sam(&site).get("/v1/threads/t/messages").await.status, 403);
    let at = path(&listed[0]);
    for other in [site.member("alice", "supervisor"), site.member("bob", "clerk"), site.operator()] {
        assert_eq!((inbox(&other).await.len(), other.post(&at, &yes()).await.status), (0, 403));
    }
    for unclear in [json!({}), json!({"approved": true, "editedArgs": 80}), json!({"approved": true, "amount": 80})] {
        assert_eq!(sam(&site).post(&at, &unclear).await.status, 422, "{unclear}");
    }
    assert_eq!(shop.calls(), [""; 0]);

    let (approver, answer) = (sam(&site), edit(200));
    let mut statuses: Vec<u16> =
        join_all([(); 6].map(|()| approver.post(&at, &answer))).await.iter().map(|it| it.status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409, 409, 409]);
    assert_eq!(last(&site.worked_off("t").await), r#"got: did pay {"amount":200}"#);
    assert_eq!((shop.calls().len(), inbox(&approver).await.len()), (1, 0));
    assert_eq!(receiver.gets("approval.decided", 1).await[0]["decision"], "edited");
    let trail = list(&site.operator().get("/v1/admin/audit?action=approval").await, "events");
    let expected = json!([["jwt:sam", "jwt:alice", "edited"], ["jwt:alice", null, "requested"]]);
    assert_eq!(columns(&trail, &["caller", "owner", "decision"]), expected);
    assert_eq!(columns(&site.usage("caller").await, &["caller"]), json!([["jwt:alice"]]));

    let export = site.operator().get("/v1/admin/callers/jwt:alice/export").await;
    assert_eq!(export.json["threads"][0]["approvals"][0]["decision"], "edited");
    site.erase_alice().await;
    assert_eq!(site.rows_with(&["alice", "amount"]).await, [""; 0]);
}

#[tokio::test]
async fn edited_arguments_meet_the_rules_again_whoever_edits_them() {
    let deny = rule("pay", "when = 'args.amount > 9000'\naction = 'deny'");
    let (site, shop) =
        open(Store::Sqlite, &(deny + &over(1000, "pay", "director") + &over(100, "pay", "supervisor"))).await;
    let paused = site.alice().run(&say("t", r#"pay {"amount":50}"#)).await;
    assert!(site.alice().run(&answering("t", &paused, &[edit(500)])).await.text().contains("waiting_for_approval"));
    assert!(last(&decide(&site, &sam(&site), &edit(5000)).await).contains("waiting_for_approval"));
    let director = site.member("dora", "director");
    assert_eq!(inbox(&director).await[0]["args"], json!({"amount": 5000}));
    assert!(last(&decide(&site, &director, &edit(9999)).await).contains("not allowed"));
    assert_eq!(shop.calls(), [""; 0]);
}

#[tokio::test]
async fn the_model_is_told_of_a_no_a_withdrawal_and_an_expiry() {
    let brief = rule("slow_pay", "action = 'ask'\napprover = 'supervisor'\nexpires_after = '1ms'");
    let (site, shop) = open(Store::Sqlite, &(brief + &over(100, "pay", "supervisor"))).await;
    site.alice().run(&say("no", REFUND)).await;
    let declined = decide(&site, &sam(&site), &json!({"approved": false, "reason": "Out of warranty"})).await;
    assert!(last(&declined).ends_with("not run. Their reason: Out of warranty"), "{declined:?}");

    site.alice().run(&say("t", REFUND)).await;
    let at = path(&inbox(&sam(&site)).await[0]);
    assert_eq!(sam(&site).send("DELETE", &at, &Value::Null).await.status, 403);
    assert_eq!(site.alice().send("DELETE", &at, &Value::Null).await.status, 204);
    assert!(last(&site.worked_off("t").await).contains("withdrew"));
    assert_eq!(sam(&site).post(&at, &yes()).await.refusal(), (409, "ALREADY_DECIDED"));

    site.alice().run(&say("late", "slow_pay {}")).await;
    site.has_stored("late", "expired unanswered").await;
    let expired = site.worked_off("late").await;
    assert!(last(&expired).starts_with("got: ") && last(&expired).contains("expired unanswered"), "{expired:?}");
    assert_eq!((shop.calls().len(), inbox(&sam(&site)).await.len()), (0, 0));
}

#[tokio::test]
async fn editing_or_regenerating_the_turn_withdraws_its_request() {
    let (site, _shop) = open(Store::Sqlite, &over(100, "pay", "supervisor")).await;
    site.alice().run(&input("t", &[user("u", REFUND)])).await;
    let first = inbox(&sam(&site)).await;
    site.alice().run(&input("t", &[user("u", REFUND)])).await;
    let second = inbox(&sam(&site)).await;
    assert!(second.len() == 1 && second[0]["id"] != first[0]["id"]);
    site.alice().run(&input("t", &[user("u", "never mind")])).await;
    for withdrawn in [&first[0], &second[0]] {
        assert_eq!(sam(&site).post(&path(withdrawn), &yes()).await.status, 409);
    }
}

#[tokio::test]
async fn a_decision_outlives_the_redoing_of_a_later_turn() {
    let (site, shop) = open(Store::Sqlite, &over(100, "pay", "supervisor")).await;
    let alice = site.alice();
    alice.run(&input("t", &[user("u1", REFUND)])).await;
    alice.run(&input("t", &[user("u2", "thanks")])).await;
    let decided = decide(&site, &sam(&site), &yes()).await;
    let at = decided.iter().position(|message| message["id"] == "u2").unwrap();
    let (call, result) = (&decided[at + 2], &decided[at + 3]);
    assert_eq!(call["toolCalls"][0]["id"], result["toolCallId"]);

    for words in ["thanks", "thanks", "thank you"] {
        let run = alice.run(&input("t", &[&decided[..at], &[user("u2", words)]].concat())).await;
        let stored = alice.messages("t").await;
        assert_eq!(stored.iter().filter(|message| *message == call || *message == result).count(), 2, "{words}");
        assert!(json!(run.events).to_string().contains(result["id"].as_str().unwrap()));
    }
    alice.run(&input("t", &[user("u1", "never mind")])).await;
    assert_eq!((alice.messages("t").await.len(), shop.calls().len()), (2, 1));
}

#[tokio::test]
async fn deleting_the_thread_announces_its_requests_as_withdrawn() {
    let receiver = Receiver::start().await;
    let (site, _shop) = open(Store::Sqlite, &(over(100, "pay", "supervisor") + &receiver.config())).await;
    site.alice().run(&say("t", REFUND)).await;
    let asked = inbox(&sam(&site)).await;
    assert_eq!(site.alice().send("DELETE", "/v1/threads/t", &Value::Null).await.status, 204);
    let told = receiver.gets("approval.decided", 1).await;
    assert_eq!(columns(&told, &["approvalId", "decision"]), json!([[asked[0]["id"], "withdrawn"]]));
    let trail = list(&site.operator().get("/v1/admin/audit?action=approval").await, "events");
    assert_eq!(columns(&trail, &["decision"]), json!([["withdrawn"], ["requested"]]));
}

#[tokio::test]
async fn a_decision_waits_for_the_owners_run_and_the_owners_message_for_the_decisions() {
    let (site, shop) = open(Store::Sqlite, &over(100, "*pay", "supervisor")).await;
    site.alice().run(&say("t", r#"slow_pay {"amount":500}"#)).await;
    let looking = site.alice().open("/v1/ag-ui", &say("t", "slow_look {}")).await;
    eventually("the owner's tool runs", async || shop.calls().len() == 1).await;
    assert_eq!(sam(&site).post(&path(&inbox(&sam(&site)).await[0]), &yes()).await.status, 200);
    assert_eq!(site.alice().thread("t").await["queuedRunIds"].as_array().unwrap().len(), 1);
    drop(looking);
    eventually("the approved tool runs", async || shop.calls().len() == 2).await;
    let next = site.alice().open("/v1/ag-ui", &say("t", "thanks")).await;
    shop.gate.open();
    assert_eq!(next.finish().await.text(), "re: thanks");
    assert!(contents(&site.alice().messages("t").await).contains(&r#"got: did slow_pay {"amount":500}"#));
}

#[tokio::test]
async fn a_crash_at_each_step_runs_the_call_once_and_loses_no_hook() {
    let receiver = Receiver::start().await;
    receiver.answer_with(503);
    let (mut site, shop) = open(Store::Sqlite, &(over(100, "*pay", "supervisor") + &receiver.config())).await;
    site.alice().run(&say("t", r#"slow_pay {"amount":500}"#)).await;
    site.crash().await;

    let _looking = site.alice().open("/v1/ag-ui", &say("t", "slow_look {}")).await;
    eventually("the owner's tool runs", async || shop.calls().len() == 1).await;
    let at = path(&inbox(&sam(&site)).await[0]);
    assert_eq!(sam(&site).post(&at, &yes()).await.status, 200);
    site.crash().await;

    eventually("the approved tool runs", async || shop.calls().len() == 2).await;
    receiver.answer_with(204);
    site.crash().await;
    assert_eq!(sam(&site).post(&at, &yes()).await.status, 409);
    assert!(last(&site.worked_off("t").await).contains("may have had its effect"));
    assert_eq!(shop.calls(), ["slow_look {}", r#"slow_pay {"amount":500}"#]);
    for (kind, count) in [("approval.requested", 1), ("approval.decided", 1), ("run.failed", 1), ("run.finished", 2)] {
        assert_eq!(receiver.gets(kind, count).await.len(), count, "{kind}");
    }
}

#[tokio::test]
async fn the_list_comes_in_pages_and_loses_a_deleted_threads_calls() {
    paging(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn the_list_comes_in_pages_and_loses_a_deleted_threads_calls_on_postgres() {
    paging(Store::Postgres).await;
}

async fn paging(store: Store) {
    let (site, _shop) = open(store, &over(100, "pay", "supervisor")).await;
    for thread in ["a", "b", "c"] {
        site.alice().run(&say(thread, REFUND)).await;
    }
    let first = sam(&site).get("/v1/approvals?limit=2").await;
    let second = sam(&site).get(&format!("/v1/approvals?cursor={}", first.json["nextCursor"].as_str().unwrap())).await;
    let all = [list(&first, "approvals"), list(&second, "approvals")].concat();
    assert_eq!((all.len(), &second.json["nextCursor"]), (3, &Value::Null));
    assert_eq!(all, inbox(&sam(&site)).await);
    site.alice().send("DELETE", &format!("/v1/threads/{}", all[0]["threadId"].as_str().unwrap()), &Value::Null).await;
    assert_eq!((inbox(&sam(&site)).await.len(), sam(&site).post(&path(&all[0]), &yes()).await.status), (2, 404));
}
