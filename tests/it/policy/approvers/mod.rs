//! `approver`: a second person decides a call.

mod own_calls;
mod pauses;

use serde_json::{Value, json};

use crate::combinations::fixtures::{Site, list};
use crate::support::*;
use crate::tools::shop::rule;

fn over(amount: u32, tool: &str, approver: &str) -> String {
    rule(tool, &format!("when = 'args.amount > {amount}'\naction = 'ask'\napprover = '{approver}'"))
}

fn edit(amount: u32) -> Value {
    json!({"approved": true, "editedArgs": {"amount": amount}})
}

fn sam(site: &Site) -> Client {
    site.member("sam", "supervisor")
}

async fn inbox(approver: &Client) -> Vec<Value> {
    list(&approver.get("/v1/approvals").await, "approvals")
}

fn path(approval: &Value) -> String {
    format!("/v1/approvals/{}", approval["id"].as_str().unwrap())
}

/// Answers the oldest, and returns the thread's messages once that has been carried out.
async fn decide(site: &Site, approver: &Client, answer: &Value) -> Vec<Value> {
    let approval = &inbox(approver).await[0];
    let answered = approver.post(&path(approval), answer).await;
    assert_eq!(answered.status, 200, "{}", answered.text);
    site.worked_off(approval["threadId"].as_str().unwrap()).await
}

#[tokio::test]
async fn an_approver_that_cannot_be_honoured_stops_the_start() {
    let agent = "[agents.chat]\nkind = 'ag-ui'\nurl = 'http://127.0.0.1:1'\n";
    let sound = over(100, "refund", "supervisor");
    for (keys, problem) in [
        (format!("identity = {{ mode = 'forward' }}\n{sound}"), "identity.mode"),
        (format!("forward_headers = ['x-tenant']\n{sound}"), "forward_headers"),
        (format!("history = 'client'\n{sound}"), "history"),
        (rule("refund", "action = 'allow'\napprover = 'supervisor'"), "needs action"),
        (rule("refund", "action = 'ask'\napprover = ' '"), "is empty"),
        (sound.clone() + &over(100, "refund", "director"), "can never match"),
    ] {
        let (is_ok, printed) = tokens::launch(&format!("{agent}{keys}"), "").output(&["check"]).await;
        assert!(!is_ok && printed.contains(problem), "{printed}");
    }
    let (is_ok, printed) = Launch::new(&format!("{agent}{sound}")).output(&["check"]).await;
    assert!(!is_ok && printed.contains("needs [auth]"), "{printed}");
    let (is_ok, printed) =
        tokens::launch(&format!("{agent}server_tools = ['refund']\n{sound}"), "").output(&["check"]).await;
    assert!(is_ok && printed.contains("cannot make the upstream pause"), "{printed}");
}
