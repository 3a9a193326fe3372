//! One suite for every store. The PostgreSQL half needs a server, which `.ci/suites/postgres` starts.

mod copying;
mod deletion;
mod files;
mod ledger;
mod opening;
mod reads;
mod replicas;
mod writes;

use std::sync::{Arc, LazyLock};

use tempfile::TempDir;

use self::deletion::*;
use self::files::*;
use self::ledger::*;
use self::reads::*;
use self::writes::*;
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
    a_commit_that_is_refused_charges_nothing,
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
