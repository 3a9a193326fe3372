//! Things that readers of one thread have one copy of.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::store::ReadError;

type Made<T> = Result<Option<Arc<T>>, ReadError>;

/// A value lasts as long as a reader holds it.
pub(super) struct Shared<T>(Mutex<HashMap<String, Entry<T>>>);

struct Entry<T> {
    value: Weak<T>,
    making: Weak<OnceCell<Made<T>>>,
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shared<T> {
    /// Of the readers that ask at the same time, one runs `make`, and all get what comes of it.
    pub(super) async fn get_or_make(&self, key: &str, make: impl Future<Output = Made<T>>) -> Made<T> {
        let making = {
            let mut entries = self.0.lock();
            let entry = entries.entry(key.to_owned()).or_insert(Entry { value: Weak::new(), making: Weak::new() });
            if let Some(value) = entry.value.upgrade() {
                return Ok(Some(value));
            }
            let making = entry.making.upgrade().unwrap_or_default();
            entry.making = Arc::downgrade(&making);
            making
        };
        let make_and_note = async || {
            let made = make.await;
            let value = made.as_ref().ok().and_then(Option::as_ref).map(Arc::downgrade).unwrap_or_default();
            self.0.lock().insert(key.to_owned(), Entry { value, making: Weak::new() });
            made
        };
        making.get_or_init(make_and_note).await.clone()
    }

    pub(super) fn forget(&self, key: &str) {
        self.0.lock().remove(key);
    }

    pub(super) fn values(&self) -> Vec<Arc<T>> {
        self.0.lock().values().filter_map(|entry| entry.value.upgrade()).collect()
    }

    pub(super) fn evict_unused(&self) {
        self.0.lock().retain(|_, entry| entry.value.strong_count() + entry.making.strong_count() > 0);
    }
}
