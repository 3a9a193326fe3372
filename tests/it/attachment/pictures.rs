//! A page sends all of a chat's pictures again with each message.

use serde_json::{Value, json};

use super::model;
use crate::support::files::*;
use crate::support::*;

fn picture(number: u8, size: usize) -> Value {
    let bytes = [&b"\x89PNG\r\n\x1A\n"[..], &[0; 64], &vec![number; size]].concat();
    attached(&format!("{number}.png"), "image/png", &bytes)
}

fn pictures_sent(upstream: &Upstream) -> Vec<String> {
    let body = upstream.last().body;
    let parts = body["messages"].as_array().unwrap().iter().filter_map(|message| message["content"].as_array());
    parts.flatten().filter_map(|part| Some(part["image_url"]["url"].as_str()?.split_once(',')?.1.to_owned())).collect()
}

#[tokio::test]
async fn a_third_picture_of_4_mb_does_not_end_a_chat() {
    let (gateway, upstream) = model().await;
    let mut held = Vec::new();
    for number in 1..=3 {
        held.push(with_file(&number.to_string(), &picture(number, 4_300_000)));
        let answer = gateway.post("/copilotkit/agent/chat/run", &input("t", &held)).await;
        assert_eq!(answer.status, 200, "{}", answer.text);
        held = answer.stream(true).messages(held);
    }
    let attached = held.iter().filter_map(|message| message["content"][1]["source"]["value"].as_str());
    assert!(pictures_sent(&upstream).iter().eq(attached) && pictures_sent(&upstream).len() == 3);
}

#[tokio::test]
async fn each_picture_is_stored_once_and_the_newest_reach_the_model_however_many_there_are() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    for keys in ["", "history = 'branch'", "history = 'client'"] {
        let limits = "[limits]\nbody_size = '128KiB'\nthread_size = '512KiB'\n";
        let gateway = tokens::guarded(&format!("{limits}{}{keys}", chat::agent(&upstream))).await;
        let (alice, mut held) = (gateway.as_user("alice"), Vec::new());
        for number in 1..=16 {
            let file = picture(number, 36_000);
            held.push(with_file(&number.to_string(), &file));
            let stream = alice.run(&input("t", &held)).await;
            assert!(stream.text() == "ok" && stream.all("MESSAGES_SNAPSHOT").is_empty(), "{keys} {number}");
            assert!(pictures_sent(&upstream).last().unwrap() == &file["source"]["value"], "{keys} {number}");
            held = stream.messages(held);
        }
        assert!(upstream.last().body.to_string().contains("(6.png) could not be read: the conversation has too many"));
        let stored = alice.messages("t").await;
        let count = |kind| stored.iter().filter(|message| message["content"][1]["source"]["type"] == kind).count();
        assert_eq!((stored.len(), count("data"), count("file")), (32, 5, 11), "{keys}");
        assert_eq!(alice.get("/v1/files").await.json["files"].as_array().unwrap().len(), 11);
    }
}

#[tokio::test]
async fn what_is_new_has_to_fit_and_a_refused_picture_does_not_spoil_the_next_message() {
    let upstream = Upstream::start(|_| chat::text("ok")).await;
    let gateway = Gateway::start(&format!("[limits]\nbody_size = '128KiB'\n{}", chat::agent(&upstream))).await;
    let long = "x".repeat(140_000);
    let mut held = vec![with_file("u1", &picture(1, 110_000))];
    for request in [input("t", &held), say("t", &long), with(say("t", "hi"), json!({"state": {"a": long}}))] {
        assert_eq!(gateway.post("/v1/ag-ui", &request).await.status, 413);
    }
    held.push(user("u2", "Never mind"));
    assert_eq!(gateway.run(&input("t", &held)).await.text(), "ok");
    assert!(upstream.last().body.to_string().contains("(1.png) could not be read: the request was too large"));
}

/// An AG-UI server that answers with `status` whenever it `objects`.
async fn objecting(status: u16, mut objects: impl FnMut(bool) -> bool + Send + 'static) -> (Gateway, Upstream) {
    let upstream = Upstream::start(move |seen| match objects(seen.body.to_string().contains("UElDVFVSRQ==")) {
        true => Reply::json(status, &json!({"error": "no"})),
        false => relay::ok(),
    });
    let upstream = upstream.await;
    let gateway = relay::relay(&upstream, "").await;
    let failed = gateway.run(&asking_about("t", &attached("a.png", "image/png", b"PICTURE"))).await;
    assert_eq!(failed.last()["type"], "RUN_ERROR");
    (gateway, upstream)
}

#[tokio::test]
async fn a_runtimes_passing_fault_costs_no_picture() {
    for status in [400, 500] {
        let mut is_first = true;
        let (gateway, upstream) = objecting(status, move |_| std::mem::take(&mut is_first)).await;
        assert_eq!(gateway.run(&say("t", "Well?")).await.text(), "ok");
        assert!(upstream.last().body.to_string().contains("UElDVFVSRQ=="), "{status}");
    }
}

#[tokio::test]
async fn a_picture_that_a_runtime_keeps_refusing_does_not_end_the_thread() {
    // After a 500 the runtime may have acted, so the same run does not ask again.
    for (status, failures) in [(400, 0), (500, 1)] {
        let (gateway, upstream) = objecting(status, |has_picture| has_picture).await;
        for _ in 0..failures {
            assert_eq!(gateway.run(&say("t", "Well?")).await.last()["type"], "RUN_ERROR");
        }
        for _ in 0..2 {
            assert_eq!(gateway.run(&say("t", "And now?")).await.text(), "ok", "{status}");
            assert!(upstream.last().body.to_string().contains("(a.png) could not be read: it was refused"));
        }
    }
}
