//! What many runs ask of the memory, and a large state of the disk.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use super::fixtures::Site;
use super::fixtures::replies::event;
use super::fixtures::requests::DETACHED;
use crate::support::{Gate, Gateway, PATIENCE, Reply, Stream, Upstream, chat, eventually, say, with};

#[tokio::test]
async fn a_run_that_was_admitted_does_not_die_for_lack_of_memory() {
    const CALLERS: usize = 120;
    let (answer, end) = (Gate::closed(), Gate::closed());
    let gates = (answer.clone(), end.clone());
    let model = Upstream::start(move |_| Reply::sse().wait(&gates.0).token(&"a".repeat(33_000)).wait(&gates.1).done());
    let model = model.await;
    let site = Site::start(&format!("[limits]\nmemory = '4MiB'\n{}", chat::agent(&model))).await;

    let ask = async |caller: usize| {
        let name = format!("caller-{caller}");
        let request = site.replicas[0].as_user(&name).request("POST", "/v1/ag-ui");
        request.json(&say(&name, &"q".repeat(16_000))).timeout(2 * PATIENCE).send().await.unwrap()
    };
    let responses = join_all((0..CALLERS).map(ask)).await;
    let (admitted, refused): (Vec<_>, Vec<_>) = responses.into_iter().partition(|response| response.status() == 200);
    for response in refused {
        assert!([429, 503].contains(&response.status().as_u16()), "{response:?}");
    }
    let count = admitted.len();
    assert!(count > 1, "{count} runs were admitted");

    answer.open();
    let reading = join_all(admitted.into_iter().map(async |response| response.bytes().await.unwrap()));
    let ending = async {
        // The answers stay open together for longer than the 3 s that anything waits for memory.
        sleep(Duration::from_secs(5)).await;
        end.open();
    };
    let mut endings = BTreeMap::new();
    for body in tokio::join!(reading, ending).0 {
        *endings.entry(Stream::parse(&body).checked(true).ending().to_owned()).or_insert(0) += 1;
    }
    assert_eq!(endings, BTreeMap::from([("success".to_owned(), count)]));
}

#[tokio::test]
async fn a_small_change_to_a_large_state_is_a_small_write() {
    let gates = [Gate::closed(), Gate::closed(), Gate::closed()];
    let mut reply = Reply::sse().data(event("RUN_STARTED", json!({"threadId": "t", "runId": "r"})));
    for (step, gate) in gates.iter().enumerate() {
        let change = json!({"delta": [{"op": "replace", "path": "/progress", "value": step + 1}]});
        let text = json!({"messageId": "m", "delta": format!("Step {step}. ")});
        reply = reply.wait(gate).data(event("STATE_DELTA", change)).data(event("TEXT_MESSAGE_CHUNK", text));
    }
    let agent = Upstream::replying([reply.hang()]).await;
    let mut site = Site::start(&format!("[agents.chat]\nkind = 'ag-ui'\nurl = '{}'", agent.url)).await;
    let alice = site.alice();
    let state = json!({"progress": 0, "document": "text ".repeat(200_000)});
    alice.open(DETACHED, &with(say("t", "Work"), json!({"state": state}))).await.until("RUN_STARTED").await;
    agent.has_seen(1).await;

    let mut writes = Vec::new();
    for (step, gate) in gates.iter().enumerate() {
        let before = bytes_written(&site.replicas[0]);
        gate.open();
        eventually("the step is stored", async || {
            // The answers to these requests count as written too.
            sleep(Duration::from_millis(250)).await;
            alice.get("/v1/threads/t/messages").await.text.contains(&format!("Step {step}."))
        })
        .await;
        writes.push(bytes_written(&site.replicas[0]) - before);
    }
    site.crash().await;
    let stored = site.alice().thread("t").await;
    assert!(stored["state"] == with(state, json!({"progress": 3})), "progress: {}", stored["state"]["progress"]);

    // One save may coincide with a checkpoint, which copies the first commit's whole state.
    writes.sort_unstable();
    assert!(writes[1] < 128 << 10, "the saves wrote {writes:?} bytes");
}

/// All that the process has passed to `write` and its kin. Linux only.
fn bytes_written(gateway: &Gateway) -> usize {
    let folder = gateway.launch.path("").canonicalize().unwrap();
    let mut processes = fs::read_dir("/proc").unwrap().filter_map(|entry| Some(entry.ok()?.path()));
    let process = processes.find(|process| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == folder));
    let counters = fs::read_to_string(process.unwrap().join("io")).unwrap();
    counters.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap()
}
