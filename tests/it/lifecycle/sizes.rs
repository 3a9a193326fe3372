//! Erasure, export and uploads take bounded steps. `benches/neighbour` has the time that others wait.

use super::{delete, erase_alice, upload};
use crate::support::company::{Company, Store, list, on_each_store};
use crate::support::*;

on_each_store!(
    a_caller_with_many_events_is_exported_and_erased_in_steps,
    uploads_are_bounded_in_number,
    a_thread_of_many_messages_and_large_files_is_deleted_whole,
);

/// Selects `n` from 1 to `count`, on either store.
fn numbers(count: usize) -> String {
    format!("WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})")
}

async fn a_caller_with_many_events_is_exported_and_erased_in_steps(store: Store) {
    const STEPS: &str = "agui_store_latency_seconds_count{operation=\"delete\"";
    let company = Company::start(store, "").await;
    // Seven share each millisecond, so steps and pages end inside one.
    company.sql(&format!(
        "{} INSERT INTO audit_events SELECT 4000000000000 + n / 7, 'e' || n, 'guard',
         CASE n % 3 WHEN 0 THEN 'jwt:alice' ELSE 'jwt:bob' END, CASE n % 3 WHEN 1 THEN 'jwt:alice' END,
         'chat', 't', 'r', '{{}}' FROM numbers",
        numbers(9000)
    ));
    let exported = list(company.operator().get("/v1/admin/callers/jwt:alice/export").await, "audit");
    let ids: std::collections::HashSet<_> = exported.iter().map(|event| event["id"].as_str()).collect();
    assert_eq!((exported.len(), ids.len()), (6001, 6001), "with the operator's access");
    assert!(exported.is_sorted_by(|a, b| a["at"].as_str() >= b["at"].as_str()));

    let pseudonym = erase_alice(&company).await.json["pseudonym"].as_str().unwrap().to_owned();
    let count = |name: &str| {
        company.sql(&format!("SELECT count(*) FROM audit_events WHERE agent = 'chat' AND '{name}' IN (caller, owner)"))
    };
    assert_eq!([count("jwt:alice"), count(&pseudonym), count("jwt:bob")], [Some(0), Some(6000), Some(6000)]);
    assert_eq!(company.sql("SELECT count(*) FROM audit_events WHERE thread = 't'"), Some(3000));
    let mut steps = 0.0;
    for replica in &company.replicas {
        steps += replica.metric(STEPS).await;
    }
    assert!(steps >= 10.0, "{steps}");
}

async fn uploads_are_bounded_in_number(store: Store) {
    let company = Company::start(store, "").await;
    let body = if store == Store::Sqlite { "x'00'" } else { "'0'" };
    company.sql(&format!(
        "{} INSERT INTO files SELECT 'f' || n, 'jwt:alice', NULL, 'a/b', 4000000000000, 1, {body}, NULL FROM numbers",
        numbers(16_383)
    ));
    let status = async |name| upload(&company.user(name), "x".to_owned()).await.status;
    assert_eq!([status("alice").await, status("alice").await, status("bob").await], [200, 413, 200]);
    delete(&company.user("alice"), "/v1/files/f1").await;
    assert_eq!([status("alice").await, status("alice").await], [200, 413]);
}

async fn a_thread_of_many_messages_and_large_files_is_deleted_whole(store: Store) {
    let company = Company::start(store, "").await;
    let messages: Vec<_> = (0..2500).map(|n| user(&n.to_string(), "hi")).collect();
    company.user("alice").run(&input("t", &messages)).await;
    for _ in 0..4 {
        upload(&company.user("alice"), "x".repeat(12 << 20)).await;
    }
    company.sql("INSERT INTO thread_files SELECT number, files.id FROM threads, files");
    delete(&company.user("alice"), "/v1/threads/t").await;
    for table in ["threads", "messages", "files", "file_totals"] {
        assert_eq!(company.sql(&format!("SELECT count(*) FROM {table}")), Some(0), "{table}");
    }
}
