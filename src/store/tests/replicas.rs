//! What only PostgreSQL does, since replicas share it.

use std::time::Duration;

use super::*;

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
async fn postgres_charges_from_a_commit_that_the_run_did_not_hear_of() {
    let store = open(&postgres_database().await).await;
    let (new, run, estimate) = (Thread::new("t", "o", "a"), run(), vec![charge("o", 9, 500)]);
    store.begin(Write { bill: estimate.clone(), ..Write::of_run(&new, &run) }, lease("k")).await.unwrap();
    let thread = store.thread("t").await.unwrap().unwrap();
    for (tokens, ids) in [(600, &["a"][..]), (40, &["a", "b"])] {
        let (bill, booked) = (vec![charge("o", 9, tokens)], Some(estimate.clone()));
        let write = Write { run: Some((&run).into()), bill, booked, ..adding(&thread, ids) };
        assert!(store.save(write, "k", tokens == 40).await.unwrap());
    }
    assert_eq!(store.tokens_spent(&[&counter("o", 9)]).await.unwrap(), [40]);
    let stored = metered(&*store).conversation("t", "", &[]).await.unwrap().unwrap();
    assert_eq!(stored.messages, ["a", "b"].map(message));
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn postgres_holds_runs_that_race_to_their_accounts_limit() {
    let store = open(&postgres_database().await).await;
    let race = (0..30).map(async |n| {
        let limited = lease(&mint_id()).map(|lease| Lease { max_concurrent: Some(3), ..lease });
        store.begin(adding(&Thread::new(&n.to_string(), "o", "a"), &["m"]), limited).await.unwrap()
    });
    let results = futures_util::future::join_all(race).await;
    let count = |begun| results.iter().filter(|result| **result == begun).count();
    assert_eq!((count(Begun::Yes), count(Begun::TooManyRuns)), (3, 27));
}
