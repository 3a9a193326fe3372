//! What is particular to web hooks.

use serde_json::{Value, json};

use super::{CARD, Company, PATTERN, Store, columns};
use crate::support::*;

async fn company(upstream: &Upstream, hook: &Upstream, keys: &str) -> Company {
    let guard = format!("guards = 'hook'\n[guards.hook]\nurl = '{}'\n{keys}", hook.url);
    Company::start(Store::Sqlite, &(chat::agent(upstream) + &guard)).await
}

fn verdict(body: Value) -> Reply {
    Reply::json(200, &body)
}

#[tokio::test]
async fn a_hook_is_asked_as_litellm_asks_and_may_edit_a_call() {
    let upstream = Upstream::replying([Reply::sse().call("c", "pay", r#"{"sum":900}"#).done()]).await;
    let hook = Upstream::start(|seen| match seen.body["tool_calls"][0].clone() {
        Value::Null => verdict(json!({})),
        call => {
            let edited = with(call, json!({"function": {"name": "pay", "arguments": r#"{"sum":9}"#}}));
            verdict(json!({"action": "GUARDRAIL_INTERVENED", "tool_calls": [edited]}))
        }
    })
    .await;
    let company = company(&upstream, &hook, "api_key_env = 'JWT_SECRET'\nparams = { threshold = 0.5 }").await;
    assert_eq!(company.user("alice").run(&say("t", "hi")).await.calls()[0][2], r#"{"sum":9}"#);

    let seen = hook.seen();
    assert_eq!(
        (&*seen[0].path, seen[0].header("x-api-key")),
        ("/beta/litellm_basic_guardrail_api", Some(tokens::SECRET))
    );
    let bodies: Vec<Value> = seen.into_iter().map(|seen| seen.body).collect();
    assert_eq!(columns(&bodies, &["input_type", "texts"]), json!([["request", ["hi"]], ["response", ["sum", "900"]]]));
    assert_eq!(bodies[0]["request_data"]["user_api_key_user_id"], "jwt:alice");
    assert_eq!(bodies[0]["additional_provider_specific_params"], json!({"threshold": 0.5}));
    assert_eq!(bodies[1]["tool_calls"][0]["function"]["name"], "pay");
}

#[tokio::test]
async fn a_hook_without_a_usable_verdict_blocks_unless_it_is_down_and_the_operator_allows_that() {
    let (upstream, _) = chat::echo().await;
    let hook = Upstream::start(|seen| match seen.body["texts"][0].as_str().unwrap() {
        "down" | "re: down later" => Reply::json(503, &json!({"detail": seen.body["texts"]})),
        status @ ("401" | "413" | "500") => Reply::json(status.parse().unwrap(), &json!({})),
        "odd" => verdict(json!({"action": "BLOCKED", "stream_holdback_chars": [-1]})),
        "silent" => Reply::json(200, &json!({})).delay_head(&Gate::closed()),
        "html" => Reply::new(200, "text/html").bytes("<p>Sign in</p>"),
        "long head" => verdict(json!({})).header("x-quoted", &"x".repeat(64 << 10)),
        "list" => verdict(json!([])),
        "unknown" => verdict(json!({"action": "MAYBE"})),
        "no texts" => verdict(json!({"action": "GUARDRAIL_INTERVENED"})),
        "two texts" => verdict(json!({"action": "GUARDRAIL_INTERVENED", "texts": ["a", "b"]})),
        "refused" => verdict(json!({"action": "blocked", "blocked_reason": "a private reason"})),
        _ => verdict(json!({"action": "NONE"})),
    })
    .await;
    let settings = [("", "blocked", "unreachable"), ("unreachable = 'allow'", "success", "unchecked")];
    for (asked, (keys, ending, on_record)) in (1..).zip(settings) {
        let company = company(&upstream, &hook, &format!("timeout = '2s'\n{keys}")).await;
        let outages = ["down", "down later", "silent"].map(|text| (text, ending, on_record));
        let faults =
            ["401", "413", "500", "html", "long head", "list", "unknown"].map(|text| (text, "blocked", "unreachable"));
        let objections = ["no texts", "two texts", "refused", "odd"].map(|text| (text, "blocked", "blocked"));
        for (at, (text, ending, on_record)) in outages.into_iter().chain(faults).chain(objections).enumerate() {
            let stream = company.user("alice").run(&say(&at.to_string(), text)).await;
            assert_eq!((stream.ending(), stream.text().is_empty()), (ending, ending == "blocked"), "{text}");
            assert_eq!(company.events(&format!("action=guard&threadId={at}")).await[0]["verdict"], on_record, "{text}");
        }
        assert_eq!(hook.seen().iter().filter(|seen| seen.body["texts"][0] == "long head").count(), asked);
        assert!(!company.log().contains("private") && !company.log().contains("down later"));
    }
}

#[tokio::test]
async fn replacements_count_under_any_action() {
    let (upstream, _) = chat::echo().await;
    for action in [json!({"action": "NONE"}), json!({})] {
        let hook = Upstream::start(move |_| verdict(with(action.clone(), json!({"texts": ["mail [EMAIL]"]})))).await;
        let company = company(&upstream, &hook, "on = 'input'").await;
        company.user("alice").run(&say("t", "mail ada@example.com")).await;
        assert_eq!(upstream.last().said(), ["user: mail [EMAIL]"]);
    }
}

#[tokio::test]
async fn a_message_waits_for_its_verdict_unless_streaming_is_asked_for() {
    let (gate, key) = (Gate::closed(), format!("BEGIN {} END", "k".repeat(444)));
    let upstream = Upstream::replying([Reply::sse().token(&key[..450]).wait(&gate).token(&key[450..]).done()]).await;
    let hook = Upstream::start(move |seen| {
        verdict(json!({"texts": [seen.body["texts"][0].as_str().unwrap().replace(&key, "[KEY]")]}))
    })
    .await;
    let company = company(&upstream, &hook, "on = 'output'").await;
    let run = company.user("alice").open("/v1/ag-ui", &say("t", "hi")).await;
    hook.has_seen(1).await;
    gate.open();
    let stream = run.finish().await;
    assert!(stream.text() == "[KEY]" && !format!("{stream:?}").contains("BEGIN"), "{stream:?}");
}

#[tokio::test]
async fn a_hook_says_how_much_to_hold_and_a_late_change_is_taken_off_the_page() {
    let gate = Gate::closed();
    let beginning = "An answer that is long enough to be asked about, by Alice";
    let upstream = Upstream::replying([Reply::sse().token(beginning).wait(&gate).token(" Smith").done()]).await;
    let hook = Upstream::start(|seen| {
        let text = seen.body["texts"][0].as_str().unwrap().replace("Alice Smith", "<PERSON>");
        verdict(json!({"action": "GUARDRAIL_INTERVENED", "texts": [text], "stream_holdback_chars": [2]}))
    })
    .await;
    let company = company(&upstream, &hook, "").await;
    let held = vec![user("u", "hi")];
    let mut run = company.user("alice").open("/v1/ag-ui", &input("t", &held)).await;
    assert!(run.until("An answer").await.text().ends_with("by Ali"));
    gate.open();
    let wanted = ["hi", &beginning.replace("Alice", "<PERSON>")];
    assert_eq!(contents(&run.finish().await.messages(held)), wanted);
    assert_eq!(contents(&company.user("alice").messages("t").await), wanted);
}

#[tokio::test]
async fn a_run_can_be_stopped_while_it_waits_for_a_hook() {
    let upstream = Upstream::replying([chat::text("unchecked")]).await;
    let hook = Upstream::start(|_| verdict(json!({})).delay_head(&Gate::closed())).await;
    let company = company(&upstream, &hook, "on = 'output'\ntimeout = '1h'").await;
    let run = company.user("alice").open("/v1/ag-ui", &say("t", "hi")).await;
    hook.has_seen(1).await;
    company.user("alice").cancel("t").await;
    let stream = run.finish().await;
    assert_eq!((stream.ending(), stream.text().as_str()), ("cancelled", ""));
    assert_eq!(contents(&company.user("alice").messages("t").await), ["hi"]);
    assert_eq!(company.usage("").await[0]["outputTokens"], 3);
}

#[tokio::test]
async fn guards_go_in_order_so_a_pattern_can_keep_text_from_a_hook() {
    let upstream = Upstream::start(|_| chat::text(&format!("darn {CARD} darn"))).await;
    let hook = Upstream::start(|_| verdict(json!({}))).await;
    let config = format!(
        "{}guards = ['cards', 'hook', 'words']\n[guards.cards]\npatterns = '{PATTERN}'\n[guards.hook]\nurl = '{}'\n\
         [guards.words]\npatterns = ['(?i)DARN ']",
        chat::agent(&upstream),
        hook.url
    );
    let gateway = Gateway::start(&config).await;
    assert_eq!(gateway.run(&say("t", CARD)).await.text(), "[redacted][redacted] darn");
    let bodies: Vec<Value> = hook.seen().into_iter().map(|seen| seen.body).collect();
    assert_eq!(columns(&bodies, &["texts"]), json!([[["[redacted]"]], [["darn [redacted] darn"]]]));
    let (is_fine, printed) = gateway.launch.output(&["check", "--probe"]).await;
    assert!(printed.contains("ok      guards.hook.url"), "{is_fine} {printed}");
}
