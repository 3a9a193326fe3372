//! How many tokens the requests of a turn come to, for when the upstream does not say.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agui::{Media, MediaKind, Message, Source};

pub const BYTES_PER_TOKEN: usize = 4;

/// Counts the bodies that a [`Link`](super::Link) sends, unless they get an error in place of an answer.
#[derive(Clone, Default)]
pub struct Traffic(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    sent: Sent,
    /// The tokens of each file that a request may have, by the length of its base64.
    files: HashMap<usize, Vec<usize>>,
}

/// In tokens.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    /// The request whose answer the run reads.
    pub last: usize,
    /// Those that were answered before it, such as a model's trials.
    pub earlier: usize,
}

impl Traffic {
    /// Names the messages that the next requests are made from, whose files are not to be taken for text.
    pub fn expect(&self, messages: &[Message]) {
        let files = &mut self.0.lock().files;
        files.clear();
        for (kind, media) in messages.iter().flat_map(Message::media) {
            let base64 = media.source.value().rsplit(',').next().unwrap_or_default();
            files.entry(base64.len()).or_default().push(tokens_of_file(kind, media));
        }
    }

    pub fn sent(&self) -> Sent {
        self.0.lock().sent
    }

    /// `more_text` is in bytes.
    pub(super) fn add(&self, body: &[u8], more_text: usize) {
        let counts = &mut *self.0.lock();
        let last = tokens_of_body(body, more_text, counts.files.clone());
        counts.sent = Sent { last, earlier: counts.sent.earlier + counts.sent.last };
    }

    pub(super) fn take_back_last(&self) {
        self.0.lock().sent.last = 0;
    }
}

/// Providers charge for what a file shows or says, which is far less than its bytes.
pub fn tokens_of_file(kind: MediaKind, media: &Media) -> usize {
    const PICTURE: usize = 1000;
    const BYTES_PER_MEDIA_TOKEN: usize = 100;
    let Source::Data { value, mime_type } = &media.source else { return PICTURE };
    let (bytes, mime_type) = (value.len() / 4 * 3, mime_type.to_ascii_lowercase());
    match kind {
        MediaKind::Image => PICTURE,
        MediaKind::Document if !mime_type.contains("pdf") => bytes / BYTES_PER_TOKEN,
        MediaKind::Document | MediaKind::Audio | MediaKind::Video => (bytes / BYTES_PER_MEDIA_TOKEN).max(PICTURE),
    }
}

/// Each of `files` stands for at most one stretch of base64, so text that looks like one is still text.
fn tokens_of_body(body: &[u8], more_text: usize, mut files: HashMap<usize, Vec<usize>>) -> usize {
    const SHORTEST_FILE: usize = 64;
    let (mut text, mut in_files) = (body.len() + more_text, 0);
    if !files.is_empty() {
        let stretches = body.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/=-_".contains(byte));
        for stretch in stretches.filter(|stretch| stretch.len() >= SHORTEST_FILE) {
            if let Some(tokens) = files.get_mut(&stretch.len()).and_then(Vec::pop) {
                text -= stretch.len();
                in_files += tokens;
            }
        }
    }
    text.div_ceil(BYTES_PER_TOKEN) + in_files
}
