//! The noisy caller's requests, and a tally of what came of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use reqwest::{Client, Method, RequestBuilder, Response};
use uuid::Uuid;

pub const KEY: &str = "the-key-of-the-noisy-neighbour-0123456789";
pub const BYSTANDERS_KEY: &str = "the-key-of-the-quiet-bystander-0123456789";
pub const KEYS: &[(&str, &str)] = &[("NOISY_KEY", KEY), ("QUIET_KEY", BYSTANDERS_KEY)];
pub const AUTH: &str = "[auth]\noperator_permission = 'operate'\n\
                        [[auth.api_keys]]\nsubject = 'noisy'\nkey_env = 'NOISY_KEY'\nscopes = ['operate']\n\
                        [[auth.api_keys]]\nsubject = 'quiet'\nkey_env = 'QUIET_KEY'";

/// How many further callers there are.
pub const CROWD: usize = 40;

/// Their tables for [`AUTH`], and the variables with their keys.
pub fn crowd() -> (String, Vec<(String, String)>) {
    let table = |n| format!("\n[[auth.api_keys]]\nsubject = 'crowd-{n}'\nkey_env = 'CROWD_{n}'");
    ((0..CROWD).map(table).collect(), (0..CROWD).map(|n| (format!("CROWD_{n}"), format!("{KEY}-{n}"))).collect())
}

pub struct Caller {
    pub address: SocketAddr,
    http: Client,
    tally: RefCell<BTreeMap<String, usize>>,
}

/// A run's body. `messages` and `more` are JSON: the members of a list, and further members with a comma before each.
pub fn run_body(thread: &str, messages: &str, more: &str) -> String {
    let run = Uuid::new_v4();
    format!(r#"{{"threadId":"{thread}","runId":"{run}","protocolVersion":"1.0","messages":[{messages}]{more}}}"#)
}

/// `content` is JSON.
pub fn user(content: &str) -> String {
    format!(r#"{{"id":"{}","role":"user","content":{content}}}"#, Uuid::new_v4())
}

pub fn http2_client() -> Result<Client> {
    Ok(Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build()?)
}

impl Caller {
    pub fn new(address: SocketAddr) -> Result<Self> {
        Ok(Self { address, http: Client::builder().no_proxy().tls_certs_only([]).build()?, tally: RefCell::default() })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_by(&self.http, method, path)
    }

    pub fn request_by(&self, client: &Client, method: Method, path: &str) -> RequestBuilder {
        let url = format!("http://{}{path}", self.address);
        client.request(method, url).bearer_auth(KEY).timeout(Duration::from_mins(2))
    }

    /// `agent` may have a query after it.
    pub fn run(&self, agent: &str, body: String) -> RequestBuilder {
        self.request(Method::POST, &format!("/v1/ag-ui/{agent}")).header("content-type", "application/json").body(body)
    }

    pub fn as_one_of_the_crowd(request: RequestBuilder, nth: usize) -> Result<RequestBuilder> {
        let key = format!("Bearer {KEY}-{nth}").parse()?;
        Ok(request.headers(http::HeaderMap::from_iter([(http::header::AUTHORIZATION, key)])))
    }

    /// Counts the status, and leaves the body unread.
    pub async fn open(&self, request: RequestBuilder) -> Option<Response> {
        let response = request.send().await.ok();
        self.count(response.as_ref().map_or("a reset".to_owned(), |response| response.status().as_str().to_owned()));
        response
    }

    /// Reads the answer to its end, and counts a run that fails too.
    pub async fn send(&self, request: RequestBuilder) {
        let Some(mut response) = self.open(request).await else { return };
        let mut last = bytes::Bytes::new();
        while let Ok(Some(chunk)) = response.chunk().await {
            last = chunk;
        }
        if memchr::memmem::find(&last, b"RUN_ERROR").is_some() {
            self.count("RUN_ERROR".to_owned());
        }
    }

    fn count(&self, what: String) {
        *self.tally.borrow_mut().entry(what).or_default() += 1;
    }

    pub fn tally(&self) -> String {
        self.tally.borrow().iter().map(|(what, count)| format!("{count} × {what}")).collect::<Vec<_>>().join(", ")
    }
}
