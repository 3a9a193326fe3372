//! A caller who lost its connection while its message was queued.

use serde_json::{Value, json};

use crate::combinations::fixtures::requests::DETACHED;
use crate::combinations::fixtures::{Site, Store};
use crate::support::company::on_each_store;
use crate::support::*;

on_each_store!(
    each_caller_gets_its_own_run_whenever_it_comes_back,
    a_run_that_is_adopted_after_a_crash_is_found,
    a_run_that_leaves_the_queue_without_running_is_no_success,
    the_reader_of_a_lost_run_does_not_get_the_success_of_the_next,
    copilotkits_stop_takes_a_waiting_message_out_of_the_queue,
);

/// Thread `t` has a run that goes on once the gate opens.
async fn busy(store: Store, keys: &str) -> (Site, Upstream, Gate) {
    let (model, gate) = chat::echo().await;
    let site = Site::start_on(store, &format!("{}busy = 'queue'\n{keys}", chat::agent(&model))).await;
    site.alice().open(DETACHED, &say("t", "wait")).await.until("first ").await;
    (site, model, gate)
}

/// Queues `text`, and hangs up after `RUN_STARTED`.
async fn queue(client: Client, text: &str) -> (Value, Stream) {
    let request = with(say("t", text), json!({"runId": format!("run: «{text}»")}));
    let begun = client.open("/v1/ag-ui", &request).await.until("RUN_STARTED").await;
    (request, begun)
}

fn returning(client: Client, begun: &Stream) -> Client {
    client.with_header("last-event-id", &begun.ids[0])
}

async fn joined(begun: &Stream, rest: Reader) -> Stream {
    Stream { events: [begun.events.clone(), rest.rest().await.events].concat(), ..Stream::default() }.checked(true)
}

async fn each_caller_gets_its_own_run_whenever_it_comes_back(store: Store) {
    let (site, model, gate) = busy(store, "").await;
    let mut callers = Vec::new();
    for (text, answer, ending) in [("fail", "half", "upstream_error"), ("b", "re: b", "success")] {
        let (request, begun) = queue(site.alice(), text).await;
        let early = returning(site.alice_elsewhere(), &begun).watch("t").await;
        let reposted = returning(site.alice(), &begun).open(DETACHED, &request).await;
        callers.push((begun, [early, reposted], answer, ending));
    }
    let mut follower = returning(site.alice(), &callers[0].0).follow("t").await;
    gate.open();
    site.worked_off("t").await;

    for (begun, readers, answer, ending) in callers {
        let late = returning(site.alice_elsewhere(), &begun).watch("t").await;
        for reader in readers.into_iter().chain([late]) {
            let whole = joined(&begun, reader).await;
            assert_eq!(whole.ending(), ending);
            let shown = whole.messages(Vec::new());
            assert!(contents(&shown).starts_with(&["wait", "first second"]) && contents(&shown).contains(&answer));
        }
    }
    assert_eq!(follower.until("RUN_FINISHED").await.values("RUN_STARTED", "runId"), ["run: «b»"]);
    assert_eq!(model.seen().len(), 3);
}

async fn a_run_that_is_adopted_after_a_crash_is_found(store: Store) {
    let (mut site, _model, gate) = busy(store, "forward_headers = ['x-tenant']\n").await;
    let (_, lost) = queue(site.alice().with_header("x-tenant", "one"), "b").await;
    let (_, answered) = queue(site.alice(), "c").await;
    site.crash().await;
    gate.open();
    let whole = joined(&answered, returning(site.alice(), &answered).watch("t").await).await;
    assert_eq!(whole.ending(), "success");
    assert!(contents(&whole.messages(Vec::new())).ends_with(&["b", "c", "re: c"]));

    // On SQLite, no process has these events any more.
    site.crash().await;
    for (begun, ending, text) in [(lost, "lost", "b"), (answered, "success", "re: c")] {
        let whole = joined(&begun, returning(site.alice(), &begun).watch("t").await).await;
        assert_eq!(whole.ending(), ending);
        assert!(contents(&whole.messages(Vec::new())).contains(&text));
    }
}

