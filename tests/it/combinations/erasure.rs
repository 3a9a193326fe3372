//! Erasure and export reach everything, though the caller is at work meanwhile.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::fixtures::requests::{DETACHED, SUGGEST, suggestion};
use super::fixtures::{Site, Store, allow_late_writes, before_release, list};
use crate::support::{Client, Gate, PATIENCE, Reply, Upstream, chat, eventually, say, tokens};

const WORDS: &str = "private words";

/// More than the gateway reads from the store at once.
const MANY_THREADS: usize = 230;

/// Nothing of Alice's is left, and her next request is that of a new caller.
async fn assert_erased(site: &Site, report: &Value) {
    site.runs_have_ended().await;
    allow_late_writes().await;
    assert_eq!(report["unreached"], json!([]));
    assert_eq!(site.rows_with(&["alice", WORDS]).await, [""; 0]);

    let alice = site.alice();
    assert_eq!(alice.run(&say("t", "Hello again")).await.ending(), "success");
    assert_eq!(list(&alice.get("/v1/threads").await, "threads").len(), 1);
    assert_eq!(alice.messages("t").await.len(), 2);
    assert_eq!(site.usage("caller").await.iter().find(|row| row["caller"] == "jwt:alice").unwrap()["runs"], 1);
}

/// A model whose answer to request number `held`, counted from 1, waits for the gate.
async fn model_holding(held: usize) -> (Upstream, Gate) {
    let (gate, mut count) = (Gate::closed(), 0);
    let wait_for = gate.clone();
    let script = move |_: &_| {
        count += 1;
        if count == held { chat::text(WORDS).delay_head(&wait_for) } else { chat::text("Yes.") }
    };
    (Upstream::start(script).await, gate)
}

/// Sends a request whose outcome is of no matter.
fn in_background(client: &Client, path: &str, body: &Value) -> tokio::task::JoinHandle<()> {
    let request = client.request("POST", path).json(body).timeout(PATIENCE);
    tokio::spawn(async move {
        if let Ok(response) = request.send().await {
            response.bytes().await.ok();
        }
    })
}

/// The oldest is `t0`.
async fn make_many_threads(owner: &Client, text: &str) {
    for number in 0..MANY_THREADS {
        assert_eq!(owner.run(&say(&format!("t{number}"), text)).await.ending(), "success");
    }
}

#[tokio::test]
async fn a_title_that_is_under_way_leaves_nothing() {
    let (model, gate) = model_holding(2).await;
    let site = Site::start(&(chat::agent(&model) + "titles = true")).await;
    site.alice().run(&say("t", WORDS)).await;
    model.has_seen(2).await;
    let report = before_release(site.erase_alice(), async { gate.open() }).await;
    model.all_closed().await;
    assert_erased(&site, &report).await;
}

#[tokio::test]
async fn a_suggestion_that_is_under_way_leaves_nothing() {
    let (model, gate) = model_holding(1).await;
    let site = Site::start(&format!("[limits]\ntokens_per_day = 1000\n{}", chat::agent(&model))).await;
    let suggesting = in_background(&site.alice(), SUGGEST, &suggestion(WORDS));
    model.has_seen(1).await;
    let report = before_release(site.erase_alice(), async { gate.open() }).await;
    suggesting.await.unwrap();
    assert_erased(&site, &report).await;
}

#[tokio::test]
async fn an_upload_that_is_under_way_leaves_nothing() {
    let (model, _) = chat::echo().await;
    let site = Site::start(&chat::agent(&model)).await;
    let body = format!(
        "--b\r\ncontent-disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\
         content-type: text/plain\r\n\r\n{WORDS}\r\n--b--\r\n"
    );
    let head = format!(
        "POST /v1/files/upload HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\nexpect: 100-continue\r\n\
         content-type: multipart/form-data; boundary=b\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        tokens::signed(json!({"sub": "alice"})),
        body.len()
    );
    let mut socket = TcpStream::connect(site.alice().address()).await.unwrap();
    socket.write_all(head.as_bytes()).await.unwrap();
    // The gateway asks for the body once it has let the request in.
    let mut go_on = [0; 12];
    timeout(PATIENCE, socket.read_exact(&mut go_on)).await.unwrap().unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100");

    let report = before_release(site.erase_alice(), async { drop(socket.write_all(body.as_bytes()).await) }).await;
    timeout(PATIENCE, socket.read_to_end(&mut Vec::new())).await.unwrap().ok();
    assert_erased(&site, &report).await;
}

