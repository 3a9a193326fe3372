//! Sessions, credentials, lists and children over time.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::faults::shop_where;
use super::shop::{Shop, result, rule, serve, tool};
use crate::support::{Gate, Gateway, Launch, Reply, Seen, Upstream, chat, eventually, say, tokens};

/// A shop of revision 2025-11-25, with sessions. `script` has the first word on each request.
async fn earlier_shop(mut script: impl FnMut(&Seen) -> Option<Reply> + Send + 'static) -> Shop {
    let mut sessions = 0;
    let answer = move |seen: &Seen| match (script(seen), seen.body["method"].as_str()) {
        (Some(reply), _) => reply,
        (None, Some("initialize")) => {
            sessions += 1;
            let greeting = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}});
            result(seen, greeting).header("mcp-session-id", &format!("s{sessions}"))
        }
        (None, Some("ping")) => result(seen, json!({})),
        (None, Some("server/discover") | None) => Reply::new(405, "text/plain"),
        (None, _) => serve(seen, &Gate::closed()),
    };
    Shop { server: Upstream::start(answer).await, ..Shop::start().await }
}

fn requests(shop: &Shop, method: &str) -> Vec<Seen> {
    shop.server.seen().into_iter().filter(|seen| seen.body["method"] == method).collect()
}

fn with_keys(shop: &Shop, keys: &str) -> String {
    shop.config("").replacen('\n', &format!("\n{keys}\n"), 1)
}

#[tokio::test]
async fn a_server_that_cannot_answer_the_probe_has_its_tools_and_is_asked_once() {
    let answers: [fn() -> Reply; 3] =
        [|| Reply::new(500, "text/plain"), || Reply::new(202, "text/plain"), || Reply::sse().hang()];
    let tried = answers.map(async |answer| {
        let shop = earlier_shop(move |seen| (seen.body["method"] == "server/discover").then(answer)).await;
        let gateway = Gateway::start(&shop.config("")).await;
        for thread in ["a", "b"] {
            assert_eq!(gateway.run(&say(thread, "look {}")).await.text(), "got: did look {}");
        }
        assert_eq!(requests(&shop, "server/discover").len(), 1);
    });
    futures_util::future::join_all(tried).await;
}

#[tokio::test]
async fn a_call_that_gets_404_is_sent_again_only_if_its_session_is_gone() {
    for (refused, calls, told) in [(&["tools/call"][..], 1, "unknown"), (&["tools/call", "ping"], 2, "did look")] {
        let is_refused = move |seen: &Seen| {
            seen.header("mcp-session-id") == Some("s1") && refused.iter().any(|method| seen.body["method"] == *method)
        };
        let shop = earlier_shop(move |seen| is_refused(seen).then(|| Reply::new(404, "text/plain"))).await;
        let text = Gateway::start(&shop.config("")).await.run(&say("t", "look {}")).await.text();
        assert!(text.contains(told) && shop.calls().len() == calls, "{refused:?}: {text}");
    }
}

#[tokio::test]
async fn a_response_that_its_server_breaks_off_is_read_on_from_its_last_event() {
    let mut call = Value::Null;
    let shop = earlier_shop(move |seen| match (seen.body["method"].as_str(), seen.header("last-event-id")) {
        (Some("tools/call"), _) => {
            call = seen.body["id"].clone();
            Some(Reply::sse().bytes("id: e1\nretry: 1\ndata: \n\n"))
        }
        (_, Some("e1")) => {
            let content = json!([{"type": "text", "text": "at last"}]);
            Some(Reply::sse().data(json!({"jsonrpc": "2.0", "id": call, "result": {"content": content}})))
        }
        _ => None,
    })
    .await;
    let text = Gateway::start(&shop.config("")).await.run(&say("t", "look {}")).await.text();
    assert_eq!((text.as_str(), shop.calls().len()), ("got: at last", 1));
}

