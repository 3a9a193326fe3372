//! A hidden call goes upstream, and to no page.

use serde_json::{Value, json};

use crate::support::{Gateway, Reply, Upstream, chat, input, say, user};
use crate::tools::shop::{Shop, rule};

const SECRETS: [&str; 4] = ["look", "c-hidden", "vault", "TOOL_CALL"];

async fn assert_in_no_route(gateway: &Gateway, run: &[Value]) {
    let connect = async |path: &str| gateway.post(path, &input("t", &[])).await.text;
    let texts = [
        json!(run).to_string(),
        gateway.operator().get("/v1/threads").await.text,
        gateway.get("/v1/threads/t").await.text,
        gateway.get("/v1/threads/t/messages?include=superseded").await.text,
        gateway.get("/v1/threads/t/events").await.text,
        gateway.get("/copilotkit/threads/t/messages").await.text,
        connect("/copilotkit/agent/chat/connect").await,
        connect("/v1/ag-ui").await,
    ];
    assert!(texts[3].contains("Done.") && texts[4].contains("Done.") && texts[6].contains("Done."), "{texts:?}");
    for (text, secret) in texts.iter().flat_map(|text| SECRETS.map(|secret| (text, secret))) {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
}

#[tokio::test]
async fn a_hidden_tool_of_the_gateways_is_in_no_stream_snapshot_or_route() {
    let call = Reply::sse().token("One moment.").call("c-hidden", "look", r#"{"in":"vault"}"#).done();
    let model = Upstream::replying([call, chat::text("Done."), chat::text("Again.")]).await;
    let shop = Shop { model, ..Shop::start().await };
    let mut gateway =
        Gateway::start(&shop.config(&format!("messages_snapshot = true\n{}", rule("look", "hide = true")))).await;
    let first = gateway.run(&input("t", &[user("u", "go")])).await;
    assert_in_no_route(&gateway, &first.events).await;
    gateway.crash_and_restart().await;
    assert_in_no_route(&gateway, &[]).await;

    let mut held = first.messages(vec![user("u", "go")]);
    held.push(user("v", "more"));
    let second = gateway.run(&input("t", &held)).await;
    assert_in_no_route(&gateway, &second.events).await;
    assert_eq!(shop.model.last().said()[2], r#"tool: did look {"in":"vault"}"#);
}

#[tokio::test]
async fn an_upstreams_own_call_is_hidden_and_given_back_to_it() {
    let upstream = Upstream::start(|seen| {
        let ids = json!({"threadId": seen.body["threadId"], "runId": seen.body["runId"]});
        let of = |kind: &str, members: Value| crate::support::with(members, json!({"type": kind}));
        let events = [
            of("RUN_STARTED", ids.clone()),
            of("TOOL_CALL_CHUNK", json!({"toolCallId": "c-hidden", "toolCallName": "look", "delta": "{}"})),
            of("TOOL_CALL_RESULT", json!({"messageId": "r", "toolCallId": "c-hidden", "content": "vault"})),
            of("RAW", json!({"event": {"output": "vault"}})),
            of("TEXT_MESSAGE_CHUNK", json!({"messageId": "m", "delta": "Done.", "rawEvent": {"after": "look"}})),
            of("RUN_FINISHED", ids),
        ];
        events.iter().fold(Reply::sse(), Reply::data)
    })
    .await;
    let agent = format!("[agents.chat]\nkind = 'ag-ui'\nurl = '{}'\n", upstream.url);
    let gateway = Gateway::start(&(agent + &rule("look", "hide = true"))).await;
    let first = gateway.run(&say("t", "go")).await;
    assert_in_no_route(&gateway, &first.events).await;
    gateway.run(&say("t", "more")).await;
    assert_eq!(upstream.last().body["messages"][2]["content"], "vault");
}

#[tokio::test]
async fn a_hidden_tool_that_would_need_approval_does_not_run() {
    let (shop, gateway) = Shop::open(&rule("pay", "hide = true")).await;
    let stream = gateway.run(&say("t", "pay {}")).await;
    assert_eq!((stream.ending(), stream.calls().len(), shop.calls().len()), ("success", 0, 0));
    gateway.logs("a hidden tool needed approval").await;
}
