//! Runs and readers whose process goes away.

use tokio::time::timeout;

use super::fixtures::requests::{DETACHED, views};
use super::fixtures::{Site, Store, list, settled};
use crate::support::{PATIENCE, Reply, Upstream, chat, say};

#[tokio::test]
async fn nothing_stays_of_an_answer_that_is_blocked_after_a_takeover() {
    let model = Upstream::replying([Reply::sse().token("First half.").hang(), chat::text("It is a secret.")]).await;
    let guard = "guards = 'words'\n[guards.words]\npatterns = ['secret']\naction = 'block'";
    let mut site = Site::start(&format!("{}recover = true\n{guard}", chat::agent(&model))).await;
    let _run = site.alice().open(DETACHED, &say("t", "Tell me")).await;
    site.has_stored("t", "First half").await;
    site.crash().await;
    assert_eq!(site.thread_at_rest("t").await["lastRun"]["reason"], "blocked");

    let mut views = views(&site.alice(), "chat", "t").await;
    views.retain(|(_, shown)| shown.to_string().contains("First half"));
    assert_eq!(views.iter().map(|(name, _)| *name).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn damaged_threads_do_not_keep_healthy_runs_from_being_taken_over() {
    const DAMAGED: usize = 40;
    const HEALTHY: usize = 10;
    let cut_off = (0..DAMAGED + HEALTHY).map(|_| Reply::sse().hang());
    let model = Upstream::replying(cut_off.chain((0..DAMAGED + HEALTHY).map(|_| chat::text("Whole")))).await;
    let mut site = Site::start(&(chat::agent(&model) + "recover = true")).await;
    for (kind, count) in [("damaged", DAMAGED), ("healthy", HEALTHY)] {
        for number in 0..count {
            site.alice().open(DETACHED, &say(&format!("{kind}-{number}"), "Hello")).await.until("RUN_STARTED").await;
        }
    }
    model.has_seen(DAMAGED + HEALTHY).await;

    site.replicas[0].signal("KILL");
    site.replicas[0].exit_status().await;
    let damage = "UPDATE threads SET standing = '{\"last' WHERE id LIKE 'damaged-%'";
    assert_eq!(rusqlite::Connection::open(site.sqlite_file()).unwrap().execute(damage, []), Ok(DAMAGED));
    site.crash().await;

    let alice = site.alice();
    let count_finished = async || {
        let threads = list(&alice.get("/v1/threads?limit=200").await, "threads");
        let healthy = threads.iter().filter(|thread| thread["id"].as_str().unwrap().starts_with("healthy"));
        healthy.filter(|thread| thread["status"] == "idle").count()
    };
    assert_eq!(settled(count_finished, |count| *count == HEALTHY).await, HEALTHY);
    assert_eq!(alice.messages("healthy-0").await[1]["content"], "Whole");
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn a_replica_on_postgres_that_stops_breaks_the_connection_of_a_run_that_it_relays() {
    let model = Upstream::replying([Reply::sse().token("Half").hang()]).await;
    let site = Site::start_on(Store::Postgres, &chat::agent(&model)).await;
    let mut run = site.alice().open(DETACHED, &say("t", "Hello")).await;
    run.until("Half").await;

    let request = site.alice_elsewhere().request("GET", "/v1/threads/t/events?protocolVersion=1.0");
    let mut relayed = timeout(PATIENCE, request.send()).await.unwrap().unwrap();
    let mut read = Vec::new();
    while !String::from_utf8_lossy(&read).contains("Half") {
        read.extend(timeout(PATIENCE, relayed.chunk()).await.unwrap().unwrap().unwrap());
    }
    site.replicas[1].signal("TERM");
    let rest = timeout(PATIENCE, relayed.text()).await.unwrap();
    assert!(rest.is_err(), "the body ended cleanly, after {rest:?}");
}

#[tokio::test]
async fn a_turn_that_is_asked_again_after_a_takeover_keeps_its_model() {
    let model = Upstream::replying([Reply::sse().hang(), chat::text("Whole")]).await;
    let mut site = Site::start(&(chat::agent(&model) + "recover = true")).await;
    let _run = site.alice().open(DETACHED, &say("t", "Tell me")).await;
    model.has_seen(1).await;
    site.crash().await;
    site.thread_at_rest("t").await;

    let run = list(&site.alice().get("/v1/threads/t/runs").await, "runs").remove(0);
    let booked = site.usage("model").await.remove(0);
    assert_eq!([&run["turns"][0]["model"], &run["turns"][1]["model"]], [&booked["model"]; 2]);
    assert_eq!(run["usage"]["inputTokens"], booked["inputTokens"]);
}