#[tokio::test]
async fn a_person_keeps_one_session_while_each_request_gets_a_new_token_and_it_ends_with_the_gateway() {
    let shop = earlier_shop(|_| None).await;
    let identity = "identity = { mode = 'mint', secret_env = 'JWT_SECRET' }";
    let mut gateway = tokens::guarded(&with_keys(&shop, identity)).await;
    let (alice, thread) = (gateway.as_user("alice"), AtomicUsize::new(0));
    eventually("a call has another token", async || {
        alice.run(&say(&thread.fetch_add(1, SeqCst).to_string(), "look {}")).await;
        let calls = requests(&shop, "tools/call");
        calls[0].header("authorization") != calls.last().unwrap().header("authorization")
    })
    .await;
    assert!(requests(&shop, "tools/call").iter().all(|call| call.header("mcp-session-id") == Some("s1")));

    gateway.signal("TERM");
    gateway.exit_status().await;
    let ended = shop.server.last();
    assert_eq!((ended.method.as_str(), ended.header("mcp-session-id")), ("DELETE", Some("s1")));
}

#[tokio::test]
async fn credentials_are_made_for_each_request_and_renewed_when_refused() {
    let mut issued = 0;
    let issuer = Upstream::start(move |_| {
        issued += 1;
        Reply::json(200, &json!({"access_token": format!("token-{issued}"), "expires_in": 3600}))
    })
    .await;
    let shop = shop_where("tools/call", |seen| match seen.header("authorization") {
        Some("Bearer token-1") => Reply::new(401, "text/plain"),
        _ => serve(seen, &Gate::closed()),
    })
    .await;
    let keys = format!(
        "credentials = {{ kind = 'oauth', token_url = '{}', client_id = 'agui', client_secret_env = 'SECRET' }}",
        issuer.url
    );
    let gateway = Launch::new(&with_keys(&shop, &keys)).env("SECRET", "the client's secret").start().await;
    assert_eq!(gateway.run(&say("t", "look {}")).await.text(), "got: did look {}");
    assert_eq!(requests(&shop, "tools/list")[0].header("authorization"), Some("Bearer token-1"));
    assert_eq!(shop.server.last().header("authorization"), Some("Bearer token-2"));
}

#[tokio::test]
async fn a_server_is_reached_through_its_proxy() {
    let shop = Shop::start().await;
    let table = format!("url = 'http://tools.invalid/mcp'\nproxy = '{}'", shop.server.url);
    let gateway = Gateway::start(&format!("[mcp.shop]\n{table}\n{}mcp = ['shop']", chat::agent(&shop.model))).await;
    assert_eq!(gateway.run(&say("t", "look {}")).await.text(), "got: did look {}");
    assert_eq!(shop.server.last().path, "http://tools.invalid/mcp");
}

#[tokio::test]
async fn a_list_is_kept_for_as_long_as_its_server_says_and_only_for_whom_it_was_made() {
    for (lifetime, lists) in [(0, 4), (86_400_000, 2)] {
        let shop = shop_where("tools/list", move |seen| {
            result(seen, json!({"tools": [tool(seen.header("x-user-id").unwrap(), true)], "ttlMs": lifetime}))
        })
        .await;
        let gateway = tokens::guarded(&with_keys(&shop, "identity = { mode = 'header' }")).await;
        for caller in ["alice", "bob", "alice", "bob"] {
            gateway.as_user(caller).run(&say(caller, "hello")).await;
            assert_eq!(shop.offered(), [caller]);
        }
        assert_eq!(requests(&shop, "tools/list").len(), lists);
    }
}

#[tokio::test]
async fn a_list_whose_changes_are_announced_is_read_again_when_one_is() {
    let (changed, version) = (Gate::closed(), Arc::new(AtomicUsize::new(1)));
    let (gate, current) = (changed.clone(), Arc::clone(&version));
    let script = move |seen: &Seen| match seen.body["method"].as_str().unwrap_or_default() {
        "server/discover" => {
            result(seen, json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {"listChanged": true}}}))
        }
        "subscriptions/listen" => {
            Reply::sse().bytes(":\n\n").wait(&gate).data(json!({"method": "notifications/tools/list_changed"})).hang()
        }
        "tools/list" => result(seen, json!({"tools": [tool(&format!("v{}", current.load(SeqCst)), true)]})),
        _ => Reply::new(404, "text/plain"),
    };
    let shop = Shop { server: Upstream::start(script).await, ..Shop::start().await };
    let gateway = Gateway::start(&shop.config("")).await;
    eventually("a run needs no new list", async || {
        let lists = requests(&shop, "tools/list").len();
        gateway.run(&say("t", "hello")).await;
        requests(&shop, "tools/list").len() == lists
    })
    .await;
    version.store(2, SeqCst);
    changed.open();
    eventually("the new tool is offered", async || {
        gateway.run(&say("t", "hello")).await;
        shop.offered() == ["v2"]
    })
    .await;
}

