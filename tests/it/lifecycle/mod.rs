//! What is deleted is gone, at any size.

mod remnants;
mod sizes;
mod upstream_copies;

use reqwest::multipart::{Form, Part};
use serde_json::Value;

use crate::support::company::Company;
use crate::support::{Answer, Client};

async fn upload(client: &Client, text: String) -> Answer {
    Answer::to(client.request("POST", "/v1/files/upload").multipart(Form::new().part("file", Part::text(text)))).await
}

async fn delete(client: &Client, path: &str) -> Answer {
    let answer = client.send("DELETE", path, &Value::Null).await;
    assert!(answer.status < 300, "{answer:?}");
    answer
}

async fn erase_alice(company: &Company) -> Answer {
    delete(&company.operator(), "/v1/admin/callers/jwt:alice").await
}
