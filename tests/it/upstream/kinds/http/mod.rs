//! `kind = "http"`: what is sent, how replies are told apart, and the commands that help to set it up.

mod commands;
mod dify;
mod replies;
mod requests;

use serde_json::json;

use crate::support::{Reply, Upstream};

const QUESTION: &str = "request = { question = '{{text}}' }\ntext = '/answer'\n";

fn service(upstream: &Upstream, keys: &str) -> String {
    format!("[agents.service]\nkind = 'http'\nurl = '{}/ask'\n{keys}", upstream.url)
}

async fn answering() -> Upstream {
    Upstream::start(|_| Reply::json(200, &json!({"answer": "Yes"}))).await
}
