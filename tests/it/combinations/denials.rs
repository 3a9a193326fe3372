//! A rule's `deny` holds whatever else the turn does.

use serde_json::{Value, json};

use super::fixtures::replies::{call_event, card, pausing_run};
use super::fixtures::requests::{offering, places_showing};
use super::fixtures::{Site, list, rule};
use crate::support::{Reply, Upstream, chat, say};

#[tokio::test]
async fn a_pages_call_is_denied_though_the_upstream_also_pauses() {
    let agent = Upstream::start(|seen| pausing_run(seen, &[call_event("c", "pay", &json!({"amount": 9000}))])).await;
    let deny = rule("chat", "pay", "when = 'args.amount > 100'\naction = 'deny'");
    let site =
        Site::start(&format!("[agents.chat]\nkind = 'ag-ui'\nurl = '{}'\nserver_tools = []\n{deny}", agent.url)).await;
    let run = site.alice().run(&offering("pay", say("t", "Pay"))).await;
    assert_eq!(run.ending(), "interrupt");

    let results = run.all("TOOL_CALL_RESULT");
    let errors: Value = results.iter().map(|result| result["metadata"]["ag-ui:tool-result"]["error"].clone()).collect();
    let events = list(&site.operator().get("/v1/admin/audit?action=tool_call").await, "events");
    let decisions: Value = events.iter().map(|event| event["decision"].clone()).collect();
    let pending = site.alice().thread("t").await["pendingToolCallIds"].clone();
    assert_eq!(
        json!({"pending": pending, "results": errors, "audit": decisions}),
        json!({"pending": [], "results": ["denied"], "audit": ["denied"]})
    );
}

#[tokio::test]
async fn a_card_that_a_condition_denies_is_not_drawn() {
    let render = |id, surface| Reply::sse().call(id, "render_a2ui", &card(surface, "Hi").to_string()).done();
    let model = Upstream::replying([render("c1", "login"), chat::text("Sorry."), render("c2", "weather")]).await;
    let deny = rule("chat", "render_a2ui", "when = 'args.surfaceId == \"login\"'\naction = 'deny'");
    let site = Site::start(&format!("{}a2ui = true\n{deny}", chat::agent(&model))).await;
    let alice = site.alice();

    let denied = alice.run(&say("t", "A login form")).await;
    assert_eq!(denied.text(), "Sorry.");
    assert_eq!(places_showing("createSurface", &alice, &denied).await, [""; 0]);

    let allowed = alice.run(&say("t", "The weather")).await;
    assert!(places_showing("createSurface", &alice, &allowed).await.starts_with(&["the stream", "/messages"]));
}
