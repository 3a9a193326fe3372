//! What the step from format 2 to format 3 promises.

use std::time::Duration;

use super::{Sample, answers_as_recorded, tools};
use crate::support::company::{Store, on_each_store};
use crate::support::postgres::{psql, query};
use crate::support::*;

on_each_store!(a_hidden_call_stays_hidden_once_its_rule_and_server_are_gone);

async fn a_hidden_call_stays_hidden_once_its_rule_and_server_are_gone(store: Store) {
    let sample = Sample::copy(2, store).await;
    // Nobody reads the thread while the rule is there, so the start alone has to record what it hides.
    let mut gateway = sample.launch().start().await;
    gateway.launch.write("gateway.toml", &sample.config(""));
    gateway.crash_and_restart().await;
    tools::the_hidden_call_reaches_only_the_model_and_operators(&gateway, &sample).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn on_postgres_it_waits_until_a_live_lease_is_released() {
    waits_until("DELETE FROM agui_gateway.leases").await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn on_postgres_it_waits_until_a_live_lease_runs_out() {
    waits_until("UPDATE agui_gateway.leases SET expires_at = now() + interval '1 second'").await;
}

async fn waits_until(lease_ends: &str) {
    let sample = Sample::copy(2, Store::Postgres).await;
    let database = sample.database.as_deref().unwrap();
    // A migration that waited with the tables locked would keep the old replica from finishing its run.
    let old_replica_runs = |sql: &str| psql(database, "--command", &format!("SET lock_timeout = '10s'; {sql}"));
    old_replica_runs("UPDATE agui_gateway.leases SET expires_at = now() + interval '1 hour'");

    let old_replica = async {
        let others = "SELECT count(*) FROM pg_stat_activity
                      WHERE datname = current_database() AND backend_type = 'client backend' AND application_name != 'psql'";
        eventually("the new replica has connected", async || query(database, others) != "0").await;
        tokio::time::sleep(Duration::from_secs(3)).await;
        old_replica_runs("UPDATE agui_gateway.threads SET status_version = version");
        assert_eq!(schema_version(database), "1", "format 2 is recorded as 1 with an addition");
        old_replica_runs(lease_ends);
    };
    let (gateway, ()) = tokio::join!(sample.launch().start(), old_replica);
    eventually("the store is migrated", async || schema_version(database) == "3").await;
    answers_as_recorded(&gateway, &sample).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn on_postgres_it_leaves_an_old_binary_unable_to_write_or_start() {
    let sample = Sample::copy(2, Store::Postgres).await;
    let database = sample.database.as_deref().unwrap();
    let _gateway = sample.launch().start().await;
    // The old binary names this column whenever it writes a thread.
    let column = "SELECT count(*) FROM information_schema.columns
                  WHERE table_name = 'threads' AND column_name = 'status_version'";
    assert_eq!(query(database, column), "0");
    assert_eq!(schema_version(database), "3");
}

fn schema_version(database: &str) -> String {
    query(database, "SELECT max(version) FROM agui_gateway.schema_version")
}
