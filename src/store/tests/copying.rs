//! A copy from SQLite to PostgreSQL.

use super::*;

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