async fn a_run_that_leaves_the_queue_without_running_is_no_success(store: Store) {
    let (site, model, _gate) = busy(store, "").await;
    let (_, blocked) = queue(site.alice(), "forbidden").await;
    queue(site.alice(), "wait").await;
    let (_, deleted) = queue(site.alice(), "c").await;
    let guard = "busy = 'queue'\nguards = 'block'\n[guards.block]\npatterns = ['forbidden']\naction = 'block'\n";
    site.reload(&(chat::agent(&model) + guard)).await;
    let waiting = returning(site.alice_elsewhere(), &blocked).watch("t").await;
    site.alice().cancel("t").await;
    assert_eq!(joined(&blocked, waiting).await.ending(), "lost");

    // One that is blocked on entry gives no id to come back with.
    assert_eq!(site.alice().run_at(DETACHED, &say("t", "forbidden")).await.ids, ["", ""]);

    let waiting = returning(site.alice_elsewhere(), &deleted).watch("t").await;
    let stranger = returning(site.member("bob", "staff"), &deleted).get("/v1/threads/t/events").await;
    assert_eq!(stranger.status, 403);
    site.alice().send("DELETE", "/v1/threads/t", &Value::Null).await;
    assert_eq!(joined(&deleted, waiting).await.ending(), "lost");
}

async fn the_reader_of_a_lost_run_does_not_get_the_success_of_the_next(store: Store) {
    let (model, _gate) = chat::echo().await;
    let mut site = Site::start_on(store, &(chat::agent(&model) + "busy = 'queue'\n")).await;
    let request = say("t", "wait");
    let begun = site.alice().open(DETACHED, &request).await.until("first ").await;
    queue(site.alice_elsewhere(), "b").await;
    site.crash().await;
    site.worked_off("t").await;

    let back = returning(site.alice_elsewhere(), &begun);
    for reader in [back.watch("t").await, back.open(DETACHED, &request).await] {
        let retold = reader.finish().await;
        assert_eq!((&retold.events[0]["runId"], retold.ending()), (&request["runId"], "lost"));
        assert_eq!(contents(&retold.messages(Vec::new())).last(), Some(&"re: b"));
    }

    // Its request does not bring the thread back.
    site.alice().send("DELETE", "/v1/threads/t", &Value::Null).await;
    assert_eq!((back.post(DETACHED, &request).await.status, model.seen().len()), (404, 2));
}

async fn copilotkits_stop_takes_a_waiting_message_out_of_the_queue(store: Store) {
    let (site, model, gate) = busy(store, "").await;
    let waiting = site.alice().open("/copilotkit/agent/chat/run", &with(say("t", "b"), json!({"runId": "b"}))).await;
    let stop = site.alice_elsewhere().post("/copilotkit/agent/chat/stop/t", &json!({"runId": "b"})).await;
    assert_eq!((&stop.json["stopped"], waiting.finish().await.ending()), (&json!(true), "cancelled"));
    gate.open();
    assert_eq!((contents(&site.worked_off("t").await), model.seen().len()), (vec!["wait", "first second"], 1));

    // A tab that has seen nothing of the thread gets all of it.
    let tab = vec![user("c", "c")];
    let answer = site.alice().run_at("/copilotkit/agent/chat/run", &input("t", &tab)).await;
    assert_eq!(contents(&answer.messages(tab)), ["wait", "first second", "c", "re: c"]);
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn a_reader_on_postgres_gets_the_true_ending_of_a_run_that_is_taken_over_ahead_of_a_queue() {
    let (mut site, _model, gate) = busy(Store::Postgres, "recover = true\n").await;
    let mut reader = site.alice_elsewhere().watch("t").await;
    reader.until("first ").await;
    queue(site.alice_elsewhere(), "b").await;
    site.crash().await;
    gate.open();
    site.worked_off("t").await;
    assert_eq!(reader.finish().await.ending(), "success");
}
