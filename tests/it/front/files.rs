use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};

use crate::support::*;

async fn upload(client: &Client, bytes: Vec<u8>) -> Answer {
    let file = Part::bytes(bytes).file_name("cat.png").mime_str("image/png").unwrap();
    Answer::to(client.request("POST", "/v1/files/upload").multipart(Form::new().text("note", "x").part("file", file)))
        .await
}

fn showing(thread: &str, file: &Value) -> Value {
    input(thread, &[json!({"role": "user", "content": [{"type": "image", "source": {"type": "file", "value": file}}]})])
}

#[tokio::test]
async fn an_upload_reaches_the_model_for_its_owner_only_and_goes_with_its_thread() {
    let upstream = Upstream::start(|_| chat::text("a cat")).await;
    let gateway = tokens::guarded(&chat::agent(&upstream)).await;
    let (alice, bob) = (gateway.as_user("alice"), gateway.as_user("bob"));
    let file = upload(&alice, vec![1, 2, 3]).await.json["file_id"].clone();
    alice.run(&showing("t", &file)).await;
    alice.run(&say("t", "and again")).await;
    assert_eq!(upstream.last().body["messages"][0]["content"][0]["image_url"]["url"], "data:image/png;base64,AQID");

    let (foreign, missing) = (
        bob.post("/v1/ag-ui", &showing("u", &file)).await,
        bob.post("/v1/ag-ui", &showing("u", &json!("upload_0"))).await,
    );
    assert_eq!((foreign.status, foreign.text), (422, missing.text));
    alice.send("DELETE", "/v1/threads/t", &Value::Null).await;
    assert_eq!(alice.post("/v1/ag-ui", &showing("t", &file)).await.status, 422);
    assert_eq!(upstream.seen().len(), 2);
}

#[tokio::test]
async fn uploads_may_reach_each_limit_but_not_pass_it() {
    let gateway = Gateway::start("[limits]\nfile_size = 1000\nfile_storage = 1500").await;
    for (size, status) in [(1001, 413), (100_000, 413), (1000, 200), (501, 413), (500, 200)] {
        assert_eq!(upload(&gateway, vec![0; size]).await.status, status, "{size}");
    }
    assert_eq!(gateway.post("/v1/files/upload", &json!({})).await.status, 415);
    assert_eq!(
        Answer::to(gateway.request("POST", "/v1/files/upload").multipart(Form::new().text("other", "x"))).await.status,
        422
    );
}

#[tokio::test]
async fn its_owner_can_read_an_upload_back_and_no_browser_runs_it() {
    let gateway = tokens::guarded("").await;
    let (alice, bob) = (gateway.as_user("alice"), gateway.as_user("bob"));
    let file = files::uploaded(&alice, "Müller 1.html", "text/html", b"<script>1</script>").await;
    let path = format!("/v1/files/{}", file["source"]["value"].as_str().unwrap());
    let own = alice.get(&path).await;
    assert_eq!((own.status, own.text.as_str(), own.header("content-type")), (200, "<script>1</script>", "text/html"));
    assert_eq!(own.header("content-disposition"), "attachment; filename*=UTF-8''M%C3%BCller%201.html");
    assert_eq!(own.header("x-content-type-options"), "nosniff");

    let (foreign, missing) = (bob.get(&path).await, bob.get("/v1/files/upload_0").await);
    assert_eq!((foreign.status, foreign.text), (404, missing.text));
    assert_eq!(gateway.get(&path).await.status, 401);
    alice.send("DELETE", &path, &Value::Null).await;
    assert_eq!(alice.get(&path).await.status, 404);
}
