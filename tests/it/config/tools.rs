//! What `check` says of tools and rules.

use crate::support::{Launch, Upstream, chat};
use crate::tools::shop::{Shop, rule};

#[tokio::test]
async fn check_refuses_what_cannot_be_enforced_or_read() {
    let model =
        "[mcp.shop]\nurl = 'http://127.0.0.1:1/mcp'\n[agents.chat]\nurl = 'http://127.0.0.1:1/v1'\nmodel = 'm'\n";
    let graph = "[agents.chat]\nkind = 'langgraph'\nurl = 'http://127.0.0.1:1'\nserver_tools = ['pay']\n";
    let unlisted = "[agents.chat]\nkind = 'ag-ui'\nurl = 'http://127.0.0.1:1'\n";
    let shop = &*format!("{model}mcp = ['shop']\nremote_tools = [{{ name = 'paint' }}]\n");
    let (allow, deny, large) = ("action = 'allow'", "action = 'deny'", "when = 'args.amount > 100'\n");
    let cases = [
        (unlisted, rule("refund", &format!("{large}{deny}")), "list the upstream's own tools in server_tools"),
        (graph, rule("p*", "hide = true") + &rule("pay", deny), "cannot be enforced on pay"),
        (shop, rule("read_*", allow) + &rule("READ_sal*", deny), "READ_sal* can never match, since rule 1"),
        (shop, rule("pay", allow) + &rule("mcp__shop__pay", deny), "can never match"),
        (shop, rule("pay", allow) + &rule("look', 'pay", deny), "pay can never match"),
        (shop, rule("look, pay", deny), "give each name a string of its own"),
        (shop, rule("pay", &format!("when = \"caller.id == 'jwt:alice'\"\n{deny}")), "no jwt: before it"),
        (shop, rule("*", allow) + &rule("pay", "hide = true"), "can never match"),
        (shop, rule("pay", &format!("{large}{allow}")) + &rule("pay", &format!("{large}{deny}")), "can never match"),
        (shop, rule("mcp__shoop__*", deny), "this agent's servers are shop"),
        (shop, rule("pay", &format!("when = '1 > 2'\n{deny}")), "is never true"),
        (shop, rule("p*", "hide = true") + &rule("pay", "action = 'ask'"), "an earlier rule hides it"),
        (shop, rule("paint", "action = 'ask'"), "ask cannot be enforced on paint"),
        (shop, rule("paint", "hide = true"), "cannot be enforced on paint"),
        (graph, rule("refund", "action = 'ask'"), "ask cannot be enforced"),
        (graph, rule("p*", "action = 'deny'"), "cannot be enforced on pay"),
        (graph, "write_state = true".to_owned(), "write_state"),
        (graph, "titles = true".to_owned(), "titles"),
        (model, "mcp = ['shoop']".to_owned(), "there is no [mcp.shoop]"),
        (model, rule("pay", "when = 'args.amount >'\naction = 'deny'"), "not valid CEL"),
        (model, rule("pay", "when = 'amount > 1'\naction = 'deny'"), "names amount"),
        (model, rule("pay", "when = 'args.amount > 1'\nhide = true"), "cannot go with when"),
        (model, rule("pay", ""), "action"),
        (model, "[mcp.both]\nurl = 'http://127.0.0.1:1'\ncommand = ['x']".to_owned(), "either url, or command"),
    ];
    for (agent, keys, cause) in cases {
        let (passed, printed) = Launch::new(&format!("{agent}{keys}")).output(&["check"]).await;
        assert!(!passed && printed.contains(cause), "{keys}: {printed}");
    }
}

#[tokio::test]
async fn check_takes_rules_that_only_overlap() {
    let shop = Shop::start().await;
    let rules = [
        rule("read_?", "action = 'allow'"),
        rule("read_*", "action = 'deny'"),
        rule("pay", "when = 'args.amount < 10'\naction = 'allow'"),
        rule("pay", "action = 'deny'"),
        rule("look", "hide = true"),
        rule("mcp__sh*", "action = 'allow'"),
        rule("*", "action = 'ask'"),
    ];
    let (passed, printed) = Launch::new(&shop.config(&rules.concat())).output(&["check"]).await;
    assert!(passed, "{printed}");
}

#[tokio::test]
async fn the_probe_lists_each_tool_with_what_the_rules_do() {
    let shop = Shop { model: Upstream::replying([]).await, ..Shop::start().await };
    let rules = rule("pay", "when = 'args.amount < 10'\naction = 'Allow'") + &rule("slow_look", "hide = true");
    let (_, printed) = Launch::new(&shop.config(&rules)).output(&["check", "--probe"]).await;
    for line in ["4 tools", " look: allow\n", " pay: allow when args.amount < 10, else ask", "slow_look: allow; hidden"]
    {
        assert!(printed.contains(line), "{line}: {printed}");
    }
}

#[tokio::test]
async fn the_probe_says_why_a_command_did_not_start_and_keeps_its_secrets() {
    let server = r#"
        mcp = ["local"]
        [mcp.local]
        command = ["/bin/sh", "-c", "echo \"refused $KEY in [$OUTER]\" >&2; /bin/sleep 0.2"]
        env = { KEY = { value_env = "OUTER" } }
    "#;
    let model = Upstream::replying([]).await;
    let launch = Launch::new(&(chat::agent(&model) + server)).env("OUTER", "a long secret");
    let (passed, printed) = launch.output(&["check", "--probe"]).await;
    assert!(!passed && printed.contains("refused [secret] in []"), "{printed}");
}
