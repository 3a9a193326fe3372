//! One suite for every store. The PostgreSQL half needs a server, which `.ci/suites/postgres` starts.

mod ledger;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use self::ledger::*;
use super::*;
use crate::agui::{Content, Message, Role, RunIds, State, mint_id};
use crate::clock::Millis;
use crate::memory::Reservation;
use crate::telemetry::Latency;
use crate::thread::{CallOutcome, CallStatus, Calls, Purpose, RunRecord, Thread, Wait};

macro_rules! suite {
    ($($case:ident),*) => {
        mod memory { $(#[tokio::test] async fn $case() { super::$case(&*super::open(&super::Location::Memory).await).await })* }
        mod sqlite { $(#[tokio::test] async fn $case() { super::$case(&*super::open(&super::sqlite_file().1).await).await })* }
        mod postgres { $(
            #[tokio::test]
            #[ignore = "needs AGUI_TEST_POSTGRES"]
            async fn $case() { super::$case(&*super::open(&super::postgres_database().await).await).await }
        )* }
    };
}

suite!(
    a_run_is_stored_whole,
    only_calls_that_are_open_or_hidden_are_read,
    a_large_state_is_read_back_after_each_change,
    a_bill_takes_the_place_of_the_one_before,
    a_fence_keeps_out_what_was_asked_for_before_it,
    one_of_many_racers_makes_the_thread,
    only_the_lease_holder_writes,
    superseded_messages_stay_readable,
    the_oldest_superseded_messages_are_dropped,
    a_thread_over_the_bytes_asked_for_is_only_weighed,
    threads_are_listed_by_owner_and_paged,
    a_released_lease_frees_its_thread,
    a_thread_that_is_being_deleted_is_gone_but_keeps_its_id,
    deleting_takes_files_that_no_other_thread_names,
    concurrent_uploads_share_one_quota,
    old_idle_threads_and_loose_files_are_found,
    files_are_listed_and_deleted_by_their_owner,
    charges_that_race_all_count,
    usage_adds_up_by_any_dimension,
    events_are_stored_once_and_only_with_their_write,
    events_are_filtered_paged_and_swept,
    a_pseudonym_replaces_one_caller_everywhere
);

async fn open(location: &Location) -> Arc<dyn Store> {
    location.open(Latency::default(), &|_, _| false).await.unwrap()
}

fn metered(store: &dyn Store) -> Metered<'_> {
    static UNLIMITED: LazyLock<Reservation> = LazyLock::new(Reservation::default);
    Metered { store, memory: &UNLIMITED }
}

fn sqlite_file() -> (TempDir, Location) {
    let folder = TempDir::new().unwrap();
    let location = Location::Sqlite(folder.path().join("a folder/test.db"));
    (folder, location)
}

/// A new database on the server whose URL, without a database name, is in `AGUI_TEST_POSTGRES`.
async fn postgres_database() -> Location {
    let (server, name) =
        (std::env::var("AGUI_TEST_POSTGRES").unwrap(), format!("test_{}", uuid::Uuid::new_v4().simple()));
    let (client, connection) =
        tokio_postgres::connect(&format!("{server}/postgres"), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
    Location::parse(&format!("{server}/{name}")).unwrap()
}

async fn execute(location: &Location, sql: &str) {
    let Location::Postgres(settings) = location else { panic!() };
    let mut client = settings.open(&|_, _| false).await.unwrap();
    let transaction = client.transaction().await.unwrap();
    transaction.connection().batch_execute(sql).await.unwrap();
    transaction.commit().await.unwrap();
}

/// Text that a database might choke on.
const ODD: &str = "a\0b\u{1}0'\"%€";

fn message(id: &str) -> Message {
    Message::new(id, Role::User, Some(Content::Text(format!("text of {id}"))))
}

fn adding(thread: &Thread, ids: &[&str]) -> Write {
    Write { append: ids.iter().map(|id| (&message(id)).into()).collect(), ..Write::of(thread) }
}

fn run() -> RunRecord {
    RunRecord::new(&RunIds { thread: String::new(), run: format!("run {ODD}"), request: "q".into() }, Purpose::Chat)
}

fn lease(token: &str) -> Option<Lease> {
    Some(Lease { run_uuid: token.into(), account: ODD.into(), max_concurrent: None })
}

fn file(id: &str, owner: &str) -> File {
    File {
        id: id.into(),
        owner: owner.into(),
        name: Some(ODD.into()),
        mime_type: "a/b".into(),
        created_at: 5,
        body: vec![0, 255, 7].into(),
    }
}

async fn stored(store: &dyn Store, write: Write) -> Thread {
    let id = write.id.clone();
    assert_eq!(store.begin(write, None).await.unwrap(), Begun::Yes);
    store.thread(&id).await.unwrap().unwrap()
}

async fn a_run_is_stored_whole(store: &dyn Store) {
    let new = Thread { preview: ODD.into(), ..Thread::new(ODD, ODD, "agent") };
    let run = run();
    assert_eq!(
        store.begin(Write { run: Some((&run).into()), ..adding(&new, &[ODD]) }, lease("k")).await.unwrap(),
        Begun::Yes
    );
    let mut thread = store.thread(ODD).await.unwrap().unwrap();
    assert_eq!(thread, Thread { version: 1, running: Some("k".into()), last_run: Some(run.clone()), ..new });

    let deep = (0..200).fold(json!(ODD), |inner, _| json!([inner]));
    thread.machine.keep_memo(Some(deep.clone()));
    let revised = Message { name: Some("revised".into()), ..message(ODD) };
    thread.machine.calls.add(ODD, "tool", &run.id, CallStatus::Waiting(Wait::Page));
    let write = Write {
        run: Some((&run).into()),
        bill: vec![charge(ODD, 9, 40)],
        calls: thread.machine.calls.iter().map(Into::into).collect(),
        state: Some((&State::of(&deep)).into()),
        revise: vec![(&revised).into()],
        ..adding(&thread, &["b", "c"])
    };
    assert!(store.save(write, "k", true).await.unwrap());
    store.rename(&thread, Some(ODD.into())).await.unwrap();

    let found = metered(store).conversation(ODD, &format!("run {ODD}"), &[]).await.unwrap().unwrap();
    assert_eq!(found.thread, Thread { version: 2, running: None, name: Some(ODD.into()), ..thread });
    assert_eq!(found.messages, [revised, message("b"), message("c")]);
    assert_eq!(
        (found.state, metered(store).state(&found.thread).await.unwrap()),
        (Some(State::of(&deep)), Some(State::of(&deep)))
    );
    assert!(found.run_id_used && !metered(store).conversation(ODD, "other", &[]).await.unwrap().unwrap().run_id_used);
    assert_eq!(store.tokens_spent(&[&counter(ODD, 9), &counter(ODD, 10)]).await.unwrap(), [40, 0]);
}

async fn only_calls_that_are_open_or_hidden_are_read(store: &dyn Store) {
    let mut calls = Calls::default();
    calls.add("done", "tool", "r", CallStatus::Done(CallOutcome::Succeeded));
    calls.add("started", "tool", "r", CallStatus::Started);
    calls.add("hidden", "tool", "r", CallStatus::Done(CallOutcome::Succeeded)).is_hidden = true;
    let write = Write { calls: calls.iter().map(Into::into).collect(), ..Write::of(&Thread::new("t", "o", "a")) };
    let read = stored(store, write).await.machine.calls;
    assert_eq!(Vec::from_iter(read.iter()), Vec::from_iter(calls.iter().skip(1)));
}

async fn a_large_state_is_read_back_after_each_change(store: &dyn Store) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rows: Vec<String> = (0..20_000).map(|_| format!("é{}", rng.u64(..))).collect();
    let mut thread = Thread::new("t", "o", "a");
    for change in 0..6 {
        rows[change * 3000] = "changed".repeat(change * 9000);
        let state = if change == 3 { State::of(&["small"]) } else { State::of(&rows) };
        thread = stored(store, Write { state: Some((&state).into()), ..Write::of(&thread) }).await;
        assert!(metered(store).state(&thread).await.unwrap() == Some(state.clone()), "after change {change}");
        let size = store.load(Load::new("t", Parts::State, 0)).await.unwrap().unwrap().size;
        assert_eq!(size, state.text().len() + encode(&thread.machine).len());
    }
}

async fn one_of_many_racers_makes_the_thread(store: &dyn Store) {
    let race = (0..30).map(async |n| {
        store.begin(adding(&Thread::new("t", &n.to_string(), "a"), &["m"]), lease(&mint_id())).await.unwrap()
    });
    let results = futures_util::future::join_all(race).await;
    let winners: Vec<_> = results.iter().enumerate().filter(|(_, begun)| **begun == Begun::Yes).collect();
    let found = metered(store).conversation("t", "", &[]).await.unwrap().unwrap();
    assert_eq!((winners.len(), found.thread.owner, found.messages.len()), (1, winners[0].0.to_string(), 1));
}

async fn only_the_lease_holder_writes(store: &dyn Store) {
    let idle = stored(store, Write::of(&Thread::new("t", "o", "a"))).await;
    assert_eq!(store.begin(adding(&idle, &["first"]), lease("k1")).await.unwrap(), Begun::Yes);
    let busy = store.thread("t").await.unwrap().unwrap();
    assert_eq!(store.begin(adding(&busy, &["busy"]), lease("k2")).await.unwrap(), Begun::Conflict);
    assert!(!store.save(adding(&busy, &["intruder"]), "k2", true).await.unwrap());
    assert!(store.save(adding(&busy, &["second"]), "k1", true).await.unwrap());
    assert_eq!(store.begin(adding(&busy, &["stale"]), lease("k3")).await.unwrap(), Begun::Conflict);
    let free = store.thread("t").await.unwrap().unwrap();
    assert!(!store.save(adding(&free, &["late"]), "k1", false).await.unwrap());
    assert_eq!(
        metered(store).conversation("t", "", &[]).await.unwrap().unwrap().messages,
        [message("first"), message("second")]
    );
}

async fn superseded_messages_stay_readable(store: &dyn Store) {
    let thread = stored(store, adding(&Thread::new("t", "o", "a"), &["a", "b", "c"])).await;
    let second = metered(store).conversation("t", "", &[]).await.unwrap().unwrap().places[1];
    stored(store, Write { supersede_from: Some(second), ..adding(&thread, &["b"]) }).await;
    let found = metered(store).conversation("t", "", &["a", "b", "c", "x"].map(message)).await.unwrap().unwrap();
    assert_eq!((found.messages, found.superseded), (vec![message("a"), message("b")], ["c".into()].into()));

    let page = async |after, limit, max_bytes, with_superseded| {
        let query = MessageQuery { after, limit, with_superseded };
        let (page, _) = metered(store).messages(&thread, query, max_bytes).await.unwrap();
        page.iter()
            .map(|m| format!("{}{}", decode::<Message>(&m.body).unwrap().id, if m.superseded { "-" } else { "" }))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(page(0, 9, 999, true).await, "a b- c- b");
    assert_eq!(page(0, 9, 999, false).await, "a b");
    assert_eq!(page(second, 1, 999, true).await, "c-");
    assert_eq!(page(0, 9, 1, true).await, "a");
}

async fn the_oldest_superseded_messages_are_dropped(store: &dyn Store) {
    let mut thread = stored(store, adding(&Thread::new("t", "o", "a"), &["k", "a", "b"])).await;
    let superseded_limit = 3 * encode(&message("a")).len();
    for ids in [["c", "d"], ["e", "f"]] {
        let second = metered(store).conversation("t", "", &[]).await.unwrap().unwrap().places[1];
        thread = stored(store, Write { supersede_from: Some(second), superseded_limit, ..adding(&thread, &ids) }).await;
    }
    let all = store.messages(&thread, MessageQuery { after: 0, limit: 9, with_superseded: true }).await.unwrap();
    assert_eq!(all.iter().map(|stored| decode::<Message>(&stored.body).unwrap().id).collect::<String>(), "kbcdef");
}

async fn a_thread_over_the_bytes_asked_for_is_only_weighed(store: &dyn Store) {
    let write = Write { state: Some((&State::of(&[1])).into()), ..adding(&Thread::new("t", "o", "a"), &["a"]) };
    let (machine, all) = (write.machine.len(), write.size() + load::ROW_SIZE);
    stored(store, write).await;
    for (parts, size) in [(Parts::Machine, machine), (Parts::State, machine + 3), (Parts::Messages, all)] {
        for max_bytes in [size - 1, size] {
            let loaded = store.load(Load::new("t", parts, max_bytes)).await.unwrap().unwrap();
            assert_eq!((loaded.size, loaded.texts.is_some()), (size, max_bytes == size));
        }
    }
}

async fn threads_are_listed_by_owner_and_paged(store: &dyn Store) {
    for (id, owner, agent, updated_at) in
        [("1", "o", "a", 1), ("2", "o", "b", 2), ("3", "o", "a", 2), ("x", "other", "a", 3)]
    {
        stored(store, Write::of(&Thread { updated_at, uuid: format!("key{id}"), ..Thread::new(id, owner, agent) }))
            .await;
    }
    let all = ThreadQuery {
        owner: Some("o".into()),
        agents: None,
        with_archived: true,
        page: Page::NewestFirst((9, String::new())),
        limit: 9,
    };
    let list = async |agent: Option<&str>, time, key: &str, limit| {
        let query = ThreadQuery {
            agents: agent.map(|id| vec!["unused".into(), id.into()]),
            page: Page::NewestFirst((time, key.into())),
            limit,
            ..all.clone()
        };
        store.threads(query).await.unwrap().into_iter().map(|thread| thread.id).collect::<String>()
    };
    assert_eq!(list(None, Millis::MAX, "", 2).await, "32");
    assert_eq!(list(None, 2, "key3", 9).await, "21");
    assert_eq!(list(Some("a"), Millis::MAX, "", 9).await, "31");

    store.set_archived(&store.thread("2").await.unwrap().unwrap(), true).await.unwrap();
    assert!(store.thread("2").await.unwrap().unwrap().archived);
    let archived = async |query| store.threads(query).await.unwrap().iter().map(|t| t.archived).collect::<Vec<_>>();
    assert_eq!(archived(all.clone()).await, [false, true, false]);
    assert_eq!(archived(ThreadQuery { with_archived: false, ..all }).await, [false, false]);
}

async fn a_released_lease_frees_its_thread(store: &dyn Store) {
    store.begin(Write::of(&Thread::new("t", "o", "a")), lease("k1")).await.unwrap();
    let thread = store.thread("t").await.unwrap().unwrap();
    assert!(!store.begin_deletion(&thread, Vec::new()).await.unwrap());
    store.release(&thread, "k1");
    while store.thread("t").await.unwrap().unwrap().running.is_some() {
        tokio::task::yield_now().await;
    }
    assert_eq!(store.begin(Write::of(&thread), lease("k2")).await.unwrap(), Begun::Yes);
    store.release(&thread, "k1");
    assert_eq!(store.thread("t").await.unwrap().unwrap().running.as_deref(), Some("k2"));
}

async fn a_thread_that_is_being_deleted_is_gone_but_keeps_its_id(store: &dyn Store) {
    let thread = stored(store, Write::of(&Thread::new("t", "o", "a"))).await;
    assert!(
        store.begin_deletion(&thread, Vec::new()).await.unwrap()
            && !store.begin_deletion(&thread, Vec::new()).await.unwrap()
    );
    assert!(
        store.thread("t").await.unwrap().is_none()
            && metered(store).conversation("t", "", &[]).await.unwrap().is_none()
    );
    let page = Page::NewestFirst((Millis::MAX, String::new()));
    let listed =
        store.threads(ThreadQuery { owner: Some("o".into()), agents: None, with_archived: true, page, limit: 9 });
    assert!(listed.await.unwrap().is_empty() && store.stale_threads(Millis::MAX, 9).await.unwrap().is_empty());
    for write in [Write::of(&thread), Write::of(&Thread::new("t", "o", "a"))] {
        assert_eq!(store.begin(write, lease("k")).await.unwrap(), Begun::Conflict);
    }
    assert!(store.resume_deletion(thread.created_at).await.unwrap().is_none());
}

async fn concurrent_uploads_share_one_quota(store: &dyn Store) {
    let uploads =
        (0..30).map(async |n| store.put_file(file(&n.to_string(), "o"), FileQuota::of_owner(7), 0).await.unwrap());
    assert_eq!(futures_util::future::join_all(uploads).await.into_iter().filter(|put| *put == Put::Stored).count(), 2);
}

async fn deleting_takes_files_that_no_other_thread_names(store: &dyn Store) {
    for (id, quota, put) in [("own", 6, Put::Stored), ("both", 6, Put::Stored), ("over", 8, Put::OverQuota)] {
        assert_eq!(store.put_file(file(id, "o"), FileQuota::of_owner(quota), 0).await.unwrap(), put);
    }
    assert_eq!(
        (store.file("own", "o").await.unwrap(), store.file("own", "other").await.unwrap()),
        (Some(file("own", "o")), None)
    );
    let thread = stored(
        store,
        Write { files: vec!["own".into(), "both".into()], ..adding(&Thread::new("t", "o", "a"), &["m"]) },
    )
    .await;
    stored(store, Write { files: vec!["both".into()], ..Write::of(&Thread::new("u", "o", "a")) }).await;

    assert!(!store.begin_deletion(&Thread { version: 7, ..thread.clone() }, Vec::new()).await.unwrap());
    assert!(store.begin_deletion(&thread, Vec::new()).await.unwrap());
    store.finish_deletion(&thread, None).await.unwrap();
    assert!(store.file("own", "o").await.unwrap().is_none() && store.file("both", "o").await.unwrap().is_some());
    stored(store, Write::of(&Thread::new("t", "next owner", "a"))).await;
    assert!(metered(store).conversation("t", "", &[]).await.unwrap().unwrap().messages.is_empty());
    assert_eq!(store.begin(adding(&thread, &["namesake"]), None).await.unwrap(), Begun::Conflict);
}

async fn old_idle_threads_and_loose_files_are_found(store: &dyn Store) {
    for id in ["named", "loose"] {
        store.put_file(file(id, "o"), FileQuota::of_owner(99), 0).await.unwrap();
    }
    let at = |id, updated_at| Write::of(&Thread { updated_at, ..Thread::new(id, "o", "a") });
    store.begin(at("running", 1), lease("k")).await.unwrap();
    stored(store, Write { files: vec!["named".into()], ..at("old", 1) }).await;
    stored(store, at("new", 10)).await;
    assert_eq!(store.stale_threads(10, 9).await.unwrap(), ["old"]);

    store.tidy(5).await.unwrap();
    assert!(store.file("loose", "o").await.unwrap().is_some());
    store.tidy(6).await.unwrap();
    assert!(store.file("loose", "o").await.unwrap().is_none() && store.file("named", "o").await.unwrap().is_some());
}

#[tokio::test]
async fn a_sqlite_file_is_refused_when_in_use_or_newer() {
    let (_folder, location) = sqlite_file();
    let refusal = async || location.open(Latency::default(), &|_, _| false).await.err().unwrap().to_string();
    let first = open(&location).await;
    assert!(refusal().await.contains("another gateway is using it"));
    drop(first);
    let Location::Sqlite(path) = &location else { panic!() };
    rusqlite::Connection::open(path).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    assert!(refusal().await.contains("schema version 99, written by a newer release"));
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_migrates_once_and_refuses_a_newer_schema() {
    let location = postgres_database().await;
    futures_util::future::join_all((0..6).map(|_| open(&location))).await;
    execute(&location, "UPDATE schema_version SET version = 99").await;
    assert!(
        location.open(Latency::default(), &|_, _| false).await.err().unwrap().to_string().contains("schema version 99")
    );
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_fences_a_replica_whose_thread_has_been_taken() {
    let location = postgres_database().await;
    let (paused, other) = (open(&location).await, open(&location).await);
    let limited = |token| lease(token).map(|lease| Lease { max_concurrent: Some(1), ..lease });
    paused.begin(Write::of(&Thread::new("t", "o", "a")), limited("old")).await.unwrap();
    assert_eq!(other.begin(Write::of(&Thread::new("u", "o", "a")), limited("k")).await.unwrap(), Begun::TooManyRuns);
    assert_eq!(paused.cluster().unwrap().renew(&["old".into()]).await.unwrap(), ["old"]);

    execute(&location, "UPDATE leases SET expires_at = now()").await;
    let thread = other.thread("t").await.unwrap().unwrap();
    assert!(thread.running.is_none());
    assert_eq!(other.begin(adding(&thread, &["new"]), limited("new")).await.unwrap(), Begun::Yes);
    assert!(paused.cluster().unwrap().renew(&["old".into()]).await.unwrap().is_empty());
    for ends_lease in [false, true] {
        assert!(!paused.save(adding(&thread, &["late"]), "old", ends_lease).await.unwrap());
    }
    assert_eq!(metered(&*other).conversation("t", "", &[]).await.unwrap().unwrap().messages, [message("new")]);
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_leaves_an_expired_lease_to_its_run_until_it_is_revoked() {
    let location = postgres_database().await;
    let store = open(&location).await;
    let cluster = store.cluster().unwrap();
    store.begin(Write::of(&Thread::new("t", "o", "a")), lease("k")).await.unwrap();
    let thread = store.thread("t").await.unwrap().unwrap();
    let expire = || execute(&location, "UPDATE leases SET expires_at = now() - interval '1h'");

    expire().await;
    store.tidy(0).await.unwrap();
    assert!(store.save(adding(&thread, &["a"]), "k", false).await.unwrap());
    assert_eq!(cluster.renew(&["k".into()]).await.unwrap(), ["k"]);
    cluster.revoke(&thread, LEASE).await.unwrap();
    assert_eq!(store.thread("t").await.unwrap().unwrap().running.as_deref(), Some("k"));

    expire().await;
    cluster.revoke(&thread, LEASE).await.unwrap();
    assert!(!store.save(adding(&thread, &["b"]), "k", false).await.unwrap());
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_stores_once_what_a_run_repeats_after_a_commit_that_it_did_not_hear_of() {
    let store = open(&postgres_database().await).await;
    store.begin(adding(&Thread::new("t", "o", "a"), &["a"]), lease("k")).await.unwrap();
    let thread = store.thread("t").await.unwrap().unwrap();
    assert!(store.save(adding(&thread, &["b"]), "k", false).await.unwrap());
    assert!(store.save(adding(&thread, &["b", "c"]), "k", true).await.unwrap());
    assert_eq!(
        metered(&*store).conversation("t", "", &[]).await.unwrap().unwrap().messages,
        ["a", "b", "c"].map(message)
    );
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_hands_an_abandoned_deletion_to_one_replica() {
    let location = postgres_database().await;
    let store = open(&location).await;
    let thread = stored(&*store, Write::of(&Thread::new("t", "o", "a"))).await;
    store.begin_deletion(&thread, Vec::new()).await.unwrap();
    execute(&location, "UPDATE threads SET deleting_since = 1").await;
    let resumed = futures_util::future::join_all((0..5).map(|_| store.resume_deletion(2))).await;
    let uuids: Vec<_> = resumed.into_iter().filter_map(Result::unwrap).map(|thread| thread.uuid).collect();
    assert_eq!(uuids, [thread.uuid]);
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_commits_renews_and_answers_probes_while_every_read_is_stuck() {
    let location = postgres_database().await;
    let (store, Location::Postgres(settings)) = (open(&location).await, &location) else { panic!() };
    let mut blocker = settings.open(&|_, _| false).await.unwrap();
    let lock = blocker.transaction().await.unwrap();
    lock.connection().batch_execute("LOCK files").await.unwrap();
    let reads = futures_util::future::select_all((0..200).map(|_| store.file("f", "o")));
    let bystander = async {
        assert_eq!(store.begin(Write::of(&Thread::new("t", "o", "a")), lease("k")).await.unwrap(), Begun::Yes);
        assert_eq!(store.cluster().unwrap().renew(&["k".into()]).await.unwrap(), ["k"]);
        store.check().await.unwrap();
    };
    tokio::select! { biased; _ = reads => panic!("the reads had to give up first"), () = bystander => {} }
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_shares_a_rate_limit() {
    let store = open(&postgres_database().await).await;
    let spend = |account| store.cluster().unwrap().spend(account, Duration::from_hours(1), 3);
    let results = futures_util::future::join_all((0..10).map(|_| spend("a"))).await;
    assert_eq!(results.into_iter().filter(|result| result.as_ref().unwrap().is_ok()).count(), 3);
    assert_eq!(spend("a").await.unwrap().unwrap_err().as_secs().div_ceil(3600), 4);
    assert!(spend("b").await.unwrap().is_ok());
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_takes_a_whole_copy_of_sqlite() {
    let ((_folder, from), to) = (sqlite_file(), postgres_database().await);
    let source = open(&from).await;
    a_run_is_stored_whole(&*source).await;
    superseded_messages_stay_readable(&*source).await;
    source.put_file(file("f", ODD), FileQuota::of_owner(9), 0).await.unwrap();
    source.record(vec![event(1, ODD)], 0).await.unwrap();
    let contents = async |store: &dyn Store| {
        let (odd, plain) = (
            metered(store).conversation(ODD, &format!("run {ODD}"), &[]).await.unwrap().unwrap(),
            metered(store).conversation("t", "", &[message("c")]).await.unwrap().unwrap(),
        );
        let rest = (
            store.file("f", ODD).await.unwrap(),
            store.tokens_spent(&[&counter(ODD, 9)]).await.unwrap(),
            ledger::all_of(store).await,
        );
        (odd.thread, odd.state, odd.messages, odd.run_id_used, plain.messages, plain.superseded, rest)
    };
    let before = contents(&*source).await;
    drop(source);

    assert_eq!(copy(&from, &to, &|_, _| false).await.unwrap(), 2);
    let target = open(&to).await;
    assert_eq!(contents(&*target).await, before);
    stored(&*target, adding(&Thread::new("after", "o", "a"), &["m"])).await;
    stored(&*target, adding(&before.0, &["newest"])).await;
    assert_eq!(
        metered(&*target).conversation(ODD, "", &[]).await.unwrap().unwrap().messages.last(),
        Some(&message("newest"))
    );
    assert!(copy(&from, &to, &|_, _| false).await.unwrap_err().to_string().contains("already holds"));
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_over_tls_needs_a_certificate_that_is_trusted() {
    let url = format!("{}/postgres?sslmode=verify-full", std::env::var("AGUI_TEST_POSTGRES").unwrap());
    let Location::Postgres(mut settings) = Location::parse(&url).unwrap() else { panic!() };
    assert!(settings.open(&|_, _| false).await.err().unwrap().to_string().contains("certificate"));
    settings.extra_roots = Some(std::fs::read_to_string(std::env::var("AGUI_TEST_POSTGRES_CA").unwrap()).unwrap());
    execute(&Location::Postgres(settings), "SELECT 1 / count(*) FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl")
        .await;
}
