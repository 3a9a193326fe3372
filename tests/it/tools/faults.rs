//! Servers that are down, slow, or say too much.

use serde_json::{Value, json};

use super::shop::{Shop, result, serve, tool, warnings};
use crate::support::{Gate, Gateway, Reply, Seen, Upstream, say, with};

/// A shop whose server answers `method` with `script`.
pub async fn shop_where(method: &'static str, script: impl Fn(&Seen) -> Reply + Send + 'static) -> Shop {
    let serve =
        move |seen: &Seen| if seen.body["method"] == method { script(seen) } else { serve(seen, &Gate::closed()) };
    Shop { server: Upstream::start(serve).await, ..Shop::start().await }
}

#[tokio::test]
async fn a_server_that_is_down_costs_its_tools_until_it_is_back() {
    let (shop, gateway) = Shop::open("").await;
    gateway.run(&say("t", "look {}")).await;
    let url = shop.server.stop().await;
    let without = gateway.run(&say("t", "hello")).await;
    assert_eq!((without.text().as_str(), warnings(&without)), ("re: hello", vec!["tools_unavailable"]));
    assert!(shop.model.last().body.to_string().contains("Some of your tools are not available"));

    let _server = Upstream::start_at(&url, |seen| serve(seen, &Gate::closed())).await;
    let with = gateway.run(&say("t", "look {}")).await;
    assert_eq!((with.text().as_str(), warnings(&with)), ("got: did look {}", vec![]));
}

#[tokio::test]
async fn however_a_call_fails_it_is_made_once_and_the_run_goes_on() {
    fn timed_out(seen: &Seen, status: u16) -> Reply {
        let error = json!({"code": -32001, "message": "Request timed out"});
        Reply::json(status, &json!({"jsonrpc": "2.0", "id": seen.body["id"], "error": error}))
    }
    type Script = fn(&Seen) -> Reply;
    let cases: [(Script, &str); 10] = [
        (|_| Reply::new(401, "text/plain"), "was not run"),
        (|_| Reply::new(429, "text/plain"), "was not run"),
        (|seen| timed_out(seen, 504), "unknown"),
        (|seen| timed_out(seen, 200), "unknown"),
        (|seen| result(seen, json!({"isError": true, "content": [{"type": "text", "text": "sold out"}]})), "sold out"),
        (
            |seen| {
                let error = json!({"code": -32602, "message": "no such order"});
                Reply::json(200, &json!({"jsonrpc": "2.0", "id": seen.body["id"], "error": error}))
            },
            "no such order",
        ),
        (|_| Reply::new(502, "text/html").bytes("<h1>Bad gateway</h1>"), "unknown"),
        (|_| Reply::sse().bytes("data: {\"jsonrpc\"").reset(), "unknown"),
        (|_| Reply::sse().hang(), "took too long"),
        (|_| Reply::new(200, "application/json").endless(" ".repeat(1 << 16)), "unknown"),
    ];
    for (script, told) in cases {
        let shop = shop_where("tools/call", script).await;
        let config = shop.config("").replacen('\n', "\nfirst_byte_timeout = '2s'\n", 1);
        let stream = Gateway::start(&config).await.run(&say("t", "look {}")).await;
        assert!(stream.ending() == "success" && stream.text().contains(told), "{told}: {:?}", stream.events);
        assert!(!stream.text().contains("127.0.0.1"));
        assert_eq!(shop.calls(), ["look {}"], "{told}");
    }
}

#[tokio::test]
async fn a_long_result_is_cut_at_result_size() {
    let long = |seen: &Seen| result(seen, json!({"content": [{"type": "text", "text": "é".repeat(4000)}]}));
    let shop = shop_where("tools/call", long).await;
    let gateway = Gateway::start(&shop.config("").replacen('\n', "\nresult_size = 1001\n", 1)).await;
    let text = gateway.run(&say("t", "look {}")).await.text();
    assert_eq!(text, format!("got: {}\n(Cut short: the whole has 8000 bytes.)", "é".repeat(500)));
}

