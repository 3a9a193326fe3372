//! An upstream's copy that could not be deleted is tried again.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{delete, erase_alice};
use crate::support::company::{Company, Store, columns, list, on_each_store};
use crate::support::*;

on_each_store!(
    retention_goes_on_beside_upstreams_that_are_down_or_hang_and_comes_back_to_them,
    a_copy_outlives_a_crash_and_keeps_an_id_that_is_passed_through,
    an_erased_callers_name_goes_with_the_last_copy,
);

#[derive(Clone, Copy, Default)]
enum Health {
    #[default]
    Well,
    Down,
    Hanging,
}

/// An ADK server, and the sessions that it has.
struct Server {
    upstream: Upstream,
    state: Arc<Mutex<(Health, BTreeSet<String>)>>,
}

impl Server {
    async fn start(health: Health) -> Self {
        let state = Arc::new(Mutex::new((health, BTreeSet::new())));
        let shared = Arc::clone(&state);
        let upstream = Upstream::start(move |seen| {
            let (health, sessions) = &mut *shared.lock().unwrap();
            match (seen.method.as_str(), *health) {
                ("DELETE", Health::Down) => return Reply::json(503, &Value::Null),
                ("DELETE", Health::Hanging) => return Reply::json(200, &Value::Null).delay_head(&Gate::closed()),
                ("DELETE", Health::Well) => drop(sessions.remove(seen.path.rsplit('/').next().unwrap())),
                _ if seen.path == "/run_sse" => {
                    sessions.insert(seen.body["sessionId"].as_str().unwrap().to_owned());
                    return Reply::sse().data(json!({"author": "g", "content": {"parts": [{"text": "ok"}]}}));
                }
                _ => {}
            }
            Reply::json(200, &json!({}))
        });
        Self { upstream: upstream.await, state }
    }

    fn agent(&self, name: &str) -> String {
        format!("[agents.{name}]\nkind = 'adk'\ngraph = 'g'\nurl = '{}'\n", self.upstream.url)
    }

    fn sessions(&self) -> usize {
        self.state.lock().unwrap().1.len()
    }

    fn recover(&self) {
        self.state.lock().unwrap().0 = Health::Well;
    }
}

async fn no_rows_in(company: &Company, table: &str) {
    eventually(&format!("{table} is empty"), async || company.sql(&format!("SELECT count(*) FROM {table}")) == Some(0))
        .await;
}

async fn retention_goes_on_beside_upstreams_that_are_down_or_hang_and_comes_back_to_them(store: Store) {
    let (down, hanging, well) =
        (Server::start(Health::Down).await, Server::start(Health::Hanging).await, Server::start(Health::Well).await);
    let agents = [down.agent("down"), hanging.agent("hanging"), well.agent("well")].concat();
    let mut company = Company::start(store, &format!("retention = '1h'\n{agents}")).await;
    for agent in ["hanging", "down", "well"] {
        for n in 0..20 {
            company.user("alice").run_at(&format!("/v1/ag-ui/{agent}"), &say(&format!("{agent}{n}"), "hi")).await;
        }
    }
    company.sql("UPDATE threads SET updated_at = 1");
    company.replicas[0].crash_and_restart().await;
    // Waiting for each of those that hang would take 100 seconds.
    no_rows_in(&company, "threads").await;
    assert_eq!([down.sessions(), hanging.sessions(), well.sessions()], [20, 20, 0]);

    down.recover();
    hanging.recover();
    no_rows_in(&company, "upstream_copies").await;
    assert_eq!([down.sessions(), hanging.sessions()], [0, 0]);
}

async fn a_copy_outlives_a_crash_and_keeps_an_id_that_is_passed_through(store: Store) {
    let server = Server::start(Health::Down).await;
    let mut company = Company::start(store, &(server.agent("a") + "pass_thread_ids = true")).await;
    company.user("alice").run(&say("t", "one")).await;
    delete(&company.user("alice"), "/v1/threads/t").await;
    company.replicas[0].crash_and_restart().await;
    assert_eq!(company.user("alice").get("/v1/threads/t").await.status, 404);
    assert_eq!(company.user("bob").post("/v1/ag-ui", &say("t", "two")).await.refusal(), (409, "THREAD_BUSY"));
    assert_eq!(company.sql("SELECT count(*) FROM messages"), Some(0));

    server.recover();
    no_rows_in(&company, "upstream_copies").await;
    assert_eq!(server.sessions(), 0);
    company.user("bob").run(&say("t", "two")).await;
    assert_eq!(contents(&company.user("bob").messages("t").await), ["two", "ok"]);
}

async fn an_erased_callers_name_goes_with_the_last_copy(store: Store) {
    let server = Server::start(Health::Down).await;
    let company = Company::start(store, &server.agent("a")).await;
    company.user("alice").run(&say("t", "one")).await;
    let unreached = list(erase_alice(&company).await, "unreached");
    assert_eq!(columns(&unreached, &["threadId"]), json!([["t"]]));
    // The upstream knows the thread by another id, so this one is free at once.
    company.user("bob").run(&say("t", "two")).await;

    server.recover();
    no_rows_in(&company, "upstream_copies").await;
    assert!(server.upstream.last().path.contains("/users/alice/") && server.sessions() == 1);
}
