//! Gateways with sign-in, groups and an operator, on either store.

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
pub(crate) use on_each_store;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Sqlite,
    Postgres,
}

/// Each client that is asked for talks to the next replica, so no case can lean on one process's memory.
pub struct Company {
    pub replicas: Vec<Gateway>,
    store_url: String,
    turn: AtomicUsize,
}

impl Company {
    /// `config` may start with further keys of `[store]`.
    pub async fn start(store: Store, config: &str) -> Self {
        Self::start_with_auth(store, "", config).await
    }

    /// `auth` has further keys of `[auth]`.
    pub async fn start_with_auth(store: Store, auth: &str, config: &str) -> Self {
        let (url, count) = match store {
            Store::Sqlite => ("sqlite://company.db".to_owned(), 1),
            Store::Postgres => (postgres::new_database(), 2),
        };
        let config = format!("[auth]\noperator_permission = 'operate'\n{auth}\n[store]\nurl = '{url}'\n{config}");
        let mut replicas = Vec::new();
        for _ in 0..count {
            replicas.push(tokens::launch(&config, "permission_claims = ['groups']").start().await);
        }
        Self { replicas, store_url: url, turn: AtomicUsize::new(0) }
    }

    pub fn anybody(&self) -> &Client {
        &self.replicas[self.turn.fetch_add(1, Ordering::Relaxed) % self.replicas.len()]
    }

    pub fn member(&self, name: &str, group: &str) -> Client {
        self.anybody().with_token(&tokens::signed(json!({"sub": name, "groups": [group]})))
    }

    pub fn user(&self, name: &str) -> Client {
        self.member(name, "staff")
    }

    pub fn operator(&self) -> Client {
        self.member("olga", "operate")
    }

    pub async fn usage(&self, query: &str) -> Vec<Value> {
        list(self.operator().get(&format!("/v1/admin/usage?{query}")).await, "rows")
    }

    /// Oldest first.
    pub async fn events(&self, query: &str) -> Vec<Value> {
        list(self.operator().get(&format!("/v1/admin/audit?{query}")).await, "events").into_iter().rev().collect()
    }

    /// Runs a statement on the store, and returns the number that it selects, if any.
    pub fn sql(&self, sql: &str) -> Option<i64> {
        let Some(file) = self.store_url.strip_prefix("sqlite://") else {
            return postgres::query(&self.store_url, &format!("SET search_path = agui_gateway, public; {sql}"))
                .parse()
                .ok();
        };
        let db = rusqlite::Connection::open(self.replicas[0].launch.path(file)).unwrap();
        db.prepare(sql).unwrap().query([]).unwrap().next().unwrap().map(|row| row.get(0).unwrap())
    }

    pub fn log(&self) -> String {
        self.replicas.iter().map(Gateway::log).collect()
    }

    pub async fn logs(&self, text: &str) {
        eventually(&format!("a log has {text:?}"), async || self.log().contains(text)).await;
    }
}

pub fn list(answer: Answer, name: &str) -> Vec<Value> {
    answer.json[name].as_array().unwrap_or_else(|| panic!("{answer:?}")).clone()
}

/// The members `names` of each object.
pub fn columns(rows: &[Value], names: &[&str]) -> Value {
    rows.iter().map(|row| names.iter().map(|name| row[name].clone()).collect::<Value>()).collect()
}
