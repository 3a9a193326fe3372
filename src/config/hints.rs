//! Which keys the operator has been told of, because an app seems to need them.

use parking_lot::Mutex;

/// A reload starts afresh.
#[derive(Default)]
pub struct Hints(Mutex<Vec<&'static str>>);

impl Hints {
    /// True only the first time for each `setting`.
    pub fn is_news(&self, setting: &'static str) -> bool {
        let mut given = self.0.lock();
        let is_news = !given.contains(&setting);
        if is_news {
            given.push(setting);
        }
        is_news
    }
}
