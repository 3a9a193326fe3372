//! What a store checks before it can be used.

use super::*;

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
async fn postgres_over_tls_needs_a_certificate_that_is_trusted() {
    let url = format!("{}/postgres?sslmode=verify-full", std::env::var("AGUI_TEST_POSTGRES").unwrap());
    let Location::Postgres(mut settings) = Location::parse(&url).unwrap() else { panic!() };
    assert!(settings.open(&|_, _| false).await.err().unwrap().to_string().contains("certificate"));
    settings.extra_roots = Some(std::fs::read_to_string(std::env::var("AGUI_TEST_POSTGRES_CA").unwrap()).unwrap());
    execute(&Location::Postgres(settings), "SELECT 1 / count(*) FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl")
        .await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_works_whatever_isolation_its_database_has_by_default() {
    let location = postgres_database().await;
    let alter = "format('ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database())";
    execute(&location, &format!("DO $$ BEGIN EXECUTE {alter}; END $$")).await;
    let store = open(&location).await;
    charges_that_race_all_count(&*store).await;
    one_of_many_racers_makes_the_thread(&*store).await;
}
