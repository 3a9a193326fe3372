//! The cases of the suite for deleting threads, and for what retention looks for.

use super::*;

pub async fn a_thread_that_is_being_deleted_is_gone_but_keeps_its_id(store: &dyn Store) {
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

pub async fn deleting_takes_files_that_no_other_thread_names(store: &dyn Store) {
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

pub async fn old_idle_threads_and_loose_files_are_found(store: &dyn Store) {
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
