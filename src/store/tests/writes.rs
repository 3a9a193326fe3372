//! The cases of the suite for commits and leases.

use serde_json::json;

use super::*;

pub async fn a_run_is_stored_whole(store: &dyn Store) {
    let new = Thread { preview: ODD.into(), ..Thread::new(ODD, ODD, "agent") };
    let run = run();
    assert_eq!(
        store.begin(Write { run: Some((&run).into()), ..adding(&new, &[ODD]) }, lease("k")).await.unwrap(),
        Begun::Yes
    );
    let mut thread = store.thread(ODD).await.unwrap().unwrap();
    assert_eq!(thread, Thread { version: 1, running: Some("k".into()), last_run: Some(run.clone().into()), ..new });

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

pub async fn a_large_state_is_read_back_after_each_change(store: &dyn Store) {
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

pub async fn one_of_many_racers_makes_the_thread(store: &dyn Store) {
    let race = (0..30).map(async |n| {
        store.begin(adding(&Thread::new("t", &n.to_string(), "a"), &["m"]), lease(&mint_id())).await.unwrap()
    });
    let results = futures_util::future::join_all(race).await;
    let winners: Vec<_> = results.iter().enumerate().filter(|(_, begun)| **begun == Begun::Yes).collect();
    let found = metered(store).conversation("t", "", &[]).await.unwrap().unwrap();
    assert_eq!((winners.len(), found.thread.owner, found.messages.len()), (1, winners[0].0.to_string(), 1));
}

pub async fn only_the_lease_holder_writes(store: &dyn Store) {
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

pub async fn a_released_lease_frees_its_thread(store: &dyn Store) {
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

pub async fn the_oldest_superseded_messages_are_dropped(store: &dyn Store) {
    let mut thread = stored(store, adding(&Thread::new("t", "o", "a"), &["k", "a", "b"])).await;
    let superseded_limit = 3 * encode(&message("a")).len();
    for ids in [["c", "d"], ["e", "f"]] {
        let second = metered(store).conversation("t", "", &[]).await.unwrap().unwrap().places[1];
        thread = stored(store, Write { supersede_from: Some(second), superseded_limit, ..adding(&thread, &ids) }).await;
    }
    let all = store.messages(&thread, MessageQuery { after: 0, limit: 9, with_superseded: true }).await.unwrap();
    assert_eq!(all.iter().map(|stored| decode::<Message>(&stored.body).unwrap().id).collect::<String>(), "kbcdef");
}
