//! An upstream's pause. `tests/tools/approvers.test.js` has LangChain's middleware itself.

use serde_json::{Value, json};

use super::{decide, edit, inbox, over, path, sam};
use crate::combinations::fixtures::{Site, Store};
use crate::support::relay::{events, ok};
use crate::support::*;
use crate::tools::shop::{answering, rule, yes};

fn pausing(amount: u32, interrupt: Value) -> Reply {
    let arguments = json!({"amount": amount}).to_string();
    let call = json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "refund", "delta": arguments});
    let outcome = json!({"type": "interrupt", "interrupts": [with(json!({"id": "i", "toolCallId": "c"}), interrupt)]});
    Reply::sse().data(call).data(json!({"type": "RUN_FINISHED", "threadId": "x", "runId": "y", "outcome": outcome}))
}

fn taking_edits(amount: u32) -> Reply {
    let schema = json!({"properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}}});
    pausing(amount, json!({"reason": "tool_call", "responseSchema": schema}))
}

async fn before(store: Store, replies: impl IntoIterator<Item = Reply>) -> (Site, Upstream) {
    let upstream = Upstream::replying(replies).await;
    let rules = rule("refund", "when = 'args.amount > 9000'\naction = 'deny'") + &over(100, "refund", "supervisor");
    let agent =
        format!("[agents.chat]\nkind = 'ag-ui'\nurl = '{}'\nserver_tools = []\nretries = 0\n{rules}", upstream.url);
    (Site::start_on(store, &agent).await, upstream)
}

fn delivered(upstream: &Upstream) -> Value {
    upstream.seen()[1].body["resume"][0].clone()
}

#[tokio::test]
async fn the_owner_sees_that_it_waits_and_is_answered_after_the_decision() {
    waiting(Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn the_owner_sees_that_it_waits_and_is_answered_after_the_decision_on_postgres() {
    waiting(Store::Postgres).await;
}

async fn waiting(store: Store) {
    let (mut site, upstream) = before(store, [taking_edits(500), ok(), ok()]).await;
    let asked = site.alice().run(&input("t", &[user("u1", "refund")])).await;
    assert_eq!(asked.last()["outcome"], json!({"type": "success"}));
    let mut page = asked.messages(vec![user("u1", "refund")]);
    assert!(contents(&page).pop().unwrap().contains("waiting for approval"), "{page:?}");
    let own_yes = json!({"resume": [{"interruptId": "i", "status": "resolved", "payload": yes()}]});
    assert_eq!(site.alice().run(&with(input("t", &page), own_yes)).await.ending(), "awaits_approver");
    assert_eq!(site.alice().run(&input("t", &page)).await.ending(), "success");

    page.push(user("u2", "any news?"));
    let page = site.alice().run(&input("t", &page)).await.messages(page);
    assert!(
        matches!(contents(&page)[..], ["refund", "", "any news?", notice] if notice.contains("waiting")),
        "{page:?}"
    );
    site.crash().await;
    assert_eq!(contents(&site.alice().watch("t").await.finish().await.messages(Vec::new())), contents(&page));
    assert_eq!((upstream.seen().len(), &site.alice().thread("t").await["interrupts"]), (1, &json!([])));

    let messages = decide(&site, &sam(&site), &edit(200)).await;
    assert_eq!(delivered(&upstream)["payload"], edit(200));
    assert_eq!(upstream.last().body["messages"].as_array().unwrap().last().unwrap()["content"], "any news?");
    assert_eq!(upstream.seen().len(), 3);
    assert!(!json!(messages).to_string().contains("waiting for approval"));
}

#[tokio::test]
async fn the_owners_edit_passes_the_call_on_and_the_approvers_meets_the_rules() {
    let (site, upstream) = before(Store::Sqlite, [taking_edits(50), ok()]).await;
    let paused = site.alice().run(&say("t", "refund")).await;
    assert_eq!(site.alice().run(&answering("t", &paused, &[edit(500)])).await.ending(), "success");
    assert_eq!((upstream.seen().len(), &inbox(&sam(&site)).await[0]["args"]), (1, &json!({"amount": 500})));
    decide(&site, &sam(&site), &edit(9999)).await;
    assert_eq!(delivered(&upstream)["payload"], json!({"approved": false, "reason": "The call is not allowed."}));
}

#[tokio::test]
async fn of_several_calls_in_one_pause_the_owner_decides_some_and_cannot_approve_the_others() {
    let actions = json!([{"name": "email", "args": {}}, {"name": "refund", "args": {"amount": 500}}]);
    let question = json!({"reason": "confirm", "toolCallId": null, "metadata": {"langgraph": {"raw": {"action_requests": actions}}}});
    let (site, upstream) = before(Store::Sqlite, [pausing(500, question), ok()]).await;
    let paused = site.alice().run(&say("t", "refund")).await;
    let both = json!({"decisions": [{"type": "approve"}, {"type": "approve"}]});
    site.alice().run(&answering("t", &paused, &[both])).await;
    assert_eq!(upstream.seen().len(), 1);
    decide(&site, &sam(&site), &json!({"approved": false})).await;
    let decisions = &delivered(&upstream)["payload"]["decisions"];
    assert_eq!([&decisions[0]["type"], &decisions[1]["type"]], ["approve", "reject"]);
}

#[tokio::test]
async fn a_question_that_names_the_call_takes_no_edit_and_is_cancelled_by_a_withdrawal() {
    let (site, upstream) = before(Store::Sqlite, [pausing(500, json!({"reason": "confirm"})), ok()]).await;
    site.alice().run(&say("t", "refund")).await;
    let at = path(&inbox(&sam(&site)).await[0]);
    assert_eq!(sam(&site).post(&at, &edit(5)).await.status, 422);
    assert_eq!(site.alice().send("DELETE", &at, &Value::Null).await.status, 204);
    site.worked_off("t").await;
    assert_eq!(delivered(&upstream)["status"], "cancelled");
}

#[tokio::test]
async fn a_decision_that_never_arrived_is_asked_for_again_and_an_edit_withdraws_the_request() {
    let (site, upstream) = before(Store::Sqlite, [taking_edits(500), Reply::json(429, &json!({})), ok()]).await;
    site.alice().run(&input("t", &[user("u", "refund")])).await;
    decide(&site, &sam(&site), &yes()).await;
    assert_eq!((inbox(&sam(&site)).await.len(), &site.alice().thread("t").await["interrupts"]), (1, &json!([])));
    assert_eq!(site.alice().run(&input("t", &[user("u", "never mind")])).await.ending(), "success");
    assert_eq!((inbox(&sam(&site)).await.len(), upstream.last().body.get("resume")), (0, None));
}

#[tokio::test]
async fn where_a_result_is_the_approval_the_owners_cannot_stand_in_for_an_approvers() {
    let cases =
        [(500, r#"{"accepted":true}"#, false), (500, r#"{"values":{}}"#, false), (50, r#"{"accepted":true}"#, true)];
    for (amount, answer, is_accepted) in cases {
        let arguments = json!({"amount": amount}).to_string();
        let call = json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "refund", "delta": arguments});
        let upstream = Upstream::replying([events(&[call]), ok()]).await;
        let agent = format!("[agents.chat]\nkind = 'ag-ui'\nurl = '{}'\nserver_tools = ['refund']\n", upstream.url);
        let site = Site::start(&(agent + &over(100, "refund", "supervisor"))).await;
        site.alice().run(&say("t", "refund")).await;
        site.alice().run(&input("t", &[tool_result("r", "c", answer)])).await;
        let told = upstream.last().said().pop().unwrap();
        assert!(told.starts_with(&format!(r#"tool: {{"accepted":{is_accepted}"#)), "{amount} {answer}: {told}");
    }
}
