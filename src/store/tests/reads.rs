//! The cases of the suite for reading and listing threads.

use super::*;

pub async fn only_calls_that_are_open_or_hidden_are_read(store: &dyn Store) {
    let mut calls = Calls::default();
    calls.add("done", "tool", "r", CallStatus::Done(CallOutcome::Succeeded));
    calls.add("started", "tool", "r", CallStatus::Started);
    calls.add("hidden", "tool", "r", CallStatus::Done(CallOutcome::Succeeded)).is_hidden = true;
    let write = Write { calls: calls.iter().map(Into::into).collect(), ..Write::of(&Thread::new("t", "o", "a")) };
    let read = stored(store, write).await.machine.calls;
    assert_eq!(Vec::from_iter(read.iter()), Vec::from_iter(calls.iter().skip(1)));
}

pub async fn superseded_messages_stay_readable(store: &dyn Store) {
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

pub async fn a_thread_over_the_bytes_asked_for_is_only_weighed(store: &dyn Store) {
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

pub async fn threads_are_listed_by_owner_and_paged(store: &dyn Store) {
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
