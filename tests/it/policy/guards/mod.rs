//! Guards on text. Most cases run once with a pattern and once with a web hook that masks the same.

/// Runs each case with either kind of guard, on SQLite.
macro_rules! with_each_method {
    ($($case:ident),* $(,)?) => {
        mod patterns { $(#[tokio::test] async fn $case() { super::$case(super::Method::Patterns).await })* }
        mod hook { $(#[tokio::test] async fn $case() { super::$case(super::Method::Hook).await })* }
    };
}

mod fallback;
mod files;
mod history;
mod hook;
mod input;
mod output;
mod state;
mod tools;

use std::ops::Deref;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::company::{Company, Store, columns};
use crate::support::*;

const CARD: &str = "4111 1111 1111 1111";
const PATTERN: &str = r"\b\d{4}( ?\d{4}){3}\b";

#[derive(Clone, Copy)]
enum Method {
    Patterns,
    Hook,
}

/// A gateway whose last agent has the guard `cards`.
struct Guarded {
    company: Company,
    alice: Client,
    hook: Upstream,
}

impl Guarded {
    /// `keys` go into the guard's table.
    async fn start(method: Method, agent: &str, keys: &str) -> Self {
        Self::on(Store::Sqlite, method, agent, keys).await
    }

    async fn on(store: Store, method: Method, agent: &str, keys: &str) -> Self {
        let hook = masking_hook().await;
        let method = match method {
            Method::Patterns => format!("patterns = ['{PATTERN}']"),
            Method::Hook => format!("url = '{}'", hook.url),
        };
        let company =
            Company::start(store, &format!("{agent}\nguards = ['cards']\n[guards.cards]\n{method}\n{keys}")).await;
        Self { alice: company.user("alice"), company, hook }
    }

    async fn verdicts(&self) -> Value {
        columns(&self.company.events("action=guard").await, &["guard", "on", "verdict"])
    }

    /// Everything that the gateway has written: the log, and the database with its journal.
    fn written(&self) -> String {
        let folder = self.company.replicas[0].launch.path("");
        let files = folder.read_dir().unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
        files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
    }
}

impl Deref for Guarded {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.alice
    }
}

async fn masking_hook() -> Upstream {
    let card = Regex::new(PATTERN).unwrap();
    Upstream::start(move |seen| {
        let mask = |text: &Value| card.replace_all(text.as_str().unwrap(), "[redacted]").into_owned();
        let texts = json!(seen.body["texts"].as_array().unwrap().iter().map(mask).collect::<Vec<_>>());
        let action = if texts == seen.body["texts"] { "NONE" } else { "GUARDRAIL_INTERVENED" };
        Reply::json(200, &json!({"action": action, "texts": texts}))
    })
    .await
}

/// Random ids have no such run of digits, with or without spaces.
fn assert_no_card(text: &str) {
    let at = ["4111 1", "1111 1111", "411111111"].iter().find_map(|part| text.find(part));
    if let Some(at) = at {
        panic!("{}", &text[text.floor_char_boundary(at.saturating_sub(300))..text.floor_char_boundary(at + 100)]);
    }
}

#[tokio::test]
async fn mistakes_in_guards_are_all_named() {
    let config = "[agents.a]\nkind = 'demo'\nguards = ['none', 'bad']\n[guards.bad]\npatterns = ['(a', '(?=b)']\n\
                  [guards.empty]\npatterns = 'a*'\non = ['inputs']\n[guards.both]\npatterns = 'a'\nurl = 'http://127.0.0.1'\n\
                  [guards.hook]\nurl = 'ftp://127.0.0.1'\nunreachable = 'maybe'\non = []";
    let (is_valid, printed) = Launch::new(config).output(&["check"]).await;
    assert!(!is_valid);
    for said in [
        "there is no [guards.none]",
        "(a: unclosed group",
        "(?=b): look-around",
        "empty.patterns: can match empty text",
        "empty.on",
        "both: needs exactly one",
        "hook.url",
        "hook.unreachable",
        "hook.on",
    ] {
        assert!(printed.contains(said), "{said} in {printed}");
    }
}
