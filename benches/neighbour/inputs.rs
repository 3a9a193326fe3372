//! What the noisy caller sends.

use std::io::{Cursor, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::join_all;
use reqwest::Method;
use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::caller::{CROWD, Caller, KEY, http2_client, run_body, user};
use crate::guard_cost::digits;
use crate::{leaver, markdown_cost};

const MIB: usize = 1 << 20;
/// Leaves room in a body for the rest of the request.
const LARGEST: usize = 16 * MIB - 1024;
const A_WHILE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Input {
    /// 16 MiB of `{"a":0},` as the state, for two turns
    WideState,
    /// 16 MiB of `[[[[0]]]],` as the state, and then as `forwardedProps`
    DeepState,
    /// Eight bodies at once, each with as heavy a tree as one request may have
    HeavyTrees,
    /// A thread whose metadata grows into as heavy a tree as it may, read after each turn
    HeavyThread,
    /// 20 bodies of 4 MiB when already over the rate limit
    OverRate,
    /// 100 bodies and uploads of 16 MiB, each short of its last byte
    StalledBodies,
    /// 200 readers of a 6 MB thread, who stop reading, and 200 who read on
    Readers,
    /// 50 readers of a 60 MB thread, idle and then running
    LargeThread,
    /// 2,500 reads at once
    Reads,
    /// Eight runs that each name one 16 MiB upload four times
    NamedUploads,
    /// 30 detached runs with 1 MiB of state
    FinishedRuns,
    /// 10,000 messages, with the first edited 50 times
    Edits,
    /// 200 idle HTTP/2 connections, and readers on another who stop reading
    Http2,
    /// An export and an erasure of a caller with 500,000 audit events
    Erasure,
    /// 20,000 uploads of one byte
    TinyUploads,
    /// 40 uploads of 15 MiB at once
    Uploads,
    /// Eight answers with endless arguments for a call that has no name
    NamelessCalls,
    /// 600 tiny deltas on a table of 5 MB
    Deltas,
    /// Six turns with a photo of 4.5 MB each, and then one of 15 MB
    Photos,
    /// Eight messages at once of 200 KB of digits, and then one of 15 MB, for a guard that masks them all
    GuardedDigits,
    /// Eight Word files at once, each of which unpacks to as much as it may
    SwollenFiles,
    /// The costliest Markdown texts for the playground, all at once
    Markdown,
    /// 1,200 open runs, each with a list of 100 MCP tools
    ManyTools,
    /// Eight runs at once, each with eight structured results of 7.6 MB
    ToolResults,
    /// Eight runs whose MCP server lists pages of 7.5 MB without end
    ToolPages,
    /// 40 callers who each leave 64 questions of a tool unanswered, with 2,048 descriptors
    OpenQuestions,
}

impl Input {
    /// These take more runs than the limits allow in the time that a benchmark has.
    pub fn needs_many_runs(self) -> bool {
        matches!(self, Self::FinishedRuns | Self::Edits)
    }

    /// The gateway's limit on descriptors, if it is to be lower than the machine's.
    pub fn open_files(self) -> Option<u64> {
        matches!(self, Self::OpenQuestions).then_some(2048)
    }

    pub async fn send(self, caller: &Caller) -> Result<()> {
        let hello = || user(r#""hello""#);
        let with = |thread: &str, member: &str, item: &str, size: usize| {
            run_body(thread, &hello(), &format!(r#","{member}":{{"rows":[{}0]}}"#, item.repeat(size / item.len())))
        };
        match self {
            Self::WideState => {
                for _ in 0..2 {
                    caller.send(caller.run("brief", with("t", "state", r#"{"a":0},"#, LARGEST))).await;
                }
            }
            Self::DeepState => {
                for member in ["state", "forwardedProps"] {
                    caller.send(caller.run("deltas", with(member, member, "[[[[0]]]],", LARGEST))).await;
                }
            }
            Self::HeavyTrees => {
                let run = |n: u8| caller.run("deltas", with(&n.to_string(), "forwardedProps", "[[[[0]]]],", 530_000));
                join_all((0..8).map(|n| caller.send(run(n)))).await;
            }
            Self::HeavyThread => {
                let content = format!(r#""hello","metadata":{{"rows":[{}0]}}"#, "[[[[0]]]],".repeat(15_000));
                for _ in 0..10 {
                    caller.send(caller.run("brief", run_body("t", &user(&content), ""))).await;
                    for path in ["/v1/threads/t/events", "/v1/threads/t/messages"] {
                        caller.send(caller.request(Method::GET, path)).await;
                    }
                }
            }
            Self::OverRate => {
                for _ in 0..10 {
                    caller.send(caller.run("brief", run_body("t", &hello(), ""))).await;
                }
                let run = |n: u8| caller.run("brief", with(&n.to_string(), "state", "[[[[0]]]],", 4 * MIB));
                join_all((0..20).map(|n| caller.send(run(n)))).await;
            }
            Self::StalledBodies => stalled_bodies(caller).await,
            Self::Readers => {
                grow(caller, 1, 6_000_000).await;
                let _stalled = join_all((0..200).map(|_| caller.open(events(caller)))).await;
                join_all((0..200).map(|_| caller.send(events(caller)))).await;
            }
            Self::LargeThread => {
                grow(caller, 6, 9_900_000 - 1000).await;
                join_all((0..50).map(|_| caller.send(events(caller)))).await;
                let run = caller.send(caller.run("brief?detach=true", run_body("t", &hello(), "")));
                tokio::join!(run, join_all((0..50).map(|_| caller.send(events(caller)))));
            }
            Self::Reads => {
                grow(caller, 4, 20_000).await;
                let paths = ["/v1/threads", "/v1/threads/t", "/v1/threads/t/messages", "/v1/threads/t/events"];
                join_all(paths.iter().cycle().take(2500).map(|path| caller.send(caller.request(Method::GET, path))))
                    .await;
            }
            Self::NamedUploads => {
                let image = image(&upload(caller, &vec![7; 16 * MIB].into()).await.context("the upload failed")?);
                let message = || user(&json!([image, image, image, image]).to_string());
                let run = |n: u8| caller.run("slow", run_body(&n.to_string(), &message(), ""));
                let _streams = join_all((0..8).map(|n| caller.open(run(n)))).await;
                sleep(A_WHILE).await;
            }
            Self::FinishedRuns => {
                for n in 0..30 {
                    caller
                        .send(caller.run("brief?detach=true", with(&n.to_string(), "state", r#"{"a":0},"#, MIB)))
                        .await;
                }
            }
            Self::Edits => {
                for edit in 0..50 {
                    let message = |n| format!(r#"{{"id":"m{n}","role":"user","content":"{edit:0400}"}}"#);
                    let messages: Vec<_> = (0..9_999).map(message).collect();
                    caller.send(caller.run("brief", run_body("t", &messages.join(","), ""))).await;
                }
            }
            Self::Http2 => {
                let clients = (0..200).map(|_| http2_client()).collect::<Result<Vec<_>>>()?;
                join_all(clients.iter().map(|client| caller.send(caller.request_by(client, Method::GET, "/healthz"))))
                    .await;
                let _run = caller.open(caller.run("endless?detach=true", run_body("t", &hello(), ""))).await;
                let reader = || caller.request_by(&clients[0], Method::GET, "/v1/threads/t/events");
                let _stalled = timeout(A_WHILE * 3, join_all((0..200).map(|_| caller.open(reader())))).await;
                sleep(A_WHILE).await;
            }
            Self::Erasure => {
                caller.send(caller.request(Method::GET, &format!("{}/export", leaver::PATH))).await;
                caller.request(Method::DELETE, leaver::PATH).send().await?.error_for_status()?;
            }
            Self::TinyUploads => {
                let file = Bytes::from_static(b"x");
                for _ in 0..2500 {
                    join_all((0..8).map(|_| upload(caller, &file))).await;
                }
            }
            Self::Uploads => {
                let file = vec![7; 15 * MIB].into();
                join_all((0..40).map(|_| upload(caller, &file))).await;
            }
            Self::NamelessCalls => {
                join_all((0..8).map(|n| caller.send(caller.run("nameless", run_body(&n.to_string(), &hello(), "")))))
                    .await;
            }
            Self::Deltas => {
                let row = "[101,202,303,404,505,606,707,808,909,100],";
                caller.send(caller.run("deltas", with("t", "state", row, 5_000_000))).await;
            }
            Self::GuardedDigits => {
                join_all((0..8).map(|_| caller.send(caller.run("guarded", digits(200_000))))).await;
                caller.send(caller.run("guarded", digits(15_000_000))).await;
            }
            Self::SwollenFiles => {
                let source = json!({"type": "data", "mimeType": "application/zip", "value": swollen_document()?});
                let message = || user(&json!([{"type": "document", "source": source}]).to_string());
                join_all((0..8).map(|n| caller.send(caller.run("brief", run_body(&n.to_string(), &message(), "")))))
                    .await;
            }
            Self::Markdown => {
                join_all(markdown_cost::requests().iter().map(|(_, texts)| markdown_cost::send(caller, texts))).await;
            }
            Self::ManyTools => {
                let mut streams = Vec::new();
                for batch in 0..24 {
                    let run = |n: u8| caller.run("many", run_body(&format!("{batch}-{n}"), &hello(), ""));
                    streams.extend(join_all((0..50).map(|n| caller.open(run(n)))).await);
                }
                sleep(A_WHILE * 3).await;
            }
            Self::ToolResults | Self::ToolPages => {
                let agent = if matches!(self, Self::ToolResults) { "results" } else { "pages" };
                let run = |n: u8| caller.run(agent, run_body(&n.to_string(), &user(r#""8""#), ""));
                join_all((0..8).map(|n| caller.send(run(n)))).await;
            }
            Self::OpenQuestions => {
                for n in 0..CROWD {
                    let request = caller.run("questions", run_body(&n.to_string(), &user(r#""64""#), ""));
                    caller.send(Caller::as_one_of_the_crowd(request, n)?).await;
                }
                // New connections, as other callers would make.
                let others = (0..100).map(|_| Caller::new(caller.address)).collect::<Result<Vec<_>>>()?;
                join_all(others.iter().map(|other| caller.send(other.request(Method::GET, "/v1/threads")))).await;
            }
            Self::Photos => {
                for size in [4_500_000; 6].into_iter().chain([15_000_000]) {
                    let id = upload(caller, &vec![7; size].into()).await.context("the upload failed")?;
                    caller.send(caller.run("brief", run_body("t", &user(&json!([image(&id)]).to_string()), ""))).await;
                }
            }
        }
        Ok(())
    }
}

/// Gives the thread `t` so many messages of this size.
async fn grow(caller: &Caller, turns: usize, size: usize) {
    for _ in 0..turns {
        caller.send(caller.run("brief", run_body("t", &user(&format!("\"{}\"", "x".repeat(size))), ""))).await;
    }
}

/// In base64.
fn swollen_document() -> Result<String> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("word/document.xml", zip::write::SimpleFileOptions::default())?;
    let paragraph = "<p><t>twelve bytes</t></p>";
    archive.write_all(paragraph.repeat(24 * MIB / paragraph.len()).as_bytes())?;
    Ok(BASE64_STANDARD.encode(archive.finish()?.into_inner()))
}

fn events(caller: &Caller) -> reqwest::RequestBuilder {
    caller.request(Method::GET, "/v1/threads/t/events?protocolVersion=1.0")
}

/// Returns the file's id.
async fn upload(caller: &Caller, file: &Bytes) -> Option<Value> {
    let form = Form::new().part("file", Part::stream(file.clone()));
    let response = caller.open(caller.request(Method::POST, "/v1/files/upload").multipart(form)).await?;
    response.json::<Value>().await.ok()?.get("file_id").cloned()
}

fn image(id: &Value) -> Value {
    json!({"type": "image", "source": {"type": "file", "value": id, "mimeType": "image/png"}})
}

async fn stalled_bodies(caller: &Caller) {
    let body = vec![b' '; LARGEST - 1];
    let kinds = [("/v1/ag-ui/brief", "application/json"), ("/v1/files/upload", "multipart/form-data; boundary=b")];
    let send = async |(path, content_type): &(&str, &str)| {
        let mut socket = TcpStream::connect(caller.address).await?;
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {KEY}\r\n\
             content-type: {content_type}\r\ncontent-length: {LARGEST}\r\n\r\n"
        );
        socket.write_all(head.as_bytes()).await?;
        socket.write_all(&body).await?;
        std::io::Result::Ok(socket)
    };
    let _sockets = join_all(kinds.iter().cycle().take(100).map(send)).await;
    sleep(A_WHILE).await;
}
