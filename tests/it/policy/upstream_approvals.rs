//! Approvals that an upstream asks for: what the rules and the audit trail make of them.

use serde_json::{Value, json};

use crate::support::company::{Company, Store, columns};
use crate::support::relay::ok;
use crate::support::*;
use crate::tools::shop::{answering, rule, yes};

fn refund_call() -> Value {
    json!({"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "refund", "delta": r#"{"amount":500}"#})
}

fn pausing(events: &[Value], interrupt: Value) -> Reply {
    let outcome = json!({"type": "interrupt", "interrupts": [with(json!({"id": "i", "toolCallId": "c"}), interrupt)]});
    let reply = events.iter().fold(Reply::sse(), |reply, event| reply.data(event));
    reply.data(json!({"type": "RUN_FINISHED", "threadId": "x", "runId": "y", "outcome": outcome}))
}

/// As `@ag-ui/mastra` 2.0 asks. It does not stream the call.
fn mastra() -> Reply {
    let call = json!({"type": "mastra_tool_approval", "toolName": "refund", "args": {"amount": 500}});
    pausing(&[], json!({"reason": "mastra:tool_approval", "metadata": {"mastra": call}}))
}

fn taking_edits() -> Reply {
    let schema = json!({"properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}}});
    pausing(&[refund_call()], json!({"reason": "tool_call", "responseSchema": schema}))
}

async fn before(first: Reply, keys: &str) -> (Company, Upstream) {
    let upstream = Upstream::replying([first, ok()]).await;
    let config = format!("[agents.chat]\nkind = 'ag-ui'\nurl = '{}'\n{keys}", upstream.url);
    (Company::start(Store::Sqlite, &config).await, upstream)
}

async fn trail(company: &Company) -> Value {
    columns(&company.events("threadId=t").await, &["action", "tool", "decision"])
}

#[tokio::test]
async fn a_yes_to_a_call_that_a_rule_denies_is_never_delivered() {
    let declined = json!({"approved": false, "reason": "The call is not allowed."});
    let edit = |amount: u32| json!({"approved": true, "editedArgs": {"amount": amount}});
    let question = || pausing(&[refund_call()], json!({"reason": "confirm"}));
    let cases = [
        (taking_edits(), 100, yes(), declined.clone()),
        (taking_edits(), 100, edit(50), edit(50)),
        (taking_edits(), 1000, edit(5000), declined.clone()),
        (mastra(), 100, json!(true), declined),
        (question(), 100, json!("go ahead"), Value::Null),
        (question(), 1000, json!("go ahead"), json!("go ahead")),
    ];
    for (pause, most, payload, delivered) in cases {
        let deny = rule("refund", &format!("when = 'args.amount > {most}'\naction = 'deny'"));
        let (company, upstream) = before(pause, &format!("server_tools = []\n{deny}")).await;
        let paused = company.user("alice").run(&say("t", "refund")).await;
        company.user("alice").run(&answering("t", &paused, std::slice::from_ref(&payload))).await;
        let entry = &upstream.last().body["resume"][0];
        assert_eq!((&entry["payload"], entry["status"] == "cancelled"), (&delivered, delivered.is_null()));
        let is_on_record = trail(&company).await[1] == json!(["tool_call", "refund", "denied"]);
        assert_eq!(is_on_record, delivered != payload, "{payload}");
    }
}

#[tokio::test]
async fn a_mastra_approval_names_its_tool_and_a_refused_edit_is_not_on_record() {
    let (company, upstream) = before(mastra(), "").await;
    let alice = company.user("alice");
    let paused = alice.run(&say("t", "refund")).await;
    let edit = json!({"approved": true, "editedArgs": {"amount": 5}});
    assert_eq!(alice.run(&answering("t", &paused, &[edit])).await.ending(), "unsupported_answer");
    alice.run(&answering("t", &paused, &[json!("yes")])).await;
    assert_eq!(upstream.last().body["resume"][0]["payload"], yes());
    assert_eq!(trail(&company).await, json!([["approval", "refund", "approved"]]));
}

#[tokio::test]
async fn an_agno_approval_is_a_calls_result_and_is_on_record() {
    let edit = json!({"accepted": true, "editedArgs": {"amount": 5}});
    for (result, is_accepted) in [(json!({"accepted": true}), true), (json!({"accepted": false}), false), (edit, false)]
    {
        let (company, upstream) = before(relay::events(&[refund_call()]), "").await;
        company.user("alice").run(&say("t", "refund")).await;
        company.user("alice").run(&input("t", &[tool_result("r", "c", &result.to_string())])).await;
        let sent: Value =
            serde_json::from_str(upstream.last().body["messages"][2]["content"].as_str().unwrap()).unwrap();
        assert_eq!(sent["accepted"], is_accepted, "{result}");
        let decision = if is_accepted { "approved" } else { "declined" };
        assert_eq!(trail(&company).await, json!([["approval", "refund", decision]]));
    }
}

#[tokio::test]
async fn a_questions_answer_is_untouched_and_never_on_record_as_an_edit() {
    let (company, upstream) = before(pausing(&[refund_call()], json!({"reason": "confirm"})), "").await;
    let paused = company.user("alice").run(&say("t", "refund")).await;
    let text = json!(r#"{"approved": true, "editedArgs": {"amount": 5}}"#);
    company.user("alice").run(&answering("t", &paused, std::slice::from_ref(&text))).await;
    assert_eq!(upstream.last().body["resume"][0]["payload"], text);
    assert_eq!(trail(&company).await, json!([["approval", "refund", "answered"]]));
}
