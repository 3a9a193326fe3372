//! The time of day, as it is stored.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

pub const DAY: Millis = 24 * 60 * 60 * 1000;

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(Millis::MAX)
}

/// In the form of RFC 3339.
pub fn timestamp(at: Millis) -> String {
    const END_OF_9999: Millis = 253_402_300_799_999;
    let since_epoch = Duration::from_millis(at.clamp(0, END_OF_9999).unsigned_abs());
    humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch).to_string()
}
