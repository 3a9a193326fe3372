//! SQLite's file and its log keep nothing of what is deleted.

use std::collections::BTreeSet;

use memchr::memmem;
use serde_json::json;

use super::{delete, erase_alice, upload};
use crate::support::company::{Company, Store};
use crate::support::*;

/// The files that have `text`, while the gateway is running.
fn files_with(company: &Company, text: &str) -> BTreeSet<&'static str> {
    let bytes = |name: &str| std::fs::read(company.replicas[0].launch.path(name)).unwrap();
    ["company.db", "company.db-wal"]
        .into_iter()
        .filter(|name| memmem::find(&bytes(name), text.as_bytes()).is_some())
        .collect()
}

#[tokio::test]
async fn nothing_is_left_of_a_deleted_thread_or_file_or_of_an_erased_caller() {
    const THREADS: usize = 24;
    let (model, _) = chat::echo().await;
    let company =
        Company::start(Store::Sqlite, &format!("[limits]\ntokens_per_day = 1000\n{}", chat::agent(&model))).await;
    let owner = |thread: usize| company.user(if thread.is_multiple_of(2) { "alice" } else { "bob" });
    let mut random = fastrand::Rng::with_seed(1);
    // Threads share pages, rows are rewritten, and some are longer than a page.
    for turn in 0..4 {
        for thread in 0..THREADS {
            let text = format!("secret-{thread}-").repeat(random.choice([1, 5, 30, 100, 1500]).unwrap());
            let request = with(say(&format!("t{thread}"), &text), json!({"state": {"turn": turn, "draft": text}}));
            owner(thread).run(&request).await;
        }
    }
    let file = upload(&company.user("bob"), "an upload ".repeat(500_000)).await.json["file_id"].clone();
    upload(&company.user("alice"), "secret-0-".repeat(1000)).await;
    assert!(!files_with(&company, "secret-1-").is_empty() && !files_with(&company, "an upload").is_empty());

    delete(&company.user("bob"), &format!("/v1/files/{}", file.as_str().unwrap())).await;
    assert_eq!(files_with(&company, "an upload"), [].into());
    for thread in (1..THREADS - 1).step_by(2) {
        delete(&owner(thread), &format!("/v1/threads/t{thread}")).await;
        assert_eq!(files_with(&company, &format!("secret-{thread}-")), [].into(), "thread {thread}");
    }
    erase_alice(&company).await;
    for text in (0..THREADS - 1).map(|thread| format!("secret-{thread}-")).chain(["alice".to_owned()]) {
        assert_eq!(files_with(&company, &text), [].into(), "{text}");
    }
    assert_eq!(company.user("bob").messages(&format!("t{}", THREADS - 1)).await.len(), 8);
}

#[tokio::test]
async fn a_reader_that_keeps_the_log_holds_up_no_deletion_and_the_text_goes_after_it() {
    let company = Company::start(Store::Sqlite, "").await;
    company.user("alice").run(&say("t", "a secret")).await;
    let backup = rusqlite::Connection::open(company.replicas[0].launch.path("company.db")).unwrap();
    backup.execute_batch("BEGIN").unwrap();
    backup.query_row("SELECT count(*) FROM messages", [], |_| Ok(())).unwrap();
    delete(&company.user("alice"), "/v1/threads/t").await;
    company.user("bob").run(&say("u", "hi")).await;
    drop(backup);
    eventually("the text is gone", async || files_with(&company, "a secret").is_empty()).await;
}
