//! An AG-UI client that reads every frame of every answer.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http::header;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};
use uuid::Uuid;

use super::check::{Check, Ending, Wire};
use super::script::{Script, Then, answer};

/// Ends a benchmark that would otherwise hang.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// A server's run route. `{thread}` in the URL stands for the thread's id.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    pub wire: Wire,
    pub token: Option<String>,
}

impl Endpoint {
    pub fn new(url: String, wire: Wire) -> Self {
        Self { url, wire, token: None }
    }
}

/// A conversation as a browser holds it: all of it is sent with each turn.
pub struct Thread {
    pub id: Uuid,
    /// Rendered, with a comma after each.
    history: String,
    /// Rendered.
    pub state: String,
    /// Rendered.
    pub tools: String,
    pub question_length: usize,
}

impl Default for Thread {
    fn default() -> Self {
        Self {
            id: Uuid::new_v4(),
            history: String::new(),
            state: "{}".to_owned(),
            tools: "[]".to_owned(),
            question_length: 200,
        }
    }
}

impl Thread {
    fn push(&mut self, id: &str, role: &str, content: &str) {
        self.history += &format!(r#"{{"id":"{id}","role":"{role}","content":"{content}"}},"#);
    }

    fn request(&self, run_id: &str, wire: Wire) -> String {
        let Self { id, history, state, tools, .. } = self;
        let messages = history.trim_end_matches(',');
        match wire {
            Wire::Graph => format!(r#"{{"assistant_id":"chat","input":{{"messages":[{messages}]}}}}"#),
            Wire::AgUi | Wire::Chat => format!(
                r#"{{"threadId":"{id}","runId":"{run_id}","protocolVersion":"1.0","state":{state},"messages":[{messages}],"tools":{tools},"context":[],"forwardedProps":{{}}}}"#
            ),
        }
    }
}

/// Keeps its connections alive until it is dropped.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
}

impl Client {
    pub fn new() -> Result<Self> {
        Self::with_headers(http::HeaderMap::new())
    }

    pub fn with_token(token: &str) -> Result<Self> {
        Self::with_headers([(http::header::AUTHORIZATION, format!("Bearer {token}").try_into()?)].into_iter().collect())
    }

    fn with_headers(headers: http::HeaderMap) -> Result<Self> {
        // Below the keep-alive time of every server under test, so none closes a connection just as it is reused.
        let builder = reqwest::Client::builder().no_proxy().pool_idle_timeout(Duration::from_secs(2));
        Ok(Self { http: builder.default_headers(headers).tls_certs_only([]).build()? })
    }

    pub async fn get(&self, url: &str) -> Result<String> {
        Ok(self.http.get(url).timeout(SILENCE_LIMIT).send().await?.error_for_status()?.text().await?)
    }

    pub async fn get_json(&self, url: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.get(url).await?)?)
    }

    /// Reads a stream of events up to the end of its first run. It stays open for as long as the response is kept.
    pub async fn follow(&self, url: &str) -> Result<reqwest::Response> {
        let mut response = tokio::time::timeout(SILENCE_LIMIT, self.http.get(url).send()).await??.error_for_status()?;
        let mut read = Vec::new();
        while memchr::memmem::find(&read, b"RUN_FINISHED").is_none() {
            let bytes = tokio::time::timeout(SILENCE_LIMIT, response.chunk()).await??;
            read.extend(bytes.context("the stream ended before its run did")?);
        }
        Ok(response)
    }

    /// Adds a user message that carries the script, and returns once the response has begun.
    pub async fn open(&self, endpoint: &Endpoint, thread: &mut Thread, script: Script) -> Result<Stream> {
        let run_id = Uuid::new_v4().to_string();
        let content = format!("{:.<1$}", script.to_string(), thread.question_length);
        thread.push(&Uuid::new_v4().to_string(), "user", &content);
        let mut request = self
            .http
            .post(endpoint.url.replace("{thread}", &thread.id.to_string()))
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "text/event-stream")
            .body(thread.request(&run_id, endpoint.wire));
        if let Some(token) = &endpoint.token {
            request = request.bearer_auth(token);
        }

        let sent = Instant::now();
        let response = tokio::time::timeout(SILENCE_LIMIT, request.send()).await??;
        if !response.status().is_success() {
            bail!("{} answered {}: {}", endpoint.url, response.status(), response.text().await?);
        }
        let decoder = SseDecoder::with_limit(NonZeroUsize::MAX);
        Ok(Stream { response, decoder, check: Check::new(endpoint.wire, run_id), script, sent })
    }

    /// One whole turn that must succeed. Returns the time to the first token.
    pub async fn turn(&self, endpoint: &Endpoint, thread: &mut Thread, script: Script) -> Result<Duration> {
        let mut stream = self.open(endpoint, thread, script).await?;
        let first_token = stream.first_token().await?;
        stream.succeeds().await?;
        if let Some(id) = &stream.check.message_id {
            thread.push(id, "assistant", &answer(script.tokens));
        }
        Ok(first_token)
    }
}

pub struct Stream {
    response: reqwest::Response,
    decoder: SseDecoder,
    check: Check,
    script: Script,
    sent: Instant,
}

impl Stream {
    /// Reads until text has arrived, and returns the time since the request was sent.
    pub async fn first_token(&mut self) -> Result<Duration> {
        while self.check.tokens() == 0 {
            ensure!(self.read().await?, "the stream ended before its first token: {:?}", self.check.ending()?);
        }
        Ok(self.sent.elapsed())
    }

    /// Reads the rest. A run that finishes must have delivered all of its script.
    pub async fn end(&mut self) -> Result<Ending> {
        while self.read().await? {}
        let (ending, received, Script { tokens, then, .. }) = (self.check.ending()?, self.check.tokens(), self.script);
        let whole = (then == Then::Finish && received == tokens) || (then == Then::Hold && received >= tokens);
        ensure!(whole || ending != Ending::Finished, "success after {received} tokens of {:?}", self.script);
        Ok(ending)
    }

    pub async fn succeeds(&mut self) -> Result<()> {
        match self.end().await? {
            Ending::Finished => Ok(()),
            Ending::Failed(event) => bail!("a run of {:?} failed: {event}", self.script),
        }
    }

    /// Checks one network read. False at the end of the body.
    pub async fn read(&mut self) -> Result<bool> {
        let Some(mut bytes) = tokio::time::timeout(SILENCE_LIMIT, self.response.chunk()).await?? else {
            return Ok(false);
        };
        while let Some(frame) = self.decoder.next(&mut bytes) {
            if let SseEvent::Message(frame) = frame? {
                self.check
                    .frame(&frame.event, &frame.data)
                    .with_context(|| format!("invalid frame {:.300}", frame.data))?;
            }
        }
        Ok(true)
    }
}
