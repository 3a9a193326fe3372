//! Talks to the gateway as one caller.

use http::{HeaderMap, HeaderName, Method};
use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::time::timeout;

use super::{PATIENCE, Stream, openapi};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    http: reqwest::Client,
    headers: HeaderMap,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `null` unless the body is JSON.
    pub json: Value,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let (client, request) = request.timeout(PATIENCE).build_split();
        let request = request.unwrap();
        let (method, path) = (request.method().clone(), request.url().path().to_owned());
        let response = client.execute(request).await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        let answer = Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text };
        if answer.header("content-type") == "application/json"
            && answer.header("content-disposition").is_empty()
            && !answer.json.is_null()
        {
            openapi::check(&method, &path, status, &answer.json);
        }
        answer
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The status and `error.code`.
    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.json["error"]["code"].as_str().unwrap_or_default())
    }

    #[track_caller]
    pub fn stream(&self, versioned: bool) -> Stream {
        assert_eq!(self.status, 200, "{}", self.text);
        Stream::parse(self.text.as_bytes()).checked(versioned)
    }
}

impl Client {
    pub fn new(url: &str) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { url: url.to_owned(), http, headers: HeaderMap::new() }
    }

    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(HeaderName::from_static(name), http::HeaderValue::from_bytes(value.as_bytes()).unwrap());
        client
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    pub async fn visitors_token(&self) -> String {
        let answer = self.post("/v1/visitors", &Value::Null).await;
        answer.json["token"].as_str().unwrap_or_else(|| panic!("{answer:?}")).to_owned()
    }

    pub async fn as_visitor(&self) -> Self {
        self.with_token(&self.visitors_token().await)
    }

    pub async fn upload(&self, bytes: Vec<u8>) -> Answer {
        let file = reqwest::multipart::Part::bytes(bytes).file_name("cat.png").mime_str("image/png").unwrap();
        let form = reqwest::multipart::Form::new().part("file", file);
        Answer::to(self.request("POST", "/v1/files/upload").multipart(form)).await
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.http
            .request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", self.url))
            .headers(self.headers.clone())
    }

    /// A `null` body is left out.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Answer {
        let request = self.request(method, path);
        Answer::to(if body.is_null() { request } else { request.json(body) }).await
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, &Value::Null).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Answer {
        self.send("POST", path, body).await
    }

    pub async fn post_bytes(&self, path: &str, body: impl Into<reqwest::Body>) -> Answer {
        Answer::to(self.request("POST", path).header("content-type", "application/json").body(body)).await
    }

    /// A whole run of the default agent, checked.
    pub async fn run(&self, input: &Value) -> Stream {
        self.run_at("/v1/ag-ui", input).await
    }

    pub async fn run_at(&self, path: &str, input: &Value) -> Stream {
        self.post(path, input).await.stream(input.get("protocolVersion").is_some())
    }

    /// A run that is read bit by bit. Dropping the reader closes the connection.
    pub async fn open(&self, path: &str, input: &Value) -> Reader {
        Reader::of(self.request("POST", path).json(input)).await
    }

    pub async fn watch(&self, thread: &str) -> Reader {
        Reader::of(self.request("GET", &format!("/v1/threads/{thread}/events?protocolVersion=1.0"))).await
    }

    pub async fn follow(&self, thread: &str) -> Reader {
        Reader::of(self.request("GET", &format!("/v1/threads/{thread}/events?protocolVersion=1.0&follow=true"))).await
    }

    pub async fn thread(&self, id: &str) -> Value {
        self.get(&format!("/v1/threads/{id}")).await.json
    }

    pub async fn messages(&self, thread: &str) -> Vec<Value> {
        let answer = self.get(&format!("/v1/threads/{thread}/messages?limit=1000")).await;
        answer.json["messages"].as_array().unwrap_or_else(|| panic!("{answer:?}")).clone()
    }

    pub async fn cancel(&self, thread: &str) -> Answer {
        self.post(&format!("/v1/threads/{thread}/cancel"), &Value::Null).await
    }
}

pub struct Reader {
    response: reqwest::Response,
    bytes: Vec<u8>,
}

impl Reader {
    async fn of(request: RequestBuilder) -> Self {
        let response = timeout(PATIENCE, request.send()).await.unwrap().unwrap();
        assert_eq!(response.status(), 200, "{}", response.text().await.unwrap());
        Self { response, bytes: Vec::new() }
    }

    /// Reads whole frames until they contain `text`, and returns all the events so far.
    pub async fn until(&mut self, text: &str) -> Stream {
        while !(self.bytes.ends_with(b"\n\n") && String::from_utf8_lossy(&self.bytes).contains(text)) {
            assert!(self.more().await, "the stream ended without {text:?}: {}", String::from_utf8_lossy(&self.bytes));
        }
        Stream::parse(&self.bytes)
    }

    /// Every event, unchecked.
    pub async fn rest(mut self) -> Stream {
        while self.more().await {}
        Stream::parse(&self.bytes)
    }

    /// The whole run, checked as a 1.0 stream.
    pub async fn finish(self) -> Stream {
        self.rest().await.checked(true)
    }

    async fn more(&mut self) -> bool {
        let chunk = timeout(PATIENCE, self.response.chunk()).await.unwrap().unwrap();
        chunk.map(|chunk| self.bytes.extend(chunk)).is_some()
    }
}
