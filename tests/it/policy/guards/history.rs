//! A guard that is added later stands between a model and what the thread holds already.

use super::{CARD, PATTERN};
use crate::support::files::{attached, with_file};
use crate::support::*;

#[tokio::test]
async fn a_model_no_longer_gets_what_a_new_guard_masks_or_blocks() {
    for (action, told) in [("mask", "[redacted]"), ("block", "left out by a content policy")] {
        let upstream = Upstream::start(|_| chat::text("ok")).await;
        let mut gateway = Gateway::start(&chat::agent(&upstream)).await;
        gateway.run(&say("t", "I am allergic to nuts")).await;
        gateway.run(&say("t", CARD)).await;
        gateway.run(&input("t", &[with_file("u", &attached("f", "text/csv", CARD.as_bytes()))])).await;

        let guard = format!("guards = ['cards']\n[guards.cards]\npatterns = ['{PATTERN}']\naction = '{action}'");
        gateway.launch.write("gateway.toml", &(chat::agent(&upstream) + &guard));
        gateway.crash_and_restart().await;
        for _each_turn in 0..2 {
            assert_eq!(gateway.run(&say("t", "and now?")).await.text(), "ok");
            let sent = upstream.last().body.to_string();
            assert!(!sent.contains("4111") && sent.contains(told) && sent.contains("nuts"), "{sent}");
        }
        assert_eq!(gateway.messages("t").await[2]["content"], CARD);
    }
}

#[tokio::test]
async fn a_new_backend_is_not_told_what_a_new_guard_masks() {
    let (model, _) = chat::echo().await;
    let mut gateway = Gateway::start(&chat::agent(&model)).await;
    gateway.run(&say("t", &format!("No nuts. {CARD}"))).await;

    let runtime = Upstream::start(|_| relay::ok()).await;
    let guard = format!("guards = ['cards']\n[guards.cards]\npatterns = ['{PATTERN}']");
    let agent = format!("[agents.chat]\nkind = 'ag-ui'\nurl = '{}/agui'\n{guard}", runtime.url);
    gateway.launch.write("gateway.toml", &agent);
    gateway.crash_and_restart().await;
    gateway.run(&say("t", "Dinner?")).await;
    assert!(runtime.last().said()[0].contains("user: No nuts. [redacted]"), "{:?}", runtime.last().said());
}