#[tokio::test]
async fn questions_that_nobody_answers_leave_descriptors_for_others() {
    let shop = earlier_shop(|seen| {
        let params = json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}});
        let question = json!({"jsonrpc": "2.0", "id": 0, "method": "elicitation/create", "params": params});
        (seen.body["method"] == "tools/call").then(|| Reply::sse().data(question).hang())
    })
    .await;
    let gateway = tokens::launch(&shop.config(""), "").ulimit("-n 256").start().await;
    for nth in 0..40 {
        let caller = gateway.as_user(&format!("user-{nth}"));
        let paused = caller.run(&say(&nth.to_string(), &"look {}\n".repeat(8))).await;
        assert_eq!(paused.interrupts().len(), 8, "{:?}", paused.events);
    }
    assert_eq!(gateway.as_user("alice").run(&say("t", "hello")).await.text(), "re: hello");
}

#[tokio::test]
async fn a_child_that_ignores_signals_ends_with_the_gateway_and_so_does_what_it_started() {
    let script = r#"
        trap '' TERM
        sleep 100 & echo $$ $! > pids
        read line; echo 'starting up'; echo '{"id":1,"result":{"protocolVersion":"2025-03-26","capabilities":{"tools":{}}}}'
        read line; read line; echo '{"id":2,"result":{"tools":[{"name":"look","inputSchema":{}}]}}'
        wait
    "#;
    let shop = Shop::start().await;
    let config = format!("[mcp.own]\ncommand = ['sh', 'server.sh']\n{}mcp = ['own']", chat::agent(&shop.model));
    let mut gateway = Launch::new(&config).file("server.sh", script).start().await;
    gateway.run(&say("t", "hello")).await;
    assert_eq!(shop.offered(), ["look"]);
    gateway.signal("TERM");
    gateway.exit_status().await;
    for pid in gateway.launch.read("pids").split_whitespace() {
        let status = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        eventually("the process has ended", async || status().is_empty() || status().contains(") Z")).await;
    }
}

#[tokio::test]
async fn the_probe_names_a_rule_that_matches_no_tool() {
    let shop = Shop::start().await;
    let rules = rule("LOOK', 'refnud", "action = 'deny'") + &rule("mcp__shop__p*", "action = 'allow'");
    let model = Upstream::replying([]).await;
    let config = shop.config(&rules).replace(&shop.model.url, &model.url);
    let (_, printed) = Launch::new(&config).output(&["check", "--probe"]).await;
    let notes: Vec<&str> = printed.lines().filter(|line| line.contains("matches no tool")).collect();
    assert_eq!(notes, ["note    chat: refnud in rule 1 matches no tool of the agent's MCP servers"]);
}

#[tokio::test]
async fn a_session_ends_with_an_anonymous_thread_and_with_the_erasure_of_whoever_claimed_its_visitor() {
    let shop = earlier_shop(|_| None).await;
    let auth = "[auth]\nallow_anonymous = true\noperator_permission = 'operate'";
    let gateway = tokens::guarded(&shop.config(auth)).await;
    let last_session = || requests(&shop, "tools/call").pop().unwrap().header("mcp-session-id").unwrap().to_owned();
    let has_ended = |session: &str| {
        shop.server.seen().iter().any(|seen| seen.method == "DELETE" && seen.header("mcp-session-id") == Some(session))
    };

    gateway.run(&say("anonymous", "look {}")).await;
    let (anonymous, token) = (last_session(), gateway.visitors_token().await);
    gateway.with_token(&token).run(&say("visited", "look {}")).await;
    let visitors = last_session();
    gateway.as_user("alice").post("/v1/visitors/claim", &json!({"token": token})).await;

    gateway.send("DELETE", "/v1/threads/anonymous", &Value::Null).await;
    eventually("the anonymous session ends", async || has_ended(&anonymous)).await;
    assert!(!has_ended(&visitors));
    let operator = gateway.with_token(&tokens::signed(json!({"sub": "olga", "scope": "operate"})));
    operator.send("DELETE", "/v1/admin/callers/jwt:alice", &Value::Null).await;
    eventually("the visitor's session ends", async || has_ended(&visitors)).await;
}
