//! Reads a stream in the background, and keeps what came even if the connection breaks.

use std::sync::{Arc, Mutex};

use reqwest::RequestBuilder;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::support::{PATIENCE, Stream};

pub struct Recording {
    bytes: Arc<Mutex<Vec<u8>>>,
    reading: JoinHandle<()>,
}

impl Recording {
    pub async fn of(request: RequestBuilder) -> Self {
        let mut response = timeout(PATIENCE, request.send()).await.unwrap().unwrap();
        assert_eq!(response.status(), 200, "{}", response.text().await.unwrap());
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&bytes);
        let reading = tokio::spawn(async move {
            while let Ok(Some(chunk)) = response.chunk().await {
                shared.lock().unwrap().extend(chunk);
            }
        });
        Self { bytes, reading }
    }

    pub fn has_ended(&self) -> bool {
        self.reading.is_finished()
    }

    pub fn hang_up(&self) {
        self.reading.abort();
    }

    /// The whole frames so far.
    pub fn stream(&self) -> Stream {
        let bytes = self.bytes.lock().unwrap();
        Stream::parse(&bytes[..bytes.windows(2).rposition(|pair| pair == b"\n\n").map_or(0, |at| at + 2)])
    }
}