#[tokio::test]
async fn a_run_that_waits_for_its_guard_leaves_nothing() {
    let (model, _) = chat::echo().await;
    let gate = Gate::closed();
    let wait_for = gate.clone();
    let hook = Upstream::start(move |_| Reply::json(200, &json!({})).delay_head(&wait_for)).await;
    let guard = format!("guards = 'hook'\n[guards.hook]\nurl = '{}'\non = ['input']", hook.url);
    let site = Site::start(&(chat::agent(&model) + &guard)).await;
    let running = in_background(&site.alice(), "/v1/ag-ui", &say("t", WORDS));
    hook.has_seen(1).await;
    let report = before_release(site.erase_alice(), async { gate.open() }).await;
    running.await.unwrap();
    assert_erased(&site, &report).await;
}

#[tokio::test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
async fn a_run_that_another_replica_relays_on_postgres_leaves_nothing() {
    let model = Upstream::replying([Reply::sse().token(WORDS).hang(), chat::text("Yes.")]).await;
    let site = Site::start_on(Store::Postgres, &chat::agent(&model)).await;
    let _run = site.alice().open(DETACHED, &say("t", WORDS)).await;
    let mut reader = site.alice_elsewhere().watch("t").await;
    reader.until("TEXT_MESSAGE_CONTENT").await;
    assert_erased(&site, &site.erase_alice().await).await;
}

#[tokio::test]
async fn an_old_thread_that_gets_a_run_meanwhile_is_erased_too() {
    let (model, _) = chat::echo().await;
    let gate = Gate::closed();
    let wait_for = gate.clone();
    // The erasure waits while this server deletes its copy of the newest thread.
    let graph = Upstream::start(move |seen| match seen.method.as_str() {
        "DELETE" => Reply::json(200, &json!({})).delay_head(&wait_for),
        "POST" => Reply::sse().bytes("event: error\ndata: {}\n\n"),
        _ => Reply::json(404, &json!({})),
    })
    .await;
    let graph_agent = format!("[agents.graph]\nkind = 'langgraph'\ngraph = 'g'\nurl = '{}'\n", graph.url);
    let site = Site::start(&(graph_agent + &chat::agent(&model))).await;
    let alice = site.alice();
    make_many_threads(&alice, WORDS).await;
    alice.run_at("/v1/ag-ui/graph", &say("newest", WORDS)).await;

    let run_meanwhile = async {
        eventually("the erasure is under way", async || graph.last().method == "DELETE").await;
        before_release(in_background(&alice, "/v1/ag-ui", &say("t0", WORDS)), async { gate.open() }).await.unwrap();
    };
    let (report, ()) = tokio::join!(site.erase_alice(), run_meanwhile);
    assert_erased(&site, &report).await;
}

#[tokio::test]
async fn an_old_thread_that_gets_a_run_meanwhile_is_exported_too() {
    let model = Upstream::start(|_| chat::text("Yes.")).await;
    let site = Site::start(&chat::agent(&model)).await;
    // Together they are more than the sockets hold, so the export waits for its reader.
    make_many_threads(&site.alice(), &"long ".repeat(12_000)).await;

    let request = site.operator().request("GET", "/v1/admin/callers/jwt:alice/export");
    let mut response = timeout(PATIENCE, request.send()).await.unwrap().unwrap();
    let mut document = Vec::new();
    while document.len() < 1000 {
        document.extend(timeout(PATIENCE, response.chunk()).await.unwrap().unwrap().unwrap());
    }
    assert_eq!(site.alice().run(&say("t0", "One more thing")).await.ending(), "success");
    document.extend(timeout(PATIENCE, response.bytes()).await.unwrap().unwrap());

    let export: Value = serde_json::from_slice(&document).unwrap();
    let threads = export["threads"].as_array().unwrap();
    let ids: BTreeSet<&str> = threads.iter().map(|thread| thread["id"].as_str().unwrap()).collect();
    assert_eq!((threads.len(), ids.len()), (MANY_THREADS, MANY_THREADS));
}
