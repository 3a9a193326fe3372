//! What a company needs of a front door: teams, spending, audit, operators and guards.

/// Runs each case against one gateway on SQLite, and against two replicas on PostgreSQL.
macro_rules! on_each_store {
    ($($case:ident),* $(,)?) => {
        mod sqlite { $(#[tokio::test] async fn $case() { super::$case(super::Store::Sqlite).await })* }
        mod postgres { $(
            #[tokio::test]
            #[ignore = "needs AGUI_TEST_POSTGRES"]
            async fn $case() { super::$case(super::Store::Postgres).await }
        )* }
    };
}

mod audit;
mod guards;
mod operators;
mod sign_in;
mod tiers;
mod usage;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum Store {
    Sqlite,
    Postgres,
}

/// Each client that is asked for talks to the next replica, so no case can lean on one process's memory.
struct Company {
    replicas: Vec<Gateway>,
    turn: AtomicUsize,
}

impl Company {
    /// `config` may start with further keys of `[store]`.
    async fn start(store: Store, config: &str) -> Self {
        let (url, count) = match store {
            Store::Sqlite => ("sqlite://company.db".to_owned(), 1),
            Store::Postgres => (postgres::new_database(), 2),
        };
        let config = format!("[auth]\noperator_permission = 'operate'\n[store]\nurl = '{url}'\n{config}");
        let mut replicas = Vec::new();
        for _ in 0..count {
            replicas.push(tokens::launch(&config, "permission_claims = ['groups']").start().await);
        }
        Self { replicas, turn: AtomicUsize::new(0) }
    }

    fn anybody(&self) -> &Client {
        &self.replicas[self.turn.fetch_add(1, Ordering::Relaxed) % self.replicas.len()]
    }

    fn member(&self, name: &str, group: &str) -> Client {
        self.anybody().with_token(&tokens::signed(json!({"sub": name, "groups": [group]})))
    }

    fn user(&self, name: &str) -> Client {
        self.member(name, "staff")
    }

    fn operator(&self) -> Client {
        self.member("olga", "operate")
    }

    async fn usage(&self, query: &str) -> Vec<Value> {
        list(self.operator().get(&format!("/v1/admin/usage?{query}")).await, "rows")
    }

    /// Oldest first.
    async fn events(&self, query: &str) -> Vec<Value> {
        list(self.operator().get(&format!("/v1/admin/audit?{query}")).await, "events").into_iter().rev().collect()
    }

    fn log(&self) -> String {
        self.replicas.iter().map(Gateway::log).collect()
    }

    async fn logs(&self, text: &str) {
        eventually(&format!("a log has {text:?}"), async || self.log().contains(text)).await;
    }
}

fn list(answer: Answer, name: &str) -> Vec<Value> {
    answer.json[name].as_array().unwrap_or_else(|| panic!("{answer:?}")).clone()
}

/// The members `names` of each object.
fn columns(rows: &[Value], names: &[&str]) -> Value {
    rows.iter().map(|row| names.iter().map(|name| row[name].clone()).collect::<Value>()).collect()
}
