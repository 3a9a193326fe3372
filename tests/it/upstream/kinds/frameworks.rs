//! The ways of frameworks that speak AG-UI. `tests/frameworks` has the real ones.

use serde_json::{Value, json};

use crate::support::relay::{events, ok, relay};
use crate::support::*;

fn call(id: &str, name: &str) -> Value {
    json!({"type": "TOOL_CALL_CHUNK", "toolCallId": id, "toolCallName": name, "delta": r#"{"amount":40}"#})
}

fn result(call: &str, text: &str) -> Value {
    json!({"type": "TOOL_CALL_RESULT", "messageId": format!("of-{call}"), "toolCallId": call, "content": text})
}

fn words(id: &str, text: &str) -> Value {
    json!({"type": "TEXT_MESSAGE_CHUNK", "messageId": id, "delta": text})
}

fn pause(before: &[Value], interrupt: Value) -> Reply {
    let finish = json!({"type": "RUN_FINISHED", "outcome": {"type": "interrupt", "interrupts": [interrupt]}});
    before.iter().fold(Reply::sse(), Reply::data).data(finish)
}

fn resuming(payload: Value) -> Value {
    with(input("t", &[]), json!({"resume": [{"interruptId": "i", "status": "resolved", "payload": payload}]}))
}

#[tokio::test]
async fn a_confirmed_call_that_is_streamed_again_is_one_call_with_its_real_result() {
    for keys in ["", "server_tools = ['refund']"] {
        let again = [call("c", "refund"), result("c", "refunded"), words("m", "Done")];
        let upstream = Upstream::replying([events(&again[..1]), events(&again)]).await;
        let gateway = relay(&upstream, keys).await;
        gateway.run(&say("t", "refund")).await;
        let stream = gateway.run(&input("t", &[tool_result("r", "c", r#"{"accepted":true}"#)])).await;
        assert!(stream.calls().is_empty(), "{keys}");
        assert_eq!(contents(&gateway.messages("t").await), ["refund", "", "refunded", "Done"], "{keys}");
    }
}

#[tokio::test]
async fn a_server_tool_takes_no_other_result_from_a_page_and_no_yes_that_a_rule_denies() {
    let upstream = Upstream::replying([events(&[call("c", "refund")]), ok()]).await;
    // A condition that cannot be evaluated denies the call.
    let keys =
        "server_tools = ['refund']\ntool_rules = [{ tools = ['refund'], when = 'args.absent > 9', action = 'allow' }]";
    let gateway = relay(&upstream, keys).await;
    gateway.run(&say("t", "refund")).await;
    gateway.run(&input("t", &[tool_result("r", "c", "refunded")])).await;
    assert_eq!(upstream.seen().len(), 1);
    gateway.run(&input("t", &[tool_result("r", "c", r#"{"accepted":true}"#)])).await;
    assert!(upstream.last().said().last().unwrap().starts_with(r#"tool: {"accepted":false"#));
}

#[tokio::test]
async fn a_result_that_comes_after_the_answer_is_stored_behind_its_call() {
    let asked = pause(&[call("c", "refund")], json!({"id": "i", "toolCallId": "c"}));
    let declined = events(&[words("m", "Then not"), result("c", "declined")]);
    let in_one_run = events(&[call("d", "look"), words("n", "Sunny"), result("d", "sun")]);
    let upstream = Upstream::replying([asked, declined, in_one_run]).await;
    let gateway = relay(&upstream, "").await;
    for request in [say("t", "refund"), resuming(json!("no")), say("t", "look")] {
        gateway.run(&request).await;
    }
    assert_eq!(
        contents(&gateway.messages("t").await),
        ["refund", "", "declined", "Then not", "look", "", "sun", "Sunny"]
    );
}

#[tokio::test]
async fn a_late_result_goes_before_an_answer_that_has_been_saved_already() {
    let gate = Gate::closed();
    let reply = Reply::sse().data(call("c", "look")).data(words("m", "Sunny")).wait(&gate).data(result("c", "sun"));
    let upstream = Upstream::replying([reply.data(json!({"type": "RUN_FINISHED"}))]).await;
    let gateway = relay(&upstream, "").await;
    let run = gateway.open("/v1/ag-ui", &say("t", "look")).await;
    eventually("the answer is saved", async || contents(&gateway.messages("t").await).contains(&"Sunny")).await;
    gate.open();
    run.finish().await;
    assert_eq!(contents(&gateway.messages("t").await), ["look", "", "sun", "Sunny"]);
}

#[tokio::test]
async fn an_interrupts_metadata_keeps_its_keys_on_both_routes() {
    for metadata in [json!({"payload": "p"}), json!({"value": "v"}), json!({"payload": "p", "value": "v", "more": 1})] {
        let sent = metadata.clone();
        let upstream = Upstream::start(move |_| pause(&[], json!({"id": "i", "metadata": sent}))).await;
        let gateway = relay(&upstream, "").await;
        for path in ["/v1/ag-ui", "/ag-ui/run"] {
            let stream = gateway.run_at(path, &say(&path.replace('/', "-"), "hi")).await;
            let shown = &stream.interrupts()[0]["metadata"];
            assert_eq!(&with(shown.clone(), metadata.clone()), shown, "{path}");
        }
    }
}

#[tokio::test]
async fn microsofts_form_is_an_approval_and_gets_only_its_own_members() {
    let edited = json!({"properties": {"amount": {}}});
    let properties = json!({"approved": {}, "accepted": {}, "amount": {}, "editedArgs": edited});
    let schema = json!({"properties": properties, "additionalProperties": false});
    let interrupt = json!({"id": "i", "reason": "tool_call", "toolCallId": "c", "responseSchema": schema});
    for (answer, sent) in [
        (json!("yes"), json!({"approved": true})),
        (json!({"approved": false, "reason": "Too much"}), json!({"approved": false})),
        (json!({"approved": true, "amount": 40}), json!({"approved": true})),
        (json!({"approved": true, "amount": 4}), json!({"approved": true, "editedArgs": {"amount": 4}})),
    ] {
        let upstream = Upstream::replying([pause(&[call("c", "refund")], interrupt.clone()), ok()]).await;
        let gateway = relay(&upstream, "").await;
        gateway.run(&say("t", "refund")).await;
        gateway.run(&resuming(answer)).await;
        assert_eq!(upstream.last().body["resume"][0]["payload"], sent);
    }
}

#[tokio::test]
async fn a_regenerate_that_is_answered_only_with_a_state_runs_once() {
    let upstream = Upstream::start(|_| events(&[json!({"type": "STATE_SNAPSHOT", "snapshot": {"form": 1}})])).await;
    let gateway = relay(&upstream, "").await;
    for _ in 0..2 {
        assert_eq!(gateway.run(&input("t", &[user("u", "fill it in")])).await.ending(), "success");
    }
    assert_eq!(upstream.seen().len(), 2);
}

async fn copilotkit_runtime(agents: Value) -> Upstream {
    Upstream::start(move |seen| match seen.body["method"].as_str() {
        None => Reply::json(400, &json!({"error": "invalid_request", "message": "Missing method field"})),
        Some("info") => Reply::json(200, &json!({"agents": agents})),
        Some("agent/stop") => Reply::json(200, &json!({"stopped": true})),
        _ if seen.body["body"]["messages"][0]["content"] == "hang" => Reply::sse().data(words("m", "Working")).hang(),
        _ => ok(),
    })
    .await
}

#[tokio::test]
async fn a_copilotkit_runtime_gets_runs_and_stops_in_its_envelope() {
    let upstream = copilotkit_runtime(json!({"shop": {}})).await;
    let gateway = relay(&upstream, "").await;
    assert_eq!(gateway.run(&say("t", "hi")).await.text(), "ok");
    let mut run = gateway.open("/v1/ag-ui", &say("u", "hang")).await;
    run.until("Working").await;
    gateway.cancel("u").await;
    run.finish().await;

    let bodies: Vec<Value> = upstream.seen().into_iter().map(|seen| seen.body).collect();
    let methods: Vec<_> = bodies.iter().map(|body| body["method"].as_str().unwrap_or("bare")).collect();
    assert_eq!(methods, ["bare", "info", "agent/run", "agent/run", "agent/stop"]);
    assert_eq!(bodies[4]["params"], json!({"agentId": "shop", "threadId": bodies[3]["body"]["threadId"]}));
}

#[tokio::test]
async fn among_a_runtimes_agents_the_operator_chooses() {
    let upstream = copilotkit_runtime(json!({"shop": {}, "help": {}})).await;
    let undecided = relay(&upstream, "").await;
    assert_eq!(undecided.run(&say("t", "hi")).await.ending(), "upstream_not_found");
    let (passed, output) = undecided.launch.output(&["check", "--probe"]).await;
    assert!(!passed && output.contains("set `graph` to one of: shop, help"), "{output}");

    relay(&upstream, "graph = 'help'").await.run(&say("t", "hi")).await;
    assert_eq!(upstream.last().body["params"]["agentId"], "help");
}

#[tokio::test]
async fn the_probe_fails_a_server_that_wants_or_speaks_something_else() {
    let refusing = |text: &str| Reply::json(400, &json!({"error": text}));
    for (reply, is_usable) in [
        (refusing("`query` is required"), false),
        (refusing("threadId is required"), true),
        (Reply::sse().token("Hello"), false),
        (Reply::sse().data(json!({"type": "RUN_STARTED"})).hang(), true),
        (Reply::json(424, &json!({"message": "Received error (400) from runtime."})), true),
        (Reply::json(424, &json!({"message": "Received error (502) from runtime."})), false),
    ] {
        let upstream = Upstream::replying([reply]).await;
        let (passed, output) = Launch::new(&super::agent("ag-ui", &upstream)).output(&["check", "--probe"]).await;
        assert_eq!(passed, is_usable, "{output}");
    }
}
