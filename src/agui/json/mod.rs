//! JSON as browsers and editors write it, and small helpers for measuring it.

pub mod long_text;
mod scanner;
mod shape;

use std::borrow::Cow;
use std::io;

use serde::Serialize;
use serde_json::Value;

pub use self::scanner::{Scanner, string_length};
pub use self::shape::{Shape, compact, from_member, weight};

/// Replaces the escape of half a surrogate pair with that of U+FFFD.
///
/// `JSON.stringify` and Python's `json.dumps` write one for a string cut inside an emoji; serde_json refuses it.
pub fn mend_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    let unit_at = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut mended = Cow::Borrowed(json);
    let mut next = 0;
    for at in memchr::memchr_iter(b'\\', json) {
        if at < next {
            continue;
        }
        next = at + 2;
        match unit_at(at) {
            Some(0xD800..=0xDBFF) if matches!(unit_at(at + 6), Some(0xDC00..=0xDFFF)) => next = at + 12,
            Some(0xD800..=0xDFFF) => mended.to_mut()[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => {}
        }
    }
    mended
}

/// Gives `copy` back the numbers of `original` that a trip through JavaScript has changed, such as `1.0` to `1` or a
/// 64-bit id to the nearest double. Whatever still differs afterwards is an edit.
pub fn undo_javascript(copy: &mut Value, original: &Value) {
    match (copy, original) {
        (Value::Number(copy), Value::Number(original)) if copy.as_f64() == original.as_f64() => {
            copy.clone_from(original);
        }
        (Value::Array(copies), Value::Array(originals)) => {
            for (copy, original) in copies.iter_mut().zip(originals) {
                undo_javascript(copy, original);
            }
        }
        (Value::Object(copies), Value::Object(originals)) => {
            for (name, copy) in copies {
                if let Some(original) = originals.get(name) {
                    undo_javascript(copy, original);
                }
            }
        }
        _ => {}
    }
}

/// Text that may be JSON, which clients parse and write again. It equals any text of the same value.
pub(super) struct JsonText<'a>(pub(super) Cow<'a, str>);

impl PartialEq for JsonText<'_> {
    fn eq(&self, other: &Self) -> bool {
        if self.0 == other.0 {
            return true;
        }
        let (Ok(mut copy), Ok(original)) = (self.0.parse::<Value>(), other.0.parse::<Value>()) else { return false };
        undo_javascript(&mut copy, &original);
        copy == original
    }
}

/// Whether `value` has more than `limit` levels of arrays and objects.
pub fn deeper_than(value: &Value, limit: usize) -> bool {
    match value {
        Value::Array(items) => limit == 0 || items.iter().any(|item| deeper_than(item, limit - 1)),
        Value::Object(members) => limit == 0 || members.values().any(|member| deeper_than(member, limit - 1)),
        _ => false,
    }
}

/// The size of `value` as JSON.
pub fn size(value: &impl Serialize) -> usize {
    size_within(value, usize::MAX).unwrap_or(usize::MAX)
}

/// The size of `value` as JSON, or `None` if that is over `limit`. Stops counting there.
pub fn size_within(value: &impl Serialize, limit: usize) -> Option<usize> {
    struct Budget(usize);
    impl io::Write for Budget {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = self.0.checked_sub(bytes.len()).ok_or(io::ErrorKind::QuotaExceeded)?;
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut budget = Budget(limit);
    serde_json::to_writer(&mut budget, value).ok().map(|()| limit - budget.0)
}

/// Appends `value` as JSON on one line.
pub fn write(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    // A `Vec` takes every write, and our types have only string keys, so this cannot fail.
    let written = serde_json::to_writer(out, value);
    debug_assert!(written.is_ok());
}

/// `value` as JSON on one line.
pub fn to_vec(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    write(&mut out, value);
    out
}

/// Models and tools often write JSON as a string where the value itself belongs.
pub fn unquoted(value: Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn half_a_surrogate_pair_becomes_the_replacement_character() {
        let body = br#"["\ud83d", "\ude00x", "\ud83d\ude00", "\\ud83d", "\ud83d\ud83d\ude00", "\ud83d\n"]"#;
        let expected = json!(["\u{fffd}", "\u{fffd}x", "😀", "\\ud83d", "\u{fffd}😀", "\u{fffd}\n"]);
        assert_eq!(serde_json::from_slice::<Value>(&mend_surrogates(body)).unwrap(), expected);
    }

    #[test]
    fn numbers_that_javascript_changed_come_back_and_edits_stay() {
        let original = json!({"rows": [{"score": 1.0, "id": 9_007_199_254_740_993_u64}, -0.0], "count": 2.0});
        let mut copy = json!({"rows": [{"id": 9_007_199_254_740_992_u64, "score": 1}, 0, 7], "count": 3});
        undo_javascript(&mut copy, &original);
        assert_eq!(copy.to_string(), r#"{"rows":[{"id":9007199254740993,"score":1.0},-0.0,7],"count":3}"#);
    }

    #[test]
    fn depth_and_size_are_exact_at_the_limit() {
        let value = json!({"a": [1]});
        assert!(!deeper_than(&value, 2) && deeper_than(&value, 1));
        assert_eq!((size_within(&value, 9), size_within(&value, 8)), (Some(9), None));
    }
}
