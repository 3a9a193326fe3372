//! An edit of the message that a pause is about.

use serde_json::json;

use crate::support::*;
use crate::tools::shop::Shop;

#[tokio::test]
async fn it_runs_in_place_of_the_call_which_can_no_longer_be_approved() {
    for cancels in [false, true] {
        let (shop, gateway) = Shop::open("").await;
        let paused = gateway.run(&input("t", &[user("u", r#"pay {"amount":400}"#)])).await;
        let id = &paused.last()["outcome"]["interrupts"][0]["id"];
        let resume = |status: &str| json!({"resume": [{"interruptId": id, "status": status, "payload": true}]});
        let edit = || input("t", &[user("u", "never mind")]);
        assert_eq!(gateway.run(&with(edit(), resume("resolved"))).await.ending(), "cannot_rewind");

        let request = if cancels { with(edit(), resume("cancelled")) } else { edit() };
        assert_eq!(gateway.run(&request).await.ending(), "success");
        assert_eq!(shop.model.last().said(), ["user: never mind"]);
        assert_eq!(gateway.run(&with(input("t", &[]), resume("resolved"))).await.ending(), "not_paused");
        assert!(shop.calls().is_empty());
    }
}
