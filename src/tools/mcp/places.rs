//! Something of which the process has only so many, such as descriptors, and each caller's share of it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub(super) struct Places(Arc<Mutex<Taken>>);

#[derive(Default)]
struct Taken {
    in_all: usize,
    by_caller: HashMap<String, usize>,
}

/// Dropping it gives it back.
pub(super) struct Place {
    places: Places,
    caller: String,
    count: usize,
}

impl Places {
    /// As with memory, a caller may have three quarters of what the others have left.
    pub(super) fn take(&self, caller: &str, count: usize, limit: usize) -> Option<Place> {
        let mut taken = self.0.lock();
        let own = taken.by_caller.get(caller).copied().unwrap_or(0);
        let left_by_others = limit.saturating_sub(taken.in_all - own);
        if own + count > left_by_others - left_by_others / 4 {
            return None;
        }
        taken.in_all += count;
        taken.by_caller.insert(caller.to_owned(), own + count);
        Some(Place { places: self.clone(), caller: caller.to_owned(), count })
    }

    pub(super) fn taken(&self) -> usize {
        self.0.lock().in_all
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut taken = self.places.0.lock();
        taken.in_all -= self.count;
        match taken.by_caller.get_mut(&self.caller) {
            Some(own) if *own > self.count => *own -= self.count,
            _ => drop(taken.by_caller.remove(&self.caller)),
        }
    }
}
