//! What a server sends. Room is reserved for it as it arrives, and no tree is built of it before it has been weighed.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::fault::{Fault, RpcError};
use crate::agui::json::{self, Shape};
use crate::memory::{Reservation, Shortage, off_worker_when_large};

/// The largest message that a server may send.
pub(super) const MAX_MESSAGE: usize = 8 << 20;

/// The most of anything in a message but a result.
pub(super) const MAX_SMALL: usize = 128 << 10;

/// As read, with the slack of its buffer, and its result alone.
const COPIES: usize = 3;

pub(super) enum Incoming {
    Answer { id: Option<u64>, result: Result<Weighed, Fault> },
    Request { id: Value, method: String, params: Value },
    Notice { method: String, params: Value },
}

/// A result's text, and the room that it takes.
pub(super) struct Weighed {
    pub(super) json: Box<RawValue>,
    pub(super) memory: Reservation,
}

/// Reserves room for the message that is arriving.
pub(super) struct Scale {
    memory: Reservation,
    size: usize,
}

impl Scale {
    pub(super) fn new(charged_to: &Reservation) -> Self {
        Self { memory: charged_to.split_off(0), size: 0 }
    }

    /// Waits for room. A large message takes all that it could need at once, since many that each held a part would
    /// wait for one another.
    pub(super) async fn add(&mut self, bytes: usize) -> Result<(), Fault> {
        self.size += bytes;
        if self.size > MAX_MESSAGE {
            return Err(Fault::lost("a message is over 8 MiB"));
        }
        let mut wanted = self.size * COPIES;
        if self.size > 2 * MAX_SMALL {
            wanted = wanted.max((MAX_MESSAGE * COPIES).min(self.memory.largest_share() / 4));
        }
        while let Err(shortage) = self.memory.grow_to(wanted).await {
            if matches!(shortage, Shortage::TooLarge { .. }) {
                return Err(Fault::Lost(shortage.to_string()));
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// For bytes that turn out to be no message.
    pub(super) fn clear(&mut self) {
        self.size = 0;
        self.memory.shrink_to(0);
    }

    /// Reads the message that has now arrived whole. Text that is no JSON-RPC gives nothing.
    pub(super) async fn read(&mut self, text: Vec<u8>) -> Vec<Incoming> {
        let memory = self.memory.split_off(text.len() * COPIES);
        self.clear();
        let held = memory.clone();
        aside(&memory, move || {
            let text = json::mend_surrogates(&text);
            let text = String::from_utf8_lossy(&text);
            let text = text.trim_start_matches('\u{feff}').trim_start();
            match text.starts_with('[') {
                true => first_items(text, 64).0.iter().filter_map(|one| parse(one.get(), &held)).collect(),
                false => parse(text, &held).into_iter().collect(),
            }
        })
        .await
    }
}

/// Does `work` off the worker thread if `memory` is large.
pub(super) async fn aside<T: Send + 'static>(memory: &Reservation, work: impl FnOnce() -> T + Send + 'static) -> T {
    off_worker_when_large(memory.clone(), Box::pin(async move { work() })).await
}

fn parse(text: &str, memory: &Reservation) -> Option<Incoming> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        id: Option<&'a RawValue>,
        method: Option<String>,
        params: Option<&'a RawValue>,
        result: Option<&'a RawValue>,
        error: Option<&'a RawValue>,
    }
    let Envelope { id, method, params, result, error } = serde_json::from_str(text).ok()?;
    let id = small_tree(id);
    Some(match method {
        Some(method) if id.is_null() => Incoming::Notice { method, params: small_tree(params) },
        Some(method) => Incoming::Request { id, method, params: small_tree(params) },
        None => {
            let result = match error {
                Some(error) => Err(Fault::Error(rpc_error(error))),
                None => Ok(Weighed { json: result?.to_owned(), memory: memory.clone() }),
            };
            Incoming::Answer { id: number_in(&id), result }
        }
    })
}

fn rpc_error(error: &RawValue) -> RpcError {
    #[derive(Default, Deserialize)]
    struct Members<'a> {
        code: Option<i64>,
        message: Option<String>,
        #[serde(borrow)]
        data: Option<&'a RawValue>,
    }
    let Members { code, message, data } = serde_json::from_str(error.get()).unwrap_or_default();
    let mut message = message.unwrap_or_else(|| error.get().to_owned());
    message.truncate(message.floor_char_boundary(MAX_SMALL));
    message.shrink_to_fit();
    RpcError { code: code.unwrap_or_default(), message, data: small_tree(data) }
}

/// Some servers give a number back as text.
pub(super) fn number_in(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

/// `null` unless `json` is small, as text and as a tree.
pub(super) fn small_tree(json: Option<&RawValue>) -> Value {
    const MAX_TREE: usize = 2 << 20;
    let is_small = |text: &&str| text.len() <= MAX_SMALL && Shape::of(text.as_bytes()).tree_size <= MAX_TREE;
    json.map(RawValue::get).filter(is_small).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The first items of a JSON array, and how many it has in all.
pub(super) fn first_items(array: &str, most: usize) -> (Vec<&RawValue>, usize) {
    struct First(usize);
    impl<'a> Visitor<'a> for First {
        type Value = (Vec<&'a RawValue>, usize);

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
            let mut items = Vec::new();
            while items.len() < self.0
                && let Some(item) = array.next_element()?
            {
                items.push(item);
            }
            let mut count = items.len();
            while count >= self.0 && array.next_element::<IgnoredAny>()?.is_some() {
                count += 1;
            }
            Ok((items, count))
        }
    }
    serde_json::Deserializer::from_str(array).deserialize_seq(First(most)).unwrap_or_default()
}

impl Weighed {
    /// Gives the text back if its tree would be too large, or there is no room for that and a copy.
    pub(super) async fn tree(self) -> Result<(Value, Reservation), Self> {
        const MAX_TREE: usize = 16 << 20;
        let memory = self.memory.clone();
        let (size, this) = aside(&memory, move || (Shape::of(self.json.get().as_bytes()).tree_size, self)).await;
        if size > MAX_TREE || memory.grow(2 * size).await.is_err() {
            return Err(this);
        }
        let tree = aside(&memory, move || serde_json::from_str(this.json.get()).map_err(|_| this)).await?;
        Ok((tree, memory))
    }
}
