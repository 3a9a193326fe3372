//! A page sends all of a chat's pictures again with each message. Where that makes a body too large, the oldest give
//! way to their digests as the body is read, and are then found in the thread.

use std::ops::Range;

use serde_json::Value;
use sha2::{Digest, Sha256};

/// In base64. Smaller media is left as it is.
pub const LARGE: usize = 16 << 10;

/// It is no base64, so it cannot be taken for a file.
const MARK: &str = "*digest*";

/// Of a file's base64.
pub fn digest(base64: &[u8]) -> String {
    hex::encode(&Sha256::digest(base64)[..16])
}

/// The digest that stands in a source's value, if one does.
pub fn shed_digest(value: &str) -> Option<&str> {
    value.strip_prefix(MARK)
}

/// Replaces long stretches of base64, from the first on, until `json` is within `limit`. Returns how many.
pub fn shed(json: &mut Vec<u8>, limit: usize) -> usize {
    let (mut read, mut written, mut count) = (0, 0, 0);
    while json.len() - (read - written) > limit
        && let Some(stretch) = next_stretch(json, read)
    {
        let stand_in = format!("{MARK}{}", digest(&json[stretch.clone()]));
        json.copy_within(read..stretch.start, written);
        written += stretch.start - read;
        json[written..written + stand_in.len()].copy_from_slice(stand_in.as_bytes());
        written += stand_in.len();
        (read, count) = (stretch.end, count + 1);
    }
    json.drain(written..read);
    count
}

/// One that ends a string, and so has come whole.
fn next_stretch(json: &[u8], from: usize) -> Option<Range<usize>> {
    let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=');
    let mut start = from;
    memchr::memchr_iter(b'"', &json[from..]).find_map(|quote| {
        let end = from + quote;
        let string = &json[std::mem::replace(&mut start, end + 1)..end];
        let length = if string.len() < LARGE { 0 } else { string.iter().rev().take_while(is_base64).count() };
        (length >= LARGE).then(|| end - length..end)
    })
}

/// How many stand-ins are the whole of some media in a request's messages. Anything else that was shed is lost.
pub fn count_in_media(body: &Value) -> usize {
    let messages = body.get("messages").or_else(|| body.pointer("/body/messages")).and_then(Value::as_array);
    let parts = messages.into_iter().flatten().filter_map(|message| message["content"].as_array()).flatten();
    let values = parts.filter_map(|part| match part["type"].as_str()? {
        "binary" => part["data"].as_str().or(part["url"].as_str()),
        "text" => None,
        _ => part["source"]["value"].as_str(),
    });
    let data = values
        .map(|value| value.strip_prefix("data:").and_then(|url| url.split_once(";base64,")).map_or(value, |url| url.1));
    data.filter(|data| data.starts_with(MARK)).count()
}