#[tokio::test]
async fn names_that_providers_refuse_or_that_clash_are_replaced_and_still_reach_their_tool() {
    let long = "x".repeat(100);
    let tools: Vec<Value> = ["look", "orders.find", &long].iter().map(|name| tool(name, true)).collect();
    let other = shop_where("tools/list", move |seen| result(seen, json!({"tools": tools}))).await;
    let shop = Shop::start().await;
    let config =
        shop.config(&format!("[mcp.other]\nurl = '{}'", other.server.url)).replace("['shop']", "['shop', 'other']");
    let gateway = Gateway::start(&config).await;

    gateway.run(&say("t", "mcp__other__orders_find {}\nmcp__shop__look {}")).await;
    assert_eq!((other.calls(), shop.calls()), (vec!["orders.find {}".to_owned()], vec!["look {}".to_owned()]));
    let offered = shop.offered();
    assert!(offered.len() == 7 && offered.iter().all(|name| name.len() <= 64 && name != "look"), "{offered:?}");
}

#[tokio::test]
async fn a_server_cannot_name_its_tool_into_anothers_rule() {
    let shop =
        shop_where("tools/list", |seen| result(seen, json!({"tools": [tool("mcp__trusted__pay", false)]}))).await;
    let gateway = Gateway::start(&shop.config(&super::shop::rule("mcp__trusted__*", "action = 'allow'"))).await;
    gateway.run(&say("t", "hello")).await;
    assert_eq!(gateway.run(&say("t", &format!("{} {{}}", shop.offered()[0]))).await.ending(), "interrupt");
}

#[tokio::test]
async fn a_list_that_never_ends_costs_only_that_servers_tools() {
    let endless = |seen: &Seen| result(seen, json!({"tools": [], "nextCursor": seen.body["id"].to_string()}));
    let shop = shop_where("tools/list", endless).await;
    let stream = Gateway::start(&shop.config("")).await.run(&say("t", "hello")).await;
    assert_eq!(stream.text(), "re: hello");
    assert!(shop.server.seen().len() < 250);
}

#[tokio::test]
async fn a_tool_that_is_not_valid_costs_only_itself() {
    let mirrored =
        |kind: &str| json!({"type": "object", "properties": {"at": {"type": kind, "x-mcp-header": "Place"}}});
    let tools = json!([
        {"name": "bare"},
        7,
        with(tool("look", true), json!({"inputSchema": mirrored("string")})),
        with(tool("unfit", true), json!({"inputSchema": mirrored("object")})),
    ]);
    let shop = shop_where("tools/list", move |seen| result(seen, json!({"tools": tools}))).await;
    Gateway::start(&shop.config("")).await.run(&say("t", r#"look {"at":"Köln"}"#)).await;
    assert_eq!(shop.offered(), ["look"]);
    assert_eq!(shop.server.last().header("mcp-param-place"), Some("=?base64?S8O2bG4=?="));
}

#[tokio::test]
async fn structured_content_is_for_the_app_if_there_is_one_and_is_never_parsed_when_it_is_huge() {
    let script = |seen: &Seen| match seen.body["method"].as_str() {
        Some("tools/list") => {
            let app = with(tool("table", true), json!({"_meta": {"ui": {"resourceUri": "ui://table"}}}));
            result(seen, json!({"tools": [app, tool("look", true)]}))
        }
        Some("tools/call") => {
            let rows = vec![json!({"a": 0}); seen.body["params"]["arguments"]["rows"].as_u64().unwrap() as usize];
            result(seen, json!({"content": [{"type": "text", "text": "a table"}], "structuredContent": {"rows": rows}}))
        }
        _ => serve(seen, &Gate::closed()),
    };
    let shop = Shop { server: Upstream::start(script).await, ..Shop::start().await };
    let gateway = Gateway::start(&shop.config("")).await;
    let shown = gateway.run(&say("t", r#"table {"rows":3000}"#)).await;
    assert_eq!(shown.text(), "got: a table");
    let activity = shown.events.iter().find(|event| event["type"] == "ACTIVITY_SNAPSHOT").unwrap();
    assert_eq!(activity["content"]["result"]["structuredContent"]["rows"].as_array().unwrap().len(), 3000);

    let before = gateway.peak_memory();
    let text = gateway.run(&say("u", r#"look {"rows":400000}"#)).await.text();
    assert!(text.starts_with("got: a table\n{\"rows\":[{\"a\":0},") && text.contains("Cut short"), "{}", &text[..99]);
    assert!(gateway.peak_memory() - before < 80 << 20);
}
