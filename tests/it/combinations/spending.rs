//! Runs end in random ways, and the ledger stays within 10% of what the model has served.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::fixtures::replies::{outage, spending, without_usage};
use super::fixtures::requests::DETACHED;
use super::fixtures::{Site, Store};
use crate::support::{Reply, Seen, Upstream, chat, input, user, with};

const FATES: [&str; 8] = ["ends", "unreported", "hang-up", "stop", "refusal", "outage", "breaks", "crash"];
const RUNS: usize = 20;

/// Bills a token for 3.8 bytes of text, where the gateway guesses at four bytes of JSON.
fn model(seen: &Seen, served: &AtomicUsize) -> Reply {
    let said = seen.said().join("\n");
    let (fate, words) = said.rsplit_once("fate=").unwrap().1.split_once(':').unwrap();
    let answer = "word ".repeat(words.split(';').next().unwrap().parse().unwrap()) + "last.";
    if fate == "outage" {
        return outage();
    }
    if said.contains("poison") {
        return Reply::json(400, &json!({"error": {"message": "invalid message"}}));
    }
    let (read, written) = ((said.len() + seen.body["tools"].to_string().len()) * 10 / 38, answer.len() * 10 / 38);
    served.fetch_add(read + written, SeqCst);
    let reply = Reply::sse().token(&answer);
    match fate {
        "ends" | "refusal" => spending(reply, read as u64, written as u64),
        "unreported" => without_usage(reply),
        "breaks" => reply.data(json!({"error": {"message": "boom"}})),
        _ => reply.hang(),
    }
}

fn request(random: &mut Rng, thread: &str, fate: &str) -> Value {
    let mut text = || "some words ".repeat(random.usize(..600));
    let mut messages = Vec::new();
    for n in 0..4 {
        messages.push(user(
            &format!("u{n}"),
            &if fate == "refusal" && n == 2 { "poison".to_owned() } else { text() + "?" },
        ));
        messages.push(json!({"id": format!("a{n}"), "role": "assistant", "content": text() + "."}));
    }
    let besides = json!({"state": {"notes": text()}, "tools": [{"name": "look", "parameters": {"type": "object", "description": text()}}]});
    messages.push(user("last", &format!("fate={fate}:{};", random.usize(..400))));
    with(input(thread, &messages), besides)
}

async fn play(store: Store, seed: u64) {
    let served = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&served);
    let upstream = Upstream::start(move |seen| model(seen, &counter)).await;
    let config = format!(
        "[limits]\ntokens_per_month = 1_000_000_000\n{}retries = 0\nhistory = 'client'",
        chat::agent(&upstream)
    );
    let (mut site, mut random) = (Site::start_on(store, &config).await, Rng::with_seed(seed));
    for run in 0..RUNS {
        let (thread, fate) = (format!("t{run}"), random.choice(FATES).unwrap());
        let path = if fate != "hang-up" && random.bool() { DETACHED } else { "/v1/ag-ui" };
        let mut reader = site.alice().open(path, &request(&mut random, &thread, fate)).await;
        if ["hang-up", "stop", "crash"].contains(&fate) {
            reader.until("last.").await;
        }
        match fate {
            "hang-up" => drop(reader),
            "stop" => drop(site.alice_elsewhere().cancel(&thread).await),
            "crash" => site.crash().await,
            _ => drop(reader.rest().await),
        }
        site.runs_have_ended().await;
    }
    let row = site.usage("caller").await.remove(0);
    let charged = row["inputTokens"].as_u64().unwrap() + row["outputTokens"].as_u64().unwrap();
    let share = charged as f64 / served.load(SeqCst) as f64;
    println!("seed {seed} on {store:?}: the ledger has {:.1}% of what was served", share * 100.0);
    assert!((0.9..=1.1).contains(&share), "seed {seed}: {charged} of {served:?}");
    assert_eq!(row["runs"], RUNS, "seed {seed}");
    assert_eq!(site.alice().get("/v1/usage").await.json["budgets"][0]["spent"], charged, "seed {seed}");
}

#[tokio::test]
async fn the_ledger_agrees_with_the_model_however_runs_end() {
    join_all((0..6).map(|seed| play(Store::Sqlite, seed))).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn the_ledger_agrees_with_the_model_however_runs_end_on_postgres() {
    join_all((6..9).map(|seed| play(Store::Postgres, seed))).await;
}
