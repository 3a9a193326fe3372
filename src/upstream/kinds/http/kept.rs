//! Values that a reply gives the thread, such as the id of a conversation.

use serde_json::Value;

use super::template::Scope;
use crate::agui::Reason;
use crate::upstream::UpstreamError;

const MAX_SIZE: usize = 64 << 10;

/// Each value's name and JSON. They are parsed only when they are used, since every token may repeat them.
#[derive(Default)]
pub struct Kept(Vec<(String, String)>);

impl Kept {
    #[inline]
    pub fn set(&mut self, name: &str, json: &str) -> Result<(), UpstreamError> {
        if json.len() > MAX_SIZE {
            return Err(UpstreamError::new(Reason::OutputTooLarge, format_args!("keep.{name} is over 64 KiB")));
        }
        match self.0.iter_mut().find(|(known, _)| known == name) {
            _ if json == "\"\"" => {}
            Some((_, earlier)) => json.clone_into(earlier),
            None => self.0.push((name.to_owned(), json.to_owned())),
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `scope` with these values over those that earlier runs kept.
    pub fn over(&self, scope: &Scope) -> Scope {
        let mut scope = scope.clone();
        if let Value::Object(kept) = scope.entry("kept").or_insert_with(|| Scope::new().into()) {
            let value = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.into());
            kept.extend(self.0.iter().map(|(name, json)| (name.clone(), value(json))));
        }
        scope
    }
}
